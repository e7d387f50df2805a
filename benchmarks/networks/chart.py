"""Tenon's speed against each baseline's, as an SVG bar chart with a panel for each thread count."""

import math
from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from xml.sax.saxutils import escape

from networks.results import BASELINES, ENGINES, THREADS, Result, threads_in_words

COLOURS = {"onnxruntime": "#2b6cb0", "openvino": "#dd8a2e"}
LABEL_WIDTH = 190
PANEL_WIDTH = 320
# Room for the figure at the end of a bar.
PANEL_MARGIN = 45
TOP = 88
ROW = 34
BAR = 12
TICK = 0.5


def chart(results: Sequence[Result]) -> str:
    titles = [*(result.title for result in results), "Geometric mean"]
    largest = max(
        r.speedup(baseline, n) for r in results for baseline in BASELINES for n in THREADS
    )
    limit = math.ceil(max(largest, 1) / TICK) * TICK
    width = LABEL_WIDTH + len(THREADS) * (PANEL_WIDTH + PANEL_MARGIN)
    height = TOP + ROW * len(titles) + 30
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="#1a202c">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        _text(16, 26, "Tenon's speed as a multiple of another engine's", 'font-size="16"'),
    ]
    for position, baseline in enumerate(BASELINES):
        x = 16 + 190 * position
        parts.append(
            f'<rect x="{x}" y="38" width="{BAR}" height="{BAR}" fill="{COLOURS[baseline]}"/>'
        )
        parts.append(_text(x + 18, 48, f"against {ENGINES[baseline]}"))
    for row, title in enumerate(titles):
        style = 'text-anchor="end"' + ' font-weight="bold"' * (row == len(results))
        parts.append(_text(LABEL_WIDTH - 10, TOP + ROW * (row + 0.5) + 4, title, style))
    for position, threads in enumerate(THREADS):
        left = LABEL_WIDTH + position * (PANEL_WIDTH + PANEL_MARGIN)
        parts += _panel(results, threads, left, limit)
    return "\n".join([*parts, "</svg>\n"])


def _panel(results: Sequence[Result], threads: int, left: float, limit: float) -> Iterator[str]:
    scale = PANEL_WIDTH / limit
    bottom = TOP + ROW * (len(results) + 1)
    yield _text(left, TOP - 10, threads_in_words(threads), 'font-weight="bold"')
    step = TICK if limit <= 4 else math.ceil(limit / 8)
    for tick in sorted({1, *(step * i for i in range(int(limit / step) + 1))}):
        x = left + scale * tick
        colour = "#718096" if tick == 1 else "#e2e8f0"
        yield f'<path d="M{x:.1f} {TOP}V{bottom}" stroke="{colour}"/>'
        yield _text(x, bottom + 16, f"{tick:g}", 'text-anchor="middle"')
    for position, baseline in enumerate(BASELINES):
        ratios = [result.speedup(baseline, threads) for result in results]
        for row, ratio in enumerate([*ratios, geometric_mean(ratios)]):
            y = TOP + ROW * (row + 0.5) + BAR * (position - len(BASELINES) / 2)
            yield (
                f'<rect class="bar" x="{left}" y="{y:.1f}" width="{scale * ratio:.1f}" '
                f'height="{BAR - 1}" fill="{COLOURS[baseline]}"/>'
            )
            # The white outline keeps the grid out of the digits.
            style = 'font-size="10" stroke="white" stroke-width="3" paint-order="stroke"'
            yield _text(left + scale * ratio + 4, y + BAR - 3, f"{ratio:.2f}", style)


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'
