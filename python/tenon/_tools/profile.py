"""Compares each kernel's speed with the machine's roofline."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from tenon._tools.timing import CallTime, Timing

if TYPE_CHECKING:
    from tenon._tools.roofline import Roofline

GIGA = 1e9


@dataclass(frozen=True)
class KernelFigures:
    """The names of the fields, here and below, are the keys of `tenon profile --json`."""

    call: int
    kernel: str
    nodes: tuple[str, ...]
    count: int
    ms: float
    share: float
    operations: int
    bytes: int
    gflop_per_s: float
    gb_per_s: float
    roofline_share: float
    bound: Literal["compute", "memory"]


@dataclass(frozen=True)
class OperatorFigures:
    operator: str
    ms: float
    share: float


@dataclass(frozen=True)
class Bandwidth:
    bytes: int
    gb_per_s: float


@dataclass(frozen=True)
class Profile:
    target: str
    threads: int
    runs: int
    run_ms: float
    kernels_ms: float
    roofline_share: float
    peak_gflop_per_s: float
    weights: Bandwidth
    bandwidths: list[Bandwidth]
    kernels: list[KernelFigures]
    operators: list[OperatorFigures]
    # The lines of `tenon show --stage offload`.
    offload: list[str]


def profile_of(
    timing: Timing, roofline: "Roofline", target: str, threads: int, offload: Sequence[str] = ()
) -> Profile:
    # All weights are one working set: between two uses of one, the rest pass through the caches.
    weights = sum(timed.weight_bytes // timed.count for timed in timing.calls)
    weight_bandwidth = roofline.bandwidth(weights)
    total = timing.kernel_seconds
    kernels = [_figures(timed, total, roofline, weight_bandwidth) for timed in timing.calls]
    return Profile(
        target=target,
        threads=threads,
        runs=timing.runs,
        run_ms=1000 * timing.run_seconds,
        kernels_ms=1000 * total,
        roofline_share=sum(kernel.share * kernel.roofline_share for kernel in kernels),
        peak_gflop_per_s=roofline.peak / GIGA,
        weights=Bandwidth(weights, weight_bandwidth / GIGA),
        bandwidths=[Bandwidth(size, x / GIGA) for size, x in sorted(roofline.bandwidths.items())],
        kernels=kernels,
        operators=operator_totals(timing),
        offload=list(offload),
    )


def operator_totals(timing: Timing) -> list[OperatorFigures]:
    """Slowest first. A kernel counts for the operator of its first node, or else its template."""
    totals: dict[str, float] = defaultdict(float)
    for timed in timing.calls:
        found = (re.search(r"\((\w+)\)$", node) for node in timed.call.nodes)
        template = timed.call.kernel.rpartition("_")[0]
        totals[next((x[1] for x in found if x), template)] += timed.seconds
    total = timing.kernel_seconds
    figures = (OperatorFigures(name, 1000 * own, own / total) for name, own in totals.items())
    return sorted(figures, key=lambda x: -x.ms)


def _figures(
    timed: CallTime, total_seconds: float, roofline: "Roofline", weight_bandwidth: float
) -> KernelFigures:
    activations = timed.bytes - timed.weight_bytes
    computing = timed.operations / roofline.peak
    moving = timed.weight_bytes / weight_bandwidth
    if activations:
        # Rounding to a power of two lets many kernels share one bandwidth measurement.
        working_set = 2 ** round(math.log2(activations / timed.count))
        moving += activations / roofline.bandwidth(working_set)
    return KernelFigures(
        call=timed.call.number,
        kernel=timed.call.kernel,
        nodes=timed.call.nodes,
        count=timed.count,
        ms=1000 * timed.seconds,
        share=timed.seconds / total_seconds,
        operations=timed.operations,
        bytes=timed.bytes,
        gflop_per_s=timed.operations / timed.seconds / GIGA,
        gb_per_s=timed.bytes / timed.seconds / GIGA,
        roofline_share=max(computing, moving) / timed.seconds,
        bound="compute" if computing > moving else "memory",
    )
