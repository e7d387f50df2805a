import re

import numpy as np
import pytest
from support.models import Net, cnn_model, ints, noise
from support.oracle import assert_agrees, assert_packs_nothing_at_run_time, kernel_calls, listing

from tenon import _compiler

F = np.float32
PADS = [1, 1, 1, 1]


def operators(model, **options):
    names = re.findall(r"= (\w+)\(", listing(model, "graph", **options))
    return [name for name in names if name != "constant"]


def checked(build, shape=(8, 8)):
    """The model that `build` makes of one input, once it is seen to give the right results."""
    net = Net()
    outputs = build(net, net.input("x", shape))
    model = net.model(*([outputs] if isinstance(outputs, str) else outputs))
    assert_agrees(model, {"x": 3 * noise(*(5 if isinstance(n, str) else n for n in shape))})
    return model


def test_shape_arithmetic_needs_no_kernel():
    def build(net, x):
        rows = net.Unsqueeze(net.Gather(net.Shape(x), np.int64(0)), ints(0))
        return net.Relu(net.Reshape(x, net.Concat(net.Mul(rows, ints(2)), ints(-1), axis=0)))

    model = checked(build, ("n", 8))
    assert len(kernel_calls(model)) == 1
    assert set(re.findall(r"\b([a-z]+\d+)\[", listing(model, "formulas"))) == {"float32"}


def test_common_nodes_are_merged():
    model = checked(lambda net, x: net.Add(net.Exp(net.Neg(x)), net.Exp(net.Neg(x))))
    assert operators(model) == ["neg", "exp", "add"]


def test_nodes_that_differ_in_an_attribute_are_not_merged():
    model = checked(lambda net, x: net.Sub(net.Elu(x, alpha=0.5), net.Elu(x, alpha=0.25)))
    assert operators(model) == ["elu", "elu", "sub"]


def test_dead_nodes_are_dropped():
    assert operators(checked(lambda net, x: [net.Exp(x), net.Relu(x)][1])) == ["relu"]


def conv_and_norm(net, x, *bias, group=1):
    y = net.Conv(x, noise(4, 4 // group, 3, 3), *bias, group=group, pads=PADS)
    return y, net.BatchNormalization(y, *(noise(4, seed=seed) + 1.5 for seed in range(4)))


@pytest.mark.parametrize("group", [1, 4])
@pytest.mark.parametrize("bias", [(), (noise(4),)])
def test_batch_norm_is_folded(bias, group):
    model = checked(lambda net, x: conv_and_norm(net, x, *bias, group=group)[1], (1, 4, 6, 6))
    # A "mul" scales the weights.
    assert operators(model) in (["conv"], ["mul", "conv"])


def test_batch_norm_stays_if_the_convolution_is_needed_too():
    assert operators(checked(conv_and_norm, (1, 4, 6, 6))) == ["conv", "batch_norm"]


BRACKETINGS = [
    lambda net, x, gate: net.Mul(net.Mul(x, gate), F(0.5)),
    lambda net, x, gate: net.Mul(gate, net.Mul(F(0.5), x)),
    lambda net, x, gate: net.Mul(x, net.Mul(gate, F(0.5))),
]


def erf_gate(net, x, root=2**0.5, one=1):
    return net.Add(net.Erf(net.Div(x, F(root))), F(one))


def multiplied_erf_gate(net, x):
    return net.Add(F(1), net.Erf(net.Mul(x, F(0.5**0.5))))


def tanh_gate(net, x, factor=0.044715):
    inner = net.Add(x, net.Mul(net.Pow(x, F(3)), F(factor)))
    return net.Add(net.Tanh(net.Mul(inner, F((2 / np.pi) ** 0.5))), F(1))


def layer_norm(net, x, variance_axis=1, keepdims=1, power=2, epsilon=None):
    centred = net.Sub(x, net.ReduceMean(x, ints(1), keepdims=keepdims))
    variance = net.ReduceMean(net.Pow(centred, F(power)), ints(variance_axis), keepdims=keepdims)
    return net.Div(centred, net.Sqrt(net.Add(variance, F(1e-3) if epsilon is None else epsilon)))


def softmax(net, x, sum_axis=1, keepdims=1):
    powers = net.Exp(net.Sub(x, net.ReduceMax(x, ints(1), keepdims=keepdims)))
    return net.Div(powers, net.ReduceSum(powers, ints(sum_axis), keepdims=keepdims))


@pytest.mark.parametrize("bracket", BRACKETINGS, ids=["half-last", "half-x", "half-gate"])
@pytest.mark.parametrize(
    ("gate", "name"), [(erf_gate, "gelu"), (multiplied_erf_gate, "gelu"), (tanh_gate, "gelu_tanh")]
)
def test_gelu_is_recognised(bracket, gate, name):
    assert operators(checked(lambda net, x: bracket(net, x, gate(net, x)))) == [name]


@pytest.mark.parametrize("build", [layer_norm, softmax])
def test_normalisation_is_recognised(build):
    assert operators(checked(build, ("n", 8))) == [build.__name__]


NEAR_MISSES = {
    "gelu-root": lambda net, x: BRACKETINGS[0](net, x, erf_gate(net, x, root=1.41)),
    "gelu-one": lambda net, x: BRACKETINGS[0](net, x, erf_gate(net, x, one=1.001)),
    "gelu-other-input": lambda net, x: BRACKETINGS[0](net, x, erf_gate(net, net.Abs(x))),
    "gelu-factor": lambda net, x: BRACKETINGS[0](net, x, tanh_gate(net, x, 0.045)),
    "gelu-more-axes": lambda net, x: BRACKETINGS[0](net, x, erf_gate(net, x, one=[[[1]]])),
    "norm-axes": lambda net, x: layer_norm(net, x, variance_axis=0),
    "norm-keepdims": lambda net, x: layer_norm(net, x, keepdims=0),
    "norm-power": lambda net, x: layer_norm(net, x, power=4),
    "norm-epsilons": lambda net, x: layer_norm(net, x, epsilon=abs(noise(8))),
    "softmax-axes": lambda net, x: softmax(net, x, sum_axis=0),
    "softmax-keepdims": lambda net, x: softmax(net, x, keepdims=0),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_left_alone(name):
    found = operators(checked(NEAR_MISSES[name]))
    assert not {"gelu", "gelu_tanh", "layer_norm", "softmax"} & set(found)


def dense(net, x):
    return net.Relu(net.Add(net.MatMul(x, noise(32, 32)), noise(32)))


FUSIONS = {
    "chain": (lambda net, x: net.Tanh(net.Mul(net.Exp(x), x)), 1),
    "views": (lambda net, x: net.Relu(net.Transpose(net.Slice(x, ints(1), ints(4)))), 1),
    "epilogue": (dense, 1),
    "residual": (lambda net, x: net.Add(dense(net, x), x), 1),
    "two-layers": (lambda net, x: dense(net, dense(net, x)), 2),
    "reduction": (lambda net, x: net.Sqrt(net.ReduceSum(net.Mul(x, x), ints(1))), 1),
    "softmax": (lambda net, x: net.Mul(net.Softmax(x), F(0.5)), 1),
    "layer-norm": (lambda net, x: net.LayerNormalization(x, noise(32), noise(32)), 1),
}


@pytest.mark.parametrize("name", FUSIONS)
def test_fusion_leaves_few_kernels(name):
    build, count = FUSIONS[name]
    model = checked(build, ("n", 32))
    assert len(kernel_calls(model)) == count < len(kernel_calls(model, opt_level=0))


@pytest.mark.parametrize("size", [1, 3])
def test_nothing_is_copied_between_convolutions(size):
    def build(net, x):
        for seed in range(3):
            x = net.Relu(net.Conv(x, noise(16, 16, size, size, seed=seed), pads=[size // 2] * 4))
        return x

    calls = kernel_calls(checked(build, ("n", 16, 12, 12)), opt_level=1)
    first = calls.index("contraction")
    assert calls[first : first + 3] == ["contraction"] * 3


def work_for_every_pass(net, x):
    y = conv_and_norm(net, x)[1]
    y = net.Conv(net.Add(net.Tanh(y), net.Tanh(y)), net.Neg(noise(16, 4, 3, 3)))
    y = net.Conv(y, noise(64, 16, 3, 3) / 64, pads=[8] * 4)
    y = net.Reshape(BRACKETINGS[0](net, y, erf_gate(net, y)), ints(-1, 400))
    y = net.MatMul(net.Softmax(net.MatMul(y, noise(400, 16) / 16)), noise(16, 8))
    return net.MatMul(net.Reshape(y, ints(-1, 512)), noise(512, 32))


# These leave alone a small float model with no state, loop or mask. Other tests cover them.
NARROW_PASSES = {
    "attention",
    "pad-channels",
    "split-reductions",
    "split-batches",
    "float16-operands",
    "hoist-matmuls",
    "binary",
    "quantized",
    "requantize",
    "append",
    "narrow-tables",
    "narrow-tensors",
    "expand-weights",
    "fixed-point",
}


@pytest.mark.parametrize("name", sorted({*_compiler.optional_passes()} - NARROW_PASSES))
def test_disabling_a_pass_changes_the_kernels_but_not_the_results(name):
    model = checked(work_for_every_pass, ("n", 4, 8, 8))
    assert listing(model, "host", disable_passes=[name]) != listing(model, "host")
    assert_agrees(model, {"x": noise(1, 4, 8, 8)}, disable_passes=[name])


@pytest.mark.parametrize("level", [0, 1, 2])
def test_every_level_gives_the_same_results(level):
    assert_agrees(cnn_model(), *({"x": noise(n, 3, 20, 20)} for n in (1, 3)), opt_level=level)


def test_a_window_that_is_padded_with_ones_still_takes_winograds_method():
    def build(net, x):
        padded = net.Pad(x, ints(0, 0, 1, 1, 0, 0, 1, 1), F(1))
        return net.Conv(padded, noise(32, 32, 3, 3) / 16)

    assert "winograd" in kernel_calls(checked(build, (1, 32, 15, 15)))


def test_weights_are_packed_beforehand_though_the_depth_is_a_sum_of_sizes():
    net = Net()
    joined = net.Concat(net.input("x", [3, "a"]), net.input("y", [3, "b"]), axis=1)
    model = net.model(net.MatMul(joined, noise(40, 24)))
    assert_agrees(model, {"x": noise(3, 15), "y": noise(3, 25)})
    assert_packs_nothing_at_run_time(model)
