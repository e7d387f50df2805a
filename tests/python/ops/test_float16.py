"""float16 stays float32 between operators, and is rounded at a Cast and at the outputs."""

import ml_dtypes
import numpy as np
import pytest
from support.low_precision import stage
from support.models import Net, ints, noise
from support.oracle import assert_same
from support.text_models import EXECUTIONS, parse

import tenon

H = np.float16
X = (300 + 100 * noise(4, 6)).astype(H)

# Each takes `square`, which float16 cannot hold, to `same`, which has the same elements.
WAYS = {
    "directly": "same = Identity(square)",
    "arithmetic": "twice = Add(square, square) same = Sub(twice, square)",
    "views": """t = Transpose(square) u = Unsqueeze(t, zero)
        s = Squeeze(u, zero) same = Transpose(s)""",
    "joined": """both = Concat<axis = 1>(x, square)
        unused, same = Split<axis = 1, num_outputs = 2>(both)""",
    "chosen": "is_less = Less(x, square) same = Where(is_less, square, x)",
    "gathered": "same = Gather<axis = 1>(square, columns)",
    "padded": "wider = Pad(square, pads) same = Gather<axis = 1>(wider, columns)",
    "product": "eye = Cast<to = 10>(identity) same = MatMul(square, eye)",
    "one-hot": """ends = Reshape(square, flat)
        pair = Gather(ends, two)
        hot = OneHot(zero, one, pair)
        none = Sub(hot, hot)
        same = Add(square, none)""",
    "dropout": "same = Dropout(square)",
    "sequence": """parts = SplitToSequence(square)
        same = ConcatFromSequence<axis = 0>(parts)""",
    "branch": """same = If(yes) <then_branch = a () => (float16[n,6] p) { p = Identity(square) },
                              else_branch = b () => (float16[n,6] q) { q = Identity(x) }>""",
    "other branch": """no = Not(yes)
        same = If(no) <then_branch = a () => (float16[n,6] p) { p = Identity(x) },
                       else_branch = b () => (float16[n,6] q) { q = Mul(x, x) }>""",
    "carried": """same = Loop(one, yes, x) <body = b (int64 i, bool on, float16[n,6] old)
        => (bool still, float16[n,6] new) { still = Identity(on) new = Mul(old, old) }>""",
    "stacked": """all = Loop(one, yes) <body = b (int64 i, bool on)
        => (bool still, float16[n,6] row) { still = Identity(on) row = Mul(x, x) }>
        same = Squeeze(all, zero)""",
    "scanned": """same = Scan<num_scan_inputs = 1, body = b (float16[6] row) => (float16[6] out) {
        out = Identity(row) }>(square)""",
    "mapped": """parts = SplitToSequence(x)
        squares = SequenceMap<body = b (float16[1,6] row) => (float16[1,6] out) {
            out = Mul(row, row) }>(parts)
        same = ConcatFromSequence<axis = 0>(squares)""",
}


@pytest.mark.parametrize("options", EXECUTIONS, ids=str)
@pytest.mark.parametrize("way", WAYS)
def test_a_square_does_not_overflow(way, options):
    identity = ", ".join(map(str, np.eye(6).flat))
    model = parse(f"""(float16[n,6] x, bool yes) => (float16[n,6] y)
        <int64[1] zero = {{0}}, int64 one = {{1}}, int64[6] columns = {{0, 1, 2, 3, 4, 5}},
         int64[1] flat = {{-1}}, int64[2] two = {{0, 1}},
         int64[4] pads = {{0, 0, 0, 2}}, float[6,6] identity = {{{identity}}}> {{
        square = Mul(x, x)
        {WAYS[way]}
        y = Sqrt(same)
    }}""")
    assert_same([tenon.compile(model, **options)(X, np.array(True))], [X])


@pytest.mark.parametrize("options", EXECUTIONS, ids=str)
@pytest.mark.parametrize("is_constant", [False, True])
def test_norms_that_are_spelt_out(is_constant, options):
    net = Net()
    x = net.weight(X) if is_constant else net.input("x", X.shape, H)
    squares = net.Pow(x, H(2))
    by_sum = net.Div(x, net.Sqrt(net.ReduceSum(squares, ints(1))))
    by_norm = net.Div(x, net.Sqrt(net.ReduceSumSquare(x, ints(1))))
    normal = net.LayerNormalization(squares, np.full(6, 60_000, H))
    model = net.model(by_sum, by_norm, net.Div(normal, H(1000)))
    wide = X.astype(float)
    unit = wide / np.linalg.norm(wide, axis=1, keepdims=True)
    standard = (wide**2 - np.mean(wide**2, 1, keepdims=True)) / np.std(wide**2, 1, keepdims=True)
    found = tenon.compile(model, **options).run({} if is_constant else {"x": X})
    assert_same(found, [y.astype(H) for y in (unit, unit, 60 * standard)], 1e-4)


@pytest.mark.parametrize("options", EXECUTIONS, ids=str)
def test_the_casts_that_a_converter_leaves_in_a_norm(options):
    net = Net()
    x = net.input("x", X.shape, H)
    total = net.ReduceSum(net.Cast(net.Mul(x, x), to=10), ints(1))
    guarded = net.Cast(net.Max(net.Cast(total, to=1), np.float32(1e-6)), to=10)
    found = tenon.compile(net.model(net.Div(x, net.Sqrt(guarded))), **options)(X)
    unit = X / np.linalg.norm(X.astype(float), axis=1, keepdims=True)
    assert_same([found], [unit.astype(H)], 1e-3)


def test_a_model_can_find_its_own_overflow():
    net = Net()
    x = net.input("x", [2], H)
    square = net.Mul(x, x)
    model = net.model(net.Where(net.IsInf(square), H(65504), square))
    assert tenon.compile(model)(H([3, 300])).tolist() == [9, 65504]


def test_a_scatter_adds_without_rounding():
    net = Net()
    zeros = np.zeros(5000, np.int64)
    total = net.ScatterElements(H([0]), zeros, net.input("x", [5000], H), reduction="add")
    assert tenon.compile(net.model(total))(np.ones(5000, H)) == 5000


@pytest.mark.parametrize("options", EXECUTIONS, ids=str)
def test_casts_and_outputs_round(options):
    net = Net()
    x = net.input("x", [2], H)
    y = net.Mul(x, H([10, 1000]))
    casts = [net.Cast(net.Cast(y, to=10), to=1), net.Cast(y, to=1), net.Cast(y, to=7)]
    model = net.model(y, net.CastLike(np.float32([0.1]), y), *casts)
    half, like, rounded, wide, whole = tenon.compile(model, **options)(H([0.1, 1000]))
    assert (half.dtype, like.dtype) == (H, H)
    assert half.tolist() == rounded.tolist() == [1, np.inf]
    assert wide.tolist() == [float(H(0.1)) * 10, 1e6]
    assert whole.tolist() == [1, 10**6]


def test_bfloat16_is_rounded_after_each_operator():
    net, one = Net(), np.ones(1, ml_dtypes.bfloat16)
    y = net.Sub(net.Add(net.input("x", [1], one.dtype), one), one)
    assert tenon.compile(net.model(y))((one / 1024).astype(one.dtype)) == 0


def test_a_cache_that_is_an_output_stays_float16():
    net = Net()
    fresh = net.Tanh(net.input("x", [1, 8], H))
    model = net.model(net.Concat(net.input("past", ["n", 8], H), fresh, axis=0))
    (joining,) = (line for line in stage(model, "graph").splitlines() if "concat" in line)
    assert "float16" in joining


def test_only_tensor_cores_round_a_products_factors():
    net = Net()
    x = net.Tanh(net.input("x", [64, 64], H))
    model = net.model(net.Add(net.MatMul(x, noise(64, 64, dtype=H)), x))
    assert "mma.m16n8k16" in stage(model, "loops", target="cuda")
    assert stage(model, "graph").count("float16") < stage(model, "graph", target="cuda").count(
        "float16"
    )
