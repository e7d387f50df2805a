import numpy as np
import pytest
from support.cases import Case, each, fixed, floats
from support.models import ints, noise

import tenon

IMAGE = noise(2, 8, 4, 6)
WINDOW = {"kernel_shape": [2], "strides": [2]}

CASES = [
    Case("DepthToSpace", IMAGE, blocksize=2, opset=7),
    Case("DepthToSpace", IMAGE, blocksize=2, mode="CRD"),
    Case("SpaceToDepth", IMAGE, blocksize=2),
    Case("CenterCropPad", IMAGE, ints(9, 3), axes=[-1, 1]),
    Case(
        "Col2Im",
        noise(2, 12, 9),
        fixed(6, 7),
        fixed(3, 2),
        strides=[2, 2],
        dilations=[1, 2],
        pads=[1, 0, 0, 0],
    ),
    Case("LRN", IMAGE, size=3, alpha=2.0, beta=0.6),
    Case(
        "MaxUnpool",
        floats(1, 2, 3, 4).reshape(1, 2, 2),
        ints(7, 0, 7, 2).reshape(1, 2, 2),
        expect=floats(2, 0, 4, 0, 0, 0, 0, 3).reshape(1, 2, 4),
        **WINDOW,
    ),
    Case(
        "MaxUnpool", noise(0, 2, 2), np.zeros((0, 2, 2), np.int64), expect=noise(0, 2, 4), **WINDOW
    ),
]


@each(CASES)
def test_operator(case):
    case.check()


@pytest.mark.parametrize("index", [-1, 4, 2**62])
def test_unpooling_checks_its_indices(index):
    model, feed = Case(
        "MaxUnpool", noise(1, 1, 2), ints(0, index).reshape(1, 1, 2), **WINDOW
    ).build()
    with pytest.raises(tenon.InputError, match="out of range"):
        tenon.compile(model).run(feed)


def test_columns_must_fill_the_image():
    with pytest.raises(tenon.ModelError, match="do not have shape"):
        tenon.compile(Case("Col2Im", noise(1, 4, 5), fixed(3, 3), fixed(2, 2)).build()[0])
