from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import ml_dtypes
import numpy as np
import onnx
import pytest
from support.models import ints
from support.oracle import assert_same
from support.text_models import parse

import tenon

# Appends the squares of `ids`, which must be below 4, and counts its runs.
SOURCE = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 20]>
    g (int64[seen] past, int64[n] ids, int64 runs)
        => (int64[?] present, int64 total, int64 next, float mean, int64[2] pair)
    <int64[4] squares = {0, 1, 4, 9}, int64 one = {1}> {
        fresh = Gather(squares, ids)
        present = Concat<axis = 0>(past, fresh)
        total = ReduceSum<keepdims = 0>(present)
        next = Add(runs, one)
        mean = Cast<to = 1>(total)
        pair = Constant<value_ints = [1, 2]>()
    }
""")
STATE = {"past": "present", "runs": "next"}
START = {"past": ints(), "runs": np.int64(0)}


@pytest.fixture(scope="module", params=["aot", "vm", "interpreter"])
def model(request):
    return tenon.compile(SOURCE, state=STATE, executor=request.param)


def total(session, *ids):
    return session.run({"ids": ints(*ids)})[0]


def listed(session):
    return {name: value.tolist() for name, value in session.state.items()}


def test_a_session_takes_and_returns_what_is_not_state(model):
    session = model.session(START)
    assert [x.tolist() for x in session.run({"ids": ints(1, 2)})] == [5, 5.0, [1, 2]]
    assert total(session, 3) == 14
    assert listed(session) == {"past": [1, 4, 9], "runs": 2}
    assert len(model.run(START | {"ids": ints(1)})) == 5


def test_state_that_is_listed_twice_among_the_outputs_is_hidden_twice():
    source = onnx.ModelProto()
    source.CopyFrom(SOURCE)
    source.graph.output.insert(1, SOURCE.graph.output[2])
    session = tenon.compile(source, state=STATE).session(START)
    assert [x.tolist() for x in session.run({"ids": ints(1, 2)})] == [5, 5.0, [1, 2]]
    assert listed(session) == {"past": [1, 4], "runs": 1}


def test_sessions_share_nothing_with_each_other_or_the_caller(model):
    given = ints(100)
    first = model.session(START | {"past": given})
    given[:] = 0
    first.state["past"][:] = 0
    assert total(first, 1) == 101
    second = model.session(first.state)
    assert (total(first, 2), total(second, 3), total(first)) == (105, 110, 105)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"ids": ints(4)}, "out of range"),
        ({}, "'ids' is missing"),
        ({"ids": ints(1), "past": ints()}, "the session takes 'ids'"),
    ],
)
def test_a_failed_run_leaves_the_state(model, inputs, words):
    session = model.session(START)
    total(session, 2)
    with pytest.raises(tenon.InputError, match=words):
        session.run(inputs)
    assert listed(session) == {"past": [4], "runs": 1}
    assert total(session, 1) == 5


def test_ctrl_c_after_the_native_run_leaves_the_state(model):
    session = model.session(START)
    total(session, 2)
    interrupted = mock.patch("tenon._runtime.session.to_results", side_effect=KeyboardInterrupt)
    with interrupted, pytest.raises(KeyboardInterrupt):
        total(session, 3)
    assert total(session, 1) == 5
    assert listed(session) == {"past": [4, 1], "runs": 2}


@pytest.mark.parametrize(
    "options",
    [{}, {"executor": "interpreter"}, {"target": "c"}, {"target": "vulkan"}],
    ids=["aot", "interpreter", "c", "vulkan"],
)
def test_a_type_that_numpy_lacks_may_be_state(options):
    source = parse("""(bfloat16[2] old, bfloat16[2] x) => (bfloat16[2] new, bfloat16[2] y) {
        new = Add(old, x)
        y = Neg(new)
    }""")
    x = np.array([1, 2], ml_dtypes.bfloat16)
    session = tenon.compile(source, state={"old": "new"}, **options).session({"old": x})
    assert_same([session.run({"x": x})[0] for _ in range(2)], [-(x + x), -(x + x + x)])
    assert_same([session.state["old"]], [x + x + x])


def test_threads_that_share_a_session_lose_no_run(model):
    session = model.session(START)
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(lambda _: int(total(session, 1)), range(100)))
    assert sorted(totals) == list(range(1, 101))


def test_the_mapping_survives_saving(tmp_path):
    tenon.compile(SOURCE, state=STATE).save(tmp_path / "m.so")
    loaded = tenon.load(tmp_path / "m.so")
    assert loaded.state == STATE
    session = loaded.session(START)
    assert (total(session, 2), total(session, 3)) == (4, 13)


@pytest.mark.parametrize(
    ("initial", "words"),
    [
        ({"past": ints()}, "'runs' is missing"),
        (START | {"ids": ints()}, "no input 'ids'"),
        (START | {"past": np.zeros(0)}, "'past' is float64"),
    ],
)
def test_a_bad_initial_state_is_refused(model, initial, words):
    with pytest.raises(tenon.InputError, match=words):
        model.session(initial)


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"history": "present"}, "'history'.*inputs are"),
        ({"past": "future"}, "'future'.*outputs are"),
        ({"runs": "mean"}, "float32"),
        ({"past": "total"}, r"int64\[\]"),
        ({"past": "pair"}, r"int64\[2\].*int64\[3\]"),
        ({"past": 0}, "names"),
        (["past"], "dict"),
    ],
)
def test_a_bad_mapping_is_refused_when_compiling(state, words):
    with pytest.raises(tenon.InputError, match=words):
        tenon.compile(SOURCE, state=state, shapes={"past": [3]})
