"""Draws a model's kernels as SVG."""

import textwrap
from collections.abc import Iterator, Mapping
from html import escape

from rich.cells import cell_len

from tenon._cli.render.folding import Folded, folded
from tenon._cli.render.layout import Link
from tenon._cli.render.picture import LETTER_WIDTH, LINE_HEIGHT, Box, Kind, picture_of, seconds_of
from tenon._cli.render.profile_table import PROSE_WIDTH, operator_summary
from tenon._tools.call_graph import CallGraph
from tenon._tools.profile import operator_totals
from tenon._tools.timing import Timing

MARGIN = 24
ARROW = 6
SWATCHES = 5
SWATCH_WIDTH = 70
# The RGB colours of the fastest and slowest kernels. Black text is legible on both.
COLD = (255, 251, 240)
HOT = (244, 112, 67)

STYLE = """
text { font-family: 'DejaVu Sans Mono', Menlo, Consolas, monospace; font-size: 11px; }
text { fill: #1a202c; }
g text { text-anchor: middle; }
.title { font-weight: bold; }
.edge { fill: none; stroke: #8492a6; stroke-width: 1.2; }
.arrow { fill: #8492a6; }
.kernel rect, .swatch { stroke: #4a5568; }
.nested rect { stroke-dasharray: 5 3; }
.input rect { fill: #dcf5e3; stroke: #2f855a; }
.output rect { fill: #e6defa; stroke: #6b46c1; }
.note rect { fill: white; stroke: #cbd5e0; }
.type rect { fill: white; }
.type text, .note text { fill: #55627a; }
"""
PLAIN_FILL = "#eef4fb"


def svg_of(title: str, graph: CallGraph, timing: Timing | None = None) -> str:
    """With a timing, each kernel is shaded by its time. `title` must be printable."""
    shown = folded(graph, timing)
    picture = picture_of(shown, timing)
    notes = list(_notes(shown, timing))
    heading = [_text(MARGIN, MARGIN + 8, title, "title")]
    top = MARGIN + 8
    for note in notes:
        top += LINE_HEIGHT + 2
        heading.append(_text(MARGIN, top, note))
    fills = {}
    if timing and timing.calls:
        seconds = seconds_of(shown, timing)
        slowest = max(seconds.values())
        fills = {number: _shade(own / slowest) for number, own in seconds.items()}
        heading += _legend(top + 10, slowest)
        top += 40
    top += MARGIN

    words = LETTER_WIDTH * max(map(cell_len, [title, *notes]))
    width = round(max(picture.layout.width, words, SWATCHES * SWATCH_WIDTH) + 2 * MARGIN)
    height = round(top + picture.layout.height + MARGIN)
    pointed_at = {box.place for box in picture.boxes if box.kind != Kind.type}
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}">',
        f"<style>{STYLE}</style>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
        *heading,
        f'<g transform="translate({(width - picture.layout.width) / 2:.1f} {top})">',
        *(_link(link, link.target in pointed_at) for link in picture.layout.links),
        *(_box(box, fills) for box in picture.boxes),
        "</g>",
        "</svg>\n",
    ]
    return "\n".join(parts)


def _notes(shown: Folded, timing: Timing | None) -> Iterator[str]:
    count = sum(map(len, shown.members.values()))
    yield f"Calls of kernels: {count}. Types have their axes as they are stored."
    if count > len(shown.members):
        yield "Layers that repeat are drawn once, with the names of the first."
    if any(call.is_nested for call in shown.graph.calls):
        yield "A dashed kernel is inside a loop or a branch."
    if timing:
        if timing.calls:
            yield from textwrap.wrap(operator_summary(operator_totals(timing)), PROSE_WIDTH)
        yield f"The kernels take {1000 * timing.kernel_seconds:.3f} ms, and are shaded by time:"


def _legend(top: float, slowest: float) -> Iterator[str]:
    yield '<g class="legend">'
    for step in range(SWATCHES):
        share, left = step / (SWATCHES - 1), MARGIN + step * SWATCH_WIDTH
        yield (
            f'<rect class="swatch" x="{left}" y="{top}" width="{SWATCH_WIDTH}" height="12" '
            f'fill="{_shade(share)}"/>'
        )
        yield _text(left + SWATCH_WIDTH / 2, top + 26, f"{1000 * share * slowest:.3f}")
    yield _text(MARGIN + SWATCHES * SWATCH_WIDTH + 12, top + 26, "ms")
    yield "</g>"


def _shade(share: float) -> str:
    levels = (round(cold + share * (hot - cold)) for cold, hot in zip(COLD, HOT, strict=True))
    return f"#{bytes(levels).hex()}"


def _link(link: Link, has_arrow: bool) -> str:
    (x0, y0), (x1, y1), (upper, lower) = link.start, link.end, link.gap
    end = y1 - ARROW * has_arrow
    lower = min(lower, end)
    middle = (upper + lower) / 2
    bend = f"V{upper:.1f}C{x0:.1f} {middle:.1f} {x1:.1f} {middle:.1f} {x1:.1f} {lower:.1f}"
    line = f'<path class="edge" d="M{x0:.1f} {y0:.1f}{bend * (x0 != x1)}V{end:.1f}"/>'
    arrow = f'<path class="arrow" d="M{x1:.1f} {y1:.1f}l-3.5 -{ARROW}h7z"/>'
    return line + arrow * has_arrow


def _box(box: Box, fills: Mapping[int, str]) -> str:
    place = box.place
    classes = box.kind + " nested" * bool(box.call and box.call.is_nested)
    fill = f' fill="{fills.get(box.call.number, PLAIN_FILL)}"' if box.call else ""
    radius = place.height / 2 if box.kind in (Kind.input, Kind.output) else 5
    has_title = box.kind not in (Kind.type, Kind.note)
    baseline = place.y - LINE_HEIGHT * (len(box.lines) - 1) / 2 + 4
    texts = (
        _text(place.x, baseline + LINE_HEIGHT * row, line, "title" * (has_title and row == 0))
        for row, line in enumerate(box.lines)
    )
    return (
        f'<g class="{classes}"><title>{escape(box.tooltip)}</title>'
        f'<rect x="{place.x - place.width / 2:.1f}" y="{place.y - place.height / 2:.1f}" '
        f'width="{place.width:.1f}" height="{place.height:.1f}" rx="{radius:.1f}"{fill}/>'
        f"{''.join(texts)}</g>"
    )


def _text(x: float, y: float, words: str, style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    return f'<text x="{x:.1f}" y="{y:.1f}"{attribute}>{escape(words)}</text>'
