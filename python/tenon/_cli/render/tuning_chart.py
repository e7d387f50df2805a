"""Draws a model's latency against the time spent tuning it, as SVG."""

import math
from html import escape

from tenon._tuning.tuner import Progress

WIDTH, HEIGHT = 720, 400
LEFT, RIGHT, TOP, BOTTOM = 76, 690, 70, 350
STYLE = """
text { font: 12px 'DejaVu Sans', Helvetica, sans-serif; fill: #1a202c; }
.title { font-size: 14px; font-weight: bold; }
.x { text-anchor: middle; }
.y { text-anchor: end; }
.grid { stroke: #e2e8f0; }
.default { stroke: #718096; stroke-dasharray: 6 4; }
.estimate { fill: none; stroke: #2b6cb0; stroke-width: 2; }
.race { fill: #dd6b20; }
"""


def _ticks(low: float, high: float) -> list[float]:
    """About five round numbers that span the range."""
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * x for x in (1, 2, 5, 10) if unit * x * 6 >= high - low)
    return [i * step for i in range(math.floor(low / step), math.ceil(high / step) + 1)]


def chart_of(title: str, progress: Progress) -> str:
    """`title` must be printable."""
    points = [*progress.estimates, *progress.races]
    latencies = [1000 * y for y in (progress.default_seconds, *(y for _, y in points))]
    across = _ticks(0, max(x for x, _ in points) / 60)
    down = _ticks(min(latencies) * 0.99, max(latencies) * 1.01)

    def x_of(minutes: float) -> str:
        return f"{LEFT + (RIGHT - LEFT) * minutes / across[-1]:.1f}"

    def y_of(ms: float) -> str:
        return f"{BOTTOM - (BOTTOM - TOP) * (ms - down[0]) / (down[-1] - down[0]):.1f}"

    steps = "".join(f"H{x_of(x / 60)}V{y_of(1000 * y)}" for x, y in progress.estimates)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        f'viewBox="0 0 {WIDTH} {HEIGHT}"><style>{STYLE}</style>',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        f'<text class="title" x="{LEFT}" y="26">{escape(title)}: latency in ms</text>',
        f'<path class="default" d="M{LEFT} 46h24"/><text x="{LEFT + 30}" y="50">default</text>',
        '<path class="estimate" d="M190 46h24"/><text x="220" y="50">estimated from kernels</text>',
        '<circle class="race" cx="400" cy="46" r="4"/><text x="412" y="50">whole model</text>',
        *(
            f'<path class="grid" d="M{LEFT} {y_of(ms)}H{RIGHT}"/>'
            f'<text class="y" x="{LEFT - 8}" y="{y_of(ms)}" dy="4">{ms:.5g}</text>'
            for ms in down
        ),
        *(f'<text class="x" x="{x_of(x)}" y="{BOTTOM + 18}">{x:.4g}</text>' for x in across),
        f'<text class="x" x="{(LEFT + RIGHT) / 2}" y="{BOTTOM + 38}">minutes of tuning</text>',
        f'<path class="default" d="M{LEFT} {y_of(latencies[0])}H{RIGHT}"/>',
        f'<path class="estimate" d="M{LEFT} {y_of(latencies[1])}{steps}"/>',
        *(
            f'<circle class="race" cx="{x_of(x / 60)}" cy="{y_of(1000 * y)}" r="4"/>'
            for x, y in progress.races
        ),
        "</svg>\n",
    ]
    return "\n".join(parts)
