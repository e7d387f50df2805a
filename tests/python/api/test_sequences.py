"""Sequences and optionals at a model's boundary."""

import numpy as np
import onnx
import pytest
from support.models import ints, noise
from support.oracle import assert_same

import tenon
from tenon._runtime.signature import signatures, slots
from tenon._runtime.values import to_results


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {text}')


def identity(kind, **options):
    return tenon.compile(parse(f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}"), **options)


@pytest.fixture(scope="module", params=["aot", "vm", "interpreter"])
def executor(request):
    return request.param


@pytest.fixture(scope="module")
def matrices(executor):
    return identity("seq(float[?, ?])", executor=executor)


@pytest.mark.parametrize("tensors", [[], [noise(2, 3), noise(0, 4), noise(5, 2).T], (noise(1, 1),)])
def test_a_sequence_is_a_list(matrices, tensors):
    result = matrices(tensors)
    assert isinstance(result, list)
    assert_same(result, tensors, tolerance=0)


def test_a_sequence_is_one_input(matrices):
    assert matrices.inputs == [tenon.TensorInfo("x", np.dtype(np.float32), ("?", "?"), True)]
    assert "y: sequence of float32[?,?]" in repr(matrices)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (noise(2, 2, 2), "must be a list"),
        (None, "is None"),
        ([noise(2, 2), noise(2)], r"holds float32\[2\]"),
        ([ints(1)[None]], "holds int64"),
    ],
)
def test_a_bad_sequence_is_refused(matrices, value, words):
    with pytest.raises(tenon.InputError, match=words):
        matrices(value)


def test_without_a_declared_rank_any_one_rank_will_do(executor):
    model = identity("seq(float[])", executor=executor)
    assert model.inputs[0].shape == ("...",)
    for tensors in ([], [noise(), noise(seed=1)], [noise(2, 1, 3)]):
        assert_same(model(tensors), tensors, tolerance=0)
    with pytest.raises(tenon.UnsupportedError, match="one rank"):
        model([noise(2), noise(2, 2)])


@pytest.mark.parametrize(
    ("kind", "value"),
    [("float[2, n]", noise(2, 3)), ("seq(float[?])", [noise(2), noise(3)]), ("seq(float[?])", [])],
)
def test_an_empty_optional_is_none(executor, kind, value):
    model = identity(f"optional({kind})", executor=executor)
    assert model.inputs[0].is_optional
    assert model.outputs[0].is_optional
    assert model(None) is None
    assert model.run({}) == [None]
    assert_same(list(model(value)), list(value), tolerance=0)


def test_an_empty_optional_contradicts_no_other_input(executor):
    source = parse("""g (optional(float[n]) a, float[n] b) => (bool has, float[n] y) {
        has = OptionalHasElement(a)
        y = Neg(b)
    }""")
    found = tenon.compile(source, executor=executor)(None, noise(3))
    assert_same(found, [np.array(False), -noise(3)])


def test_rows_may_overlap_in_any_order_and_the_tensors_do_not():
    entries = [
        {"name": "y", "part": "heap", "dtype": "int64", "shape": ["size"]},
        {"name": "y", "part": "table", "dtype": "int64", "shape": ["count", 2]},
    ]
    (slot,) = slots(signatures({"inputs": entries, "outputs": []})[0].inputs)
    ((first, second),) = to_results([slot], [np.arange(9), np.array([[4, 2], [3, 3]])], {})
    assert (first.tolist(), second.tolist()) == ([4, 5], [3, 4, 5])
    assert not np.shares_memory(first, second)


def test_a_saved_model_keeps_its_parts_and_the_header_names_them(tmp_path):
    identity("optional(seq(float[?]))").save(tmp_path / "m.so")
    assert_same(tenon.load(tmp_path / "m.so")([noise(3)]), [noise(3)])
    header = (tmp_path / "m.h").read_text()
    assert "model_INPUT_COUNT = 3" in header
    assert all(f"its {part}:" in header for part in ("presence", "heap", "table"))


def test_a_sequence_may_be_state(executor):
    source = parse("""g (seq(float[?]) seen, float[n] x) => (seq(float[?]) more, int64 count) {
        more = SequenceInsert(seen, x)
        count = SequenceLength(more)
    }""")
    model = tenon.compile(source, state={"seen": "more"}, executor=executor)
    session = model.session({"seen": []})
    assert [session.run({"x": noise(n)}) for n in (2, 5)] == [[1], [2]]
    assert_same(session.state["seen"], [noise(2), noise(5)])
