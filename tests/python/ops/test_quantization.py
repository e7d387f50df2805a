import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from support.cases import Case, each, floats
from support.models import noise

import tenon


def codes(*shape, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


def by_reference(op, *inputs, **attributes):
    """For what ONNX Runtime lacks."""
    case = Case(op, *inputs, opset=29, **attributes)
    model, feed = case.build()
    with np.errstate(all="ignore"):
        [case.expect] = ReferenceEvaluator(model).run(None, feed)
    return case


X, SCALE, ZERO = 300 * noise(3, 19), np.float32(0.25), np.uint8(131)
BLOCKS = abs(noise(3, 5)) + 1
LEFT, RIGHT = codes(2, 5, 19), codes(19, 7, dtype=np.int8)
IMAGE, FILTERS = codes(2, 4, 7, 6), codes(6, 2, 3, 3)
DEEP = np.full((2, 3001), 255, np.uint8)
ROW_ZEROS, COLUMN_ZEROS = codes(5), codes(7, dtype=np.int8)
CENTERED = (LEFT[0].astype(np.int32) - ROW_ZEROS[:, None]) @ (RIGHT.astype(np.int32) - COLUMN_ZEROS)
WINDOW = {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1]}

CASES = [
    Case(
        "QuantizeLinear",
        floats(0.125, 0.375, -0.125, 1e30, -1e30),
        SCALE,
        ZERO,
        opset=10,
        expect=np.uint8([131, 133, 131, 255, 0]),
    ),
    Case("QuantizeLinear", X, floats(1, 2, 3), codes(3, dtype=np.int8), axis=0),
    Case("QuantizeLinear", X, BLOCKS, codes(3, 5), block_size=4, opset=21),
    by_reference("QuantizeLinear", X / 20, BLOCKS, block_size=4, output_dtype=TensorProto.INT4),
    Case("DequantizeLinear", codes(3, 19), BLOCKS, codes(3, 5), block_size=4, opset=21),
    Case("DequantizeLinear", codes(0, 3), floats(1, 2, 3), expect=noise(0, 3)),
    Case("DynamicQuantizeLinear", X + 100, outputs=3),
    Case("DynamicQuantizeLinear", 0 * X, outputs=3),
    Case("MatMulInteger", LEFT[0], RIGHT, ROW_ZEROS, COLUMN_ZEROS, expect=CENTERED),
    Case("MatMulInteger", DEEP, DEEP.T, expect=np.full((2, 2), 3001 * 255 * 255, np.int32)),
    Case(
        "QLinearMatMul",
        LEFT,
        SCALE,
        ZERO,
        codes(19, 7),
        abs(noise(7)),
        codes(7),
        np.float32(99),
        ZERO,
    ),
    Case("ConvInteger", IMAGE, FILTERS, ZERO, np.uint8(7), **WINDOW),
    Case(
        "QLinearConv",
        IMAGE,
        SCALE,
        ZERO,
        FILTERS,
        abs(noise(6)),
        np.full(6, ZERO),
        np.float32(99),
        ZERO,
        50 * codes(6, dtype=np.int32),
        **WINDOW,
    ),
    by_reference("Pack", codes(19, 3) % 8, bits=3, axis=0),
    by_reference("Pack", codes(3, 50) % 3, radix=3, group_size=39, output_type=TensorProto.UINT32),
    by_reference("Unpack", codes(8, 3), np.int64(19), bits=3, axis=0),
    by_reference("Unpack", np.uint8([102, 7]), np.int64(7), radix=3, group_size=5),
    by_reference("DequantizePacked", codes(36) % 64, format="gguf:q4_0", shape=[2, 32]),
]

# The elements and bytes of a block.
FORMATS = {
    "q1_0": (128, 18),
    "q2_0": (64, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
    "q8_0": (32, 34),
    "q8_1": (32, 36),
    "q2_k": (256, 84),
    "q3_k": (256, 110),
    "q4_k": (256, 144),
    "q5_k": (256, 176),
    "q6_k": (256, 210),
    "q8_k": (256, 292),
    "iq4_nl": (32, 18),
    "iq4_xs": (256, 136),
    "tq1_0": (256, 54),
    "tq2_0": (256, 66),
    "mxfp4": (32, 17),
    "nvfp4": (64, 36),
}


@each(CASES)
def test_operator(case):
    case.check()


def run(case):
    model, feed = case.build()
    return tenon.compile(model).run(feed)[0]


@pytest.mark.parametrize("name", FORMATS)
def test_block_formats(name):
    elements, size = FORMATS[name]
    x = codes(200 * size)
    case = by_reference("DequantizePacked", x, format=f"gguf:{name}", shape=[200, elements])
    np.testing.assert_allclose(run(case), case.expect, rtol=0, atol=1e-35)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Case("QuantizeLinear", X, floats(1, 2)), "does not broadcast"),
        (Case("QuantizeLinear", X, BLOCKS, block_size=5, opset=21), "must have"),
        (Case("Unpack", codes(3), np.int64(9), bits=3, opset=29), "take 4 words"),
        (Case("Unpack", codes(3), np.int64(-1), bits=3, opset=29), "count"),
        (Case("Pack", codes(3), radix=2, group_size=63, opset=29), "do not fit"),
        (Case("DequantizePacked", codes(17), format="gguf:q4_0", shape=[32]), "take 18 bytes"),
        (Case("DequantizePacked", codes(50), format="gguf:iq1_s", shape=[256]), "not supported"),
    ],
)
def test_errors(case, words):
    with pytest.raises(tenon.Error, match=words):
        run(case)
