"""Stand-ins for Keras's layers, while `torch.export` traces them."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch

from tenon._core.errors import UnsupportedError
from tenon._frontends.keras.recurrent import over_time


@contextmanager
def exportable(layers: Sequence[Any], may_fix: bool, refusals: dict[str, None]) -> Iterator[None]:
    """Patches the layers that unroll time or branch on a size. Adds a line to `refusals` for each
    layer that cannot be traced."""
    import keras

    recurrent = [x.inner_loop for x in (keras.layers.RNN, keras.layers.LSTM, keras.layers.GRU)]
    nn = keras.src.backend.torch.ops.nn
    with ExitStack() as stack:
        pad = functools.partial(_pad_same, nn._apply_same_padding)
        stack.enter_context(mock.patch.object(nn, "_apply_same_padding", pad))
        for layer in layers:
            is_distributed = type(layer) is keras.layers.TimeDistributed
            call = functools.partial(_over_frames, layer) if is_distributed else layer.call
            methods = {"call": _noting_failure(layer, call, refusals)}
            if getattr(type(layer), "inner_loop", None) in recurrent:
                methods["inner_loop"] = functools.partial(over_time, layer, may_fix)
            # Keras's `__setattr__` would track the attribute, so this writes to the dict.
            for name, method in methods.items():
                if name in vars(layer):
                    stack.callback(vars(layer).update, {name: vars(layer)[name]})
                else:
                    stack.callback(vars(layer).pop, name)
                vars(layer)[name] = method
        yield


def reason_of(error: Exception) -> str:
    """The error's first line, without the arguments and terminal escapes that Keras adds."""
    emphasised = re.search(r"\x1b\[1m(.*?)\x1b\[0m", str(error), re.DOTALL)
    text = emphasised[1] if emphasised else str(error)
    return text.strip().partition("\n")[0] or type(error).__name__


def _noting_failure(
    layer: Any, call: Callable[..., Any], refusals: dict[str, None]
) -> Callable[..., Any]:
    """Records a layer's failure. Tracing goes on with zeros for its outputs, to find more."""
    import keras

    @functools.wraps(call)
    def noting(*arguments: Any, **named: Any) -> Any:
        try:
            if getattr(layer, "stateful", False):
                raise UnsupportedError("stateful layers are not supported")
            return call(*arguments, **named)
        except Exception as error:
            tensors = [*filter(torch.is_tensor, keras.tree.flatten((arguments, named)))]
            refusal = f"layer {layer.name!r} ({type(layer).__name__}): {reason_of(error)}"
            if not tensors or not hasattr(layer, "output"):
                raise UnsupportedError(refusal) from None
            refusals[refusal] = None
            return keras.tree.map_structure(functools.partial(_zeros, tensors[0]), layer.output)

    return noting


def _zeros(x: Any, declared: Any) -> Any:
    """Zeros of the declared shape. A symbolic size is taken from the same axis of `x`."""
    sizes = [*x.shape, *[1] * declared.ndim]
    shape = [fixed or size for fixed, size in zip(declared.shape, sizes, strict=False)]
    return torch.zeros(shape, dtype=getattr(torch, declared.dtype))


def _pad_same(
    original: Callable[..., Any],
    inputs: Any,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    data_format: str,
    padding_mode: str = "constant",
    dilation_rate: int | Sequence[int] = 1,
) -> Any:
    """Pads without Keras's test of whether both pads are equal, which would fix a symbolic size."""
    sizes = inputs.shape[2:]
    if all(isinstance(size, int) or step == 1 for size, step in zip(sizes, strides, strict=True)):
        return original(inputs, kernel_size, strides, data_format, padding_mode, dilation_rate)
    rates = [dilation_rate] * len(sizes) if isinstance(dilation_rate, int) else dilation_rate
    margins: list[Any] = []
    for size, taps, step, rate in zip(sizes, kernel_size, strides, rates, strict=True):
        window = (taps - 1) * rate + 1
        total = (size - 1) // step * step + window - size
        total = torch.sym_max(total, 0) if window < step else total
        margins[:0] = total // 2, total - total // 2
    return torch.nn.functional.pad(inputs, margins, padding_mode), 0


def _over_frames(layer: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
    """Runs all frames as one batch, unless the wrapped layer might mix the samples of a batch."""
    import keras

    def keeps_apart(part: Any) -> bool:
        # An axis that counts from the end may be the batch's too.
        axes = keras.tree.flatten(getattr(part, "axis", ()))
        return (
            type(part).__module__.startswith(("keras.src.layers", "keras.src.models"))
            and not isinstance(part, keras.layers.Lambda)
            and all(axis is not None and (axis > 0 or axis == -1) for axis in axes)
            and all(isinstance(x, keras.Layer) for x in getattr(part, "operations", ()))
        )

    inner = layer.layer
    if not all(map(keeps_apart, inner._flatten_layers())):
        return type(layer).call(layer, inputs, training, mask)
    named = {"training": training} if inner._call_has_training_arg else {}
    if mask is not None and inner._call_has_mask_arg:
        named["mask"] = mask.flatten(0, 1)
    return inner.call(inputs.flatten(0, 1), **named).unflatten(0, inputs.shape[:2])
