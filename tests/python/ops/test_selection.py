import numpy as np
import pytest
from support.cases import Case, each, fixed, floats
from support.models import Net, ints, noise
from support.oracle import assert_agrees, assert_same

import tenon

TIES = np.round(noise(3, 37, 2) * 4)
BITS = (noise(2, 23, 2) > 0).astype(np.int8)


def detections(images, classes, count, size=0.3):
    corners = noise(images, count, 2)
    boxes = np.concatenate([corners, corners + size * noise(images, count, 2, seed=1)], -1)
    return boxes, noise(images, classes, count)


CASES = [
    Case("TopK", TIES, ints(11), axis=1, outputs=2),
    Case("TopK", TIES, k=3, axis=0, opset=9, outputs=2),
    Case("TopK", ints(5, -(2**63), 2**63 - 1, -1, 5), fixed(5), largest=0, outputs=2),
    Case("NonZero", TIES),
    Case("NonZero", noise(2, 0)),
    Case("NonZero", np.float32(np.nan), expect=np.zeros((0, 1), np.int64)),
    Case("Compress", TIES, noise(30) > 0, axis=-2),
    Case("Compress", TIES.astype(np.float16), np.zeros(4, bool), opset=9),
    Case("Unique", TIES, sorted=0, outputs=4),
    Case("Unique", BITS, axis=1, outputs=4),
    Case("NonMaxSuppression", *detections(2, 3, 70), ints(20), floats(0.1), floats(-0.2)),
    Case("NonMaxSuppression", *detections(1, 2, 9), ints(3), center_point_box=1, opset=10),
]


@each(CASES)
def test_operator(case):
    case.check()


EXECUTORS = pytest.mark.parametrize("options", [{}, {"executor": "interpreter"}], ids=str)


@EXECUTORS
def test_top_k_of_any_length_is_a_stable_sort(options):
    net = Net()
    outputs = net.TopK(net.input("x", [2, "n"]), net.input("k", [1], np.int64), outputs=2)
    compiled = tenon.compile(net.model(*outputs), **options)
    for n in [*range(19), 63, 64, 65, 10_001]:
        x = np.round(noise(2, n) * 9)
        for k in {0, n // 3, n}:
            order = np.argsort(-x, kind="stable")[:, :k]
            assert_same(
                compiled.run({"x": x, "k": ints(k)}), [np.take_along_axis(x, order, 1), order]
            )
    for k in (-1, 4):
        with pytest.raises(tenon.InputError, match=f"cannot take {k} elements"):
            compiled.run({"x": noise(2, 3), "k": ints(k)})


@pytest.mark.parametrize(
    "x",
    [
        floats(0, np.nan, -np.inf, -0.0, -np.nan, np.inf, -1e-45, 0, -2),
        np.array([0, np.nan, -np.inf, -0.0, -np.nan, np.inf, -5e-324, 0, -2]),
        np.array([2**63, 0, 2**64 - 1, 2**63 - 1], np.uint64),
        np.array([127, -128, 0, -1], np.int8),
        np.array([1, -65504, np.inf, 6e-8], np.float16),
    ],
    ids=lambda x: x.dtype.name,
)
def test_extreme_values_sort_as_in_numpy(x):
    model, feed = Case("TopK", x, fixed(len(x)), largest=0, outputs=2).build()
    order = np.argsort(x, kind="stable")
    assert_same(tenon.compile(model).run(feed), [x[order], order], tolerance=0)


@EXECUTORS
def test_unique_rows_of_any_shape(options):
    net = Net()
    model = net.model(*net.Unique(net.input("x", ["n", "m"]), axis=0, outputs=4))
    compiled = tenon.compile(model, **options)
    for shape in [(0, 2), (1, 1), (3, 0), (500, 3)]:
        x = np.round(noise(*shape) * 2)
        expected = [np.unique(x, axis=0), *map(np.ravel, np.unique(x, True, True, True, 0)[1:])]
        assert_same(compiled.run({"x": x}), expected)


@pytest.mark.parametrize(("options", "most"), [({}, 20_000), ({"executor": "interpreter"}, 2000)])
def test_suppression_of_no_boxes_and_of_many(options, most):
    net = Net()
    inputs = net.input("boxes", [1, "n", 4]), net.input("scores", [1, 1, "n"])
    model = net.model(net.NonMaxSuppression(*inputs, ints(2**63 - 1), floats(0.05), floats(-0.9)))
    samples = [dict(zip(inputs, detections(1, 1, n, 0.1), strict=True)) for n in (0, 1, most)]
    assert_agrees(model, *samples, **options)


def test_a_condition_that_selects_past_the_end_stops_the_run():
    model, feed = Case("Compress", noise(2), np.array([True, False, True])).build()
    with pytest.raises(tenon.InputError, match="out of range"):
        tenon.compile(model).run(feed)


def test_boxes_must_fit_their_scores():
    model, _ = Case("NonMaxSuppression", noise(1, 5, 4), noise(1, 1, 6)).build()
    with pytest.raises(tenon.ModelError, match="do not fit scores"):
        tenon.compile(model)
