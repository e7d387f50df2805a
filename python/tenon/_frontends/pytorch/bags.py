"""`embedding_bag`: sums, means and maxima of the rows of a table."""

import math
from typing import Any

import torch

from tenon._frontends.pytorch.call import Call, Value, converts
from tenon._frontends.pytorch.indexing import segment_ids
from tenon._frontends.pytorch.movement import take_slice
from tenon._frontends.pytorch.terms import Term, positions, term

# PyTorch's `mode`.
_SUM, _MEAN, _MAX = range(3)
# Bags are padded to one length, unless that makes this many times as many rows to read.
_MOST_PADDING = 4


@converts("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    call: Call, table: Value, given: Value, offsets: Value, *options: Any
) -> list[str]:
    _, mode, _, weights, last_is_end, padding = options
    indices = term(call, call.not_negative(given), torch.int64)
    count, bounds = indices.size(0), term(call, offsets, torch.int64)
    bounds = bounds if last_is_end else bounds.op("Concat", [count], axis=0)
    starts, ends = (Term(call, take_slice(call, bounds, 0, *part)) for part in ((0, -1), (1, None)))
    call.writer.require((starts <= ends) & (ends <= count), "the offsets of bags are out of order")
    bags, longest = starts.size(0), (ends - starts).reduce("Max").at_least(0)
    neutral = -math.inf if mode == _MAX else 0

    def rows(places: Term) -> Term:
        found = Term(call, call.wide(call.op("Gather", table, indices.op("Gather", places))))
        if not weights:
            return found
        return found * Term(call, call.wide(weights)).op("Gather", places).unsqueeze(-1)

    def by_reducing() -> list[Term]:
        """Reads each row where it lies in the table."""
        places = starts.unsqueeze(1) + positions(call, longest)
        is_inside, places = places < ends.unsqueeze(1), places.at_most(count - 1)
        is_used = (is_inside & ~indices.op("Gather", places).equals(padding)).unsqueeze(2)
        pooled = rows(places).where(is_used, neutral).reduce("Max" if mode == _MAX else "Sum", 1)
        return [pooled, Term(call, call.wide(is_used)).reduce("Sum", 1)]

    def by_scattering() -> list[Term]:
        """Copies the rows first. Those that are ignored go to one more bag."""
        owners = Term(call, segment_ids(call, bounds, count)) - 1
        owners = owners.unless(indices.equals(padding), bags).unsqueeze(1)

        def pooled(values: Term, start: float, reduction: str) -> Term:
            empty = values.like(start).op("Expand", [bags + 1, values.size(1)])
            written = empty.op("ScatterND", owners, values, reduction=reduction)
            return Term(call, take_slice(call, written, 0, 0, bags))

        ones = Term(call, call.wide(1)).op("Expand", [count, 1])
        reduction = "max" if mode == _MAX else "add"
        return [pooled(rows(positions(call, count)), neutral, reduction), pooled(ones, 0, "add")]

    if call.writer.for_gradient:
        result, counts = by_scattering()
    else:
        is_even = bags * longest <= count * _MOST_PADDING
        names = call.writer.branch(is_even, by_reducing, by_scattering)
        result, counts = (Term(call, name) for name in names)
    if mode == _SUM:
        return [result]
    return [(result / counts if mode == _MEAN else result).where(counts > 0, 0)]
