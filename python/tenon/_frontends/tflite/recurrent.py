"""The fused LSTMs and RNNs over a sequence.

Each becomes a Loop, since ONNX's LSTM cannot clip the cell state, as TensorFlow's converter asks it
to, and has no projection or layer normalisation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from tenon._core.errors import ModelError, UnsupportedError
from tenon._frontends.onnx_writer import NOTHING
from tenon._frontends.tflite.call import TANH, Call, Rules
from tenon._frontends.tflite.indexing import reversed_along

# The positions of an LSTM's inputs, from the first of its direction. In each, the gates are input,
# forget, candidate and output. The candidate has no peephole.
INPUT_WEIGHTS, RECURRENT_WEIGHTS, BIASES, NORMS = 0, 4, 11, 19
INPUT, FORGET, CANDIDATE, OUTPUT = range(4)
PEEPHOLES = {INPUT: 8, FORGET: 9, OUTPUT: 10}
PROJECTION, PROJECTION_BIAS = 15, 16
NORM_EPSILON = 1e-8


@dataclass(frozen=True)
class Cell:
    # The input weights. The whole sequence is multiplied by them once, before the loop.
    weights: str
    state_sizes: Sequence[int]
    # Maps one step of that product and the states to the next states. The first is the output.
    step: Callable[[str, Sequence[str]], list[str]]


# Makes the cell of one direction, given the position of that direction's first input.
MakeCell: TypeAlias = Callable[[Call, int], Cell]


@dataclass(frozen=True)
class Form:
    """The cell, and the positions of an operator's inputs."""

    cell: MakeCell
    directions: Sequence[int]
    states: Sequence[int]
    auxiliary: Sequence[int] = ()


def _rnn(call: Call, first: int) -> Cell:
    recurrent, bias = call.weights(first + 1, (1, 0)), call.real(first + 2)

    def step(product: str, states: Sequence[str]) -> list[str]:
        total = call.node("Add", product, call.node("MatMul", states[0], recurrent))
        return [_activate(call, call.node("Add", total, bias))]

    return Cell(call.weights(first, (1, 0)), call.shape(first, 2)[:1], step)


def _lstm(call: Call, first: int) -> Cell:
    # Without weights of its own, the input gate lets in what the forget gate lets go.
    gates = range(INPUT if call.has(first + INPUT_WEIGHTS) else FORGET, OUTPUT + 1)
    weights, recurrent = (
        call.node("Concat", *(call.weights(first + group + gate, (1, 0)) for gate in gates), axis=1)
        for group in (INPUT_WEIGHTS, RECURRENT_WEIGHTS)
    )
    units, width = call.shape(first + RECURRENT_WEIGHTS + OUTPUT, 2)
    cell_limit, projection_limit = call.option("CellClip"), call.option("ProjClip")
    # The bidirectional form has other inputs at the positions of the normalisation weights.
    has_norms = call.input_count == first + NORMS + 4 and call.has(first + NORMS + FORGET)

    def opened(gate: int, total: str, memory: str) -> str:
        if gate in PEEPHOLES and call.has(first + PEEPHOLES[gate]):
            peek = call.node("Mul", memory, call.real(first + PEEPHOLES[gate]))
            total = call.node("Add", total, peek)
        if has_norms:
            scale = call.real(first + NORMS + gate)
            total = call.node("LayerNormalization", total, scale, epsilon=NORM_EPSILON)
        total = call.node("Add", total, call.real(first + BIASES + gate))
        return _activate(call, total) if gate == CANDIDATE else call.node("Sigmoid", total)

    def projected(y: str) -> str:
        y = call.node("MatMul", y, call.weights(first + PROJECTION, (1, 0)))
        if call.has(first + PROJECTION_BIAS):
            y = call.node("Add", y, call.real(first + PROJECTION_BIAS))
        return _limited(call, y, projection_limit)

    def step(product: str, states: Sequence[str]) -> list[str]:
        hidden, memory = states
        total = call.node("Add", product, call.node("MatMul", hidden, recurrent))
        parts = call.writer.nodes("Split", len(gates), total, axis=1, num_outputs=len(gates))
        totals = dict(zip(gates, parts, strict=True))
        kept = opened(FORGET, totals[FORGET], memory)
        let_in = opened(INPUT, totals[INPUT], memory) if INPUT in gates else None
        candidate = opened(CANDIDATE, totals[CANDIDATE], memory)
        news = call.node("Mul", let_in or call.node("Sub", 1.0, kept), candidate)
        memory = _limited(call, call.node("Add", call.node("Mul", kept, memory), news), cell_limit)
        y = call.node("Mul", opened(OUTPUT, totals[OUTPUT], memory), _activate(call, memory))
        return [projected(y) if call.has(first + PROJECTION) else y, memory]

    return Cell(weights, [width, units], step)


def _activate(call: Call, x: str) -> str:
    is_tanh = call.option("FusedActivationFunction") == TANH
    return call.node("Tanh", x) if is_tanh else call.fused_activation(x)


def _limited(call: Call, x: str, limit: float) -> str:
    return call.clip(x, -limit, limit) if limit > 0 else x


def _initial(call: Call, position: int, shape: str) -> str:
    """A variable's value is an optional, and is zeros until the operator has run."""
    given = call.raw(position)
    zeros = call.node("Expand", 0.0, shape)
    if given == NOTHING:
        return zeros
    return call.writer.branch(
        call.node("OptionalHasElement", given),
        lambda: [call.node("Reshape", call.node("OptionalGetElement", given), shape, allowzero=1)],
        lambda: [zeros],
    )[0]


def _run(call: Call, cell: Cell, x: str, variables: Sequence[int]) -> list[str]:
    """Gives the outputs, and then the last states. In `x` and the outputs, time comes first."""
    products, steps, batch = call.node("MatMul", x, cell.weights), call.size(x, 0), call.size(x, 1)
    shapes = [call.join(batch, [size]) for size in cell.state_sizes]
    first = [_initial(call, *pair) for pair in zip(variables, shapes, strict=True)]

    def iterate(carried: Sequence[str]) -> list[str]:
        time, outputs, *states = carried
        states = cell.step(call.node("Gather", products, time), states)
        outputs = call.join(outputs, call.node("Unsqueeze", states[0], [0]))
        return [call.node("Add", time, 1), outputs, *states]

    initial = [call.value(0), call.node("Expand", 0.0, call.join([0], shapes[0])), *first]
    _, outputs, *last = call.writer.loop(
        initial, lambda state: call.node("Less", state[0], steps), iterate
    )
    return [call.node("Reshape", outputs, call.join(steps, shapes[0]), allowzero=1), *last]


def _run_backward(call: Call, cell: Cell, x: str, variables: Sequence[int]) -> list[str]:
    outputs, *last = _run(call, cell, reversed_along(call, x, [0]), variables)
    return [reversed_along(call, outputs, [0]), *last]


def _rule(form: Form, call: Call) -> list[str]:
    """After the operator's outputs, the rule gives the new value of each variable."""
    if call.tensor(0).dtype != np.float32:
        raise UnsupportedError(f"its input is {call.tensor(0).dtype}, not float32")
    if any(map(call.has, form.auxiliary)):
        raise UnsupportedError("it has an auxiliary input")
    if not all(call.tensor(position).is_variable for position in form.states):
        raise ModelError("its states are not variables")
    order = (0, 1, 2) if call.option("TimeMajor") else (1, 0, 2)
    x, count = call.real(0, order), len(form.states) // len(form.directions)
    results, states = [], []
    for way, first in enumerate(form.directions):
        run = _run_backward if way else _run
        outputs, *last = run(call, form.cell(call, first), x, form.states[way * count :][:count])
        results.append(call.node("Transpose", outputs, perm=order))
        states += last
    if call.option("MergeOutputs"):
        results = [call.node("Concat", *results, axis=2)]
    return results + states


FORMS = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": Form(_lstm, (1, 18), range(35, 39), range(39, 48)),
    "BIDIRECTIONAL_SEQUENCE_RNN": Form(_rnn, (1, 5), (4, 8), range(9, 12)),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Form(_lstm, (1,), (18, 19)),
    "UNIDIRECTIONAL_SEQUENCE_RNN": Form(_rnn, (1,), (4,)),
}
RULES: Rules = {kind: partial(_rule, form) for kind, form in FORMS.items()}
