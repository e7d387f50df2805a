"""Matrix multiplication, normalisation and attention."""

import math
from typing import Any

import torch

from tenon._frontends.pytorch.call import (
    Call,
    Operand,
    Size,
    Value,
    converts,
    fixed,
    refuse_if,
    same,
    widened,
)
from tenon._frontends.pytorch.terms import Term, positions
from tenon._frontends.pytorch.weight_inputs import has_few_rows, transposed_matmul

converts("mm bmm matmul")(lambda call, x, y: call.op("MatMul", x, y))


@converts("addmm")
def _addmm(call: Call, bias: Value, x: Value, y: Value, beta: Operand, alpha: Operand) -> str:
    product = call.scaled(call.op("MatMul", x, y), alpha)
    return product if beta == 0 else call.op("Add", product, call.scaled(bias, beta))


@converts("linear")
def linear(
    call: Call, x: Value | str, weight: Value, bias: Value | str | None, part: str | None = None
) -> str:
    """`x` has as many rows as the call's result. `part`, if given, is a slice of `weight`."""
    if weight.rank == 2 and has_few_rows(call, weight, call.first.shape[:-1], weight.shape[0]):
        product = transposed_matmul(call, x, part or weight)
    else:
        product = call.op("MatMul", x, call.op("Transpose", part or weight))
    return call.op("Add", product, bias) if bias else product


def _filled(call: Call, given: Value | None, value: float, shape: list[int | str]) -> str:
    return call.cast(given) if given else call.op("Expand", call.cast(value), shape)


@converts("layer_norm")
def _layer_norm(
    call: Call,
    x: Value,
    shape: list[Size],
    weight: Value | None,
    bias: Value | None,
    epsilon: float,
    *_: object,
) -> str:
    scale = _filled(call, weight, 1, call.sizes(x)[-len(shape) :])
    shift = call.cast(bias) if bias else None
    return call.op("LayerNormalization", x, scale, shift, axis=-len(shape), epsilon=float(epsilon))


@converts("rms_norm")
def _rms_norm(
    call: Call, x: Value, shape: list[Size], weight: Value | None, epsilon: float | None
) -> str:
    epsilon = torch.finfo(widened(x.dtype)).eps if epsilon is None else epsilon
    scale = _filled(call, weight, 1, call.sizes(x)[-len(shape) :])
    return call.op("RMSNormalization", x, scale, axis=-len(shape), epsilon=float(epsilon))


@converts("group_norm")
def _group_norm(
    call: Call,
    x: Value,
    groups: Size,
    weight: Value | None,
    bias: Value | None,
    epsilon: float,
    *_: object,
) -> str:
    channels = [call.size(x, 1)]
    affine = _filled(call, weight, 1, channels), _filled(call, bias, 0, channels)
    return call.op(
        "GroupNormalization", x, *affine, num_groups=fixed(groups)[0], epsilon=float(epsilon)
    )


converts("_fused_rms_norm")(lambda *arguments: [_rms_norm(*arguments)])


def _statistics(
    call: Call, x: Value | str, axes: list[int], epsilon: float, keep: bool
) -> list[str]:
    """The mean and the inverse deviation, if either is read. They have no gradient."""
    if not call.used - {0}:
        return []
    values = Term(call, call.wide(x)).with_gradient_of()
    deviation = values - values.reduce("Mean", *axes, keep=True)
    variance = (deviation * deviation).reduce("Mean", *axes, keep=keep)
    return [values.reduce("Mean", *axes, keep=keep), 1 / (variance + epsilon).op("Sqrt")]


@converts("native_layer_norm")
def _native_layer_norm(call: Call, x: Value, shape: list[Size], *rest: Any) -> list[str]:
    statistics = _statistics(call, x, [*range(-len(shape), 0)], rest[-1], keep=True)
    return [_layer_norm(call, x, shape, *rest), *statistics]


@converts("native_group_norm")
def _native_group_norm(call: Call, x: Value, weight: Value, bias: Value, *rest: Any) -> list[str]:
    *_, groups, epsilon = rest
    result = _group_norm(call, x, groups, weight, bias, epsilon)
    if not call.used - {0}:
        return [result]
    width = call.op("Div", call.count(x, range(1, x.rank)), groups)
    grouped = call.reshape(x, [call.size(x, 0), groups, width])
    return [result, *_statistics(call, grouped, [2], epsilon, keep=False)]


@converts("_native_batch_norm_legit_no_training")
def _batch_norm(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    _momentum: float,
    epsilon: float,
) -> list[str]:
    channels = [call.size(x, 1)]
    affine = _filled(call, weight, 1, channels), _filled(call, bias, 0, channels)
    operands = [call.wide(each) for each in (x, *affine, mean, variance)]
    return [call.op("BatchNormalization", *operands, epsilon=float(epsilon))]


@converts("_native_batch_norm_legit_functional")
def _updating_batch_norm(call: Call, *arguments: Any) -> list[str]:
    x, weight, bias, mean, variance, training, momentum, epsilon = arguments
    refuse_if(training, "batch normalisation in training mode (call eval())")
    return _batch_norm(call, x, weight, bias, mean, variance, momentum, epsilon)


@converts("_native_batch_norm_legit.no_stats")
def _batch_norm_without_statistics(
    call: Call, x: Value, weight: Value | None, bias: Value | None, *rest: Any
) -> list[str]:
    """PyTorch decomposes instance normalisation into this operator too."""
    *_, epsilon = rest
    axes = [0, *range(2, x.rank)]
    deviation = call.compute("Sub", x, call.op("ReduceMean", call.wide(x), axes))
    variance = call.op("ReduceMean", call.op("Mul", deviation, deviation), axes)
    result = call.op("Div", deviation, call.op("Sqrt", call.compute("Add", variance, epsilon)))
    for op, operand in (("Mul", weight), ("Add", bias)):
        if operand:
            result = call.compute(op, result, call.unsqueeze(operand, axes))
    return [result, *_statistics(call, x, axes, epsilon, keep=False)]


@converts("scaled_dot_product_attention")
def _attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    *_: object,
) -> str:
    refuse_if(dropout != 0, "dropout in training mode (call eval())")
    refuse_if(scale is not None and fixed(scale)[0] <= 0, "a scale that is not positive")
    batch = call.first.shape[:-2]
    refuse_if(
        query.rank != len(batch) + 2 or not all(map(same, query.shape, batch)),
        "broadcasting the queries",
    )
    rank = max(query.rank, 4)
    outer = call.sizes(query)[:-3]

    def in_four_axes(x: Value, operand: str) -> str:
        """Merges the axes before the heads into one batch axis."""
        operand = call.unsqueeze(operand, range(rank - x.rank))
        if outer and (x is not mask or rank > 4):
            operand = call.op("Expand", operand, [*outer, 1, 1, 1])
        return call.reshape(operand, [-1, *[1, *call.sizes(x)][-3:]]) if rank > 4 else operand

    operands = [in_four_axes(each, each.name) for each in (query, key, value)]
    if mask:
        # ONNX would pad a short last axis, where PyTorch broadcasts it.
        refuse_if(mask.rank < 2, "a mask of fewer than two axes")
        spread = in_four_axes(mask, mask.name if mask.dtype == torch.bool else call.cast(mask))
        operands.append(call.op("Expand", spread, [call.size(key, -2)]))
    attributes = {} if scale is None else {"scale": float(scale)}
    result = call.op("Attention", *operands, is_causal=int(causal), **attributes)
    if query.rank == 4:
        return result
    return call.reshape(result, [*call.sizes(query)[:-1], call.size(value, -1)])


@converts("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(
    call: Call, query: Value, key: Value, value: Value, *options: Any
) -> list[str]:
    """Also returns each query's logsumexp, for which PyTorch's decomposition gives its weights."""
    dropout, causal, mask, scale = options
    result = _attention(call, query, key, value, mask, dropout, causal, scale)
    if 1 not in call.used:
        return [result]
    queries, keys = (Term(call, call.wide(each)) for each in (query, key))
    sharing = queries.size(1) / keys.size(1)
    keys = keys.op("Gather", positions(call, queries.size(1)) / sharing, axis=1)
    scores = queries.op("MatMul", call.permute(keys, [0, 1, 3, 2]))
    scores = scores * (Term(call, call.wide(keys.size(3))) ** -0.5 if scale is None else scale)
    scores = scores + call.wide(mask) if mask else scores
    if causal:
        is_seen = positions(call, keys.size(2)) <= positions(call, queries.size(2), 1)
        scores = scores.where(is_seen, -math.inf)
    totals = scores.reduce("LogSumExp", -1).where((~scores.equals(-math.inf)).any(-1), 0)
    return [result, totals.with_gradient_of()]
