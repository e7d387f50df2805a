"""Shortens a graph of calls for drawing: without those that did not run, and each layer once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tenon._tools.call_graph import Call, CallGraph, Tensor
from tenon._tools.timing import Timing

# Fewer calls than these are as easy to read unfolded.
LEAST_FOLDED = 8
LONGEST_LAYER = 200


@dataclass(frozen=True)
class Folded:
    # Its tensors' sources are numbers of calls that it has.
    graph: CallGraph
    # By the number of a call, all those that it stands for, which start with itself.
    members: dict[int, list[int]]


def folded(graph: CallGraph, timing: Timing | None) -> Folded:
    ran = {timed.call.number for timed in timing.calls} if timing else range(len(graph.calls))
    calls = [call for call in graph.calls if call.number in ran]
    members = {group[0].number: [x.number for x in group] for group in _groups(calls)}
    shown = {number: first for first, numbers in members.items() for number in numbers}

    def redirected(tensor: Tensor, reader: int) -> Tensor:
        sources = dict.fromkeys(shown[x] for x in tensor.calls if x in shown)
        return replace(tensor, calls=tuple(x for x in sources if x < reader))

    kept = (
        replace(call, reads=tuple(redirected(x, call.number) for x in call.reads))
        for call in calls
        if call.number in members
    )
    outputs = ((name, redirected(x, len(graph.calls))) for name, x in graph.outputs)
    return Folded(CallGraph(tuple(kept), tuple(outputs)), members)


def _groups(calls: Sequence[Call]) -> list[Sequence[Call]]:
    """Where a run of kernels repeats, groups the calls that have the same place in it."""
    kernels = [call.kernel for call in calls]
    groups: list[Sequence[Call]] = []
    start = 0
    while start < len(calls):
        length, times = _repetition(kernels, start)
        end = start + length * times
        groups += (calls[start + i : end : length] for i in range(length))
        start = end
    return groups


def _repetition(kernels: Sequence[str], start: int) -> tuple[int, int]:
    """The length and the number of the layers from `start` on that fold most calls away."""
    best, most = (1, 1), LEAST_FOLDED - 1
    for length in range(1, min(LONGEST_LAYER, (len(kernels) - start) // 2) + 1):
        end = start + length
        while end < len(kernels) and kernels[end] == kernels[end - length]:
            end += 1
        times = (end - start) // length
        if length * (times - 1) > most:
            best, most = (length, times), length * (times - 1)
    return best
