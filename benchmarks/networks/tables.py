"""The results as Markdown, and their place in the page."""

import math
from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from networks.results import BASELINES, ENGINES, FLOAT32, THREADS, Result, threads_in_words

BEGIN = "<!-- benchmarks/run writes from here... -->"
END = "<!-- ...to here. -->"
MEAN = "**Geometric mean**"


def tables(results: Sequence[Result]) -> str:
    parts = [f"### {threads_in_words(count)}\n\n{_speeds(results, count)}" for count in THREADS]
    if narrowed := [result for result in results if FLOAT32 in result.run_seconds[THREADS[0]]]:
        parts.append(f"### Against Tenon in float32\n\n{_gains(narrowed)}")
    parts.append(f"### Start-up and memory\n\n{_costs(results)}")
    if rounded := [result for result in results if result.errors]:
        parts.append(f"### Root-mean-square error against float32\n\n{_errors(rounded)}")
    return "\n\n".join(parts)


def with_section(page: str, section: str) -> str:
    """The page, with `section` in place of what lies between its markers."""
    before, _, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise ValueError(f"the page must have a line {BEGIN} and then a line {END}")
    return f"{before}{BEGIN}\n\n{section}\n\n{END}{after}"


def _speeds(results: Sequence[Result], threads: int) -> str:
    titles = [f"{name}, ms" for name in ENGINES.values()]
    titles += [f"Ratio to {ENGINES[baseline]}" for baseline in BASELINES]
    rows = [
        [1000 * result.run_seconds[threads][engine] for engine in ENGINES]
        + [result.speedup(baseline, threads) for baseline in BASELINES]
        for result in results
    ]
    return _table(results, titles, rows)


def _gains(results: Sequence[Result]) -> str:
    titles = [f"float32 on {threads_in_words(count)}, ms" for count in THREADS]
    titles += [f"Ratio on {threads_in_words(count)}" for count in THREADS]
    rows = [
        [1000 * result.run_seconds[count][FLOAT32] for count in THREADS]
        + [result.speedup(FLOAT32, count) for count in THREADS]
        for result in results
    ]
    return _table(results, titles, rows)


def _costs(results: Sequence[Result]) -> str:
    pair = ("tenon", "onnxruntime")
    titles = ["Compile, s"]
    titles += [f"{ENGINES[engine]} load, ms" for engine in pair]
    titles += [f"{ENGINES[engine]} peak, MB" for engine in pair]
    rows = [
        [result.compile_seconds]
        + [1000 * result.load_seconds[engine] for engine in pair]
        + [result.peak_bytes[engine] / 1e6 for engine in pair]
        for result in results
    ]
    return _table(results, titles, rows)


def _errors(results: Sequence[Result]) -> str:
    titles = [f"{name}, %" for name in ENGINES.values()]
    rows = [[f"{100 * result.errors[engine]:.2f}" for engine in ENGINES] for result in results]
    lines = [[result.title, *row] for result, row in zip(results, rows, strict=True)]
    return _padded([["Model", *titles], *lines])


def _table(results: Sequence[Result], titles: Sequence[str], rows: Sequence[list[float]]) -> str:
    means = [geometric_mean(column) for column in zip(*rows, strict=True)]
    names = [*(result.title for result in results), MEAN]
    cells = [["Model", *titles]]
    cells += [[name, *map(_figure, row)] for name, row in zip(names, [*rows, means], strict=True)]
    return _padded(cells)


def _padded(cells: Sequence[Sequence[str]]) -> str:
    """Aligns the columns, so that the table can be read on a terminal too."""
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = [_line([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells]
    lines.insert(1, _line(["-" * first, *(":".rjust(width, "-") for width in widths)]))
    return "\n".join(lines)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _figure(value: float) -> str:
    """Three significant digits, but no more than two decimals."""
    return f"{value:.{min(2, max(0, 2 - math.floor(math.log10(value))))}f}"
