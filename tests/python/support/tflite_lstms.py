"""Makes TFLite's fully quantised LSTM, with scales such as calibration would choose."""

import itertools
from dataclasses import dataclass

import numpy as np

from support.tflite_files import TANH, Tensor, given, options, result, sample


@dataclass
class Lstm:
    units: int = 5
    features: int = 3
    batch: int = 2
    # With no steps, it is the operator LSTM.
    steps: int | None = 100
    time_major: bool = False
    coupled: bool = False
    peepholes: bool = False
    norms: bool = False
    # The number of the projection's outputs.
    projected: int | None = None
    projection_bias: bool = True
    cell_clip: float = 0
    projection_clip: float = 0
    # The cell state's fractional bits.
    bits: int = 12
    # Multiplies the input weights' scales, so that gates saturate.
    gain: float = 1
    seed: int = 0

    def pieces(self, count=3):
        sizes = (self.steps, self.batch) if self.time_major else (self.batch, self.steps)
        shape = (*filter(None, sizes), self.features)
        return [sample(shape, np.int8, seed) for seed in range(count)]

    def operator(self):
        random, seeds = np.random.default_rng(self.seed), itertools.count(100 * self.seed)
        units, width = self.units, self.projected or self.units

        def near(scale):
            return scale * random.uniform(0.7, 1.4)

        def weights(dtype, largest, *shape):
            return Tensor(
                sample(shape, dtype, next(seeds)), scale=near(largest) / np.iinfo(dtype).max
            )

        def bias(size=units):
            return random.integers(-4000, 4000, size, np.int32)

        def gates(make, count=4):
            return [None if self.coupled else make(), *(make() for _ in range(count - 1))]

        scale, zero = near(1 / 128), random.integers(-20, 20)
        inner = (near(1 / 128), random.integers(-20, 20)) if self.projected else (scale, zero)
        has_bias = self.projected and self.projection_bias
        inputs = [
            given(self.pieces(1)[0], near(0.02), random.integers(-30, 30)),
            *gates(
                lambda: weights(np.int8, self.gain * 2 / self.features**0.5, units, self.features)
            ),
            *gates(lambda: weights(np.int8, 3 / width**0.5, units, width)),
            *(gates(lambda: weights(np.int16, 1, units), 3) if self.peepholes else [None] * 3),
            *gates(lambda: bias() * np.int32(4000 if self.norms else 1)),
            weights(np.int8, 3 / units**0.5, width, units) if self.projected else None,
            bias(width) if has_bias else None,
            result(np.int8, scale, zero, shape=[self.batch, width], isVariable=True),
            result(np.int16, 2.0**-self.bits, shape=[self.batch, units], isVariable=True),
            *(gates(lambda: weights(np.int16, 2, units)) if self.norms else [None] * 4),
        ]
        totals = [result(np.int16, near(2**-12)) if self.norms else result() for _ in range(4)]
        by = options("UnidirectionalSequenceLSTM", timeMajor=self.time_major)
        kind, by = ("UNIDIRECTIONAL_SEQUENCE_LSTM", by) if self.steps else ("LSTM", options("LSTM"))
        by.fusedActivationFunction = TANH
        by.cellClip, by.projClip = self.cell_clip, self.projection_clip
        return kind, inputs, [result(np.int8, scale, zero)], by, [*totals, result(np.int8, *inner)]
