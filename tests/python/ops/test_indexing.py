import numpy as np
import pytest
from support.cases import Case, Fixed, each, fixed, floats
from support.models import Net, ints, noise
from support.oracle import assert_agrees, assert_same

import tenon

X = noise(4, 3, 19)
REPEATS = ints(0, -1, 0, 1, 1, -3, 2, 0).reshape(2, 4, 1)
HIGHEST = 2**63 - 1

CASES = [
    Case("Scatter", X, ints(2, -3, 0, 1).reshape(2, 2, 1), noise(2, 2, 1), axis=1, opset=9),
    Case("ScatterElements", X, REPEATS, noise(2, 4, 1), axis=-2, reduction="mul"),
    Case("ScatterElements", X > 0, REPEATS, noise(2, 4, 1) > 0, axis=1, reduction="add"),
    Case("ScatterND", X.astype(np.float16), ints(3, -4).reshape(2, 1), noise(2, 3, 19, dtype="f2")),
    Case("ScatterND", X, REPEATS.reshape(4, 2), noise(4, 19), reduction="min"),
    Case("ScatterND", X, ints().reshape(0, 3), noise(0), expect=X),
    Case("ScatterND", X, ints().reshape(2, 0), np.stack([X, X]), reduction="add", expect=3 * X),
    Case(
        "ScatterND",
        ints(HIGHEST, -HIGHEST, 7),
        np.array([[0], [1], [0]], np.int32),
        ints(HIGHEST, 1 - HIGHEST, HIGHEST - 1),
        reduction="mean",
        opset=29,
        expect=ints(HIGHEST - 1, -HIGHEST, 7),
    ),
    Case("OneHot", floats(0, 2.7, -1, 5, -6), np.float32(5), floats(-1, 2), axis=0),
    Case(
        "OneHot", ints(-1, 1), fixed(2), ints(3, 4), opset=9, expect=ints(3, 3, 3, 4).reshape(2, 2)
    ),
    Case("Trilu", X, np.int64(-1), upper=0),
    Case("Trilu", X, Fixed(np.int64(-HIGHEST - 1)), expect=X),
    Case("EyeLike", noise(3, 19, dtype="f2"), k=-1, dtype=1, expect=np.eye(3, 19, -1, "f4")),
    Case("ReverseSequence", X, ints(4, 1, 2)),
]


@each(CASES)
def test_operator(case):
    case.check()


def test_a_scatter_over_many_tasks_keeps_the_order_of_its_updates():
    net = Net()
    inputs = (
        net.input("x", ["n", 70]),
        net.input("i", ["m", 1], np.int64),
        net.input("u", ["m", 70]),
    )
    model = net.model(net.ScatterND(*inputs, reduction="add"))
    samples = [
        {"x": noise(n, 70), "i": (noise(m, 1) * n).astype(np.int64), "u": noise(m, 70)}
        for n, m in [(1, 5), (1001, 900)]
    ]
    assert_agrees(model, *samples, tolerance=0)


def test_a_mean_survives_a_sum_that_overflows():
    inputs = np.array([1e308, 1e-305, np.inf]), ints(0, 2), np.array([1e308, -np.inf])
    model, feed = Case("ScatterElements", *inputs, reduction="mean", opset=29).build()
    assert_same(tenon.compile(model).run(feed), [np.array([1e308, 1e-305, np.nan])], tolerance=0)


@pytest.mark.parametrize("options", [{}, {"executor": "interpreter"}], ids=str)
@pytest.mark.parametrize(
    "case",
    [
        Case("ScatterElements", noise(2, 3), ints(3).reshape(1, 1), noise(1, 1), axis=1),
        Case("ScatterND", noise(2, 3), ints(-HIGHEST, 0).reshape(1, 2), noise(1)),
        Case("ReverseSequence", X, ints(0, 5, 2)),
    ],
    ids=lambda case: case.op,
)
def test_an_index_out_of_range_stops_the_run(case, options):
    model, feed = case.build()
    with pytest.raises(tenon.InputError, match="out of range"):
        tenon.compile(model, **options).run(feed)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("ScatterND", X, ints(0), noise(3, 19), reduction="max", opset=16), "no reduction"),
        (Case("ScatterND", X, ints(0), noise(19)), "do not fit"),
        (Case("ScatterElements", X, ints(0), noise(1)), "do not fit"),
        (Case("OneHot", ints(0), fixed(-2), floats(0, 1)), "negative"),
        (Case("ReverseSequence", X, ints(1, 1, 1, 1), batch_axis=0), "one is 0 and the other 1"),
    ],
)
def test_invalid_nodes_are_refused(case, message):
    with pytest.raises(tenon.ModelError, match=message):
        tenon.compile(case.build()[0])
