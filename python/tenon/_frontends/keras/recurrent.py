"""Keras's recurrent layers: one operator if PyTorch has the same cell, or else unrolled."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from tenon._core.errors import UnsupportedError

GIVE_SIZE = "give the size in keras.Input, shapes= or example_inputs"
# A gate input of this size saturates the sigmoid at 0 or 1, whatever else the gate sums.
SATURATING = 1e4


def over_time(
    layer: Any, may_fix: bool, sequences: Any, initial_state: Any, mask: Any, training: Any
) -> Any:
    """Gives the last output, all outputs and the last states."""
    import keras

    mask = mask[0] if keras.tree.is_nested(mask) else mask
    if layer.go_backwards:
        sequences, mask = sequences.flip(1), None if mask is None else mask.flip(1)
    fused = _fused_form(layer.cell)
    if fused is not None and sequences.dtype == layer.cell.kernel.value.dtype:
        if mask is None:
            outputs, states = _run(*fused, sequences, initial_state)
            return states[0], outputs, states
        if mask.ndim == 2:
            return _masked(layer, *fused, sequences, initial_state, mask.bool())
    if isinstance(sequences.shape[1], torch.SymInt) and not may_fix:
        raise UnsupportedError(f"it needs a fixed number of steps: {GIVE_SIZE}")
    return _unrolled(layer, sequences, initial_state, mask, training)


def _fused_form(cell: Any) -> tuple[Any, list[Any]] | None:
    """PyTorch's function for the cell, and the weights as that takes them."""
    import keras

    layers, activations, rnn = keras.layers, keras.activations, keras.src.backend.torch.rnn
    gated = activations.tanh, activations.sigmoid
    functions = {
        (layers.LSTMCell, *gated): torch.lstm,
        (layers.GRUCell, *gated): torch.gru,
        (layers.SimpleRNNCell, activations.tanh, None): torch.rnn_tanh,
        (layers.SimpleRNNCell, activations.relu, None): torch.rnn_relu,
    }
    form = type(cell), *(getattr(cell, x, None) for x in ("activation", "recurrent_activation"))
    function = next((functions[each] for each in functions if each == form), None)
    if function is None or (function is torch.gru and not cell.reset_after):
        return None
    kernel, recurrent = cell.kernel.value, cell.recurrent_kernel.value
    bias = None if cell.bias is None else cell.bias.value
    if function is torch.gru:
        return function, rnn.prepare_gru_params(kernel, recurrent, bias, kernel.device)
    zeros = torch.zeros_like(kernel[0])
    return function, [kernel.T, recurrent.T, zeros if bias is None else bias, zeros]


def _run(function: Any, weights: list[Any], x: Any, states: Sequence[Any]) -> tuple[Any, list[Any]]:
    first = [state[None] for state in states]
    # With biases, one layer, no dropout, not training, one direction, batch first.
    options = True, 1, 0.0, False, False, True
    outputs, *last = function(x, first if function is torch.lstm else first[0], weights, *options)
    return outputs, [state[0] for state in last]


def _masked(
    layer: Any, function: Any, weights: list[Any], x: Any, states: Sequence[Any], mask: Any
) -> Any:
    """Moves the unmasked steps to the front, runs the layer, and moves their outputs back."""

    def at(sequence: Any, times: Any) -> Any:
        return sequence.gather(1, times[..., None].expand(-1, -1, sequence.shape[2]))

    done, count = mask.cumsum(1), mask.sum(1, keepdim=True)
    times = torch.arange(x.shape[1], device=x.device)
    places = torch.where(mask, done - 1, count + times - done)
    x = at(x, torch.zeros_like(places).scatter(1, places, times.expand_as(places)))
    if function is torch.lstm and layer.return_state:
        x, weights = _holding_memory(x, weights, times >= count)
    outputs, last = _run(function, weights, x, states)
    hidden = torch.where(count > 0, at(outputs, (count - 1).clamp(min=0))[:, 0], states[0])
    is_shown = mask if layer.zero_output_for_mask else done > 0
    outputs = torch.where(is_shown[..., None], at(outputs, (done - 1).clamp(min=0)), 0)
    return outputs[:, -1], outputs, [hidden, *last[1:]]


def _holding_memory(x: Any, weights: list[Any], is_idle: Any) -> tuple[Any, list[Any]]:
    """Adds a feature that shuts an LSTM's input gate and opens its forget gate on masked steps."""
    kernel, idle = weights[0], is_idle[..., None]
    ones = torch.ones_like(kernel[: kernel.shape[0] // 4, :1])
    kernel = torch.cat([kernel, torch.cat([-ones, ones, 0 * ones, 0 * ones])], 1)
    x = torch.cat([torch.where(idle, 0, x), idle.to(x.dtype) * SATURATING], 2)
    return x, [kernel, *weights[1:]]


def _unrolled(layer: Any, sequences: Any, states: Any, mask: Any, training: Any) -> Any:
    import keras

    cell, tree = layer.cell, keras.tree
    steps: list[Any] = []
    mode = {"training": training} if getattr(cell, "_call_has_training_arg", False) else {}
    for time in range(sequences.shape[1]):
        output, new = cell(sequences[:, time], tuple(states), **mode)
        new = tree.pack_sequence_as(states, tree.flatten(new))
        if mask is not None:
            choose = functools.partial(_where, mask[:, time])
            is_held = steps and not layer.zero_output_for_mask
            output = choose(output, steps[-1] if is_held else torch.zeros_like(output))
            new = tree.map_structure(choose, new, states)
        steps.append(output)
        states = new
    return steps[-1], torch.stack(steps, 1), states


def _where(mask: Any, new: Any, old: Any) -> Any:
    return torch.where(mask.bool()[(..., *[None] * (new.ndim - mask.ndim))], new, old)
