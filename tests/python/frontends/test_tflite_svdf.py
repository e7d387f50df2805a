"""TFLite's SVDF, beside LiteRT's reference kernels."""

from dataclasses import replace

import numpy as np
import pytest
from support.tflite_files import (
    RELU,
    RELU6,
    TANH,
    File,
    Tensor,
    assert_streams,
    given,
    options,
    result,
    sample,
)

import tenon

BATCH, FEATURES, UNITS = 2, 7, 5
FLOATS, CODES = sample((40, BATCH, FEATURES)), sample((200, BATCH, FEATURES), np.int8)


def svdf(rank=2, memory=6, activation=RELU, has_bias=True, in_bytes=False):
    def weights(size):
        shape = (UNITS * rank, size)
        return Tensor(sample(shape, np.int8).clip(-127), scale=0.01) if in_bytes else sample(shape)

    state = result(shape=[BATCH, UNITS * rank * memory], isVariable=True)
    bias = sample((UNITS,)) if has_bias else None
    inputs = [given(FLOATS[0]), weights(FEATURES), weights(memory), bias, state]
    return (
        "SVDF",
        inputs,
        [result()],
        options("SVDF", rank=rank, fusedActivationFunction=activation),
    )


def integer_svdf(rank=2, memory=6, activation=RELU, has_bias=True, scale=2e-4):
    """At the default `scale`, the state sometimes saturates."""
    kind, inputs, _, by = svdf(rank, memory, activation, in_bytes=True)
    inputs = [
        given(CODES[0], 0.013, -9),
        inputs[1],
        Tensor(sample((UNITS * rank, memory), np.int16) >> 6, scale=0.0011),
        sample((UNITS,), np.int32) * np.int32(999) if has_bias else None,
        replace(inputs[4], dtype=np.int16, scale=scale),
    ]
    return kind, inputs, [result(np.int8, 0.07, -20)], by


@pytest.mark.parametrize(
    "form", [{}, {"rank": 1, "memory": 1, "activation": TANH}, {"activation": 0, "has_bias": False}]
)
def test_floats(form, tmp_path):
    assert_streams(File(svdf(**form)).save(tmp_path), FLOATS, 1e-5)


def test_dynamic_range(tmp_path):
    assert_streams(File(svdf(3, activation=0, in_bytes=True)).save(tmp_path), FLOATS, 0.02)


@pytest.mark.parametrize("form", [{}, {"rank": 1, "memory": 1, "has_bias": False}, {"rank": 4}])
def test_integers_are_exact(form, tmp_path):
    assert_streams(File(integer_svdf(**form)).save(tmp_path), CODES)


def test_target_c(tmp_path):
    assert_streams(File(integer_svdf()).save(tmp_path), CODES, target="c")
    assert_streams(File(svdf()).save(tmp_path), FLOATS, 1e-5, target="c")


def test_an_int8_state(tmp_path):
    """LiteRT has no such kernel. It runs the same numbers in int16, with RELU, which it ignores."""
    wide, narrow = integer_svdf(scale=0.15), integer_svdf(scale=0.15, activation=0)
    wide[1][2].data >>= 2
    narrow[1][2].data = np.int8(wide[1][2].data)
    narrow[1][4].dtype, narrow[1][4].zero = np.int8, 17
    oracle = File(wide).save(tmp_path).rename(tmp_path / "wide.tflite")
    assert_streams(File(narrow).save(tmp_path), CODES, oracle=oracle)


def test_an_int8_state_saturates_after_its_zero_point_is_added(tmp_path):
    operator = integer_svdf(memory=1, scale=1e-5)
    operator[1][2].data = np.int8(operator[1][2].data >> 2)
    operator[1][4].dtype, operator[1][4].zero = np.int8, 17
    session = tenon.compile(File(operator).save(tmp_path)).session({})
    session.run({"t0": CODES[0]})
    features = (CODES[0].astype(int) + 9) @ operator[1][1].data.T
    np.testing.assert_array_equal(session.state["t4"], np.where(features > 0, 127, -128))


def test_any_batch(tmp_path):
    operator = integer_svdf()
    operator[1][0].fields["shapeSignature"] = [-1, FEATURES]
    model = assert_streams(File(operator).save(tmp_path), CODES[:9])
    np.testing.assert_array_equal(model(CODES[0, :1]), model(CODES[0])[:1])


def changed(position, **fields):
    operator = integer_svdf()
    operator[1][position] = replace(operator[1][position], **fields)
    return operator


def test_what_is_refused(tmp_path):
    refused = {
        "is uint8": changed(0, data=np.uint8(CODES[0]), zero=0),
        "must be RELU or none": integer_svdf(activation=RELU6),
        "for each channel": changed(1, scale=[0.01] * 10),
        "symmetrically": changed(4, zero=1),
    }
    with pytest.raises(tenon.UnsupportedError) as caught:
        tenon.compile(File(*refused.values()).save(tmp_path))
    lines = str(caught.value).splitlines()[1:]
    assert all(part in line for part, line in zip(refused, lines, strict=True)), lines


INVALID = {
    "rank, 0,": (*svdf()[:3], None),
    "rank, 3,": (*svdf()[:3], options("SVDF", rank=3)),
    "input 2 has shape": changed(2, data=sample((1, 6), np.int16)),
    "input 3 has shape": (*svdf()[:3], options("SVDF", rank=1)),
    "input 4 has shape": changed(4, fields={"shape": [BATCH, 59], "isVariable": True}),
    "input 4 has type int8": changed(4, dtype=np.int8),
    "no scale": changed(0, scale=None),
    "overflows": changed(4, scale=1e-44),
    "SVDF #0": changed(0, data=CODES[0, :, :1]),
}


@pytest.mark.parametrize("message", INVALID)
def test_invalid_operators(message, tmp_path):
    with pytest.raises(tenon.ModelError, match=message):
        tenon.compile(File(INVALID[message]).save(tmp_path))
