import numpy as np
import pytest
from support.models import noise
from support.oracle import assert_agrees
from support.text_models import EXECUTIONS, parse

import tenon

MODELS = {
    "edits-at-run-time-positions": (
        """(float[a,2] x, float[b,2] y, int64 p) => (float[c,2] one, float[d,2] all, int64 n) {
            two = SequenceConstruct(x, y)
            z = Neg(x)
            three = SequenceInsert(two, z, p)
            one = SequenceAt(three, p)
            last = SequenceErase(three)
            all = ConcatFromSequence<axis = 0>(last)
            n = SequenceLength(three)
        }""",
        [{"x": noise(3, 2), "y": noise(1, 2), "p": np.array(p)} for p in (0, 1, 2, -1, -2)],
    ),
    "a-list-built-by-a-loop": (
        """(int64 n, float[3] x) => (float[3,m] y) <bool go = {1}> {
            none = SequenceEmpty()
            list = Loop(n, go, none) <body = step (int64 i, bool on, seq(float) held)
            => (bool still, seq(float) more) {
                still = Identity(on)
                f = Cast<to = 1>(i)
                v = Mul(x, f)
                more = SequenceInsert(held, v)
            }>
            y = ConcatFromSequence<axis = -1, new_axis = 1>(list)
        }""",
        [{"n": np.array(n), "x": noise(3)} for n in (1, 200)],
    ),
    "split-map-and-join": (
        """(float[2,n] x) => (float[2,n] y) <int64 size = {3}> {
            parts = SplitToSequence<axis = 1>(x, size)
            shares = SequenceMap(parts) <body = each (float[2,k] v)
                => (float[2,k] w) { w = Softmax(v) }>
            y = ConcatFromSequence<axis = 1>(shares)
        }""",
        [{"x": noise(2, n)} for n in (1, 6, 11)],
    ),
    "an-optional-from-a-branch": (
        """(bool c, float[2] x) => (float[2] y) {
            maybe = If(c) <then_branch = a () => (optional(float[2]) p) { p = Optional(x) },
            else_branch = b ()
                => (optional(float[2]) q) { q = Optional<type: type_proto = float[2]>() }>
            has = OptionalHasElement(maybe)
            y = If(has) <then_branch = d () => (float[2] r) { r = OptionalGetElement(maybe) },
                         else_branch = e () => (float[2] s) { s = Neg(x) }>
        }""",
        [{"c": np.array(c), "x": noise(2)} for c in (True, False)],
    ),
}


def grown_list(first="SequenceEmpty()", piece="Mul(x, f)", place="", join="axis = 0"):
    return f"""(int64 n, float[k,3] x, float[1,3] z) => (float[m,l] y, float[p,3] last)
        <bool go = {{1}}, int64 zero = {{0}}, int64 end = {{-1}}, int64[1] from = {{0}}> {{
        some = {first}
        list = Loop(n, go, some) <body = step (int64 i, bool on, seq(float) held)
        => (bool still, seq(float) more) {{
            still = Identity(on)
            f = Cast<to = 1>(i)
            to = Unsqueeze(i, from)
            v = {piece}
            more = SequenceInsert(held, v{place})
        }}>
        y = ConcatFromSequence<{join}>(list)
        last = SequenceAt(list, end)
    }}"""


GROWN_LISTS = {
    "of-one-shape": grown_list(),
    "joined-along-a-later-axis": grown_list(join="axis = 1"),
    "with-a-start": grown_list(first="SequenceConstruct(x, x)"),
    "with-a-start-of-another-shape": grown_list(first="SequenceConstruct(z)"),
    "of-growing-pieces": grown_list(piece="Slice(x, from, to)"),
    "from-the-front": grown_list(place=", zero"),
}
MODELS |= {
    f"a-list-{name}": (
        text,
        [{"n": np.array(n), "x": noise(k, 3), "z": noise(1, 3)} for n, k in ((2, 1), (5, 4))],
    )
    for name, text in GROWN_LISTS.items()
}


def test_a_list_of_one_shape_keeps_that_shape():
    model = tenon.compile(parse(GROWN_LISTS["of-one-shape"]))
    assert [info.shape[1] for info in model.outputs] == [3, 3]
    assert model.outputs[1].shape[0] == "k"


@pytest.mark.parametrize("options", EXECUTIONS, ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_onnxruntime(name, options):
    text, samples = MODELS[name]
    assert_agrees(parse(text), *samples, **options)


@pytest.mark.parametrize("options", EXECUTIONS, ids=str)
def test_a_position_out_of_range_is_an_error(options):
    model = tenon.compile(parse(MODELS["edits-at-run-time-positions"][0]), **options)
    with pytest.raises(tenon.InputError, match="position 3 is out of range for a sequence of 2"):
        model(noise(3, 2), noise(1, 2), np.array(3))
