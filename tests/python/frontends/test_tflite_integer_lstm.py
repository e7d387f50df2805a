"""TFLite's fully quantised LSTM, which must equal LiteRT's reference kernels bit for bit."""

from dataclasses import replace

import numpy as np
import pytest
from support.tflite_files import RELU, File, assert_streams, result, sample
from support.tflite_lstms import Lstm

import tenon

FULL = Lstm(20, peepholes=True, norms=True, projected=17, cell_clip=1.1, projection_clip=0.6)
CASES = {
    "plain": Lstm(bits=15, steps=1000),
    "saturated": Lstm(time_major=True, bits=9, gain=8),
    "coupled": Lstm(coupled=True, peepholes=True, norms=True, bits=14, gain=8),
    "widened": Lstm(projected=7, projection_bias=False, bits=10),
    "full": FULL,
    "single_step": Lstm(steps=None, projected=3, cell_clip=10, bits=11),
}


def agree(lstm, operator, folder, **keywords):
    pieces = lstm.pieces(3 if lstm.steps else 100)
    return assert_streams(File(operator).save(folder), pieces, **keywords)


@pytest.mark.parametrize("case", CASES)
def test_forms(case, tmp_path):
    agree(CASES[case], CASES[case].operator(), tmp_path)


def test_target_c(tmp_path):
    lstm = replace(FULL, time_major=True, batch=1, bits=13)
    agree(lstm, lstm.operator(), tmp_path, target="c")


def test_every_argument_of_the_gates(tmp_path):
    """Each gate's biases are all the values of int16, and the cell state shows the results."""
    lstm = Lstm(1 << 16, features=1, batch=1, steps=None, projected=1, bits=15)
    operator = lstm.operator()
    inputs = operator[1]
    inputs[0].scale = 2**-6
    for gate in range(4):
        inputs[1 + gate].scale = 2**-6
        inputs[1 + gate].data[:] = inputs[5 + gate].data[:] = 0
        inputs[12 + gate] = np.int32(np.random.default_rng(gate).permutation(1 << 16) - (1 << 15))
    assert_streams(File(operator).save(tmp_path), lstm.pieces(2))


def test_ties_in_peepholes(tmp_path):
    """LiteRT rounds them in one way in its SIMD blocks, and in another after them."""
    lstm = Lstm(21, peepholes=True)
    operator = lstm.operator()
    for weights in operator[1][9:12]:
        weights.data, weights.scale = weights.data >> 13, 0.22
    agree(lstm, operator, tmp_path)


def test_norms_of_rows_that_hardly_vary(tmp_path):
    lstm = Lstm(norms=True)
    operator = lstm.operator()
    for gate, scale in enumerate([0.02, 0.4, 1, 2]):
        weights = operator[1][20 + gate]
        weights.data, weights.scale, operator[4][gate].scale = weights.data >> 5, 0.002, scale
        operator[1][12 + gate] >>= 5
    agree(lstm, operator, tmp_path)


def test_any_batch_and_length(tmp_path):
    lstm = Lstm(batch=3)
    operator, (x,) = lstm.operator(), lstm.pieces(1)
    operator[1][0].fields["shapeSignature"] = [-1, -1, lstm.features]
    model = agree(lstm, operator, tmp_path)
    session = model.session({})
    pieces = [session.run({"t0": each})[0] for each in np.split(x[:2], [1, 1, 30], 1)]
    np.testing.assert_array_equal(np.concatenate(pieces, 1), model(x)[:2])


def changed(position, lstm=FULL, **fields):
    """An operator in which one input has other fields or, with none, is left out."""
    operator = lstm.operator()
    operator[1][position] = replace(operator[1][position], **fields) if fields else None
    return operator


def with_options(**values):
    operator = FULL.operator()
    vars(operator[3]).update(values)
    return operator


def test_what_is_refused(tmp_path):
    single = Lstm(steps=None).operator()
    basic = Lstm(steps=None).operator()
    basic[3].kernelType = 1
    refused = {
        "is int16": changed(0, data=sample((2, 9, 3), np.int16)),
        "must be TANH": with_options(fusedActivationFunction=RELU),
        "diagonal": with_options(diagonalRecurrentTensors=True),
        "gates have 8 bits": (*single[:4], [result(np.int8, 0.1)] * 12),
        "BASIC": basic,
        "2^-16": Lstm(bits=16).operator(),
        "2^-8": Lstm(bits=8).operator(),
        "for each channel": changed(2, scale=[0.01] * 20),
        "symmetrically": changed(6, zero=3),
        "initial value": changed(18, data=np.ones((2, 17), np.int8)),
        "widening": Lstm(peepholes=True, projected=7).operator(),
        "mixes the rows": replace(FULL, time_major=True).operator(),
    }
    with pytest.raises(tenon.UnsupportedError) as caught:
        tenon.compile(File(*refused.values()).save(tmp_path))
    lines = str(caught.value).splitlines()[1:]
    assert all(part in line for part, line in zip(refused, lines, strict=True)), lines


def test_rows_that_would_mix_stop_a_run(tmp_path):
    lstm = Lstm(batch=1, steps=None, peepholes=True, projected=3)
    operator = lstm.operator()
    operator[1][0].fields["shapeSignature"] = [-1, lstm.features]
    model = agree(lstm, operator, tmp_path)
    with pytest.raises(tenon.InputError, match="mixes the rows"):
        model(sample((2, lstm.features), np.int8))


INVALID = {
    "0 intermediates": FULL.operator()[:4],
    "input 7 is missing": changed(7),
    "input 16 is missing": changed(16),
    "input 5 without the rest": changed(1),
    "input 9 without the rest": changed(11),
    r"input 3 has shape \[1, 3\]": changed(3, data=sample((1, 3), np.int8)),
    "input 10 has type int8": changed(10, data=sample((20,), np.int8)),
    "input 19 has type int8": changed(19, dtype=np.int8),
    r"input 18 has shape \[3, 17\]": changed(18, fields={"shape": [3, 17], "isVariable": True}),
    "not a variable": changed(18, data=np.zeros((2, 17), np.int8), fields={}),
    "no scale": changed(4, scale=None),
    "not a power of 2": changed(19, scale=0.0003),
    "overflows": changed(21, scale=3e38),
    "clips at nan": with_options(cellClip=np.nan),
    "LSTM #0": changed(0, data=sample((2, 9, 4), np.int8)),
}


@pytest.mark.parametrize("message", INVALID)
def test_invalid_operators(message, tmp_path):
    with pytest.raises(tenon.ModelError, match=message):
        tenon.compile(File(INVALID[message]).save(tmp_path))
