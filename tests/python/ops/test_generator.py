import numpy as np
from onnx import numpy_helper
from support.cases import Case, Fixed, each, fixed
from support.models import Net, ints, noise
from support.oracle import assert_agrees

X = noise(2, 3, 4)


def range_case(dtype, *numbers):
    return Case("Range", *(Fixed(dtype(number)) for number in numbers))


CASES = [
    Case("Constant", value=numpy_helper.from_array(X)),
    Case("Constant", value_float=1.5),
    Case("Constant", value_floats=[1.5, -2.0]),
    Case("Constant", value_int=-(2**62)),
    Case("Constant", value_ints=[3, 2**63 - 1]),
    Case("ConstantOfShape", fixed(2, 3)),
    Case("ConstantOfShape", fixed(2, 0)),
    Case("ConstantOfShape", fixed(), value=numpy_helper.from_array(ints(7))),
    range_case(np.int64, 1, 10, 3),
    range_case(np.int32, 10, -3, -4),
    range_case(np.int64, 5, 1, 1),
    range_case(np.float32, 0.5, 3, 0.75),
    range_case(np.float32, 0, 0.3, 0.1),
    Case("Shape", X),
    Case("Shape", X, start=-2),
    Case("Shape", X, start=-9, end=-1),
    Case("Shape", X, start=2, end=1),
    Case("Shape", np.float32(1)),
    Case("Size", X),
    Case("Size", noise(3, 0)),
]


@each(CASES)
def test_operator(case):
    case.check()


def test_generators_follow_symbolic_sizes():
    net = Net()
    shape = net.Shape(net.input("x", ["n", 2]))
    positions = net.Range(np.int64(1), net.Gather(shape, np.int64(0)), np.int64(2))
    model = net.model(positions, net.ConstantOfShape(shape))
    assert_agrees(model, *({"x": noise(n, 2)} for n in (0, 1, 2, 37)))
