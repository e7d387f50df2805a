"""`typical=` tells the cost models what symbolic sizes usually are."""

import pytest
from support.models import Net, noise
from support.oracle import assert_agrees

import tenon


def projection():
    net = Net()
    return net.model(net.MatMul(net.input("x", ["batch", "length", 256]), noise(256, 96)))


def parameters(**typical):
    return [kernel.parameters for kernel in tenon.kernels(projection(), typical=typical)]


def test_kernels_are_planned_for_the_typical_sizes_and_take_any_other():
    assert parameters(batch=1, length=2) != parameters(batch=64, length=512)
    samples = ({"x": noise(*size, 256)} for size in [(1, 2), (3, 50)])
    assert_agrees(projection(), *samples, typical={"batch": 1, "length": 2})


@pytest.mark.parametrize(
    ("typical", "words"),
    [
        ({"lenght": 5}, "no symbolic size 'lenght'; it has batch, length"),
        ({"length": 0}, "must be a positive size"),
        ({"length": "long"}, "from names of sizes to integers"),
    ],
)
def test_bad_values_are_refused(typical, words):
    with pytest.raises(tenon.Error, match=words):
        tenon.compile(projection(), typical=typical)
