import numpy as np
from support.cases import Case, each, fixed
from support.models import noise

X, THIN = noise(2, 3, 4), noise(1, 3, 1, 2)

CASES = [
    *(Case("Reshape", X, fixed(*shape)) for shape in [(24,), (4, -1), (0, -1, 2), (-1, 0, 0, 1)]),
    Case("Reshape", noise(1, 1), fixed()),
    Case("Reshape", noise(0, 3), fixed(3, 0), allowzero=1),
    Case("Reshape", noise(0, 4), fixed(-1, 2)),
    *(Case("Flatten", X, axis=axis) for axis in (0, 1, 3, -1)),
    Case("Flatten", noise(2, 0, 3)),
    Case("Squeeze", THIN),
    Case("Squeeze", THIN, fixed(-2)),
    Case("Squeeze", THIN, axes=[0, 2], opset=11),
    Case("Unsqueeze", X, fixed(4, 0)),
    Case("Unsqueeze", X > 0, fixed(-1, -3)),
    Case("Unsqueeze", np.float32(3), axes=[0], opset=7),
]


@each(CASES)
def test_operator(case):
    case.check()
