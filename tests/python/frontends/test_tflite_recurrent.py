"""TFLite's fused recurrent operators, beside LiteRT's reference kernels."""

import itertools

import numpy as np
import pytest
from support.tflite_files import (
    RELU,
    RELU6,
    TANH,
    File,
    Tensor,
    assert_agrees,
    assert_streams,
    given,
    interpreter,
    options,
    result,
    sample,
)

import tenon

BATCH, STEPS, FEATURES, UNITS, NARROW = 2, 14, 3, 5, 4
X = given(sample((BATCH, STEPS, FEATURES)), shapeSignature=[BATCH, -1, FEATURES])
TIME_MAJOR = given(sample((STEPS, BATCH, FEATURES)))


def state(size=UNITS):
    return result(shape=[BATCH, size], isVariable=True)


class Layers:
    """Makes operators whose weights all differ."""

    def __init__(self, in_bytes=False):
        self.seeds, self.in_bytes = itertools.count(), in_bytes

    def vector(self, size=UNITS):
        return sample((size,), seed=next(self.seeds))

    def matrix(self, *shape):
        if self.in_bytes:
            return Tensor(sample(shape, np.int8, next(self.seeds)).clip(-127), scale=0.004)
        return sample(shape, seed=next(self.seeds)) / 2

    def direction(self, coupled=False, peeps=False, projects=False, bias=0):
        def gates(make, count=4):
            return [None if coupled else make(), *(make() for _ in range(count - 1))]

        return [
            *gates(lambda: self.matrix(UNITS, FEATURES)),
            *gates(lambda: self.matrix(UNITS, NARROW if projects else UNITS)),
            *(gates(self.vector, 3) if peeps else [None] * 3),
            *gates(lambda: self.vector() + np.float32(bias)),
            *([self.matrix(NARROW, UNITS), self.vector(NARROW)] if projects else [None] * 2),
        ]

    def lstm(self, x=X, norms=(None,) * 4, by=None, **form):
        states = state(NARROW if form.get("projects") else UNITS), state()
        by = options("UnidirectionalSequenceLSTM", **{"fusedActivationFunction": TANH} | (by or {}))
        inputs = [x, *self.direction(**form), *states, *norms]
        return "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [result()], by

    def both_lstms(self, x, merges):
        directions = *self.direction(peeps=True), *self.direction(peeps=True)
        inputs = [x, *directions, *(state() for _ in range(4)), *[None] * 9]
        by = options("BidirectionalSequenceLSTM", fusedActivationFunction=TANH, cellClip=1)
        by.timeMajor, by.mergeOutputs = x is TIME_MAJOR, merges
        return "BIDIRECTIONAL_SEQUENCE_LSTM", inputs, [result() for _ in range(2 - merges)], by

    def cell(self):
        return self.matrix(UNITS, FEATURES), self.matrix(UNITS, UNITS), self.vector(), state()

    def rnn(self, x, activation):
        by = options("SequenceRNN", timeMajor=x is TIME_MAJOR, fusedActivationFunction=activation)
        return "UNIDIRECTIONAL_SEQUENCE_RNN", [x, *self.cell()], [result()], by

    def both_rnns(self, x, merges):
        by = options("BidirectionalSequenceRNN", fusedActivationFunction=TANH)
        by.timeMajor, by.mergeOutputs = x is TIME_MAJOR, merges
        inputs = [x, *self.cell(), *self.cell(), None, None, None]
        return "BIDIRECTIONAL_SEQUENCE_RNN", inputs, [result() for _ in range(2 - merges)], by


MAKE = Layers()
NORMS = [MAKE.vector() for _ in range(4)]
CASES = {
    "clipped": MAKE.lstm(bias=2, by={"cellClip": 1.5}),
    "older": MAKE.lstm(TIME_MAJOR, (), {"timeMajor": True, "fusedActivationFunction": RELU6}),
    "projected": MAKE.lstm(peeps=True, projects=True, by={"projClip": 0.9}),
    "normalised": MAKE.lstm(norms=NORMS, peeps=True),
    "coupled": MAKE.lstm(norms=[None, *NORMS[1:]], coupled=True, peeps=True),
    "both_lstms": MAKE.both_lstms(X, False),
    "merged_lstms": MAKE.both_lstms(TIME_MAJOR, True),
    "rnn": MAKE.rnn(X, RELU),
    "both_rnns": MAKE.both_rnns(TIME_MAJOR, False),
    "merged_rnns": MAKE.both_rnns(X, True),
}


@pytest.mark.parametrize("case", CASES)
def test_floats(case, tmp_path):
    file = File(CASES[case])
    others = [[X.data[:, :1]]] if file.samples[0] is X.data else []
    model = assert_agrees(file.save(tmp_path), file.samples, *others, file.samples, tolerance=1e-4)
    assert model.outputs[0].shape[:2] == model.inputs[0].shape[:2]


@pytest.mark.parametrize("case", ["projected", "both_lstms", "rnn", "both_rnns"])
def test_a_session_carries_the_variables(case, tmp_path):
    file = File(CASES[case])
    path, (x,) = file.save(tmp_path), file.samples
    model, engine = tenon.compile(path), interpreter(path, [x])
    model.save(tmp_path / "m.so")
    session, name = tenon.load(tmp_path / "m.so").session({}), model.inputs[0].name
    first = session.run({name: x})
    for piece in (-x, x / 2, x):
        engine.set_tensor(engine.get_input_details()[0]["index"], piece)
        engine.invoke()
        expected = [engine.get_tensor(each["index"]) for each in engine.get_output_details()]
        fork = model.session(session.state)
        for each in (session, fork):
            np.testing.assert_allclose(each.run({name: piece}), expected, rtol=1e-4, atol=1e-4)
    zeros = {each.name: np.zeros(each.shape, each.dtype) for each in model.inputs[1:]}
    np.testing.assert_array_equal(model.session(zeros).run({name: x}), first)
    np.testing.assert_array_equal(model(x), first if len(first) > 1 else first[0])


def test_variables_follow_a_free_batch(tmp_path):
    x = given(X.data, shapeSignature=[-1, -1, FEATURES])
    model = tenon.compile(File(MAKE.lstm(x)).save(tmp_path))
    whole, session = sample((3, 6, FEATURES)), model.session({})
    pieces = [session.run({model.inputs[0].name: each})[0] for each in np.split(whole, 2, 1)]
    np.testing.assert_allclose(np.concatenate(pieces, 1), model(whole), atol=1e-6)
    with pytest.raises(tenon.InputError):
        session.run({model.inputs[0].name: whole[:1]})


def test_no_steps_leave_the_state(tmp_path):
    model = tenon.compile(File(CASES["clipped"]).save(tmp_path))
    session = model.session({})
    session.run({"t0": X.data})
    before = session.state
    assert session.run({"t0": X.data[:, :0]})[0].shape == (BATCH, 0, UNITS)
    np.testing.assert_equal(session.state, before)


def test_a_single_step(tmp_path):
    _, inputs, outputs, _ = MAKE.lstm(given(X.data[:, 0]), NORMS, peeps=True, projects=True)
    file = File(("LSTM", inputs, outputs, options("LSTM", fusedActivationFunction=TANH)))
    assert_streams(file.save(tmp_path), X.data.swapaxes(0, 1), 1e-4)


def test_target_c(tmp_path):
    path = File(CASES["merged_lstms"]).save(tmp_path)
    assert_streams(path, [TIME_MAJOR.data, -TIME_MAJOR.data], 1e-4, target="c")


def test_dynamic_range(tmp_path):
    file = File(Layers(in_bytes=True).lstm())
    assert_agrees(file.save(tmp_path), file.samples, tolerance=0.02)


def test_what_is_refused(tmp_path):
    codes = given(sample(X.data.shape, np.int8), 0.1)
    shared, auxiliary, inner = MAKE.lstm(), MAKE.both_rnns(X, True), MAKE.lstm()
    shared[1][19], auxiliary[1][9] = shared[1][18], X
    branches = options("If", thenSubgraphIndex=1, elseSubgraphIndex=1)
    file = File(MAKE.rnn(codes, RELU), shared, auxiliary, ("IF", [[True], X], [result()], branches))
    file.subgraph(inner)
    with pytest.raises(tenon.UnsupportedError) as caught:
        tenon.compile(file.save(tmp_path))
    reasons = ["is int8, not float32", "keeps state", "auxiliary", "keeps state"]
    lines = str(caught.value).splitlines()[1:]
    assert all(part in line for part, line in zip(reasons, lines, strict=True)), lines
