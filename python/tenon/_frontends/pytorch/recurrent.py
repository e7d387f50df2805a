"""LSTM, GRU and RNN layers.

PyTorch unrolls them even to find the shapes of their results, which fixes their length. So while it
traces, each stands for one operator of Tenon's own, whose shapes are stated.
"""

from functools import partial
from typing import Any

import torch

from tenon._frontends.pytorch.call import Site, Value, converts, refuse_if
from tenon._frontends.pytorch.movement import take_slice

# ONNX's operator, the places of its gates in PyTorch's order, and its attributes for one way.
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "rnn_tanh": ("RNN", [0], {}),
    "rnn_relu": ("RNN", [0], {"activations": ["Relu"]}),
}

torch.library.define(
    "tenon::recurrent",
    "(str cell, Tensor x, Tensor[] states, Tensor[] weights, bool biased, int layers, "
    "float dropout, bool training, bool both_ways, bool batch_first) -> Tensor[]",
)


def _shapes(_cell: str, x: Any, states: list[Any], *options: Any) -> list[Any]:
    *_, both_ways, _batch_first = options
    output = x.new_empty([*x.shape[:2], states[0].shape[2] * (1 + both_ways)])
    return [output, *(state.new_empty(state.shape) for state in states)]


torch.library.register_fake("tenon::recurrent", _shapes)


def _stand_in(cell: str, x: Any, state: Any, *options: Any) -> tuple[Any, ...]:
    states = list(state) if cell == "lstm" else [state]
    return tuple(torch.ops.tenon.recurrent(cell, x, states, *options))


STAND_INS = {getattr(torch.ops.aten, cell).input: partial(_stand_in, cell) for cell in _CELLS}


@converts(torch.ops.tenon.recurrent.default)
def _recurrent(
    site: Site, cell: str, x: Value, states: list[Value], weights: list[Value], *options: Any
) -> list[str]:
    biased, layers, dropout, training, both_ways, batch_first = options
    refuse_if(training and dropout and layers > 1, "dropout in training mode (call eval())")
    ways, each = 1 + both_ways, 4 if biased else 2
    refuse_if(len(weights) != layers * ways * each, "proj_size")
    op, gates, attributes = _CELLS[cell]
    hidden = int(states[0].shape[2])
    attributes = {
        name: value * ways if isinstance(value, list) else value
        for name, value in attributes.items()
    } | {"hidden_size": hidden, "direction": "bidirectional" if both_ways else "forward"}

    def stacked(layer: int, position: int) -> str:
        """One of a layer's weights, for all its directions, with the gates in ONNX's order."""
        directions = []
        for weight in weights[layer * ways * each + position :: each][:ways]:
            parts = site.ops("Split", len(gates), weight, [hidden] * len(gates))
            ordered = site.op("Concat", *(parts[gate] for gate in gates), axis=0)
            directions.append(site.unsqueeze(ordered, [0]))
        return site.op("Concat", *directions, axis=0)

    time_first = [1, 0, 2] if batch_first else [0, 1, 2]
    sequence, finals = site.permute(x, time_first), []
    for layer in range(layers):
        bias = site.op("Concat", stacked(layer, 2), stacked(layer, 3), axis=1) if biased else None
        initial = [take_slice(site, one, 0, layer * ways, (layer + 1) * ways) for one in states]
        operands = [sequence, stacked(layer, 0), stacked(layer, 1), bias, None, *initial]
        output, *final = site.ops(op, 1 + len(states), *operands, **attributes)
        sequence = site.op("Reshape", site.permute(output, [0, 2, 1, 3]), [0, 0, ways * hidden])
        finals.append(final)
    joined = [site.op("Concat", *parts, axis=0) for parts in zip(*finals, strict=True)]
    return [site.permute(sequence, time_first), *joined]
