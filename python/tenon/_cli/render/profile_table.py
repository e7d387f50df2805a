"""A profile as plain text."""

import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len, chop_cells

from tenon._tools.profile import KernelFigures, OperatorFigures, Profile

TITLES = ("ms", "Share", "GFLOP/s", "GB/s", "Roofline", "Bound")
INDENT = 4
PROSE_WIDTH = 100
MOST_OPERATORS = 8


def profile_lines(profile: Profile, top: int | None, width: int | None) -> Iterator[str]:
    """Lists the `top` slowest kernels, or all. Without a `width`, each takes one line."""
    for sentence in _summary(profile):
        lines = textwrap.wrap(sentence, min(width or PROSE_WIDTH, PROSE_WIDTH))
        yield from (line.replace("\N{NO-BREAK SPACE}", " ") for line in lines)
    if not profile.kernels:
        return
    yield ""
    shown = profile.kernels[:top]
    cells = [TITLES, *map(_cells, shown)]
    names = [["Kernel, and its source nodes"], *map(_names, shown)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    # Names that are too long for their column go under the figures.
    column = sum(widths) + len(widths) + 1
    longest = max(cell_len(name) for words in names for name in words)
    indent = INDENT if width and column + longest > width else column
    for row, (title, *nodes) in zip(cells, names, strict=True):
        start = f"{' '.join(map(str.rjust, row, widths))}  {title}"
        yield from _filled(start, nodes, indent, width) if width else [" ".join([start, *nodes])]
    if rest := profile.kernels[len(shown) :]:
        ms, share = sum(kernel.ms for kernel in rest), sum(kernel.share for kernel in rest)
        yield f"{len(rest)} more: {ms:.3f} ms, {share:.1%}. --top {len(profile.kernels)} lists all."
    if profile.offload:
        yield from ["", *profile.offload]


def operator_summary(operators: Sequence[OperatorFigures]) -> str:
    shares = [(x.operator, x.share) for x in operators[:MOST_OPERATORS]]
    if rest := operators[MOST_OPERATORS:]:
        shares.append(("others", sum(x.share for x in rest)))
    return f"By operator: {', '.join(f'{name} {share:.1%}' for name, share in shares)}."


def _summary(profile: Profile) -> Iterator[str]:
    yield (
        f"A run takes {profile.run_ms:.3f} ms (the median of {profile.runs}; "
        f"threads: {profile.threads}; target: {profile.target})."
    )
    if not profile.kernels:
        yield "It calls no kernel."
        return
    yield (
        f"Its kernels take {profile.kernels_ms:.3f} ms, "
        f"and reach {profile.roofline_share:.0%} of the roofline."
    )
    yield operator_summary(profile.operators)
    yield f"Measured peak: {profile.peak_gflop_per_s:.1f} GFLOP/s."
    rates = (f"{x.gb_per_s:.1f} at {_size(x.bytes)}" for x in profile.bandwidths)
    unbroken = (rate.replace(" ", "\N{NO-BREAK SPACE}") for rate in rates)
    yield f"Measured bandwidth, in GB/s: {', '.join(unbroken)}."
    if (weights := profile.weights).bytes:
        yield f"Weights: {_size(weights.bytes)}, which can be read at {weights.gb_per_s:.1f} GB/s."


def _size(count: int) -> str:
    for unit, size in (("MiB", 2**20), ("KiB", 2**10)):
        if count >= size:
            return f"{round(count / size, 1):g} {unit}"
    return f"{count} bytes"


def _cells(kernel: KernelFigures) -> tuple[str, ...]:
    return (
        f"{kernel.ms:.3f}",
        f"{kernel.share:.1%}",
        f"{kernel.gflop_per_s:.1f}",
        f"{kernel.gb_per_s:.1f}",
        f"{kernel.roofline_share:.0%}",
        kernel.bound,
    )


def _names(kernel: KernelFigures) -> list[str]:
    repeats = f" ({kernel.count} times)" if kernel.count > 1 else ""
    nodes = [f"{node}," for node in kernel.nodes[:-1]]
    return [f"#{kernel.call} {kernel.kernel}{repeats}:", *nodes, *kernel.nodes[-1:]]


def _filled(start: str, names: Sequence[str], indent: int, width: int) -> list[str]:
    """Breaks lines between names, and inside a name only if it is too long for a line."""
    lines = [start]
    for name in names:
        if cell_len(f"{lines[-1]} {name}") <= width:
            lines[-1] += f" {name}"
        else:
            lines += (" " * indent + part for part in chop_cells(name, max(width - indent, 2)))
    return lines
