"""The operators of torchvision, which need not be installed."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch._library.fake_impl import FakeImplCtx

from tenon._frontends.pytorch.call import (
    END,
    Call,
    Operand,
    Value,
    converts,
    fixed,
    refuse_if,
    widened,
)
from tenon._frontends.pytorch.movement import take_slice
from tenon._frontends.pytorch.tensors import numpy_dtype
from tenon._frontends.pytorch.terms import Term, term

# Up to this many boxes, `batched_nms` moves the classes apart, and so rounds the coordinates.
_MOST_MOVED_BOXES = 1000


def _suppress(boxes: Term, scores: Term, overlap: float, dtype: torch.dtype, *least: str) -> Term:
    """The indices of the boxes that stay, given a row of scores for each class."""
    call, [overlap] = boxes.call, fixed(overlap)
    refuse_if(overlap < 0, "a negative threshold")
    # ONNX would put a box's corners in order, but in torchvision such a box overlaps nothing.
    is_flipped = (~(boxes.op("Gather", [0, 1], axis=1) <= boxes.op("Gather", [2, 3], axis=1))).any(
        1
    )
    boxes = boxes.unless(is_flipped.unsqueeze(1), 0)
    # torchvision compares with the threshold in float64, which is to round it down.
    limit = numpy_dtype(dtype).type(overlap)
    limit = np.nextafter(limit, -limit) if float(limit) > overlap else limit
    options: list[Any] = [[END], call.writer.constant(limit), *least]
    kept = boxes.unsqueeze(0).op("NonMaxSuppression", scores.unsqueeze(0), *options)
    return kept.op("Gather", 2, axis=1)


@converts("torchvision::nms")
def _nms(call: Call, boxes: Value, scores: Value, overlap: float) -> str:
    dtype = widened(boxes.dtype)
    return _suppress(
        term(call, boxes, dtype), term(call, scores, dtype).unsqueeze(0), overlap, dtype
    )


def keeping_any_number() -> AbstractContextManager[object]:
    """Tracing `nms` asks for a size in a way that asserts that at least two boxes stay."""
    return mock.patch.object(FakeImplCtx, "create_unbacked_symint", FakeImplCtx.new_dynamic_size)


def _kept_indices(boxes: Any, *_: object) -> Any:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


torch.library.define(
    "tenon::batched_nms", "(Tensor boxes, Tensor scores, Tensor classes, float overlap) -> Tensor"
)
torch.library.register_fake("tenon::batched_nms", _kept_indices)


def _call_batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> Any:
    """This code runs with the globals of `torchvision.ops.boxes`."""
    if not torch.compiler.is_exporting():
        return globals()["_batched_nms_vanilla"](boxes, scores, idxs, iou_threshold)
    return torch.ops.tenon.batched_nms(boxes, scores, idxs, iou_threshold)


@contextmanager
def batched_nms_as_operator() -> Iterator[None]:
    """`batched_nms` branches on the number of boxes and loops over classes, which stops tracing.

    Its code is replaced rather than its name, since a model may have imported the function.
    """
    module = sys.modules.get("torchvision.ops.boxes")
    if module is None:
        yield
        return
    original, module.batched_nms.__code__ = module.batched_nms.__code__, _call_batched_nms.__code__
    try:
        yield
    finally:
        module.batched_nms.__code__ = original


@converts(torch.ops.tenon.batched_nms.default)
def _batched_nms(call: Call, given: Value, scores: Value, classes: Value, overlap: float) -> str:
    dtype, count = widened(given.dtype), term(call, call.size(given, 0))
    order = Term(call, call.ops("TopK", 2, term(call, scores, dtype), [count])[1])
    boxes, labels = (
        term(call, given, dtype).op("Gather", order),
        term(call, classes).op("Gather", order),
    )
    is_few = count <= _MOST_MOVED_BOXES
    boxes = boxes.unless(is_few, boxes + labels.to(dtype).unsqueeze(1) * (boxes.reduce("Max") + 1))
    labels = labels.unless(is_few, 0)
    # The boxes are in order, and ties go to the lower index, so a score need only mark a class.
    members = labels.op("Unique").unsqueeze(1).equals(labels).to(dtype)
    kept = _suppress(boxes, members, overlap, dtype, boxes.like(0))
    return order.op("Gather", call.ops("TopK", 2, kept, [kept.size(0)], largest=0)[0])


def _regions(call: Call, regions: Value, scale: Operand) -> tuple[Term, Term]:
    """Each region's image and its scaled corners, which have no gradient in torchvision."""
    rows = Term(call, call.wide(regions)).with_gradient_of()
    corners = Term(call, take_slice(call, rows, 1, 1, None)) * call.wide(scale)
    return rows.op("Gather", 0, axis=1), corners


@converts("torchvision::roi_align")
def _roi_align(call: Call, x: Value, regions: Value, scale: Operand, *options: Any) -> str:
    height, width, samples, aligned = fixed(options)
    images, corners = _regions(call, regions, scale)
    return call.op(
        "RoiAlign",
        call.wide(x),
        corners,
        images.to(torch.int64),
        output_height=height,
        output_width=width,
        sampling_ratio=max(samples, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )


@converts("torchvision::roi_pool")
def _roi_pool(call: Call, x: Value, regions: Value, scale: Operand, *shape: int) -> list[str]:
    refuse_if(call.writer.for_gradient, "its gradient")
    images, corners = _regions(call, regions, scale)
    rows = images.unsqueeze(1).op("Concat", corners, axis=1)
    return [call.op("MaxRoiPool", call.wide(x), rows, pooled_shape=fixed(shape))]


@converts("torchvision::deform_conv2d")
def _deformable_convolution(call: Call, *arguments: Any) -> str:
    refuse_if(call.writer.for_gradient, "its gradient")
    x, weight, offsets, mask, bias, *options = arguments
    *window, groups, offset_groups, has_mask = fixed(options)
    return call.op(
        "DeformConv",
        *(x, weight, offsets, bias, mask if has_mask else None),
        strides=window[:2],
        pads=window[2:4] * 2,
        dilations=window[4:],
        group=groups,
        offset_group=offset_groups,
    )
