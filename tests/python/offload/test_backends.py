"""The example back end, the interface of regions, and what goes wrong with back ends."""

import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.backends import backend
from support.models import Net, awkwardly_named_model, dense_model, noise
from support.oracle import assert_agrees, assert_same, reference

import tenon
from tenon.offload import Backend, operator

EXAMPLE = Path(__file__).parents[3] / "examples" / "backend.py"
DENSE = runpy.run_path(EXAMPLE)["DENSE"]


def layers():
    net = Net()
    x = net.input("x", ["batch", "length", 6])
    x = net.Relu(net.Add(net.MatMul(x, noise(6, 9)), noise(9)))
    x = net.Add(noise(7), net.MatMul(net.Relu(net.MatMul(x, noise(9, 5))), noise(5, 7)))
    return net.model(net.Add(net.MatMul(net.Tanh(x), noise(7, 3)), noise(1, 1, 1, 3)))


def on_tanh(body, **settings):
    def emit(region):
        start = "const float* x = call->tensors[0]; float* y = call->tensors[1];"
        return f"const char* {region.symbol}(TenonCall* call) {{ {start} {body} }}"

    return Backend("mine", {"tanh": operator("tanh")}, emit, **settings)


def compiled(*backends, **options):
    net = Net()
    return tenon.compile(net.model(net.Tanh(net.input("x", [1]))), offload=backends, **options)


def test_the_example_is_short():
    assert EXAMPLE.read_text().count("\n") < 100


@pytest.mark.parametrize("options", [{}, {"opt_level": 0}, {"executor": "vm"}])
def test_the_example_computes_dense_layers(options):
    regions = []
    spy = replace(DENSE, emit=lambda region: regions.append(region) or DENSE.emit(region))
    samples = [{"x": noise(*shape, 6)} for shape in [(2, 5), (1, 1), (3, 0)]]
    assert_agrees(layers(), *samples, offload=[spy], **options)
    assert [[len(x.nodes) for x in region.composites] for region in regions] == [[3, 2, 2], [1]]


def test_a_saved_model_needs_neither_the_back_end_nor_a_compiler(tmp_path):
    tenon.compile(layers(), offload=[DENSE]).save(tmp_path / "m.so")
    inputs = {"x": noise(2, 3, 6)}
    np.savez(tmp_path / "in.npz", **inputs)
    line = [Path(sys.executable).with_name("tenon"), "run", "m.so", "--inputs=in.npz", "-oout.npz"]
    subprocess.run(line, cwd=tmp_path, env={}, check=True)
    assert_same(list(np.load(tmp_path / "out.npz").values()), reference(layers(), inputs))


def test_a_back_end_cross_compiles(tmp_path):
    cross = replace(DENSE, compiler=["clang-22", "--target=aarch64-linux-gnu"])
    tenon.compile(dense_model(), offload=[cross], target="aarch64").save(tmp_path / "m.so")
    assert b"AArch64" in subprocess.check_output(["readelf", "-h", tmp_path / "m.so"])
    with pytest.raises(tenon.Error, match="incompatible") as caught:
        tenon.compile(dense_model(), offload=[DENSE], target="aarch64")
    assert not isinstance(caught.value, tenon.InternalError)


def test_names_do_not_reach_the_code():
    model = awkwardly_named_model()
    assert_agrees(model, {model.graph.input[0].name: noise(5)}, offload=[backend("a", "tanh")])


def test_a_region_keeps_state_and_knows_the_threads():
    body = """
        if (!call->state) call->state = calloc(1, sizeof(int)), call->release = free;
        y[0] = 10 * ++*(int*)call->state + call->threads;
        return 0;
    """
    model = compiled(on_tanh(body, preamble="#include <stdlib.h>"), threads=2)
    assert [model(noise(1))[0] for _ in range(3)] == [12, 22, 32]


@pytest.mark.parametrize("executor", ["aot", "vm"])
def test_a_region_may_fail(executor):
    model = compiled(on_tanh('y[0] = 7; return x[0] < 0 ? "below zero" : 0;'), executor=executor)
    with pytest.raises(tenon.Error, match="mine_region_0 failed: below zero"):
        model(np.float32([-1]))
    assert model(np.float32([1])) == 7


@pytest.mark.parametrize("kind", ["a", "so"])
def test_a_back_end_links_its_library(kind, tmp_path):
    (tmp_path / "k.c").write_text("float kernel(float x) { return x + 5; }")
    steps = "gcc -fPIC -c k.c && ar rc libk.a k.o && gcc -shared k.o -o libk.so -Wl,-hlibk.so"
    subprocess.run(steps, shell=True, cwd=tmp_path, check=True)
    settings = {"preamble": "float kernel(float);", "libraries": [tmp_path / f"libk.{kind}"]}
    assert compiled(on_tanh("y[0] = kernel(x[0]); return 0;", **settings))(np.float32([2])) == 7


@pytest.mark.parametrize(
    ("backends", "message"),
    [
        (["nothing"], "'nothing' is no back end"),
        (["no.such:NAME"], "cannot find the back end 'no.such:NAME'"),
        (["os:sep"], "'os:sep' is no back end"),
        (["dnnl", "dnnl"], "named twice"),
        ([replace(DENSE, name="a b")], "must be an identifier"),
        ([on_tanh("nonsense")], "(?s)does not compile.*nonsense"),
        ([on_tanh("return 0;", compiler=["/no/compiler"])], "needs a C compiler"),
        ([on_tanh("return 0;", libraries=["/no/library.a"])], "/no/library.a"),
        ([on_tanh("extern float lost(); y[0] = lost(); return 0;")], "(?s)cannot link.*lost"),
        ([replace(on_tanh(""), emit=lambda region: None)], "must emit a str"),
        ([replace(on_tanh(""), emit=lambda region: "")], "mine_region_0"),
    ],
)
def test_a_bad_back_end_is_named(backends, message):
    with pytest.raises(tenon.Error, match=message) as caught:
        compiled(*backends)(noise(1))
    assert not isinstance(caught.value, tenon.InternalError)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: replace(DENSE, patterns={"x": "tanh"}), "is no pattern"),
        (lambda: replace(DENSE, patterns=[operator("tanh")]), "a dict by name"),
        (lambda: replace(DENSE, compiler="gcc"), "are lists"),
        (lambda: replace(DENSE, libraries="libm.so"), "are lists"),
        (lambda: replace(DENSE, preamble=None), "are strings"),
        (lambda: operator("MatMul"), "no operator of Tenon's"),
    ],
)
def test_a_bad_argument_is_refused_at_once(make, message):
    with pytest.raises(tenon.Error, match=message):
        make()


def test_a_region_has_the_c_library_of_its_compiler():
    # The oldest version of realpath allocates nothing.
    body = """
        char* path = realpath("/", 0);
        y[0] = (path != 0) + !!__builtin_cpu_supports("sse2") + (atexit(nothing) == 0);
        free(path);
        return 0;
    """
    preamble = "#include <stdlib.h>\nstatic void nothing(void) {}"
    assert compiled(on_tanh(body, preamble=preamble))(noise(1)) == 3


def test_an_exception_of_the_back_end_passes_through():
    def broken(_):
        raise ZeroDivisionError

    for change in ({"emit": broken}, {"patterns": {"x": operator("tanh").where(broken, "")}}):
        with pytest.raises(ZeroDivisionError):
            compiled(replace(on_tanh(""), **change))


def test_the_interpreter_does_not_offload():
    with pytest.raises(tenon.Error, match="interpreter cannot offload"):
        compiled(DENSE, executor="interpreter")
