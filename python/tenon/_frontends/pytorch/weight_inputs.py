"""Matmuls whose weights are inputs of the model, as under `torch.compile`.

A matmul reads its left operand in place, and packs its right one. Weights that are inputs would be
packed in every run, so with few rows the matmul is transposed, and the rows are packed instead.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from tenon._frontends.pytorch.call import END, Call, Value

# Packing the weights takes as long as multiplying them by about 20 rows, on Zen 3. A convolution
# with more positions than this gains more from channels-last and Winograd's method.
MOST_ROWS = 256
MOST_POSITIONS = 128
MOST_TAPS = 25


def has_few_rows(
    call: Call, weight: Value, rows: Sequence[Any], columns: Any, most: int = MOST_ROWS
) -> bool:
    """Whether to transpose the matmul. A symbolic size counts as its traced value."""
    hints = [x.node.hint if isinstance(x, torch.SymInt) else x for x in (*rows, columns)]
    if not call.writer.is_input(weight.name) or None in hints:
        return False
    return bool(1 < math.prod(hints[:-1]) <= min(most, hints[-1]))


def transposed_matmul(call: Call, x: Value | str, weight: Value | str) -> str:
    """`x @ weight.T`, for a matrix of weights."""
    columns = call.op("Transpose", call.op("Flatten", x, axis=-1))
    sizes = call.op("Shape", x, end=-1), call.op("Shape", weight, end=1)
    product = call.op("Transpose", call.op("MatMul", weight, columns))
    return call.reshape(product, call.op("Concat", *sizes, axis=0))


def suits_im2col(call: Call, weight: Value, groups: int) -> bool:
    batch, channels, *stops = call.result.shape
    is_small = (
        all(isinstance(size, int) for size in weight.shape)
        and math.prod(weight.shape[2:]) <= MOST_TAPS
    )
    return (
        groups == 1
        and is_small
        and has_few_rows(call, weight, [batch, *stops], channels, MOST_POSITIONS)
    )


def convolution_by_im2col(call: Call, x: Value, weight: Value, window: dict[str, Any]) -> str:
    """Multiplies the filter matrix by the im2col matrix. `window` has Conv's attributes."""
    rank, taps = x.rank - 2, weight.shape[2:]
    pads, dilations = window["pads"][:rank], window["dilations"]
    padded = call.op("Pad", x, [0, 0, *pads] * 2) if any(pads) else x
    channels_first = [1, 0, *range(2, x.rank)]
    padded = call.permute(padded, channels_first)
    shifted = []
    for tap in itertools.product(*map(range, taps)):
        starts = [n * step for n, step in zip(tap, dilations, strict=True)]
        ends = [
            (n + 1 - all_) * step or END for n, all_, step in zip(tap, taps, dilations, strict=True)
        ]
        part = call.op("Slice", padded, starts, ends, [*range(2, x.rank)], window["strides"])
        shifted.append(call.unsqueeze(part, [1]))
    columns = call.op("Concat", *shifted, axis=1)
    product = call.op("MatMul", call.op("Flatten", weight), call.op("Flatten", columns, axis=2))
    shape = call.op("Concat", [weight.shape[0]], call.op("Shape", columns, start=2), axis=0)
    return call.permute(call.reshape(product, shape), channels_first)
