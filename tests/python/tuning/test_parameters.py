"""Any legal parameters give the right result, and any others are refused."""

import os
import random

import numpy as np
import pytest
from support.models import Net, cnn_model, dense_model, noise
from support.oracle import assert_same, reference

import tenon
from tenon._driver.compilation import Compilation

# To search further: TENON_SEEDS=100:300.
SEEDS = range(*map(int, os.environ.get("TENON_SEEDS", "0:5").split(":")))


def built(build, **shapes):
    net = Net()
    return net.model(build(net, *(net.input(name, shape) for name, shape in shapes.items())))


def conv(filters, **settings):
    return lambda net, x: net.Relu(net.Conv(x, noise(*filters), noise(filters[0]), **settings))


def attention(net, q, k, v):
    return net.MatMul(net.Softmax(net.MatMul(q, net.Transpose(k, perm=[0, 2, 1]))), v)


def inverted_residual(net, x):
    y = conv((96, 1, 3, 3), group=96, pads=[1] * 4)(net, conv((96, 16, 1, 1))(net, x))
    return net.Conv(y, noise(24, 96, 1, 1))


def quantized(net, x):
    codes = net.QuantizeLinear(x, np.float32(0.01), np.uint8(120))
    weights = (noise(40, 32, 3, 3) * 127).astype(np.int8)
    return net.ConvInteger(codes, weights, np.uint8(120), pads=[1] * 4)


def binary(net, x):
    signs = net.Where(net.Less(x, np.float32(0)), np.float32(-1), np.float32(1))
    return net.MatMul(signs, np.sign(noise(512, 200)))


def nibbles(net, x):
    codes = (noise(72, 8, 16) * 127 + 128).astype(np.uint8)
    sizes = {"K": 256, "N": 72, "bits": 4, "block_size": 32}
    return net.MatMulNBits(x, codes, noise(72 * 8), domain="com.microsoft", **sizes)


PADS = {"pads": [1] * 4}
# Each model's symbols take each of these values.
SIZES = (1, 6, 29)
MODELS = {
    "dense": dense_model(depth=512, columns=200),
    "fixed": dense_model(rows=37, depth=300, columns=35),
    "single row": dense_model(rows=1, depth=128, columns=300),
    "batched": built(lambda net, a, b: net.Gelu(net.MatMul(a, b)), a=[3, "n", 70], b=[3, 70, "n"]),
    "strided": built(conv((40, 24, 3, 3), strides=[2, 2], **PADS), x=[2, 24, "n", 11]),
    "winograd": built(conv((104, 32, 3, 3), **PADS), x=[1, 32, "n", 14]),
    "long window": built(conv((20, 16, 5, 7), pads=[2, 3] * 2), x=[2, 16, 9, 10]),
    "one axis": built(conv((48, 32, 9), pads=[8, 8], dilations=[2]), x=[1, 32, "n"]),
    "grouped": built(conv((64, 8, 3, 3), group=8, **PADS), x=[1, 64, 14, "n"]),
    "depthwise": built(conv((150, 1, 3, 3), group=150, **PADS), x=[1, 150, 9, "n"]),
    "cnn": cnn_model(batch="n"),
    "attention": built(attention, q=[2, "n", 32], k=[2, 90, 32], v=[2, 90, 48]),
    "inverted residual": built(inverted_residual, x=[1, 16, 113, 112]),
    "rows": built(lambda net, x: net.LayerNormalization(x, noise(333)), x=["n", 333]),
    "map": built(lambda net, x, y: net.Erf(net.Add(x, y)), x=["n", 5000], y=[5000]),
    "quantized": built(quantized, x=[1, 32, "n", 9]),
    "binary": built(binary, x=["n", 512]),
    "nibbles": built(nibbles, x=["n", 256]),
}


def samples(model):
    for size in SIZES:
        shapes = {x.name: x.type.tensor_type.shape.dim for x in model.graph.input}
        yield {name: noise(*(x.dim_value or size for x in dims)) for name, dims in shapes.items()}


@pytest.mark.parametrize("name", MODELS)
def test_any_point_of_the_space_is_right(name):
    model = MODELS[name]
    expected = [(inputs, reference(model, inputs)) for inputs in samples(model)]
    for seed in SEEDS:
        chance, target = random.Random(seed), ["host", "x86-64-v3", "x86-64-v2"][seed % 3]
        spaces = [space for space, _ in Compilation(model, target=target).choices()]
        chosen = {space.key: space.sample(chance).values for space in spaces}
        compiled = tenon.compile(model, parameters=chosen, target=target, threads=1 + seed % 2)
        for inputs, outputs in expected:
            assert_same(compiled.run(inputs), outputs, 1e-4, f"{target} {chosen}")


def test_the_models_reach_every_template_and_parameter():
    kernels = [kernel for model in MODELS.values() for kernel in tenon.kernels(model)]
    templates = {"contraction", "winograd", "chain", "window", "rows", "map"}
    assert {kernel.template for kernel in kernels} == templates
    names = {name for kernel in kernels for name in kernel.parameters}
    assert {"panels", "points_x", "slabs", "middle_lines", "last_rows", "sums"} <= names


def product(**keywords):
    *_, kernel = tenon.kernels(MODELS["dense"], target="x86-64-v3", **keywords)
    return kernel


def test_parameters_are_listed_and_set():
    default = product()
    assert (default.template, default.nodes) == ("contraction", ("n0", "n1", "n2"))
    assert default.choices["unroll"] == (1, 2, 4, 8)
    given = {"vectors": 1, "rows": 11, "unroll": 2, "columns_outside": 0}
    for name in ("n0", "n2", default.key):
        assert product(parameters={name: given}).parameters.items() >= given.items()
    assert product(parameters={"n0": default.parameters}) == default


def test_they_change_the_code():
    def loops(**parameters):
        return Compilation(MODELS["fixed"], parameters={"n0": parameters}).listing("loops")

    (kernel,) = tenon.kernels(MODELS["fixed"])
    for name in ("vectors", "rows", "unroll", "columns_outside", "prefetch_results"):
        assert len({loops(**{name: value}) for value in kernel.choices[name][:2]}) == 2, name


def test_a_single_row_shares_weights_however_they_are_packed(tmp_path):
    for vectors in (1, 4):
        model = tenon.compile(MODELS["dense"], parameters={"n0": {"vectors": vectors}})
        model.save(tmp_path / "m.so")
        assert (tmp_path / "m.so").stat().st_size < 1.8 * 512 * 200 * 4


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        (
            {"n0": {"vectors": 3, "rows": 5}},
            "'n0': rows cannot be 5, since the target has 16 vector registers, and the tile is 3 "
            "wide: the choices are 1, 2, 3, 4",
        ),
        ({"n0": {"unroll": 0}}, "unroll cannot be 0: the choices are 1, 2, 4, 8"),
        ({"n0": {"columns_outside": 1, "slices": 3}}, "must divide the depth"),
        ({"n0": {"columns_outside": 0, "slices": 1}}, "no parameter 'slices'"),
        ({"n0": {"tile": 1}}, "no parameter 'tile'; with these values, the kernel has vectors"),
        ({"n9": {"rows": 1}}, "no kernel computes 'n9'"),
        ({"n0": {"rows": 1.5}}, "takes integers"),
        ({"rows": 1}, "takes integers"),
    ],
)
def test_an_illegal_value_is_refused_with_the_reason(parameters, message):
    with pytest.raises(tenon.Error, match=message):
        tenon.compile(MODELS["dense"], target="x86-64-v3", parameters=parameters)


def test_a_name_leaves_alone_the_parts_of_its_node_that_lack_the_parameters():
    model = cnn_model(1)
    parts = [x for x in tenon.kernels(model, parameters={"n0": {"rows": 3}}) if "n0" in x.nodes]
    assert sorted(str(x.parameters.get("rows")) for x in parts) == ["3", "None"]
    with pytest.raises(tenon.Error, match="no parameter 'rowz'"):
        tenon.kernels(model, parameters={"n0": {"rowz": 3}})
