"""Rotary position embeddings (RoPE), and the scalings that stretch them over longer contexts.

Each scaling here only changes the frequencies and multiplies the cosines and sines, whatever the
position. So the decoder needs to know none of them.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt

from tenon._core.arrays import Array
from tenon._core.errors import ModelError
from tenon._language.settings import LARGEST_NUMBER, SMALLEST_NUMBER


@dataclass(frozen=True)
class Yarn:
    """The settings of YaRN (Peng et al., 2023)."""

    factor: float
    original_context: int
    # A pair that turns more often than `beta_fast` in the original context keeps its frequency,
    # and one that turns less often than `beta_slow` is slowed by the whole factor.
    beta_fast: float
    beta_slow: float
    truncate: bool


def yarn_scale(factor: float, weight: float = 1) -> float:
    return 1 + 0.1 * weight * math.log(max(factor, 1))


@dataclass(frozen=True)
class Rotation:
    base: float
    # In radians for each position, for each pair of a head's elements that turns.
    frequencies: Array
    scale: float = 1

    @staticmethod
    def plain(base: float, width: int) -> "Rotation":
        if width < 2 or width % 2 or base <= 1:
            raise ModelError(f"no rotary embedding has the width {width} and the base {base}")
        return Rotation(base, base ** -(np.arange(0, width, 2) / width))

    def described(self) -> dict[str, object]:
        return {"frequencies": self.frequencies.tolist(), "scale": self.scale}

    def scaled(self, scale: float) -> "Rotation":
        return replace(self, scale=self.scale * scale)

    def slowed(self, factors: npt.ArrayLike) -> "Rotation":
        """Takes one factor, or one for each pair."""
        divisors = np.asarray(factors, np.float64)
        if not ((divisors >= SMALLEST_NUMBER) & (divisors <= LARGEST_NUMBER)).all():
            raise ModelError("the factors of the rotary embedding must be positive")
        return replace(self, frequencies=self.frequencies / divisors)

    def llama3(self, factor: float, original_context: int, low: float, high: float) -> "Rotation":
        """Blends by how often each pair turns in the original context, between `low` and `high`."""
        if high < low:
            raise ModelError("high_freq_factor is less than low_freq_factor")
        turns = original_context * self.frequencies / math.tau
        return self._blended(factor, np.interp(turns, [low, high], [1, 0]))

    def yarn(self, settings: Yarn) -> "Rotation":
        pairs = len(self.frequencies)

        def pair_that_turns(times: float) -> float:
            return pairs * math.log(settings.original_context / (times * math.tau), self.base)

        first, last = pair_that_turns(settings.beta_fast), pair_that_turns(settings.beta_slow)
        if settings.truncate:
            first, last = math.floor(first), math.ceil(last)
        # The reference implementation clamps to the width, and not to the number of pairs.
        first, last = max(first, 0), min(last, 2 * pairs - 1)
        shares = np.clip((np.arange(pairs) - first) / (last - first or 1e-3), 0, 1)
        return self._blended(settings.factor, shares)

    def _blended(self, factor: float, slowed_shares: Array) -> "Rotation":
        return self.slowed(1 / (1 - slowed_shares + slowed_shares / factor))
