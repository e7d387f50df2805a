"""LSTM, GRU and RNN layers.

PyTorch unrolls these layers even to infer shapes, which fixes the sequence length. So during
tracing each is replaced by a custom operator, `tenon::recurrent`, with its own shape function.
"""

from functools import partial
from typing import Any

import torch

from tenon._frontends.pytorch.call import Call, Value, converts, refuse_if
from tenon._frontends.pytorch.movement import take_slice

# For each cell: ONNX's operator, its gates' positions in PyTorch, and one direction's attributes.
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "rnn_tanh": ("RNN", [0], {}),
    "rnn_relu": ("RNN", [0], {"activations": ["Relu"]}),
}

torch.library.define(
    "tenon::recurrent",
    "(str cell, Tensor x, Tensor[] states, Tensor[] weights, bool biased, int layers, "
    "float dropout, bool training, bool bidirectional, bool batch_first) -> Tensor[]",
)


def _shapes(_cell: str, x: Any, states: list[Any], *options: Any) -> list[Any]:
    *_, bidirectional, _batch_first = options
    output = x.new_empty([*x.shape[:2], states[0].shape[2] * (1 + bidirectional)])
    return [output, *(state.new_empty(state.shape) for state in states)]


torch.library.register_fake("tenon::recurrent", _shapes)


def _stand_in(cell: str, x: Any, state: Any, *options: Any) -> tuple[Any, ...]:
    states = list(state) if cell == "lstm" else [state]
    return tuple(torch.ops.tenon.recurrent(cell, x, states, *options))


STAND_INS = {getattr(torch.ops.aten, cell).input: partial(_stand_in, cell) for cell in _CELLS}


@converts(torch.ops.tenon.recurrent.default)
def _recurrent(
    call: Call, cell: str, x: Value, states: list[Value], weights: list[Value], *options: Any
) -> list[str]:
    biased, layers, dropout, training, bidirectional, batch_first = options
    refuse_if(training and dropout and layers > 1, "dropout in training mode (call eval())")
    ways, each = 1 + bidirectional, 4 if biased else 2
    refuse_if(len(weights) != layers * ways * each, "proj_size")
    op, gates, attributes = _CELLS[cell]
    hidden = int(states[0].shape[2])
    attributes = {
        name: value * ways if isinstance(value, list) else value
        for name, value in attributes.items()
    } | {"hidden_size": hidden, "direction": "bidirectional" if bidirectional else "forward"}

    def stacked(layer: int, position: int) -> str:
        """One of a layer's weights, for all its directions, with the gates in ONNX's order."""
        directions = []
        for weight in weights[layer * ways * each + position :: each][:ways]:
            parts = call.ops("Split", len(gates), weight, [hidden] * len(gates))
            ordered = call.op("Concat", *(parts[gate] for gate in gates), axis=0)
            directions.append(call.unsqueeze(ordered, [0]))
        return call.op("Concat", *directions, axis=0)

    time_first = [1, 0, 2] if batch_first else [0, 1, 2]
    sequence, finals = call.permute(x, time_first), []
    for layer in range(layers):
        bias = call.op("Concat", stacked(layer, 2), stacked(layer, 3), axis=1) if biased else None
        initial = [take_slice(call, one, 0, layer * ways, (layer + 1) * ways) for one in states]
        operands = [sequence, stacked(layer, 0), stacked(layer, 1), bias, None, *initial]
        output, *final = call.ops(op, 1 + len(states), *operands, **attributes)
        sequence = call.op("Reshape", call.permute(output, [0, 2, 1, 3]), [0, 0, ways * hidden])
        finals.append(final)
    joined = [call.op("Concat", *parts, axis=0) for parts in zip(*finals, strict=True)]
    return [call.permute(sequence, time_first), *joined]
