"""`padding=` computes only the tokens, and refuses a model in which padding can reach them."""

import warnings

import numpy as np
import onnx
import pytest
import torch
import transformers
from support.models import Net, ints, noise
from support.oracle import assert_same, compile_guarded, listing, reference

import tenon

WIDTH, HEADS, LOWEST = 24, 2, np.finfo(np.float32).min
MASKS = {
    "right": np.arange(41) < ints(41, 3, 17, 1)[:, None],
    "left": np.arange(9) >= ints(0, 8, 4)[:, None],
    "holes": np.random.default_rng(0).random((5, 30)) < 0.5,
    "one row empty": np.arange(5) < ints(2, 0)[:, None],
    "all empty": np.zeros((2, 3), bool),
}


def inputs_for(mask):
    ids = np.random.default_rng(1).integers(5, 50, mask.shape)
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}


def encoder(shape=("b", "n"), hiding=LOWEST, before=lambda net, x: x, after=None):
    """One layer of attention. `after` takes its result and the mask, as `[b, n, 1]` floats."""
    net = Net()
    ids = net.input("input_ids", shape, np.int64)
    mask = net.Cast(net.input("attention_mask", shape, np.int64), to=onnx.TensorProto.FLOAT)
    x = before(net, net.Gather(noise(50, WIDTH), ids))

    def heads(seed, order):
        product = net.MatMul(x, noise(WIDTH, WIDTH, seed=seed) / 3)
        return net.Transpose(net.Reshape(product, ints(0, 0, HEADS, WIDTH // HEADS)), perm=order)

    bias = net.Mul(net.Sub(np.float32(1), net.Unsqueeze(mask, ints(1, 2))), np.float32(hiding))
    scores = net.MatMul(heads(1, [0, 2, 1, 3]), heads(2, [0, 2, 3, 1]), name="scores")
    mixed = net.MatMul(net.Softmax(net.Add(scores, bias)), heads(3, [0, 2, 1, 3]))
    mixed = net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), ints(0, 0, WIDTH))
    y = net.LayerNormalization(net.Add(x, mixed), noise(WIDTH), noise(WIDTH))
    return net.model(y, *([after(net, y, net.Unsqueeze(mask, ints(2)))] if after else []))


def assert_packs(model, masks, **options):
    compiled = compile_guarded(model, padding="attention_mask", **options)
    for mask in masks:
        expected = reference(model, inputs_for(mask))
        expected[0] = np.where(mask[..., None], expected[0], 0)
        assert_same(compiled.run(inputs_for(mask)), expected)


@pytest.mark.parametrize(
    "options", [{}, {"opt_level": 0}, {"executor": "interpreter"}, {"executor": "vm"}], ids=str
)
def test_tokens_are_right_and_padding_is_zero(options):
    assert_packs(encoder(), MASKS.values(), **options)


@pytest.mark.parametrize("hiding", [-1e4, -1e9])
@pytest.mark.parametrize("shape", [(4, 41), (1, 24), (24, 24), (2, 2)], ids=str)
def test_fixed_sizes_may_equal_other_axes(shape, hiding):
    mask = np.random.default_rng(0).random(shape) < 0.6
    assert_packs(encoder(shape, hiding), [mask])


def test_no_kernel_multiplies_padding():
    listed = listing(encoder(), "formulas", padding="attention_mask")
    assert "attend" in listed
    assert not any("n, " in line for line in listed.splitlines() if "contract(" in line)


def masked_mean(net, y, mask):
    total = net.ReduceSum(net.Mul(y, mask), ints(1))
    return net.Div(total, net.Max(net.ReduceSum(mask, ints(1)), np.float32(1e-9)))


def masked_max(net, y, mask):
    hidden = net.Where(net.Equal(mask, np.float32(0)), np.float32(-1e9), y)
    return net.ReduceMax(hidden, ints(1))


def first_token(net, y, mask):
    return net.Tanh(net.MatMul(net.Gather(y, np.array(0), axis=1), noise(WIDTH, 7)))


@pytest.mark.parametrize("pooling", [masked_mean, masked_max])
def test_pooling_that_applies_the_mask(pooling):
    assert_packs(encoder(after=pooling), MASKS.values())


def test_a_position_that_is_picked_must_hold_a_token():
    model = encoder(after=first_token)
    assert_packs(model, [MASKS["right"]])
    with pytest.raises(tenon.InputError, match="a position at which 'attention_mask' is 0"):
        tenon.compile(model, padding="attention_mask").run(inputs_for(MASKS["left"]))


def convolved(net, x):
    columns = net.Transpose(x, perm=[0, 2, 1])
    mixed = net.Conv(columns, noise(WIDTH, WIDTH, 3), pads=[1, 1], name="culprit")
    return net.Transpose(mixed, perm=[0, 2, 1])


def quantised(net, x):
    return net.DequantizeLinear(*net.DynamicQuantizeLinear(x, outputs=3))


@pytest.mark.parametrize(
    "changes",
    [
        {"hiding": -5},
        {"hiding": 0},
        {"before": convolved},
        {"before": quantised},
        {"before": lambda net, x: net.CumSum(x, np.array(1))},
        {"before": lambda net, x: net.Sub(x, net.ReduceMean(x, ints(0)))},
        {"before": lambda net, x: net.Slice(x, ints(-1), ints(-999), ints(1), ints(-1))},
        {"after": lambda net, y, mask: net.ReduceMean(y, ints(1))},
    ],
)
@pytest.mark.parametrize("shape", [("b", "n"), (24, 24)], ids=str)
def test_a_model_in_which_padding_reaches_tokens_is_refused(changes, shape):
    with pytest.raises(tenon.UnsupportedError, match=r"node '\w+' .* padding cannot be skipped"):
        tenon.compile(encoder(shape, **changes), padding="attention_mask")


def test_bad_masks_are_named():
    with pytest.raises(tenon.InputError, match="no input 'mask' to mask padding"):
        tenon.compile(encoder(), padding="mask")
    inputs = inputs_for(MASKS["right"])
    inputs["attention_mask"] *= 2
    with pytest.raises(tenon.InputError, match="'attention_mask': its elements must be 0 or 1"):
        tenon.compile(encoder(), padding="attention_mask").run(inputs)


def test_int8_works_on_packed_tokens():
    inputs = inputs_for(MASKS["right"])
    (expected,) = tenon.compile(encoder(), padding="attention_mask").run(inputs)
    with warnings.catch_warnings(action="ignore"):
        model = tenon.compile(
            encoder(), padding="attention_mask", precision="int8", calibration=[inputs]
        )
    assert_same(model.run(inputs), [expected], tolerance=0.05)


class LastState(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "mpnet", "llama", "gpt2"])
def test_models_of_transformers(kind, attention):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2, "vocab_size": 50}
    config = transformers.AutoConfig.for_model(kind, intermediate_size=48, use_cache=False, **sizes)
    attention = "eager" if kind == "mpnet" else attention
    module = LastState(transformers.AutoModel.from_config(config, attn_implementation=attention))
    example = {name: torch.tensor(x) for name, x in inputs_for(MASKS["right"]).items()}
    axes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    compiled = tenon.compile(
        module.eval(),
        example_inputs=tuple(example.values()),
        dynamic_shapes=(axes, axes),
        padding="attention_mask",
    )
    for mask in (MASKS["right"], MASKS["left"]):
        inputs = [torch.tensor(x) for x in inputs_for(mask).values()]
        with torch.no_grad():
            expected = module(*inputs) * inputs[1][..., None]
        torch.testing.assert_close(compiled(*inputs), expected, atol=2e-5, rtol=0)
