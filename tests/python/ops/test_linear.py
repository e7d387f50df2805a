import numpy as np
from support.cases import Case, each
from support.models import noise

IMAGE, FILTER = noise(2, 4, 9, 11), noise(6, 4, 3, 3)
WITH_NAN = np.where(noise(1, 9, 4, 4) > 0.9, np.nan, noise(1, 9, 4, 4, seed=1))
PRODUCTS = [
    [(13, 17), (17, 35)],
    [(1, 17), (17, 35)],
    [(17,), (17, 5)],
    [(5, 17), (17,)],
    [(17,), (17,)],
    [(2, 1, 5, 7), (3, 7, 9)],
    [(0, 3), (3, 4)],
    [(3, 0), (0, 4)],
    [(7, 1100), (1100, 20)],
]
WINDOWS = [
    {"strides": [2, 1], "pads": [1, 0, 2, 1]},
    {"dilations": [2, 3]},
    {"auto_pad": "SAME_UPPER", "strides": [2, 3]},
    {"auto_pad": "SAME_LOWER", "strides": [2, 3]},
    {"auto_pad": "VALID"},
]
ROUNDED_UP = {"kernel_shape": [2, 3], "strides": [2, 3], "pads": [1, 1, 1, 1], "ceil_mode": 1}

CASES = [
    *(Case("MatMul", noise(*left), noise(*right, seed=1)) for left, right in PRODUCTS),
    *(
        Case("MatMul", (9 * noise(5, 7)).astype(t), (9 * noise(7, 9)).astype(t))
        for t in (np.int32, np.int64, np.float64)
    ),
    Case("Gemm", noise(5, 7), noise(7, 9)),
    Case("Gemm", noise(7, 5), noise(9, 7), noise(5, 1), transA=1, transB=1, alpha=0.5, beta=2.0),
    Case("Gemm", noise(5, 7), noise(7, 9), noise(9), opset=7),
    *(Case("Conv", IMAGE, FILTER, noise(6), **window) for window in WINDOWS),
    Case("Conv", IMAGE, noise(6, 2, 3, 3), group=2, kernel_shape=[3, 3]),
    Case("Conv", IMAGE, noise(4, 1, 3, 3), group=4, pads=[1, 1, 1, 1]),
    Case("Conv", IMAGE, noise(8, 1, 3, 3), group=4),
    Case("Conv", IMAGE, noise(20, 4, 1, 1)),
    Case("Conv", noise(1, 3, 20), noise(5, 3, 4), strides=[3]),
    Case("Conv", noise(1, 2, 4, 5, 6), noise(3, 2, 2, 2, 2)),
    Case("Conv", noise(0, 4, 5, 5), FILTER),
    *(
        Case(op, IMAGE, kernel_shape=[3, 3], **window)
        for op in ("MaxPool", "AveragePool")
        for window in WINDOWS
    ),
    Case("MaxPool", IMAGE, **ROUNDED_UP),
    Case("AveragePool", IMAGE, **ROUNDED_UP),
    Case("AveragePool", IMAGE, count_include_pad=1, **ROUNDED_UP),
    Case("AveragePool", noise(1, 2, 9), kernel_shape=[4], opset=7),
    Case("MaxPool", (100 * IMAGE).astype(np.int8), kernel_shape=[2, 2], pads=[1, 1, 1, 1]),
    Case(
        "MaxPool",
        WITH_NAN,
        kernel_shape=[2, 2],
        strides=[2, 2],
        expect=WITH_NAN.reshape(1, 9, 2, 2, 2, 2).max((3, 5)),
    ),
]


@each(CASES)
def test_operator(case):
    case.check()
