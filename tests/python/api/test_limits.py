"""Those that docs/onnx.md states."""

import math
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support.models import Net, noise

import tenon


def relu_model(shape):
    net = Net()
    return net.model(net.Relu(net.input("x", shape)))


def parsed(text):
    return onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18, "own": 1]>' + text)


def test_the_most_axes():
    x = noise(2, *[1] * 62, 3)
    np.testing.assert_array_equal(tenon.compile(relu_model(x.shape))(x), np.maximum(x, 0))
    with pytest.raises(tenon.UnsupportedError, match="65 axes, and the limit is 64"):
        tenon.compile(relu_model([1] * 65))


def test_an_operator_that_makes_too_many_axes():
    net = Net()
    model = net.model(net.Unsqueeze(net.input("x", [2]), np.arange(1000)))
    with pytest.raises(tenon.UnsupportedError, match=r"Unsqueeze.*1001 axes"):
        tenon.compile(model)


def test_too_many_elements():
    with pytest.raises(tenon.ModelError, match="too large"):
        tenon.compile(relu_model([2**32, 2**32, 4]))


@pytest.mark.parametrize("options", [{}, {"opt_level": 0}, {"executor": "interpreter"}])
@pytest.mark.parametrize(("op", "of_six_twos"), [("ReduceSum", 12), ("ReduceMax", 2), ("Size", 6)])
def test_too_many_elements_in_a_tensor_that_is_never_stored(op, of_six_twos, options):
    text = f"g(float[1] x, int64[2] s) => (y) {{ e = Expand(x, s) y = {op}(e) }}"
    model = tenon.compile(parsed(text), **options)
    assert model(np.float32([2]), np.int64([2, 3])).item() == of_six_twos
    for size in (2**30, 2**32):
        with pytest.raises(tenon.InputError, match="too large"):
            model(np.float32([2]), np.int64([size, size]))


def test_inputs_that_broadcast_to_too_many_elements():
    ports = "float[n,1,1,1] a, float[n,1,1] b, float[n,1] c, float[n] d"
    model = tenon.compile(parsed(f"g({ports}) => (y) {{ e = Sum(a, b, c, d) y = ReduceSum(e) }}"))

    def total(n):
        return model(*(np.ones([n] + [1] * ones, np.float32) for ones in (3, 2, 1, 0))).item()

    assert total(3) == 4 * 3**4
    with pytest.raises(tenon.InputError, match="too large"):
        total(2**16)


def test_the_deepest_graphs():
    def nested(depth):
        body = "r0 = Relu(x)"
        for i in range(depth):
            other = f"else_branch = b() => (n{i}) {{ n{i} = Neg(x) }}"
            body = f"r{i + 1} = If<then_branch = a() => (r{i}) {{ {body} }}, {other}>(c)"
        return parsed(f"g(float[2] x, bool c) => (float[2] r{depth}) {{ {body} }}")

    assert tenon.compile(nested(31))(np.float32([-1, 2]), np.True_).tolist() == [0, 2]
    deep = nested(31)
    inner = deep.graph
    while inner.node[0].op_type == "If":
        inner = inner.node[0].attribute[0].g
    inner.node[0].CopyFrom(nested(2).graph.node[0])
    with pytest.raises(tenon.Error, match="32"):
        tenon.compile(deep)


def test_functions_nested_too_deeply():
    header = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    functions = [f"{header} f{i}(x) => (y) {{ y = own.f{i + 1}(x) }}" for i in range(300)]
    functions.append(f"{header} f300(x) => (y) {{ y = Relu(x) }}")
    model = parsed("g(float[2] x) => (float[2] y) { y = own.f0(x) }" + " ".join(functions))
    with pytest.raises(tenon.UnsupportedError, match="nested too deeply"):
        tenon.compile(model)


def growing_loops(depth):
    """The shapes in each body change from turn to turn."""
    body = f"r{depth} = Relu(a{depth})"
    for i in reversed(range(depth)):
        ports = f"(int64 i{i}, bool c{i}, float[?] a{i + 1}) => (bool k{i}, float[?] q{i})"
        nodes = f"k{i} = Identity(c{i}) {body} q{i} = Concat<axis = 0>(r{i + 1}, a{i + 1})"
        body = f"r{i} = Loop<body = b{ports} {{ {nodes} }}>(n, , a{i})"
    return parsed(f"g(float[2] a0, int64 n) => (float[?] r0) {{ {body} }}")


def test_the_deepest_loops():
    found = tenon.compile(growing_loops(8))(np.float32([-1, 2]), np.int64(1))
    assert found.tolist() == [0, 2, *[-1, 2] * 8]
    with pytest.raises(tenon.UnsupportedError, match="loops are nested more than 8 deep"):
        tenon.compile(growing_loops(30))


def doubling_functions(levels, last):
    header = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    functions = [
        f"{header} f{i}(x) => (y) {{ z = own.f{i + 1}(x)  y = own.f{i + 1}(z) }}"
        for i in range(levels)
    ]
    functions.append(f"{header} f{levels}(x) => (y) {{ y = {last}(x) }}")
    return parsed("g(float[2] x) => (float[2] y) { y = own.f0(x) }" + " ".join(functions))


# In these, a node that is invalid would be met first if the import began.


def test_functions_that_unfold_too_far_are_refused_beforehand():
    with pytest.raises(tenon.Error, match="more than 2000000 nodes"):
        tenon.compile(doubling_functions(60, "MatMul"))


def test_a_recursion_that_doubles_is_refused_beforehand():
    with pytest.raises(tenon.UnsupportedError, match="nested too deeply"):
        tenon.compile(doubling_functions(3, "own.f0"))


def test_too_many_nodes_are_refused_beforehand():
    empty_nodes = b"\x0a\x00" * 2_000_001
    model = relu_model([2])
    model.graph.MergeFromString(empty_nodes)
    with pytest.raises(tenon.Error, match="more than 2000000 nodes"):
        tenon.compile(model)


def test_too_many_branches_of_different_ranks():
    branches = (
        "then_branch = a() => (r) { r = Identity(x) }, "
        "else_branch = b() => (r) { r = ReduceSum<keepdims = 0>(x) }"
    )
    flags = "".join(f", bool c{i}" for i in range(13))
    nodes = " ".join(f"v{i} = If<{branches}>(c{i})" for i in range(13))
    with pytest.raises(tenon.Error, match="more than 12 Ifs in a row"):
        tenon.compile(parsed(f"g(float[2] x{flags}) => (float[2] y) {{ {nodes} y = Relu(x) }}"))


def test_a_long_sum_of_constants_is_left_to_the_run():
    def total(count):
        net = Net()
        terms = net.Range(*map(np.int64, (0, count, 1)))
        return tenon.compile(
            net.model(net.Add(net.input("x", [1], np.int64), net.ReduceSum(terms)))
        )

    assert total(2**27)(np.int64([1])) == 1 + 2**26 * (2**27 - 1)
    assert total(2**40).outputs[0].shape == (1,)


COMPILE_AND_RUN = """
import re, sys, numpy, tenon
model = tenon.compile(sys.argv[1])
status = open("/proc/self/status").read()
print(1024 * int(re.search(r"VmHWM:\\s*(\\d+)", status)[1]))
print(model._executor._file.size)
y = model(numpy.ones(model.inputs[0].shape, numpy.float32))
print(round(float(y.flat[-1])), numpy.count_nonzero(abs(y) > 0.5))
"""


def check_large_model(folder, op, input_shape, weight_shape, layers, **attributes):
    """Its weights are nearly all zeros, which take no room on disk. Each layer's last is 2.

    Gives the last output, and the number that are not near zero.
    """
    size = 4 * math.prod(weight_shape)
    net = Net()
    x = net.input("x", input_shape)
    with (folder / "w.bin").open("wb") as file:
        for layer in range(layers):
            x = net.node(op, x, np.float32([]), **attributes)
            onnx.external_data_helper.set_external_data(
                net.weights[-1], "w.bin", layer * size, size
            )
            net.weights[-1].ClearField("raw_data")
            net.weights[-1].dims[:] = weight_shape
            # Equal weights would be stored once.
            file.seek(layer * size + 4 * layer)
            file.write(np.float32(1e-6).tobytes())
            file.seek((layer + 1) * size - 4)
            file.write(np.float32(2).tobytes())
    (folder / "m.onnx").write_bytes(net.model(x).SerializeToString())
    printed = subprocess.check_output([sys.executable, "-c", COMPILE_AND_RUN, folder / "m.onnx"])
    resident, artefact, last, nonzero = map(int, printed.split())
    # The artefact lies in memory too, but is not mapped until it runs.
    assert resident + artefact < 2.5 * layers * size
    return last, nonzero


@pytest.mark.parametrize("layers", [1, 8])
def test_a_model_of_over_2_gb_compiles_in_little_memory(tmp_path, layers):
    width = round((2.2e9 / 4 / layers) ** 0.5)
    found = check_large_model(tmp_path, "MatMul", [1, width], [width, width], layers)
    assert found == (2**layers, 1)


def test_so_does_one_of_convolutions(tmp_path):
    """Each layer doubles the last channel, and shifts it by a pixel towards the corner."""
    image, weights = [1, 2048, 16, 16], [2048, 2048, 3, 3]
    assert check_large_model(tmp_path, "Conv", image, weights, 14, pads=[1] * 4) == (0, 4)
