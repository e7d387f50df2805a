"""Products, normalisation and attention."""

from typing import Any

import torch

from tenon._frontends.pytorch.call import (
    Operand,
    Site,
    Size,
    Value,
    converts,
    fixed,
    refuse_if,
    same,
    widened,
)
from tenon._frontends.pytorch.weight_inputs import has_few_rows, transposed_product


@converts("mm bmm matmul")
def _product(site: Site, x: Value, y: Value) -> str:
    return site.op("MatMul", x, y)


@converts("addmm")
def _add_product(site: Site, bias: Value, x: Value, y: Value, beta: Operand, alpha: Operand) -> str:
    product = site.scaled(site.op("MatMul", x, y), alpha)
    return product if beta == 0 else site.op("Add", product, site.scaled(bias, beta))


@converts("linear")
def linear(
    site: Site, x: Value | str, weight: Value, bias: Value | str | None, part: str | None = None
) -> str:
    """`x` has the rows of the site's result. `part` stands for some rows of the weight."""
    if weight.rank == 2 and has_few_rows(site, weight, site.first.shape[:-1], weight.shape[0]):
        product = transposed_product(site, x, part or weight)
    else:
        product = site.op("MatMul", x, site.op("Transpose", part or weight))
    return site.op("Add", product, bias) if bias else product


def _filled(site: Site, given: Value | None, value: float, shape: list[int | str]) -> str:
    return site.cast(given) if given else site.op("Expand", site.cast(value), shape)


@converts("layer_norm")
def _layer_norm(
    site: Site,
    x: Value,
    shape: list[Size],
    weight: Value | None,
    bias: Value | None,
    epsilon: float,
    *_: object,
) -> str:
    scale = _filled(site, weight, 1, site.sizes(x)[-len(shape) :])
    shift = site.cast(bias) if bias else None
    return site.op("LayerNormalization", x, scale, shift, axis=-len(shape), epsilon=float(epsilon))


@converts("rms_norm")
def _rms_norm(
    site: Site, x: Value, shape: list[Size], weight: Value | None, epsilon: float | None
) -> str:
    epsilon = torch.finfo(widened(x.dtype)).eps if epsilon is None else epsilon
    scale = _filled(site, weight, 1, site.sizes(x)[-len(shape) :])
    return site.op("RMSNormalization", x, scale, axis=-len(shape), epsilon=float(epsilon))


@converts("group_norm")
def _group_norm(
    site: Site,
    x: Value,
    groups: Size,
    weight: Value | None,
    bias: Value | None,
    epsilon: float,
    *_: object,
) -> str:
    channels = [site.size(x, 1)]
    affine = _filled(site, weight, 1, channels), _filled(site, bias, 0, channels)
    return site.op(
        "GroupNormalization", x, *affine, num_groups=fixed(groups)[0], epsilon=float(epsilon)
    )


@converts("native_layer_norm")
def _native_layer_norm(site: Site, *arguments: Any) -> list[str]:
    return [_layer_norm(site, *arguments)]


@converts("_fused_rms_norm")
def _fused_rms_norm(site: Site, *arguments: Any) -> list[str]:
    return [_rms_norm(site, *arguments)]


@converts("native_group_norm")
def _native_group_norm(site: Site, x: Value, weight: Value, bias: Value, *rest: Any) -> list[str]:
    *_, groups, epsilon = rest
    return [_group_norm(site, x, groups, weight, bias, epsilon)]


@converts("_native_batch_norm_legit_no_training")
def _batch_norm(
    site: Site,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    _momentum: float,
    epsilon: float,
) -> list[str]:
    channels = [site.size(x, 1)]
    affine = _filled(site, weight, 1, channels), _filled(site, bias, 0, channels)
    operands = [site.wide(each) for each in (x, *affine, mean, variance)]
    return [site.op("BatchNormalization", *operands, epsilon=float(epsilon))]


@converts("_native_batch_norm_legit_functional")
def _updating_batch_norm(site: Site, *arguments: Any) -> list[str]:
    x, weight, bias, mean, variance, training, momentum, epsilon = arguments
    refuse_if(training, "batch normalisation in training mode (call eval())")
    return _batch_norm(site, x, weight, bias, mean, variance, momentum, epsilon)


@converts("_native_batch_norm_legit.no_stats")
def _batch_norm_without_statistics(
    site: Site, x: Value, weight: Value | None, bias: Value | None, *rest: Any
) -> list[str]:
    """Instance normalisation comes to this too."""
    *_, epsilon = rest
    axes = [0, *range(2, x.rank)]
    deviation = site.compute("Sub", x, site.op("ReduceMean", site.wide(x), axes))
    variance = site.op("ReduceMean", site.op("Mul", deviation, deviation), axes)
    result = site.op("Div", deviation, site.op("Sqrt", site.compute("Add", variance, epsilon)))
    for op, operand in (("Mul", weight), ("Add", bias)):
        if operand:
            result = site.compute(op, result, site.unsqueeze(operand, axes))
    return [result]


@converts("scaled_dot_product_attention")
def _attention(
    site: Site,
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
    batch = site.result.shape[:-2]
    refuse_if(
        query.rank != len(batch) + 2 or not all(map(same, query.shape, batch)),
        "broadcasting the queries",
    )
    rank = max(query.rank, 4)
    outer = site.sizes(query)[:-3]

    def in_four_axes(x: Value, operand: str) -> str:
        """The axes before the heads become one."""
        operand = site.unsqueeze(operand, range(rank - x.rank))
        if outer and (x is not mask or rank > 4):
            operand = site.op("Expand", operand, [*outer, 1, 1, 1])
        return site.reshape(operand, [-1, *[1, *site.sizes(x)][-3:]]) if rank > 4 else operand

    operands = [in_four_axes(each, each.name) for each in (query, key, value)]
    if mask:
        # ONNX would pad a short last axis, where PyTorch broadcasts it.
        refuse_if(mask.rank < 2, "a mask of fewer than two axes")
        spread = in_four_axes(mask, mask.name if mask.dtype == torch.bool else site.cast(mask))
        operands.append(site.op("Expand", spread, [site.size(key, -2)]))
    attributes = {} if scale is None else {"scale": float(scale)}
    result = site.op("Attention", *operands, is_causal=int(causal), **attributes)
    if query.rank == 4:
        return result
    return site.reshape(result, [*site.sizes(query)[:-1], site.size(value, -1)])
