"""The target c."""

import itertools
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.low_precision import assert_right, codes
from support.models import AWKWARD_NAME, Net, cnn_model, dense_model, ints, noise
from support.oracle import assert_same, reference
from support.programs import module
from support.targets import STRICT, run_as_c
from support.text_models import parse

import tenon

HERE = Path(__file__).parent


@pytest.mark.parametrize("opt_level", [0, 2])
def test_a_cnn(opt_level):
    inputs = {"x": noise(2, 3, 20, 20)}
    assert_same(run_as_c(cnn_model(), inputs, opt_level=opt_level), reference(cnn_model(), inputs))


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_recurrent_layer(op, gates):
    net = Net()
    weights = noise(2, gates * 6, 5), noise(2, gates * 6, 6)
    settings = {"hidden_size": 6, "direction": "bidirectional", "outputs": 2}
    model = net.model(*net.node(op, net.input("x", [7, 2, 5]), *weights, **settings))
    inputs = {"x": noise(7, 2, 5)}
    assert_same(run_as_c(model, inputs), reference(model, inputs))


@pytest.mark.parametrize(("turns", "flag"), [(0, True), (3, True), (4, False)])
def test_a_branch_within_a_loop(turns, flag):
    model = parse("""(float[8] x, int64 turns, bool flag) => (y) {
        y = Loop(turns, , x) <body = body (int64 i, bool go, float[8] a) => (bool on, b) {
            on = Identity(go)
            b = If(flag) <
                then_branch = yes () => (c) { t = Tanh(a)  c = Add(t, x) },
                else_branch = no () => (d) { d = Identity(a) }>
        }>
    }""")
    inputs = {"x": noise(8), "turns": np.array(turns), "flag": np.array(flag)}
    assert_same(run_as_c(model, inputs), reference(model, inputs))


def test_the_logarithm_of_a_denormal():
    net = Net()
    x = np.float32([1e-44, 0, -1, 2])
    (found,) = run_as_c(net.model(net.Log(net.input("x", [4]))), {"x": x})
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, np.log(x), 1e-6)


def lookup(name="lookup"):
    net = Net()
    rows = net.Gather(noise(10, 4), net.input("ids", [3], np.int64), name=name)
    return net.model(net.Softmax(net.MatMul(rows, noise(4, 5))), rows)


def test_a_bad_input_is_named_and_names_stay_text():
    name = f'{AWKWARD_NAME}"??/*/'
    with pytest.raises(tenon.InputError, match=r'"\?\?/\*/.*out of range'):
        run_as_c(lookup(name), {"ids": ints(0, 10, 0)})
    with pytest.raises(tenon.InputError, match=r"is int64\[2\], but must be int64\[3\]"):
        tenon.compile(lookup(), target="c")(ints(0, 0))


@pytest.mark.parametrize("compiler", ["gcc", "clang-22"])
def test_the_interface_and_its_allocator(compiler, tmp_path):
    tenon.compile(lookup(), target="c", name="m").save(tmp_path / "m.c")
    tenon.compile(dense_model(2), target="c", name="other").save(tmp_path / "other.c")
    sources = [HERE / "portable.c", "m.c", "other.c", "-lm"]
    subprocess.run([compiler, *STRICT, "-O2", "-I.", *sources], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["./a.out"], cwd=tmp_path, text=True)
    expected, _ = reference(lookup(), {"ids": ints(9, 0, 4)})
    assert_same([np.float32(printed.split())], [expected.ravel()])


@pytest.mark.parametrize(
    "flag", ["-ffast-math", "-ffinite-math-only", "-funsafe-math-optimizations"]
)
def test_flags_that_would_change_its_results_are_refused(flag, tmp_path):
    tenon.compile(dense_model(2), target="c").save(tmp_path / "m.c")
    done = subprocess.run(["gcc", flag, "-c", "m.c"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "wrong with" in done.stderr


def test_it_needs_no_heap_and_its_weights_are_constant(tmp_path):
    tenon.compile(cnn_model(1), target="c").save(tmp_path / "m.c")
    subprocess.run(["gcc", *STRICT, "-c", "m.c"], cwd=tmp_path, check=True)
    symbols = subprocess.check_output(["nm", "m.o"], cwd=tmp_path, text=True)
    assert set(re.findall(r" U (\w+)", symbols)) <= {"memcpy", "memset", "fabsf"}
    assert not re.search(r" [bBdD] ", symbols)


def test_the_workspace_is_as_small_as_the_live_tensors():
    net, widths = Net(), [8, 300, 50, 280, 90, 20, 310, 30]
    x = net.input("x", [2, widths[0]])
    for before, after in itertools.pairwise(widths):
        x = net.MatMul(x, noise(before, after))
    needs = tenon.compile(net.model(x), target="c")._executor._built.needs
    assert needs.workspace == needs.live == 2 * 4 * (280 + 90)


def workspace_of(model):
    return tenon.compile(model, target="c")._executor._built.needs.workspace


@pytest.mark.parametrize("channels", [1, 3])
def test_a_first_layer_stores_only_its_codes(channels):
    net, scale = Net(), np.float32(0.1)
    x = net.input("x", [1, channels, 32, 32], np.int8)
    for before in (channels, 8):
        weights = codes(np.int8, 8, before, 3, 3), scale, np.int8(0)
        x = net.QLinearConv(x, scale, np.int8(1), *weights, scale * 50, np.int8(1), pads=[1] * 4)
    model = net.model(x)
    assert_right(model, {"x": codes(np.int8, 1, channels, 32, 32)}, target="c")
    assert workspace_of(model) <= 2 * 8 * 34 * 34


def test_one_loop_reuses_the_memory_of_another():
    def loops(count):
        body = "b (int64 i, bool go, float[99] a) => (bool on, c) { on = Identity(go) c = Cos(a) }"
        nodes = " ".join(f"x{i + 1} = Loop(n, , x{i}) <body = {body}>" for i in range(count))
        return parse(f"(float[99] x0, int64 n) => (x{count}) {{ {nodes} }}")

    inputs = {"x0": noise(99), "n": np.array(3)}
    assert_same(run_as_c(loops(6), inputs), reference(loops(6), inputs))
    assert workspace_of(loops(6)) < 2.1 * workspace_of(loops(1))


def test_nothing_is_compared_with_itself():
    net = Net()
    x = net.input("x", [3], np.int32)
    model = net.model(net.Max(x, x), net.Less(x, x))
    inputs = {"x": np.int32([1, -2, 3])}
    assert_same(run_as_c(model, inputs), reference(model, inputs))


def refused_models():
    endless = """(float[8] x, bool go) => (total) {
        y, all = Loop(, go, x) <body = b (int64 i, bool on, float[8] a) => (bool more, c, d) {
            c = Cos(a)  d = Sin(a)  s = ReduceSum<keepdims = 0>(c)  t = Cos(s)  more = Less(s, t)
        }>
        total = ReduceMax(all)
    }"""
    yield parse(endless), "constant trip count"
    net = Net()
    found = net.NonZero(net.input("x", [5]))
    yield dense_model(), "input 'x' is float32\\[rows,24\\]: fix its sizes"
    yield net.model(found), "size of output 'v0_0' depends on data"
    net = Net()
    ones = net.ConstantOfShape(net.input("x", [1], np.int64))
    noisy = net.RandomUniformLike(ones)
    yield (
        net.model(net.ReduceSum(net.CumSum(noisy, np.array(0)))),
        r"\(RandomUniformLike\).*a size within the model depends on data",
    )
    yield module("export def a() { 1 }\nexport def b() { 2 }"), "one entry"
    recursive = "def f(n: int64) -> int64 { if n < 1 { 1 } else { n * f(n - 1) } }"
    yield module(f"{recursive}\nexport def main(n: int64) {{ f(n) }}"), "no recursion"


@pytest.mark.parametrize(("source", "message"), [*refused_models()])
def test_what_needs_a_heap_is_refused(source, message):
    with pytest.raises(tenon.UnsupportedError, match=message):
        tenon.compile(source, target="c")


def test_the_wrong_kind_of_file_or_executor_is_refused(tmp_path, monkeypatch):
    with pytest.raises(tenon.Error, match="target c gives source"):
        tenon.compile(lookup(), target="c").save(tmp_path / "m.so")
    with pytest.raises(tenon.Error, match="C source needs the target c"):
        tenon.compile(lookup()).save(tmp_path / "m.c")
    with pytest.raises(tenon.Error, match="run by the VM"):
        tenon.compile(lookup(), target="c", executor="vm")
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(tenon.Error, match="needs a C compiler"):
        tenon.compile(lookup(), target="c")(ints(0, 0, 0))
    monkeypatch.setenv("CC", "clang-22 --target=aarch64-linux-gnu -fuse-ld=lld")
    with pytest.raises(tenon.Error, match="to build for this machine"):
        tenon.compile(lookup(), target="c")(ints(0, 0, 0))
    assert not [*tmp_path.iterdir()]
