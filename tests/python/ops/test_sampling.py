import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support.cases import Case, Fixed, each, fixed, floats
from support.models import Net, ints, noise
from support.oracle import assert_agrees, kernel_calls

import tenon

IMAGE = noise(2, 3, 7, 9)
GRID = 2.5 * noise(2, 4, 5, 2)
BOXES = np.array([[0, 0, 8, 6], [-9, 1.3, 4.2, 30], [3, 3, 3, 3], [-90, -70, 80, 60]], np.float32)
IMAGES = ints(1, 0, 0, 1)
POOLED = {"output_height": 2, "output_width": 3}


def scales(*values):
    return Fixed(floats(1, 1, *values))


def by_onnx(*arguments, **attributes):
    """A case whose oracle is ONNX's own evaluator."""
    case = Case(*arguments, **attributes)
    model, feed = case.build()
    case.expect = ReferenceEvaluator(model).run(None, feed)[0]
    return case


CASES = [
    Case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], opset=7),
    Case("Upsample", IMAGE, scales(2, 3), mode="linear", opset=9),
    Case("Resize", IMAGE, scales(0.6, 1.7), opset=10),
    Case(
        "Resize",
        IMAGE > 0,
        "",
        scales(2, 3),
        expect=(IMAGE > 0).repeat(2, 2).repeat(3, 3),
    ),
    Case(
        "Resize",
        IMAGE,
        Fixed(floats()),
        Fixed(floats()),
        fixed(2, 3, 14, 4),
        coordinate_transformation_mode="tf_half_pixel_for_nn",
        nearest_mode="floor",
        opset=11,
    ),
    Case("Resize", IMAGE, "", floats(1, 1, 0.7, 2.5), mode="cubic", exclude_outside=1),
    by_onnx("Resize", IMAGE, "", "", ints(2, 11), axes=[-1, 2], mode="linear", antialias=1),
    by_onnx("Resize", (99 * IMAGE).astype(np.int8), "", scales(2, 1), mode="cubic"),
    Case("Resize", noise(0, 3, 4, 4), "", scales(1.5, 1.5), mode="linear"),
    Case("RoiAlign", IMAGE, BOXES, IMAGES, **POOLED),
    Case("RoiAlign", IMAGE, BOXES, IMAGES, mode="max", spatial_scale=0.5, opset=10, **POOLED),
    Case("RoiAlign", IMAGE, BOXES, IMAGES, sampling_ratio=2, **POOLED),
    Case("MaxRoiPool", IMAGE, np.c_[IMAGES.astype(np.float32), BOXES], pooled_shape=[2, 3]),
    Case("GridSample", IMAGE, GRID, mode="bicubic", padding_mode="border", opset=16),
    Case("GridSample", IMAGE, GRID, padding_mode="reflection", align_corners=1),
    Case("GridSample", IMAGE, GRID, mode="nearest", padding_mode="reflection"),
    Case("AffineGrid", noise(2, 2, 3), ints(2, 3, 4, 5)),
    by_onnx(
        "DeformConv",
        noise(2, 4, 5, 6),
        noise(6, 2, 2, 3),
        3 * noise(2, 24, 3, 4),
        noise(6),
        noise(2, 12, 3, 4),
        group=2,
        offset_group=2,
        strides=[2, 1],
        pads=[1, 0, 0, 0],
    ),
]


@each(CASES)
def test_operator(case):
    case.check()


def test_repeating_pixels_needs_no_kernel_of_its_own():
    net = Net()
    larger = net.Resize(net.input("x", [1, 3, "h", "w"]), "", floats(1, 1, 2, 2))
    assert len(kernel_calls(net.model(net.Relu(larger)))) == 1


def test_an_axis_that_keeps_its_size_keeps_its_nans_apart():
    x = floats(1, 2, np.nan, np.nan).reshape(2, 2)
    model, feed = Case("Resize", x, "", floats(1, 2), mode="linear").build()
    assert np.isnan(tenon.compile(model).run(feed)[0]).tolist() == [[False] * 4, [True] * 4]


@pytest.mark.parametrize("scale", [0, -1, np.nan, np.inf])
def test_a_bad_scale_stops_the_run(scale):
    model, feed = Case("Resize", noise(4), "", floats(scale)).build()
    with pytest.raises(tenon.Error):
        tenon.compile(model).run(feed)


def test_any_boxes_are_safe():
    net = Net()
    boxes, images = net.input("boxes", ["n", 4]), net.input("images", ["n"], np.int64)
    model = net.model(net.RoiAlign(IMAGE, boxes, images, **POOLED))
    assert_agrees(model, *({"boxes": BOXES[:n], "images": IMAGES[:n]} for n in (0, 1, 4)))
    compiled = tenon.compile(model)
    wild = np.array([[-1e30, -1e9, 1e30, 1e9], [np.nan, 0, np.inf, -np.inf]], np.float32)
    assert compiled.run({"boxes": wild, "images": ints(0, 1)})[0].shape == (2, 3, 2, 3)
    with pytest.raises(tenon.InputError, match="batch index"):
        compiled.run({"boxes": BOXES[:1], "images": ints(2)})


def test_points_far_outside_read_zeros():
    grid = floats(np.inf, 0, -1e30, 1e30, np.nan, 0).reshape(1, 1, 3, 2)
    model, feed = Case("GridSample", IMAGE[:1], grid).build()
    assert not tenon.compile(model).run(feed)[0].any()
