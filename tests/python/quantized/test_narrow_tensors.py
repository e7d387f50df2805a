"""Which tensors between kernels have 16 bits under `precision`, and what the results then are."""

import json

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from support import tile_unit
from support.low_precision import BFLOAT16_TARGETS, assert_right, passed_types, results
from support.models import Net, cnn_model, ints, noise
from support.oracle import assert_same, reference

from tenon._driver.compilation import Compilation

BFLOAT16 = {"precision": "bfloat16", "target": "x86-64-v4+bf16"}
each_target = pytest.mark.parametrize("target", BFLOAT16_TARGETS)


def dense(net, x, depth, columns, seed=0):
    return net.MatMul(x, noise(depth, columns, seed=seed) / depth**0.5)


def residual_blocks(size=10):
    net = Net()
    x = net.input("x", ["batch", 3, size, size])
    x = net.Relu(net.Conv(x, noise(64, 3, 3, 3) / 2, pads=[1] * 4))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for seed in range(2):
        y = net.Relu(net.Conv(x, noise(32, 64, 1, 1, seed=seed) / 4))
        y = net.Relu(net.Conv(y, noise(32, 1, 3, 3, seed=seed) / 2, group=32, pads=[1] * 4))
        y = net.Concat(y, net.Conv(y, noise(32, 32, 3, 3, seed=seed) / 8, pads=[1] * 4), axis=1)
        x = net.Relu(net.Add(x, net.Conv(y, noise(64, 64, 1, 1, seed=seed) / 4)))
    return net.model(net.Transpose(net.Conv(x, noise(32, 64, 1, 1) / 4), perm=[0, 2, 3, 1]))


def transformer(length="length"):
    net, width, ones = Net(), 64, np.ones(64, np.float32)
    x = net.LayerNormalization(net.input("x", [1, length, width]), ones)
    q, k, v = (
        net.Transpose(net.Reshape(dense(net, x, width, width, seed), ints(1, -1, 2, 32)), perm=perm)
        for seed, perm in enumerate([[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]])
    )
    heads = net.MatMul(net.Softmax(net.MatMul(q, k)), v)
    y = net.Reshape(net.Transpose(heads, perm=[0, 2, 1, 3]), ints(1, -1, width))
    x = net.LayerNormalization(net.Add(x, dense(net, y, width, width, 3)), ones)
    y = dense(net, net.Gelu(dense(net, x, width, 128)), 128, width)
    return net.model(net.LayerNormalization(net.Add(x, y), ones))


def types_read(model, **options):
    """For each kernel that reads from others, its template and the types that it reads."""
    calls = json.loads(Compilation(model, **options).call_graph())["calls"]
    return [
        (
            call["kernel"].split("_")[0],
            {x["type"].split("[")[0] for x in call["reads"] if x["calls"]},
        )
        for call in calls
    ]


def test_all_of_a_convolutional_network_s_tensors_are_narrow():
    assert passed_types(residual_blocks(), **BFLOAT16) == {"bfloat16"}
    assert passed_types(residual_blocks(), target=BFLOAT16["target"]) == {"float32"}
    without = {"disable_passes": ["narrow-tensors"], **BFLOAT16}
    assert passed_types(residual_blocks(), **without) == {"float32"}


def test_norms_and_softmax_read_float32_and_products_do_not():
    read = types_read(transformer(40), **BFLOAT16)
    assert set.union(*(types for name, types in read if name == "rows")) == {"float32"}
    # Two of the products add the residual stream, which stays float32.
    products = [types for name, types in read if name == "contraction"]
    assert all("bfloat16" in types for types in products)
    assert sum("float32" in types for types in products) == 2


@pytest.mark.parametrize(
    "use",
    [
        lambda net, y: net.ArgMax(y, axis=1),
        lambda net, y: net.Softmax(y),
        lambda net, y: net.Exp(net.Transpose(y)),
        lambda net, y: net.TopK(y, ints(3), outputs=2)[1],
        lambda net, y: net.ReduceSum(y, ints(0)),
        lambda net, y: dense(
            net, net.Sub(y, net.Transpose(net.Slice(net.Transpose(y), ints(0), ints(1)))), 64, 64
        ),
    ],
    ids=["argmax", "softmax", "exp", "topk", "output", "difference"],
)
def test_a_reader_that_would_show_the_rounding_gets_float32(use):
    net = Net()
    y = dense(net, net.input("x", [20, 64]), 64, 64)
    model = net.model(dense(net, y, 64, 64), use(net, y))
    samples, options = [{"x": noise(20, 64)}], {"precision": "bfloat16", "target": tile_unit.TARGET}
    (expected,) = results(model, samples, disable_passes=["narrow-tensors"], **options)
    assert_same(results(model, samples, **options)[0], expected, tolerance=0)


def test_float16_narrows_only_what_products_would_round():
    options = {"precision": "float16", "target": "aarch64+fp16"}
    assert passed_types(residual_blocks(), **options) == {"float16", "float32"}


@each_target
@pytest.mark.parametrize("opt_level", [0, 2])
def test_whole_networks_stay_near_float32(opt_level, target):
    options = {"oracle": reference, "tolerance": 2e-2, "opt_level": opt_level}
    options |= {"target": target, "precision": "bfloat16"}
    assert_right(residual_blocks(), *({"x": noise(n, 3, 10, 10)} for n in (1, 3)), **options)
    assert_right(transformer(), *({"x": noise(1, n, 64)} for n in (1, 5, 32, 70)), **options)


def test_whole_networks_in_float16_on_arm():
    options = {"oracle": reference, "tolerance": 1e-2, "precision": "float16"}
    assert_right(cnn_model(), {"x": noise(2, 3, 20, 20)}, target="aarch64+fp16", **options)
    assert_right(transformer(), {"x": noise(1, 21, 64)}, target="aarch64+fp16", **options)


@each_target
def test_an_inverted_residual_block_of_any_size(target):
    net = Net()
    x = net.Conv(net.input("x", [1, 8, "h", "w"]), noise(32, 8, 1, 1) / 2)
    y = net.Relu(net.Conv(x, noise(96, 32, 1, 1) / 4))
    y = net.Relu(net.Conv(y, noise(96, 1, 3, 3) / 2, group=96, pads=[1] * 4))
    x = net.Add(x, net.Conv(y, noise(32, 96, 1, 1) / 8))
    model = net.model(net.Conv(x, noise(32, 32, 1, 1) / 4))
    options = {"target": target, "precision": "bfloat16"}
    assert "chain" in dict(types_read(model, **options))
    samples = ({"x": noise(1, 8, *size)} for size in [(1, 1), (9, 7), (20, 33)])
    assert_right(model, *samples, oracle=reference, tolerance=2e-2, **options)


@pytest.mark.parametrize("target", ["host", "x86-64-v2", "aarch64"])
def test_a_float16_model_s_layers(target):
    """Its convolution still takes Winograd's algorithm, and its weights are expanded by tasks."""
    net, half = Net(), np.float16
    x = net.Cast(net.input("x", [1, 64, 28, 28]), to=TensorProto.FLOAT16)
    x = net.Relu(net.Conv(x, noise(64, 64, 3, 3, dtype=half) / 8, pads=[1] * 4))
    x = net.Relu(net.Conv(x, noise(64, 1, 3, 3, dtype=half), pads=[1] * 4, group=64))
    x = net.Conv(x, noise(80, 64, 3, 3, dtype=half) / 8, pads=[1] * 4, strides=[2, 2])
    model = net.model(net.Cast(x, to=TensorProto.FLOAT))
    assert "winograd" in dict(types_read(model, target=target))
    inputs = {"x": noise(1, 64, 28, 28)}
    assert_right(model, inputs, oracle=reference, tolerance=3e-3, target=target)


@pytest.mark.parametrize("function", ["Gelu", "Exp", "Sigmoid", "Elu", "Softmax"])
def test_a_function_whose_result_is_narrowed_is_as_near_as_the_rounding(function):
    """Identity matrices carry the function's argument in, and its result out."""
    net, eye = Net(), np.eye(64, dtype=np.float32)
    model = net.model(
        net.MatMul(net.node(function, net.MatMul(net.input("x", [32, 64]), eye)), eye)
    )
    x = np.linspace(-8, 8, 32 * 64).reshape(32, 64)
    x[0, :4], x[1, :2] = [-1e30, -200, -80, 0], [60, 88.5]
    inputs = {"x": x.astype(ml_dtypes.bfloat16).astype(np.float32)}
    ((found,),) = results(model, [inputs], target=tile_unit.TARGET, precision="bfloat16")
    least = {"Gelu": 1.6e-4, "Elu": 1e-6, "Sigmoid": 1e-30}.get(function, 1e-37)
    np.testing.assert_allclose(found, reference(model, inputs)[0], rtol=4.5e-3, atol=least)


@pytest.mark.parametrize(
    "function",
    [
        lambda net, x: net.Ceil(net.Div(x, np.float32(7))),
        lambda net, x: net.Floor(net.Div(x, np.float32(41))),
        lambda net, x: net.Sin(net.Mul(net.Exp(net.Div(x, np.float32(-1024))), np.float32(999))),
    ],
    ids=["ceil", "floor", "sine"],
)
def test_a_function_that_magnifies_errors_gets_exact_arguments(function):
    net = Net()
    model = net.model(net.MatMul(function(net, net.input("x", [16, 64])), np.eye(64, dtype="f")))
    inputs = {"x": np.arange(1024, dtype=np.float32).reshape(16, 64)}
    ((found,),) = results(model, [inputs], target=tile_unit.TARGET, precision="bfloat16")
    np.testing.assert_allclose(found, reference(model, inputs)[0], rtol=0, atol=3e-3)


@each_target
def test_a_transform_of_coordinates_keeps_all_its_bits(target):
    net = Net()
    model = net.model(net.Sin(net.MatMul(net.Relu(net.input("x", [40, 3])), noise(3, 64))))
    options = {"oracle": reference, "tolerance": 1e-3, "precision": "bfloat16", "target": target}
    assert_right(model, {"x": 1000 + noise(40, 3)}, **options)
