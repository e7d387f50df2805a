"""SVDF: a convolution over time whose filters have a low rank, one step at a time.

history[filter] = history[filter][1:] + [feature_weights[filter] . x]
y[unit] = bias[unit] + sum of time_weights[filter] . history[filter] over its `rank` filters
"""

from dataclasses import dataclass

import numpy as np

from tenon._core.errors import ModelError, UnsupportedError
from tenon._frontends.tflite.call import RELU, Call, Rules
from tenon._frontends.tflite.fixed_point import (
    Integers,
    product_scale,
    project,
    rescale,
    scale_of,
    zero_of,
)
from tenon._frontends.tflite.variables import current_value

FEATURE_WEIGHTS, TIME_WEIGHTS, BIAS, HISTORY = range(1, 5)


@dataclass(frozen=True)
class Sizes:
    units: int
    rank: int
    # The steps that each filter remembers.
    memory: int


def _svdf(call: Call) -> list[str]:
    dtype = call.tensor(0).dtype.name
    if dtype not in ("float32", "int8"):
        raise UnsupportedError(f"its input is {dtype}, not float32 or int8")
    sizes = _sizes(call)
    if call.output.dtype != dtype:
        raise ModelError(f"its output has type {call.output.dtype}, but needs {dtype}")
    # Transposing has the compiler check a rank that the file does not declare.
    x = call.node("Transpose", call.raw(0), perm=(0, 1))
    return _in_integers(call, x, sizes) if dtype == "int8" else _in_floats(call, x, sizes)


def _sizes(call: Call) -> Sizes:
    rank, (filters, features) = call.option("Rank"), call.shape(FEATURE_WEIGHTS, 2)
    memory = call.shape(TIME_WEIGHTS, 2)[1]
    if min(filters, features, memory) < 1:
        raise ModelError("its weights are empty")
    if rank < 1 or filters % rank:
        raise ModelError(f"its rank, {rank}, does not divide its {filters} filters")
    call.require_form(TIME_WEIGHTS, [filters, memory])
    if call.has(BIAS):
        call.require_form(
            BIAS, [filters // rank], "int32" if call.tensor(0).dtype == np.int8 else "float32"
        )
    return Sizes(filters // rank, rank, memory)


def _in_floats(call: Call, x: str, sizes: Sizes) -> list[str]:
    features = call.node("MatMul", x, call.weights(FEATURE_WEIGHTS, (1, 0)))
    history = _advanced(call, features, sizes, "float32")
    y = _filtered(call, history, call.weights(TIME_WEIGHTS, (0, 1)), sizes)
    return [call.recurrent_activation(y), history]


def _in_integers(call: Call, x: str, sizes: Sizes) -> list[str]:
    # Neither LiteRT nor TFLite Micro applies the activation: the output's range stands in for RELU.
    if call.option("FusedActivationFunction") not in (0, RELU):
        raise UnsupportedError("in int8 its activation must be RELU or none: keep it in float32")
    source, feature, time, state = map(call.tensor, (0, FEATURE_WEIGHTS, TIME_WEIGHTS, HISTORY))
    call.require_form(FEATURE_WEIGHTS, feature.shape, "int8")
    call.require_form(TIME_WEIGHTS, time.shape, "int8", "int16")
    dtype = time.dtype.name
    unit = scale_of(state, is_symmetric=state.dtype == np.int16)

    features = project(Integers(call, x, "int8"), zero_of(source), FEATURE_WEIGHTS)
    factor = product_scale(scale_of(source), scale_of(feature, is_symmetric=True), unit)
    features = (rescale(features, factor) + zero_of(state)).saturate(dtype).to(dtype)
    history = _advanced(call, features.name, sizes, dtype)

    centred = Integers(call, history, dtype).to("int32") - zero_of(state)
    weights = Integers.input(call, TIME_WEIGHTS).to("int32")
    total = Integers(call, _filtered(call, centred.name, weights.name, sizes), "int32")
    factor = product_scale(unit, scale_of(time, is_symmetric=True), scale_of(call.output))
    y = (rescale(total, factor) + zero_of(call.output)).saturate("int8").to("int8")
    return [y.name, history]


def _advanced(call: Call, features: str, sizes: Sizes, dtype: str) -> str:
    """The variable's new value: each filter forgets its oldest step, and gains `features`."""
    batch, filters = call.size(features, 0), sizes.units * sizes.rank
    old = current_value(call, HISTORY, batch, filters * sizes.memory, dtype)
    rows = call.node("Reshape", old, call.join(batch, [filters, sizes.memory]), allowzero=1)
    kept = call.node("Slice", rows, [1], [sizes.memory], [2])
    rows = call.node("Concat", kept, call.node("Unsqueeze", features, [2]), axis=2)
    return call.node("Flatten", rows)


def _filtered(call: Call, history: str, weights: str, sizes: Sizes) -> str:
    """Sums over each unit's filters and their steps, and adds the bias."""
    shape = [sizes.units, sizes.rank * sizes.memory]
    rows = call.node("Reshape", history, call.join(call.size(history, 0), shape), allowzero=1)
    products = call.node("Mul", rows, call.node("Reshape", weights, shape))
    y = call.node("ReduceSum", products, [2], keepdims=0)
    return call.node("Add", y, call.raw(BIAS)) if call.has(BIAS) else y


RULES: Rules = {"SVDF": _svdf}
