"""Branches, loops, functions and shapes that come from data."""

import numpy as np
import onnx
import pytest
from support.models import ints, noise
from support.oracle import assert_agrees, assert_same, listing
from support.programs import EXECUTORS
from support.signals import ENDLESS, interrupted_soon
from support.text_models import EXECUTIONS, parse

import tenon

YES, NO = np.array(True), np.array(False)

MODELS = {
    "branches-of-different-sizes": (
        """(bool c, float[n,3] x) => (float[m,3] y) {
            z = If(c) <then_branch = a () => (float[m,3] p) { p = Concat<axis = 0>(x, x) },
                       else_branch = b () => (float[m,3] q) { q = Neg(x) }>
            y = Softmax<axis = 0>(z)
        }""",
        [{"c": c, "x": noise(n, 3)} for c in (YES, NO) for n in (1, 9)],
    ),
    "branches-of-different-ranks": (
        """(bool c, float[2,1,3] x) => (float[6] y) <int64[1] axes = {1}, int64[1] flat = {6}> {
            z = If(c) <then_branch = a () => (float[2,1,3] p) { p = Identity(x) },
                       else_branch = b () => (float[2,3] q) { q = Squeeze(x, axes) }>
            s = Softmax<axis = 1>(z)
            y = Reshape(s, flat)
        }""",
        [{"c": c, "x": noise(2, 1, 3)} for c in (YES, NO)],
    ),
    "recurrence-with-a-captured-weight": (
        """(int64 n, float[b,2] start) => (float[b,2] last, float[t,b,2] all)
        <bool go = {1}, float[2,2] w = {0.5, -1, 0.25, 2}> {
            last, all = Loop(n, go, start) <body = step (int64 i, bool on, float[b,2] h)
            => (bool still, float[b,2] next, float[b,2] row) {
                still = Identity(on)
                row = MatMul(h, w)
                next = Tanh(row)
            }>
        }""",
        [{"n": np.array(n), "start": noise(b, 2)} for n, b in ((1, 1), (7, 5), (2, 3))],
    ),
    "count-with-a-break": (
        """(int64 n, float x) => (float y, float[t] seen) <float top = {5}> {
            y, seen = Loop(n, "", x) <body = step (int64 i, bool on, float old)
            => (bool still, float new, float shown) {
                new = Add(old, old)
                shown = Identity(old)
                still = Less(new, top)
            }>
        }""",
        [{"n": np.array(n), "x": np.array(1, np.float32)} for n in (2, 10)],
    ),
    "only-a-break": (
        """(float x) => (float y) <float top = {5}> {
            y = Loop("", "", x) <body = step (int64 i, bool on, float old)
            => (bool still, float new) {
                new = Add(old, old)
                still = Less(new, top)
            }>
        }""",
        [{"x": np.array(x, np.float32)} for x in (1, 9)],
    ),
    "while-that-swaps-and-stacks": (
        """(float a, float b)
            => (float x, float y, float[t] seen) <bool go = {1}, float top = {100}> {
            x, y, seen = Loop("", go, a, b) <body = step (int64 i, bool on, float p, float q)
            => (bool still, float p2, float q2, float shown) {
                p2 = Identity(q)
                q2 = Add(p, q)
                shown = Identity(p)
                still = Less(q2, top)
            }>
        }""",
        [{"a": np.float32([1]).reshape(()), "b": np.float32([b]).reshape(())} for b in (1, 500)],
    ),
    "growth-along-a-later-axis": (
        """(int64 n, float[2,k] start, float[2,3] piece) => (float[2,m] grown) <bool go = {1}> {
            grown = Loop(n, go, start) <body = step (int64 i, bool on, float[2,j] held)
            => (bool still, float[2,l] more) {
                still = Identity(on)
                f = Cast<to = 1>(i)
                scaled = Mul(piece, f)
                more = Concat<axis = 1>(held, scaled)
            }>
        }""",
        [{"n": np.array(n), "start": noise(2, 1), "piece": noise(2, 3)} for n in (0, 1, 300)],
    ),
    "a-branch-and-a-loop-within-a-loop": (
        """(int64 n, float[4] start) => (float[4] last) <bool go = {1}, int64 two = {2}> {
            last = Loop(n, go, start) <body = outer (int64 i, bool on, float[4] v)
            => (bool still, float[4] next) {
                still = Identity(on)
                early = Less(i, two)
                next = If(early) <then_branch = a () => (float[4] p) { p = Sin(v) },
                else_branch = b () => (float[4] q) {
                    q = Loop(i, go, v) <body = inner (int64 j, bool on2, float[4] u)
                    => (bool still2, float[4] sum) { still2 = Identity(on2) sum = Add(u, start) }>
                }>
            }>
        }""",
        [{"n": np.array(n), "start": noise(4)} for n in (0, 2, 5)],
    ),
    "scan-with-axes-and-directions": (
        """(float[2] start, float[2,t] x) => (float[2] last, float[2,t] sums) {
            last, sums = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [-1],
            scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
            body = step (float[2] s, float[2] v) => (float[2] next, float[2] shown) {
                next = Add(s, v)
                shown = Neg(next)
            }>
        }""",
        [{"start": noise(2), "x": noise(2, t)} for t in (1, 6)],
    ),
    "a-body-that-is-invalid-but-never-runs": (
        """(int64 n, float[0] x, float start) => (float last) <bool go = {1}> {
            last = Loop(n, go, start) <body = step (int64 i, bool on, float sum)
            => (bool still, float more) {
                still = Identity(on)
                v = Gather(x, i)
                more = Add(sum, v)
            }>
        }""",
        [{"n": np.array(0), "x": noise(0), "start": noise()}],
    ),
    "a-list-that-reads-its-last-element": (
        """(int64 n, float[2] x)
            => (float[m] y) <bool go = {1}, int64 back = {-1}, int64 zero = {0}> {
            none = SequenceEmpty()
            list = Loop(n, go, none) <body = step (int64 i, bool on, seq(float) held)
            => (bool still, seq(float) more) {
                still = Identity(on)
                later = Greater(i, zero)
                before = Add(i, back)
                v = If(later) <
                    then_branch = a ()
                        => (float[2] p) { q = SequenceAt(held, before) p = Add(q, x) },
                    else_branch = b () => (float[2] r) { r = Neg(x) }>
                more = SequenceInsert(held, v)
            }>
            y = ConcatFromSequence<axis = 0>(list)
        }""",
        [{"n": np.array(4), "x": noise(2)}],
    ),
    "reshape-by-a-chosen-size": (
        """(float[n] x) => (float[m] y) <int64[1] three = {3}, int64[1] rest = {-1}> {
            size = Shape(x)
            long = Greater(size, three)
            shape = Where(long, rest, size)
            y = Reshape(x, shape)
        }""",
        [{"x": noise(2)}, {"x": noise(5)}],
    ),
    "reshape-by-data": (
        """(float[a,b] x, int64[3] shape)
            => (float[p,q,r] y) { z = Reshape(x, shape) y = Softmax(z) }""",
        [{"x": noise(4, 6), "shape": ints(*s)} for s in ((2, 3, 4), (0, -1, 2), (-1, 0, 1))],
    ),
    "slice-pad-and-tile-by-data": (
        """(float[n] x, int64[1] start, int64[1] end, int64[1] step, int64[2] pads, int64[1] times)
        => (float[m] y) <int64[1] axes = {0}> {
            part = Slice(x, start, end, axes, step)
            padded = Pad(part, pads)
            y = Tile(padded, times)
        }""",
        [
            {"x": noise(9), "start": ints(a), "end": ints(b), "step": ints(c)}
            | {"pads": ints(1, 2), "times": ints(2)}
            for a, b, c in ((-4, 2**63 - 1, 1), (8, -(2**63), -3), (2, 5, 2))
        ],
    ),
}


@pytest.mark.parametrize("options", EXECUTIONS, ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_onnxruntime(name, options):
    text, samples = MODELS[name]
    assert_agrees(parse(text), *samples, **options)


def test_a_loop_of_no_turns_stacks_nothing():
    start = noise(3, 2)
    found = tenon.compile(parse(MODELS["recurrence-with-a-captured-weight"][0]))(np.array(0), start)
    assert_same(found, [start, np.zeros((0, 3, 2), np.float32)])


def test_a_growing_tensor_is_appended_to_and_never_rebuilt():
    host = listing(parse(MODELS["growth-along-a-later-axis"][0]), "host")
    body = host[host.index("\nfor ") : host.index("\nend")]
    assert "copy 24 bytes" in body
    assert not [line for line in body.splitlines() if "keeping 0" in line and "carried" in line]


@pytest.mark.parametrize("options", EXECUTIONS, ids=str)
@pytest.mark.parametrize("shape", [(5, 5, 1), (-1, -1, 2), (-2, 3, 4), (2**40, 2**40, 2**40)])
def test_a_bad_shape_from_data_is_an_error(shape, options):
    model = tenon.compile(parse(MODELS["reshape-by-data"][0]), **options)
    with pytest.raises(tenon.Error, match=r"reshape|size"):
        model(noise(4, 6), ints(*shape))
    assert model(noise(4, 6), ints(1, 1, 24)).shape == (1, 1, 24)


def test_a_branch_that_is_invalid_for_the_shapes_fails_only_when_taken():
    model = tenon.compile(
        parse("""(bool c, float[2,3] x) => (float[2,3] y) {
            y = If(c) <then_branch = a () => (float[2,3] p) { p = MatMul(x, x) },
                       else_branch = b () => (float[2,3] q) { q = Neg(x) }>
        }""")
    )
    np.testing.assert_array_equal(model(NO, noise(2, 3)), -noise(2, 3))
    with pytest.raises(tenon.InputError, match="cannot multiply"):
        model(YES, noise(2, 3))


def test_what_bodies_lack_is_listed_with_the_rest():
    with pytest.raises(tenon.UnsupportedError, match=r"(?s)Inner.*Outer"):
        tenon.compile(
            parse("""(bool c, float[2] x) => (float[2] y, float[2] z) {
                y = If(c) <then_branch = a () => (float[2] p) { p = local.Inner(x) },
                           else_branch = b () => (float[2] q) { q = Neg(x) }>
                z = local.Outer(x)
            }""")
        )


def test_branches_on_one_condition_split_the_graph_once():
    steps = "".join(
        f"""z{i} = If(c) <then_branch = a () => (float[2,1] p) {{ p = Neg(x{i}) }},
                          else_branch = b () => (float[2] q) {{ q = Squeeze(x{i}) }}>
        x{i + 1} = Reshape(z{i}, shape)
        """
        for i in range(25)
    )
    head = "(bool c, float[2,1] x0) => (float[2,1] x25) <int64[2] shape = {2, 1}>"
    model = parse(f"{head} {{ {steps} }}")
    assert listing(model, "graph").count("body:") == 2
    assert_agrees(model, *({"c": c, "x0": noise(2, 1)} for c in (YES, NO)))


FUNCTIONS = """
<domain: "local", opset_import: ["" : 20]>
Leak <slope: float = 0.5> (v, top) => (w) {
    leaky = LeakyRelu<alpha: float = @slope>(v)
    w = Clip(leaky, "", top)
}
<domain: "local", opset_import: ["local" : 1]>
Again (v) => (w) { w = local.Again(v) }
"""


def test_functions_take_attributes_defaults_and_omitted_inputs():
    text = """(float[5] x) => (float[5] y, float[5] z) <float top = {0.25}> {
        y = local.Leak<slope = 3.0>(x, top)
        z = local.Leak(x)
    }"""
    x = noise(5)
    expected = [np.where(x < 0, 3 * x, x).clip(max=0.25), np.where(x < 0, x / 2, x)]
    assert_same(tenon.compile(parse(text + FUNCTIONS))(x), expected)


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(tenon.UnsupportedError, match="too deeply"):
        tenon.compile(parse("(float[5] x) => (float[5] y) { y = local.Again(x) }" + FUNCTIONS))


@pytest.mark.parametrize("executor", EXECUTORS)
def test_ctrl_c_ends_an_endless_loop(executor):
    model, x = tenon.compile(onnx.parser.parse_model(ENDLESS), executor=executor), noise(4)
    with interrupted_soon():
        model(np.int64(2**62), x)
    np.testing.assert_array_equal(model(np.int64(1001), x), -x)
