"""Keras's layers over time, in forms that `torch.export` keeps whole."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from tenon._errors import UnsupportedError

GIVE_SIZE = "give the size in keras.Input, or give example_inputs"


@contextmanager
def exportable(layers: Sequence[Any], may_fix: bool) -> Iterator[None]:
    """Stands in for the methods of Keras that unroll time, or that fix the batch."""
    import keras

    recurrent = (keras.layers.RNN, keras.layers.LSTM, keras.layers.GRU)
    with ExitStack() as stack:
        for layer in layers:
            if type(layer) is keras.layers.TimeDistributed:
                method, function = "call", functools.partial(_over_frames, layer)
            elif getattr(type(layer), "inner_loop", None) in [x.inner_loop for x in recurrent]:
                method, function = "inner_loop", functools.partial(_over_time, layer, may_fix)
            else:
                continue
            vars(layer)[method] = function
            stack.callback(vars(layer).pop, method)
        yield


def _over_frames(layer: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
    """All frames as one batch, unless the wrapped layer might mix the samples of a batch."""
    import keras

    def keeps_apart(part: Any) -> bool:
        return (
            type(part).__module__.startswith(("keras.src.layers", "keras.src.models"))
            and not isinstance(part, keras.layers.Lambda)
            and 0 not in keras.tree.flatten(getattr(part, "axis", ()))
            and all(isinstance(x, keras.Layer) for x in getattr(part, "operations", ()))
        )

    if mask is not None or not all(map(keeps_apart, layer.layer._flatten_layers())):
        return type(layer).call(layer, inputs, training, mask)
    mode = {"training": training} if layer.layer._call_has_training_arg else {}
    return layer.layer.call(inputs.flatten(0, 1), **mode).unflatten(0, inputs.shape[:2])


def _over_time(
    layer: Any, may_fix: bool, sequences: Any, initial_state: Any, mask: Any, training: Any
) -> Any:
    """Gives the last output, all outputs and the last states. Plain LSTMs and GRUs stay whole."""
    import keras

    cell, tree, states = layer.cell, keras.tree, initial_state
    mask = mask[0] if tree.is_nested(mask) else mask
    if layer.go_backwards:
        sequences, mask = sequences.flip(1), None if mask is None else mask.flip(1)
    is_lstm = type(cell) is keras.layers.LSTMCell
    is_gru = type(cell) is keras.layers.GRUCell and cell.reset_after
    usual = keras.activations.tanh, keras.activations.sigmoid
    if (is_lstm or is_gru) and (cell.activation, cell.recurrent_activation) == usual:
        weights = [
            x if x is None else x.value for x in (cell.kernel, cell.recurrent_kernel, cell.bias)
        ]
        if mask is None and sequences.dtype == cell.kernel.value.dtype:
            rnn = keras.src.backend.torch.rnn
            prepare = rnn.prepare_lstm_params if is_lstm else rnn.prepare_gru_params
            whole, first = torch.lstm if is_lstm else torch.gru, [x[None] for x in states]
            # With biases, one layer, no dropout, not training, one direction, batch first.
            options = True, 1, 0.0, False, False, True
            parameters = prepare(*weights, sequences.device)
            outputs, *last = whole(sequences, first if is_lstm else first[0], parameters, *options)
            return last[0][0], outputs, [x[0] for x in last]

    if isinstance(sequences.shape[1], torch.SymInt) and not may_fix:
        raise UnsupportedError(f"layer {layer.name!r} needs a fixed number of steps: {GIVE_SIZE}")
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
