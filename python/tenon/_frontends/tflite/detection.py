"""Operators that keep the best boxes, such as the custom one that ends an SSD detector."""

import math

import numpy as np

from tenon._core.errors import ModelError, UnsupportedError
from tenon._frontends.onnx_writer import NOTHING
from tenon._frontends.tflite.call import Call, Operand, Rules
from tenon._frontends.tflite.model import DETECTION

DETECTIONS_PER_CLASS = 100
COORDINATES = 4
LARGEST = float(np.finfo(np.float32).max)
# The columns of what NonMaxSuppression gives.
CLASS, BOX = 1, 2


def _count(call: Call, name: str, default: int = 0) -> int:
    count = call.option(name) or default
    if not 1 <= count < 2**31:
        raise ModelError(f"{name} cannot be {count}")
    return int(count)


def _number(call: Call, name: str, above: float, most: float = LARGEST) -> float:
    number = float(call.option(name))
    if not above < number <= most:
        raise ModelError(f"{name} cannot be {number}")
    return number


def _rows(call: Call, position: int) -> str:
    """An input's real values, as a matrix with a row for each anchor."""
    tensor = call.tensor(position)
    if tensor.dtype != np.float32 and tensor.quantization is None:
        raise UnsupportedError(f"its input {position} is {tensor.dtype}, with no scale")
    x = call.real(position)
    return x if position == 2 else call.node("Squeeze", x, [0])


def _columns(call: Call, x: str, start: int, stop: int) -> str:
    return call.node("Slice", x, [start], [stop], [1])


def _boxes(call: Call) -> str:
    """Decodes each box to top, left, bottom and right. Columns after the fourth are key points."""
    scales = call.writer.constant([_number(call, f"{x}_scale", 0) for x in "yxhw"], np.float32)
    codes = call.node("Div", _columns(call, _rows(call, 0), 0, COORDINATES), scales)
    shift, growth, centre, size = (
        _columns(call, x, start, start + 2) for x in (codes, _rows(call, 2)) for start in (0, 2)
    )
    centre = call.node("Add", call.node("Mul", shift, size), centre)
    half = call.node("Mul", call.node("Mul", call.node("Exp", growth), 0.5), size)
    corners = (call.node(op, centre, half) for op in ("Sub", "Add"))
    return call.node("Concat", *corners, axis=1)


def _scores(call: Call, classes: int) -> str:
    """The class scores, without the first column if that is the background's."""
    scores = _rows(call, 1)
    extra = call.node("Sub", call.node("Gather", call.node("Shape", scores), 1), classes)
    fits = call.node("Equal", extra, call.node("Clip", extra, 0, 1))
    call.writer.require(fits, f"its scores are not those of {classes} classes")
    return _columns(call, scores, -classes, classes + 1)


def _suppress(call: Call, boxes: str, scores: str, quota: int) -> tuple[str, str]:
    """The anchor and column of each score that suppression keeps, by column and falling score."""
    overlap = _number(call, "nms_iou_threshold", 0, 1)
    # LiteRT keeps a score that equals the threshold, and NonMaxSuppression would not.
    passes = call.node("GreaterOrEqual", scores, _number(call, "nms_score_threshold", -LARGEST))
    scores = call.node("Transpose", call.node("Where", passes, scores, -math.inf), perm=[1, 0])
    batches = (call.node("Unsqueeze", x, [0]) for x in (boxes, scores))
    kept = call.node("NonMaxSuppression", *batches, quota, overlap, -math.inf)
    return call.node("Gather", kept, BOX, axis=1), call.node("Gather", kept, CLASS, axis=1)


def _best_of_each_class(call: Call, boxes: str, scores: str, quota: int, most: int) -> list[str]:
    """Gives the anchor, class and score of each detection."""
    anchors, classes = _suppress(call, boxes, scores, min(quota, most))
    place = call.node("Add", call.node("Mul", anchors, call.size(scores, 1)), classes)
    scores = call.node("Gather", call.node("Reshape", scores, [-1]), place)
    count = call.node("Min", call.size(scores, 0), [most])
    scores, order = call.writer.nodes("TopK", 2, scores, count)
    return [call.node("Gather", anchors, order), call.node("Gather", classes, order), scores]


def _best_anchors(call: Call, boxes: str, scores: str, labels: int, most: int) -> list[str]:
    """Each anchor competes with its best score, and then gives its best `labels` classes."""
    anchors, _ = _suppress(call, boxes, call.node("ReduceMax", scores, [1]), most)
    scores = call.node("Gather", scores, anchors)
    scores, classes = call.writer.nodes("TopK", 2, scores, call.value([labels]))
    anchors = call.node("Expand", call.node("Unsqueeze", anchors, [1]), [1, labels])
    return [call.node("Reshape", x, [-1]) for x in (anchors, classes, scores)]


def _detect(call: Call) -> list[str]:
    """Gives boxes, classes, scores and their count. The rows after the last detection are zeros."""
    most, labels = _count(call, "max_detections"), _count(call, "max_classes_per_detection")
    quota = _count(call, "detections_per_class", DETECTIONS_PER_CLASS)
    class_count, rows = _count(call, "num_classes"), most * labels
    boxes, scores = _boxes(call), _scores(call, class_count)
    if call.option("use_regular_nms"):
        anchors, classes, scores = _best_of_each_class(call, boxes, scores, quota, most)
        count = call.size(anchors, 0)
    elif labels <= class_count:
        anchors, classes, scores = _best_anchors(call, boxes, scores, labels, most)
        count = call.node("Div", call.size(anchors, 0), labels)
    else:
        raise UnsupportedError("max_classes_per_detection is more than num_classes")

    found = call.node("Gather", boxes, anchors), call.cast(classes, np.float32), scores
    filled = (call.node("Unsqueeze", _filled(call, x, [rows]), [0]) for x in found)
    return [*filled, call.cast(count, np.float32)]


def _filled(call: Call, x: str, rows: Operand) -> str:
    """Pads `x` with zeros to `rows` rows."""
    margins = call.join([0], call.node("Sub", rows, call.size(x, 0)))
    return call.node("Pad", x, margins, NOTHING, [0])


def _known_float(call: Call, position: int, what: str) -> float:
    data = call.tensor(position).data
    if data is None:
        raise UnsupportedError(f"its {what} must be constant")
    if data.size != 1 or data.dtype != np.float32:
        raise ModelError(f"its {what} must be one float32")
    return float(data.item())


def _suppress_one_class(call: Call) -> list[str]:
    """Gives the positions of the boxes that stay, their scores, and their count."""
    overlap = _known_float(call, 3, "overlap threshold")
    if not 0 < overlap <= 1:
        raise UnsupportedError(f"its overlap threshold is {overlap}")
    if call.has(5) and _known_float(call, 5, "sigma") != 0:
        raise UnsupportedError("soft suppression is not supported")
    # LiteRT drops a box whose overlap equals the threshold, and NonMaxSuppression would not.
    below = float(np.nextafter(np.float32(overlap), np.float32(0)))
    boxes, scores = call.node("Unsqueeze", call.raw(0), [0]), call.raw(1)
    most = call.node("Reshape", call.integers(2), [1])
    inputs = boxes, call.node("Unsqueeze", scores, [0, 1]), most, below, call.raw(4)
    kept = call.node("Gather", call.node("NonMaxSuppression", *inputs), BOX, axis=1)
    found = call.cast(kept, np.int32), call.node("Gather", scores, kept)
    return [*(_filled(call, x, most) for x in found), call.cast(call.node("Size", kept), np.int32)]


RULES: Rules = {
    DETECTION: _detect,
    "NON_MAX_SUPPRESSION_V4": lambda call: _suppress_one_class(call)[::2],
    "NON_MAX_SUPPRESSION_V5": _suppress_one_class,
}
