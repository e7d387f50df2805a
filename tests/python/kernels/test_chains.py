import numpy as np
import pytest
from support.models import Net, ints, noise
from support.oracle import assert_agrees, assert_packs_nothing_at_run_time, kernel_calls, listing

F = np.float32


def attention(queries="q", keys="k", expose_weights=False):
    """As PyTorch exports it, with a mask, and the guard for rows that are wholly masked."""
    net = Net()
    q = net.input("q", ["n", 3, queries, 16])
    k, v = (net.input(name, ["n", 3, keys, 16]) for name in "kv")
    scores = net.Mul(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])), F(0.25))
    weights = net.Softmax(net.Add(scores, net.input("mask", ["n", 1, queries, keys])))
    weights = net.Where(net.IsNaN(weights), F(0), weights)
    heads = net.Transpose(net.MatMul(weights, v), perm=[0, 2, 1, 3])
    result = net.MatMul(net.Reshape(heads, ints(0, 0, 48)), noise(48, 20))
    return net.model(result, *([weights] if expose_weights else []))


def attention_inputs(n, queries, keys):
    mask = np.where(noise(n, 1, queries, keys) < -0.5, F(-np.inf), F(0))
    mask[0, 0, 0] = -np.inf
    k, v = (noise(n, 3, keys, 16, seed=seed) for seed in (1, 2))
    return {"q": 3 * noise(n, 3, queries, 16), "k": k, "v": v, "mask": mask}


def test_attention_is_one_kernel_at_any_size():
    model = attention()
    assert listing(model, "host").count("call chain") == 1
    sizes = [(1, 1, 1), (2, 1, 37), (1, 2, 5), (2, 13, 13), (1, 100, 131), (1, 50, 3000)]
    assert_agrees(model, *(attention_inputs(*size) for size in sizes), threads=3)


@pytest.mark.parametrize(("queries", "keys"), [(2, 8), (77, 77), (150, 1001)])
def test_attention_of_fixed_size(queries, keys):
    model = attention(queries, keys)
    assert [name for name in kernel_calls(model) if name != "map"] == ["chain", "contraction"]
    assert_agrees(model, attention_inputs(2, queries, keys))


def test_one_query_packs_no_keys_or_values():
    assert_packs_nothing_at_run_time(attention(queries=1))
    assert_agrees(attention(queries=1), attention_inputs(2, 1, 45))


def test_weights_that_are_an_output_are_not_chained():
    model = attention(expose_weights=True)
    assert [listing(x, "host").count("call chain") for x in (attention(), model)] == [1, 0]
    assert_agrees(model, attention_inputs(2, 9, 20))


def inverted_residual(shape, size, stride, pads):
    net = Net()
    x = net.input("x", shape)
    y = net.Clip(net.Conv(x, noise(96, 16, 1, 1), noise(96)), F(0), F(6))
    window = {"group": 96, "strides": [stride] * 2, "pads": pads}
    y = net.Relu(net.Conv(y, noise(96, 1, size, size), noise(96), **window))
    y = net.Conv(y, noise(16, 96, 1, 1) / 16)
    keeps_size = stride == 1 and pads[0] + pads[2] == size - 1
    return net.model(net.Add(x, y) if keeps_size else y)


WINDOWS = [(3, 1, [1] * 4), (3, 2, [1] * 4), (5, 1, [2] * 4), (5, 2, [1, 1, 2, 2])]


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_an_inverted_residual_block_is_one_kernel(window, threads):
    model = inverted_residual([2, 16, 83, 90], *window)
    assert "chain" in kernel_calls(model, target="x86-64-v3")
    assert_agrees(model, {"x": noise(2, 16, 83, 90)}, threads=threads)


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_an_inverted_residual_block_of_symbolic_size(window):
    model = inverted_residual(["n", 16, "h", "w"], *window)
    assert "chain" in kernel_calls(model)
    sizes = [(1, 2, 2), (3, 7, 6), (2, 30, 41)]
    assert_agrees(model, *({"x": noise(n, 16, h, w)} for n, h, w in sizes), threads=2)
