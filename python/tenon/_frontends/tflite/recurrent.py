"""The fused LSTMs and RNNs.

Each becomes a Scan, since ONNX's LSTM cannot clip the cell state, as TensorFlow's converter asks it
to, and has no projection, layer normalisation or integer form.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from tenon._core.errors import ModelError, UnsupportedError
from tenon._frontends.tflite.call import Call, Rules
from tenon._frontends.tflite.cells import Cell, lstm, rnn
from tenon._frontends.tflite.indexing import reversed_along
from tenon._frontends.tflite.integer_lstm import integer_lstm
from tenon._frontends.tflite.variables import VARIABLES, current_value

# Makes the cell of one direction, given the position of that direction's first input.
MakeCell: TypeAlias = Callable[[Call, int], Cell]
# An operator's cell, for each type of input that it takes.
Cells: TypeAlias = Mapping[str, MakeCell]
LSTMS: Cells = {"float32": lstm, "int8": integer_lstm}


@dataclass(frozen=True)
class Form:
    """The cells, and the positions of an operator's inputs."""

    cells: Cells
    directions: Sequence[int]
    auxiliary: Sequence[int] = ()


def _cell(call: Call, cells: Cells, first: int) -> Cell:
    dtype = call.tensor(0).dtype.name
    if dtype not in cells:
        raise UnsupportedError(f"its input is {dtype}, not {' or '.join(cells)}")
    return cells[dtype](call, first)


def _states(call: Call, cell: Cell, variables: Sequence[int], batch: str) -> list[str]:
    pairs = zip(variables, cell.states, strict=True)
    return [current_value(call, position, batch, *form) for position, form in pairs]


def _run(call: Call, cell: Cell, x: str, variables: Sequence[int]) -> list[str]:
    """Gives the outputs, and then the last states. In `x` and the outputs, time comes first."""
    steps, batch = call.size(x, 0), call.size(x, 1)
    first = _states(call, cell, variables, batch)
    *last, outputs = call.writer.scan(cell.prepare(x), first, cell.step)
    shape = call.join(steps, call.node("Shape", first[0]))
    return [call.node("Reshape", outputs, shape, allowzero=1), *last]


def _run_backward(call: Call, cell: Cell, x: str, variables: Sequence[int]) -> list[str]:
    outputs, *last = _run(call, cell, reversed_along(call, x, [0]), variables)
    return [reversed_along(call, outputs, [0]), *last]


def _sequence(form: Form, variables: Sequence[int], call: Call) -> list[str]:
    if any(map(call.has, form.auxiliary)):
        raise UnsupportedError("it has an auxiliary input")
    order = (0, 1, 2) if call.option("TimeMajor") else (1, 0, 2)
    x, count = (
        call.node("Transpose", call.raw(0), perm=order),
        len(variables) // len(form.directions),
    )
    results, states = [], []
    for way, first in enumerate(form.directions):
        run, cell = _run_backward if way else _run, _cell(call, form.cells, first)
        outputs, *last = run(call, cell, x, variables[way * count :][:count])
        results.append(call.node("Transpose", outputs, perm=order))
        states += last
    if call.option("MergeOutputs"):
        results = [call.node("Concat", *results, axis=2)]
    return results + states


def _single_step(call: Call) -> list[str]:
    if call.option("KernelType"):
        raise UnsupportedError("it is the BASIC kernel of old converters: convert the model again")
    if len(call.tensor(0).shape) not in (0, 2):
        raise ModelError(f"input 0 has {len(call.tensor(0).shape)} axes, but needs 2")
    # Transposing has the compiler check a rank that the file does not declare.
    cell, x = _cell(call, LSTMS, 1), call.node("Transpose", call.raw(0), perm=(0, 1))
    states = cell.step(cell.prepare(x), _states(call, cell, VARIABLES["LSTM"], call.size(x, 0)))
    return [states[0], *states]


FORMS = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": Form({"float32": lstm}, (1, 18), range(39, 48)),
    "BIDIRECTIONAL_SEQUENCE_RNN": Form({"float32": rnn}, (1, 5), range(9, 12)),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Form(LSTMS, (1,)),
    "UNIDIRECTIONAL_SEQUENCE_RNN": Form({"float32": rnn}, (1,)),
}
RULES: Rules = {
    "LSTM": _single_step,
    **{kind: partial(_sequence, form, VARIABLES[kind]) for kind, form in FORMS.items()},
}
