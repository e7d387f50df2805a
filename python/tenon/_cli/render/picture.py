"""The boxes, labels and edges in a drawing of a model's kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from rich.cells import cell_len

from tenon._cli.render import layout
from tenon._cli.render.folding import Folded
from tenon._tools.call_graph import Call, Tensor
from tenon._tools.timing import Timing

# These lengths are in pixels, for the drawing's monospaced font.
LETTER_WIDTH = 6.7
LINE_HEIGHT = 15
PADDING = 8
LEAST_KERNEL_WIDTH = 180
MOST_LETTERS = 60
MOST_NODES = 6
# An edge that would pass more kernels than this is replaced by a note beside its reader. That
# keeps a mask's edges from running the length of a transformer, and bounds the drawing's size.
LONGEST_EDGE = 16


class Kind(StrEnum):
    input = "input"
    output = "output"
    kernel = "kernel"
    # A label on an edge, with its tensor's type.
    type = "type"
    # A stand-in for a producer that is too far above to connect.
    note = "note"


@dataclass(frozen=True)
class Box:
    kind: Kind
    lines: Sequence[str]
    # The full text. `lines` may be cut short.
    tooltip: str
    place: layout.Vertex
    call: Call | None = None


@dataclass(frozen=True)
class Picture:
    boxes: Sequence[Box]
    layout: layout.Layout


def picture_of(folded: Folded, timing: Timing | None) -> Picture:
    """Kernels, inputs and outputs take the even rows, and the types on edges the odd ones."""
    graph = folded.graph
    tensors = [tensor for call in graph.calls for tensor in call.reads]
    tensors += [tensor for _, tensor in graph.outputs]
    names = dict.fromkeys(name for tensor in tensors for name in tensor.inputs)
    inputs = {name: position for position, name in enumerate(names)}
    captions = _captions(folded, timing)
    calls = {call.number: position for position, call in enumerate(graph.calls, len(inputs))}

    boxes = [_box(Kind.input, [name]) for name in inputs]
    boxes += [_kernel_box(call, captions.get(call.number)) for call in graph.calls]
    boxes += [_box(Kind.output, [name]) for name, _ in graph.outputs]
    reads: list[Sequence[Tensor]] = [call.reads for call in graph.calls]
    reads += [[tensor] for _, tensor in graph.outputs]
    flows = dict.fromkeys(
        (source, target, tensor.type)
        for target, read in enumerate(reads, len(inputs))
        for tensor in read
        for source in (
            *(inputs[x] for x in tensor.inputs),
            *(calls[x] for x in tensor.calls),
        )
    )
    ranks = layout.ranks(len(boxes), [(source, target) for source, target, _ in flows])
    for box, rank in zip(boxes, ranks, strict=True):
        box.place.row = 2 * rank

    edges = []
    labels: dict[tuple[int, str], Box] = {}
    for source, target, stored_type in flows:
        maker, reader = boxes[source], boxes[target]
        if ranks[target] - ranks[source] > LONGEST_EDGE:
            name = maker.call.title if maker.call else maker.lines[0]
            label = _box(Kind.note, [f"from {name}", stored_type], reader.place.row - 1)
            boxes.append(label)
        elif (source, stored_type) in labels:
            label = labels[source, stored_type]
        else:
            label = labels[source, stored_type] = _box(
                Kind.type, [stored_type], maker.place.row + 1
            )
            boxes.append(label)
            edges.append((maker.place, label.place))
        edges.append((label.place, reader.place))
    return Picture(boxes, layout.arrange([box.place for box in boxes], edges))


def seconds_of(folded: Folded, timing: Timing) -> dict[int, float]:
    """By the number of each call that is drawn, the time of all that it stands for."""
    seconds = {timed.call.number: timed.seconds for timed in timing.calls}
    return {first: sum(seconds[x] for x in numbers) for first, numbers in folded.members.items()}


def _captions(folded: Folded, timing: Timing | None) -> Mapping[int, str]:
    words: dict[int, list[str]] = {number: [] for number in folded.members}
    if timing:
        total = timing.kernel_seconds
        counts = {timed.call.number: timed.count for timed in timing.calls}
        for number, seconds in seconds_of(folded, timing).items():
            words[number] += [f"{1000 * seconds:.3f} ms", f"{seconds / total:.1%}"]
            words[number] += [f"{counts[number]} times"] * (counts[number] > 1)
    for number, members in folded.members.items():
        words[number] += [f"in {len(members)} layers"] * (len(members) > 1)
    return {number: ", ".join(own) for number, own in words.items()}


def _kernel_box(call: Call, caption: str | None) -> Box:
    title = f"{call.title}: {caption}" if caption else call.title
    nodes = list(call.nodes)
    if len(nodes) > MOST_NODES:
        nodes[MOST_NODES - 1 :] = [f"and {len(nodes) - MOST_NODES + 1} more"]
    box = _box(Kind.kernel, [title, *nodes])
    box.place.width = max(box.place.width, LEAST_KERNEL_WIDTH)
    return Box(box.kind, box.lines, "\n".join([title, *call.nodes]), box.place, call)


def _box(kind: Kind, texts: Sequence[str], row: int = 0) -> Box:
    lines = list(map(_shortened, texts))
    width = LETTER_WIDTH * max(map(cell_len, lines)) + 2 * PADDING
    height = LINE_HEIGHT * len(lines) + (0 if kind == Kind.type else 1.5 * PADDING)
    return Box(kind, lines, "\n".join(texts), layout.Vertex(row, width, height))


def _shortened(text: str) -> str:
    """Cuts out the middle of a long name. Exporters' names differ mostly at the end."""
    if len(text) <= MOST_LETTERS:
        return text
    start = MOST_LETTERS // 3
    return f"{text[:start]}\N{HORIZONTAL ELLIPSIS}{text[start + 1 - MOST_LETTERS :]}"
