"""TFLite's operators that keep the best boxes, beside LiteRT."""

import contextlib

import numpy as np
import pytest
from flatbuffers import flexbuffers
from support.tflite_files import File, Tensor, assert_agrees, given, interpreter, result, sample

import tenon
from tenon._driver.compilation import Compilation

ANCHORS, CLASSES = 60, 3
OPTIONS = {
    "max_detections": 10,
    "max_classes_per_detection": 1,
    "num_classes": CLASSES,
    "nms_score_threshold": 0.5,
    "nms_iou_threshold": 0.3,
    "y_scale": 10.0,
    "x_scale": 8.0,
    "h_scale": 5.0,
    "w_scale": 4,
    "_output_quantized": True,
}


def detector(quantised=False, columns=CLASSES + 1, coordinates=4, **changes):
    """Scores are sixteenths, so many tie with each other and with the threshold."""
    parts = [
        (sample((1, ANCHORS, coordinates), np.uint8), 1 / 64, 128),
        (sample((1, ANCHORS, columns), np.uint8) // 16, 1 / 16, 0),
        (sample((ANCHORS, 4), np.uint8) // 2 + 64, 1 / 256, 0),
    ]
    if not quantised:
        parts = [((np.float32(codes) - zero) * scale, None, 0) for codes, scale, zero in parts]
    inputs = [given(*parts[0]), given(*parts[1]), Tensor(parts[2][0], None, *parts[2][1:])]
    file = File(("TFLite_Detection_PostProcess", inputs, [result() for _ in range(4)]))
    file.model.subgraphs[0].operators[0].customOptions = [*flexbuffers.Dumps(OPTIONS | changes)]
    return file


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"quantised": True, "max_detections": 70, "coordinates": 6},
        {"columns": 1, "num_classes": 1, "nms_score_threshold": 0},
        {"use_regular_nms": True},
        {"use_regular_nms": True, "detections_per_class": 2, "max_classes_per_detection": 2},
        {"use_regular_nms": True, "quantised": True, "max_detections": 70, "columns": CLASSES},
    ],
    ids=str,
)
def test_detections(form, tmp_path):
    file = detector(**form)
    path, (codes, scores) = file.save(tmp_path), file.samples
    model = tenon.compile(path)
    assert all(isinstance(size, int) for y in model.outputs for size in y.shape)
    for inputs in ([codes, scores], [codes, scores * 0]):
        assert_same_detections(model(*inputs), interpreter(path, inputs))


def test_several_classes_for_each_box(tmp_path):
    file = detector(max_classes_per_detection=2, max_detections=30)
    # LiteRT does not say which of an anchor's classes comes first in a tie.
    inputs = [file.samples[0], file.samples[1] + np.float32([0, 0.002, 0, 0.001])]
    path = file.save(tmp_path)
    assert_same_detections(tenon.compile(path)(*inputs), interpreter(path, inputs), 2)


def assert_same_detections(found, engine, labels=1):
    """LiteRT may leave the rows after the last detection unwritten."""
    expected = [engine.get_tensor(details["index"]) for details in engine.get_output_details()]
    for y in expected[:3]:
        y[:, int(expected[3][0]) * labels :] = 0
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"max_detections": -1}, tenon.ModelError, "max_detections cannot be -1"),
        ({"nms_iou_threshold": 2.0}, tenon.ModelError, "nms_iou_threshold cannot be 2"),
        ({"num_classes": 2}, tenon.ModelError, "not those of 2 classes"),
        ({"max_classes_per_detection": 4}, tenon.UnsupportedError, "more than num_classes"),
    ],
)
def test_invalid_options(changes, error, message, tmp_path):
    with pytest.raises(error, match=message):
        tenon.compile(detector(**changes).save(tmp_path))


def test_suppression_of_one_class(tmp_path):
    """The first two boxes overlap by just the threshold, and the third's score is just its own."""
    boxes, scores = sample((ANCHORS, 4)), sample((ANCHORS,))
    boxes[:3], scores[:3] = [[8, 8, 9, 10], [8, 8, 9, 9], [6, 6, 7, 7]], [9, 8, 0.25]
    inputs = [given(boxes), given(scores), 40, np.float32(0.5), np.float32(0.25)]
    outputs = [result(dtype) for dtype in (np.int32, np.int32, np.int32, np.float32, np.int32)]
    file = File(
        ("NON_MAX_SUPPRESSION_V4", inputs, outputs[:2]),
        ("NON_MAX_SUPPRESSION_V5", [*inputs, np.float32(0)], outputs[2:]),
        outputs=outputs,
    )
    assert_agrees(file.save(tmp_path), file.samples)
    soft = File(("NON_MAX_SUPPRESSION_V5", [*inputs, np.float32(0.5)], outputs[2:]))
    with pytest.raises(tenon.UnsupportedError, match="soft suppression"):
        tenon.compile(soft.save(tmp_path))


def test_damaged_options_are_never_a_traceback(tmp_path):
    file, random = detector(), np.random.default_rng(0)
    operator = file.model.subgraphs[0].operators[0]
    whole = operator.customOptions
    for _ in range(60):
        operator.customOptions = whole[: random.choice([0, 2, 99, *[len(whole)] * 9])]
        if operator.customOptions == whole:
            operator.customOptions[-random.integers(1, 80)] = random.choice([0, 1, 127, 255])
        with contextlib.suppress(tenon.ModelError, tenon.UnsupportedError):
            Compilation(file.save(tmp_path)).listing("graph")
