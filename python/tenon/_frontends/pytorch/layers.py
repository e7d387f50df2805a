"""Matrix multiplication, normalisation and attention."""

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


converts("native_layer_norm")(lambda *arguments: [_layer_norm(*arguments)])
converts("_fused_rms_norm")(lambda *arguments: [_rms_norm(*arguments)])


@converts("native_group_norm")
def _native_group_norm(call: Call, x: Value, weight: Value, bias: Value, *rest: Any) -> list[str]:
    *_, groups, epsilon = rest
    return [_group_norm(call, x, groups, weight, bias, epsilon)]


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
    return [result]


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
    batch = call.result.shape[:-2]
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
