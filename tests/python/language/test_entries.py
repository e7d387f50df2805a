"""What crosses an entry's boundary, and modules with several entries."""

import threading

import ml_dtypes
import numpy as np
import pytest
from support.cases import floats
from support.models import noise
from support.programs import EXECUTORS, compiled, plain

import tenon
from tenon import Data, ir

COUNTER = """
export def start(x: float32[n]) -> (seen: List[float32[?]],) { ([x],) }
export def step(x: float32[n], seen: List[float32[?]], by: float32)
    -> (all: float32[?], next: List[float32[?]]) {
  (concat_list(Cons(x * by, seen)), Cons(x, seen))
}
"""


def identity(type_text, **options):
    return compiled(f"export def main(x: {type_text}) {{ (x,) }}", **options)


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize(
    ("type_text", "values"),
    [
        ("List[List[int8[?, 2]]]", [[], [[], [[[1, 2]], [[3, 4], [5, 6]]]]]),
        ("(bool, (float64[n], uint64), ())", [(True, ([0.1, 2], 2**64 - 1), ())]),
        ("List[Option[(int64, float32[2])]]", [[None, (1, [2, 3]), None]]),
        ("List[()]", [[(), ()]]),
        ("Option[List[float32]]", [None, [], [1, 2]]),
    ],
)
def test_a_value_comes_back_as_it_went_in(type_text, values, executor):
    model = identity(type_text, executor=executor)
    for value in values:
        assert plain(model(value)) == value


def test_an_option_of_an_option_keeps_its_constructor():
    model = identity("Option[Option[int64]]")
    found = [plain(model(x)) for x in (None, Data("Some", None), 3, Data("Some", Data("Some", 4)))]
    assert found == [None, ("Some", None), ("Some", 3), ("Some", 4)]


def test_an_option_keeps_its_constructor_around_a_type_with_the_same_names():
    model = compiled("type M = None | Some(int64) export def main(x: Option[M]) { x }")
    assert plain(model(model(Data("Some", Data("None"))))) == ("Some", ("None",))


def test_narrow_empty_and_strided_tensors_cross():
    tensors = [noise(4, 3).astype(ml_dtypes.bfloat16).T, np.zeros((0, 5), ml_dtypes.bfloat16)]
    for ours, theirs in zip(identity("List[bfloat16[?, ?]]")(tensors), tensors, strict=True):
        assert (ours.dtype, ours.shape, ours.tolist()) == (
            theirs.dtype,
            theirs.shape,
            theirs.tolist(),
        )


def test_a_deep_value_crosses_without_recursion():
    tree = (0, [])
    for number in range(1, 100_000):
        tree = (number, [tree])
    found = identity("Tree[int64]")(tree)
    while found.fields[1]:
        assert found.fields[0] == tree[0]
        found, tree = found.fields[1][0], tree[1][0]
    assert tree == (0, [])


def holding_itself():
    tree = ([1, 2], [])
    tree[1].append(tree)
    return tree


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (3, r"holds 3 where Tree\[int8\[2\]\] belongs"),
        (([1, 2], [], []), "a tuple of 3 where Tree"),
        (Data("Leaf", [1, 2], []), "'Leaf' with 2 fields where Tree"),
        (([1, 2], None), "None where List"),
        (([1, 2, 3], []), r"a list of 3 where int8\[2\]"),
        (([1, 300], []), r"where int8\[2\]"),
        (([1, 0.5], []), r"where int8\[2\]"),
        ((np.array([1, 2]), []), r"int64\[2\] where int8\[2\]"),
        (holding_itself(), "holds itself"),
    ],
    ids=range(9),
)
def test_a_value_of_the_wrong_type_is_refused(value, message):
    with pytest.raises(tenon.InputError, match=f"input 'x' .*{message}"):
        identity("Tree[int8[2]]", executor="interpreter")(value)


@pytest.mark.parametrize("executor", ["vm", "aot"])
def test_entries_are_saved_together(executor, tmp_path):
    state = {"seen": "next"}
    compiled(COUNTER, executor=executor, state=state, constants={"by": np.float32(10)}).save(
        tmp_path / "m.so"
    )
    model = tenon.load(tmp_path / "m.so")
    assert model.entries == ["start", "step"]
    assert (model.state, model["step"].state) == ({}, state)
    assert [str(info) for info in model["step"].inputs] == ["float32[n]", "List[float32[?]]"]
    session = model["step"].session({"seen": model(floats(1))})
    assert plain(session.run({"x": floats(2, 3)})) == [[20, 30, 1]]
    assert plain(session.run({"x": floats(4)})) == [[40, 2, 3, 1]]
    with pytest.raises(tenon.Error, match="no entry 'stop'; the model has 'start', 'step'"):
        model["stop"]


def test_a_binding_that_no_entry_takes_is_refused():
    with pytest.raises(tenon.InputError, match="no input 'z'"):
        compiled(COUNTER, shapes={"z": (1,)})
    with pytest.raises(tenon.UnsupportedError, match="'seen' is no tensor"):
        compiled(COUNTER, shapes={"seen": (1,)})


def test_entries_share_their_weights(tmp_path):
    w = noise(512, 512)
    builder = ir.Builder()

    @builder.entry("float32[n, 512]")
    def encode(x):
        return x @ w

    @builder.entry("float32[512]")
    def decode(x):
        return ir.relu(x @ w)

    model = tenon.compile(builder.build())
    model.save(tmp_path / "m.so")
    assert (tmp_path / "m.so").stat().st_size < 1.2 * w.nbytes
    x = noise(3, 512, seed=1)
    np.testing.assert_allclose(model["encode"](x), x @ w, atol=1e-3)
    np.testing.assert_allclose(model["decode"](x[0]), np.maximum(x[0] @ w, 0), atol=1e-3)


def test_threads_run_one_model_at_once():
    model = compiled("export def main(n: int64) { fold(fn(a, b) { a + b }, 0, range(n)) }")
    sums = {}
    threads = [
        threading.Thread(target=lambda n=n: sums.update({n: model(n)}))
        for n in range(30_000, 30_004)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sums == {n: n * (n - 1) // 2 for n in range(30_000, 30_004)}
