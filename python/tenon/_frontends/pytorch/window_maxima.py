"""Max pooling over windows that are unevenly spaced, with the positions of the maxima."""

from functools import partial

import torch

from tenon._frontends.pytorch.call import Call, Size, Value, converts, fixed, widened
from tenon._frontends.pytorch.terms import Term, positions, term


def largest_in_windows(call: Call, x: Value, windows: list[Term]) -> list[str]:
    """Returns the maxima, and their positions within a plane: the first, or else the last NaN.

    For each pooled axis, `windows` has the positions `[..., window, tap]`.
    """
    rank, places = len(windows), term(call, 0)
    planes = call.sizes(x)[:-rank]
    for axis, taps in enumerate(windows):
        others = [each - 2 * rank for each in range(2 * rank) if each % rank != axis]
        places = places * term(call, call.size(x, axis - rank)) + taps.unsqueeze(*others)
    shape = [*planes, *(each.size(-2) for each in windows)]
    count, width = term(call, 1), term(call, 1)
    for each in windows:
        count, width = count * each.size(-2), width * each.size(-1)
    places = places.op("Expand", [*shape, *[1] * rank]).reshape([*planes, count * width])
    flat = term(call, x, widened(x.dtype))
    flat = flat.reshape([*planes, call.count(x, range(x.rank - rank, x.rank))])
    values = flat.op("GatherElements", places, axis=-1).reshape([*shape, width])
    best = values.op("ArgMax", axis=-1)
    if x.dtype.is_floating_point:
        last = values.op("IsNaN").to(torch.int32).op("ArgMax", axis=-1, select_last_index=1)
        best = best.unless(values.op("IsNaN").any(-1, keep=True), last)
    return [
        each.op("GatherElements", best, axis=-1).reshape(shape)
        for each in (values, places.reshape([*shape, width]))
    ]


def _fractional_pool(
    rank: int, call: Call, x: Value, kernel: list[int], shape: list[Size], samples: Value
) -> list[str]:
    dtype, windows = widened(x.dtype), []
    offsets = term(call, samples, dtype)
    offsets = offsets if x.rank == rank + 2 else offsets.op("Gather", 0)
    for axis, (width, size) in enumerate(zip(fixed(kernel, rank), shape, strict=True)):
        # In two dimensions, a plane's first sample is for its width.
        offset = offsets.op("Gather", [1 - axis if rank == 2 else axis], axis=-1)
        room, last = term(call, call.size(x, axis - rank)) - width, term(call, size) - 1
        step, numbers = room.to(dtype) / last.at_least(1).to(dtype), positions(call, size)
        starts = ((numbers.to(dtype) + offset) * step).to(torch.int64)
        starts = (starts - (offset * step).to(torch.int64)).where(numbers < last, room)
        windows.append(starts.unsqueeze(-1) + positions(call, width))
    return largest_in_windows(call, x, windows)


for rank in (2, 3):
    converts(f"fractional_max_pool{rank}d")(partial(_fractional_pool, rank))
