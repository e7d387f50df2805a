"""One step of an LSTM with int8 activations and an int16 cell state.

for each gate:
    total = W x + R hidden + peephole * memory  # Each term is rescaled, and saturates to int16
    gate = sigmoid or tanh of layer_norm(total)  # From Q3.12 to Q0.15
memory = clip(forget * memory + input * candidate)
hidden = clip(projection(output * tanh(memory)))  # In int8, both before and after projection
"""

import math
from collections.abc import Sequence

import numpy as np

from tenon._core.errors import ModelError, UnsupportedError
from tenon._frontends.tflite.call import TANH, Call
from tenon._frontends.tflite.cells import (
    BIASES,
    CANDIDATE,
    FORGET,
    INPUT,
    INPUT_WEIGHTS,
    NORMS,
    OUTPUT,
    PEEPHOLES,
    PROJECTION,
    PROJECTION_BIAS,
    RECURRENT_WEIGHTS,
    Cell,
    gates_of,
)
from tenon._frontends.tflite.fixed_point import (
    Integers,
    Multiplier,
    product_scale,
    project,
    rescale,
    scale_of,
    shift_rounding,
    zero_of,
)
from tenon._frontends.tflite.integer_functions import (
    BITS,
    GATE_BITS,
    ONE,
    layer_norm,
    sigmoid,
    tanh,
)
from tenon._frontends.tflite.model import Tensor

# The positions of the states, from the first weights.
HIDDEN, MEMORY = 17, 18
# There is an intermediate for each gate's total, and a last for the output before projection.
INTERMEDIATES, UNPROJECTED = 5, 4
# The kernel whose gates are 8 bits too has this many.
NARROW_INTERMEDIATES = 12
# The cell state's fractional bits for which LiteRT has a tanh.
MEMORY_BITS = range(9, 16)
# On x86 and Arm, LiteRT computes peepholes in SIMD blocks of this size, which round ties up.
PEEPHOLE_BLOCK = 16


def integer_lstm(call: Call, first: int) -> Cell:
    lstm = _Lstm(call, first)
    # Multiplying the whole sequence beforehand would take 16 bytes of RAM for each unit and step.
    return Cell(lambda x: x, [(lstm.width, "int8"), (lstm.units, "int16")], lstm.step)


class _Lstm:
    def __init__(self, call: Call, first: int) -> None:
        self._call, self._first = call, first
        self._require_kernel()
        self._gates = gates_of(call, first)
        self._has_peepholes = self._has(PEEPHOLES[OUTPUT])
        self._has_norms = self._has(NORMS + FORGET)
        self.units, self.width = call.shape(first + RECURRENT_WEIGHTS + OUTPUT, 2)
        self._require_weights()
        self._memory_bits = self._fraction_bits(self._tensor(MEMORY))

    def step(self, x: str, states: Sequence[str]) -> list[str]:
        call, bits = self._call, self._memory_bits
        codes, hidden = Integers(call, x, "int8"), Integers(call, states[0], "int8")
        memory = Integers(call, states[1], "int16").to("int32")

        def opened(gate: int, memory: Integers) -> Integers:
            total = self._total(gate, codes, hidden, memory)
            return tanh(total, GATE_BITS) if gate == CANDIDATE else sigmoid(total)

        kept = opened(FORGET, memory)
        let_in = opened(INPUT, memory) if INPUT in self._gates else ONE - kept
        news = shift_rounding(let_in * opened(CANDIDATE, memory), 2 * BITS - bits)
        memory = (shift_rounding(kept * memory, BITS) + news).saturate("int16")
        memory = _limited(memory, call.option("CellClip"), self._tensor(MEMORY))
        y = self._output(opened(OUTPUT, memory) * tanh(memory, bits))
        return [y.to("int8").name, memory.to("int16").name]

    def _total(self, gate: int, x: Integers, hidden: Integers, memory: Integers) -> Integers:
        """The argument of a gate's function, in Q3.12."""
        bias = self._values(BIASES + gate)
        unit = scale_of(self._intermediate(gate)) if self._has_norms else np.float32(2**-GATE_BITS)

        def term(codes: Integers, tensor: Tensor, weights: int, bias: Integers | int) -> Integers:
            product = project(codes, zero_of(tensor), self._first + weights) + bias
            return rescale(product, product_scale(self._scale(weights), scale_of(tensor), unit))

        total = term(x, self._call.tensor(0), INPUT_WEIGHTS + gate, 0 if self._has_norms else bias)
        recurrent = term(hidden, self._tensor(HIDDEN), RECURRENT_WEIGHTS + gate, 0)
        total = (total.saturate("int16") + recurrent).saturate("int16")
        if self._has_peepholes and gate in PEEPHOLES:
            total = (total + self._peek(PEEPHOLES[gate], memory, unit)).saturate("int16")
        if not self._has_norms:
            return total
        weights, scale = self._values(NORMS + gate), float(self._scale(NORMS + gate))
        return layer_norm(total, self.units, weights, bias, scale)

    def _peek(self, weights: int, memory: Integers, unit: np.float32) -> Integers:
        factor = product_scale(np.float32(2**-self._memory_bits), self._scale(weights), unit)
        # LiteRT gives peepholes to only as many units as the projection has outputs.
        units = np.arange(self.units)
        product = memory * (self._values(weights) * memory.constant(units < self.width))
        in_blocks = units < self.width - self.width % PEEPHOLE_BLOCK
        return Multiplier.nearest(factor).times(product, ties_up=in_blocks)

    def _output(self, product: Integers) -> Integers:
        """From Q0.30 to the codes of the output."""
        inner, state = self._intermediate(UNPROJECTED), self._tensor(HIDDEN)
        half = np.float32(2**-BITS)
        y = rescale(product, product_scale(half, half, scale_of(inner)))
        if not self._has(PROJECTION):
            # The limit belongs to the projection.
            self._call.option("ProjClip")
            return (y + zero_of(inner)).saturate("int8")
        # Here LiteRT negates the zero point, which moves the range in which values saturate.
        y = (y - zero_of(inner)).saturate("int8").to("int8")
        weights = self._first + PROJECTION
        row_sums = project(y.constant([1] * self.units), 0, weights)
        y = project(y, 0, weights) + row_sums * zero_of(inner)
        if self._has(PROJECTION_BIAS):
            y += self._values(PROJECTION_BIAS)
        y = rescale(y, product_scale(self._scale(PROJECTION), scale_of(inner), scale_of(state)))
        y = (y + zero_of(state)).saturate("int8")
        return _limited(y, self._call.option("ProjClip"), self._call.output)

    def _require_kernel(self) -> None:
        call, count = self._call, len(self._call.intermediates)
        if count == NARROW_INTERMEDIATES:
            raise UnsupportedError("its gates have 8 bits: quantise it with 16-bit intermediates")
        if count != INTERMEDIATES:
            raise ModelError(f"it has {count} intermediates, but needs {INTERMEDIATES}")
        if call.input_count - self._first not in (NORMS, NORMS + 4):
            raise ModelError(f"it has {call.input_count} inputs, but needs 20 or 24")
        if call.output.dtype != np.int8:
            raise ModelError(f"its output has type {call.output.dtype}, but needs int8")
        if call.option("FusedActivationFunction") != TANH:
            raise UnsupportedError("in int8 its activation must be TANH: keep the layer in float32")
        if call.option("DiagonalRecurrentTensors"):
            raise UnsupportedError("its recurrent weights are diagonal: store them as matrices")

    def _require_weights(self) -> None:
        call, units, width = self._call, self.units, self.width
        features = call.shape(self._first + INPUT_WEIGHTS + OUTPUT, 2)[1]
        if min(units, width, features) < 1:
            raise ModelError("its weights are empty")
        forms: dict[int, tuple[list[int], str]] = {}
        for gate in self._gates:
            forms[INPUT_WEIGHTS + gate] = [units, features], "int8"
            forms[RECURRENT_WEIGHTS + gate] = [units, width], "int8"
            forms[BIASES + gate] = [units], "int32"
            if self._has_peepholes and gate in PEEPHOLES:
                forms[PEEPHOLES[gate]] = [units], "int16"
            if self._has_norms:
                forms[NORMS + gate] = [units], "int16"
        if self._has(PROJECTION) or width != units:
            forms[PROJECTION] = [width, units], "int8"
            if self._has(PROJECTION_BIAS):
                forms[PROJECTION_BIAS] = [width], "int32"
        for offset in range(NORMS + 4):
            if offset in forms:
                call.require_form(self._first + offset, *forms[offset])
            elif self._has(offset) and offset not in (HIDDEN, MEMORY):
                raise ModelError(f"it has input {self._first + offset} without the rest of its set")
        if self._has_peepholes and width != units:
            self._require_separate_rows()

    def _require_separate_rows(self) -> None:
        """LiteRT's peepholes take a row of the cell state to be as long as one of the output."""
        call, x = self._call, self._call.tensor(0)
        if self.width > self.units:
            raise UnsupportedError("it has peepholes and a widening projection: keep it in float32")
        # In a batch-major sequence, LiteRT runs one row at a time.
        if call.kind != "LSTM" and not call.option("TimeMajor"):
            return
        axis = 0 if call.kind == "LSTM" else 1
        message = (
            "with peepholes and a narrowing projection, LiteRT mixes the rows of a batch: "
            "use a batch of 1, or a batch-major sequence"
        )
        if axis not in x.free_axes and x.shape[axis : axis + 1] not in ((), (1,)):
            raise UnsupportedError(message)
        call.writer.require(call.node("LessOrEqual", call.size(call.raw(0), axis), 1), message)

    def _fraction_bits(self, memory: Tensor) -> int:
        scale = scale_of(memory, is_symmetric=True)
        bits = -round(math.log2(scale))
        if abs(math.log2(scale) + bits) >= 1e-3:
            raise ModelError(f"its cell state's scale, {scale:g}, is not a power of 2")
        if bits not in MEMORY_BITS:
            raise UnsupportedError(
                f"its cell state's scale is 2^{-bits}, but LiteRT's kernel needs 2^-15 to 2^-9: "
                "calibrate it on data that takes the state's peak to between 0.5 and 64"
            )
        return bits

    def _intermediate(self, position: int) -> Tensor:
        tensor = self._call.intermediates[position]
        if tensor is None:
            raise ModelError(f"intermediate {position} is missing")
        tensor.require_supported()
        return tensor

    def _has(self, offset: int) -> bool:
        return self._call.has(self._first + offset)

    def _tensor(self, offset: int) -> Tensor:
        return self._call.tensor(self._first + offset)

    def _values(self, offset: int) -> Integers:
        return Integers.input(self._call, self._first + offset).to("int32")

    def _scale(self, offset: int) -> np.float32:
        return scale_of(self._tensor(offset), is_symmetric=True)


def _limited(x: Integers, limit: float, tensor: Tensor) -> Integers:
    """Clips the codes of `tensor`. As in LiteRT, the bounds ignore its zero point."""
    if not limit >= 0:
        raise ModelError(f"it clips at {limit}")
    with np.errstate(all="ignore"):
        bound = int(min(float(np.float32(limit) / scale_of(tensor)), np.iinfo(tensor.dtype).max))
    return x.clip(-bound, bound) if bound > 0 else x
