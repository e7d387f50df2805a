import numpy as np
import pytest
from support.cases import Case, each
from support.models import noise
from support.oracle import kernel_calls

import tenon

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

EQUATIONS = {
    "bij, bjk -> bik": [(2, 3, 4), (2, 4, 5)],
    "...ij,...jk": [(2, 1, 3, 4), (5, 4, 2)],
    "ab,cd,bc,ddx": [(2, 3), (4, 5), (3, 4), (5, 5, 2)],
    "bA,ij->": [(2, 3), (0, 2)],
    "aB": [(2, 3)],
}


def einsum_case(equation, shapes):
    arrays = [noise(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    return Case("Einsum", *arrays, equation=equation, expect=np.einsum(equation, *arrays))


def determinant_case(x):
    return Case("Det", x, expect=np.linalg.det(x))


PADDED_CUBES = {"group": 2, "pads": [1] * 6}


def with_first(array, first):
    changed = array.copy()
    changed.flat[0] = first
    return changed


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
    # Padding times an infinity is NaN.
    *(
        Case("Conv", noise(1, 2, 3, 5, 40), with_first(noise(2, 1, 3, 3, 3), first), **PADDED_CUBES)
        for first in (np.inf, np.nan)
    ),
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
    Case("MaxPool", IMAGE.round(), outputs=2, **ROUNDED_UP),
    Case(
        "MaxPool", noise(2, 2, 3, 4, 5), outputs=2, kernel_shape=[2, 2, 3], storage_order=1, opset=8
    ),
    Case("LpPool", IMAGE, p=3, **ROUNDED_UP),
    Case("GlobalLpPool", IMAGE),
    Case(
        "Gemm",
        noise(2, 7, 5),
        noise(7, 9),
        transA=1,
        opset=29,
        expect=noise(2, 7, 5).mT @ noise(7, 9),
    ),
    Case("ConvTranspose", IMAGE, noise(4, 3, 4, 2), noise(3), strides=[2, 2], pads=[1, 0, 1, 0]),
    Case("ConvTranspose", IMAGE, noise(4, 3, 3, 2), strides=[2, 3], output_padding=[1, 2], group=2),
    Case("ConvTranspose", noise(1, 2, 5), noise(2, 3, 5), strides=[6], dilations=[4], pads=[5, 2]),
    Case("ConvTranspose", noise(1, 2, 5), noise(2, 3, 3), strides=[2], auto_pad="SAME_LOWER"),
    Case("ConvTranspose", noise(1, 2, 3, 4, 2), noise(2, 1, 2, 3, 2), output_shape=[3, 5, 3]),
    *(einsum_case(equation, shapes) for equation, shapes in EQUATIONS.items()),
    determinant_case(noise(2, 3, 7, 7)),
    determinant_case(np.array([[[0, 1], [1, 0]], [[0, 1], [0, 2]]], np.float64)),
    determinant_case(noise(2, 0, 0)),
]


@each(CASES)
def test_operator(case):
    case.check()


@pytest.mark.parametrize(("size", "products"), [(2, 1), (4, 1), (3, 4)])
def test_transposed_convolution_is_made_of_contractions(size, products):
    case = Case("ConvTranspose", noise(1, 32, 8, 8), noise(32, 32, size, size), strides=[2, 2])
    assert kernel_calls(case.build(run_time=1)[0], opt_level=1).count("contraction") == products


@pytest.mark.parametrize(
    "equation", ["ij", "ij,jk,kl", "i,jk", "ij,jk->ii", "ij,jk->x", "i.,jk", "ij,kj"]
)
def test_an_equation_must_fit(equation):
    with pytest.raises(tenon.ModelError):
        tenon.compile(Case("Einsum", noise(2, 3), noise(3, 4), equation=equation).build()[0])
