"""Chooses the next token from its logits.

The steps have the order that `transformers` gives them: the repetition penalty, the temperature,
top-k, top-p and min-p. The last three each set a least weight, so the vocabulary is never sorted.
"""

import math
from collections.abc import Sequence

import numpy as np

from tenon._core.arrays import Array
from tenon._core.errors import ModelError
from tenon._language.options import Options

# Below this, the division could overflow, and only exact ties would be left to chance.
GREEDY_BELOW = 1e-6
# exp(-80) is the weight of every less likely token. Smaller ones would be denormal, and so slow.
LEAST_EXPONENT = -80
# Top-p sorts the tokens above each of these weights in turn, until they hold enough.
NUCLEUS_FLOORS = (1e-3, 1e-5, 0)
# A draw chooses a block of tokens and then one of those, since a running sum is slow.
BLOCK = 512


class Sampler:
    def __init__(self, options: Options, prompt: Sequence[int]) -> None:
        self._options = options
        self._random = np.random.default_rng(options.seed)
        self._seen = set(prompt)
        self._penalised = np.array([*self._seen], np.intp)

    def choose(self, logits: Array) -> int:
        if (penalty := self._options.repetition_penalty) != 1:
            logits, seen = logits.copy(), logits[self._penalised]
            logits[self._penalised] = np.where(seen > 0, seen / penalty, seen * penalty)
        token = int(logits.argmax())
        if not math.isfinite(logits[token]):
            raise ModelError("the model's logits are not finite: its weights may be damaged")
        if self._options.temperature >= GREEDY_BELOW:
            token = self._draw(self.weights(logits))
        if token not in self._seen:
            self._seen.add(token)
            self._penalised = np.append(self._penalised, token)
        return token

    def weights(self, logits: Array) -> Array:
        """The likeliest token has 1, and one that is cut has 0."""
        options = self._options
        weights: Array = logits - logits.max()
        np.maximum(weights, LEAST_EXPONENT * options.temperature, out=weights)
        weights /= options.temperature
        np.exp(weights, out=weights)
        least, kept = 0.0, weights
        if options.top_k and options.top_k < len(weights):
            kept = np.partition(weights, -options.top_k)[-options.top_k :]
            least = kept[0]
        if options.top_p < 1:
            least = _least_of_nucleus(kept, options.top_p)
        if least := max(least, options.min_p):
            weights *= weights >= least
        return weights

    def _draw(self, weights: Array) -> int:
        start = BLOCK * self._index(np.add.reduceat(weights, np.arange(0, len(weights), BLOCK)))
        return start + self._index(weights[start : start + BLOCK])

    def _index(self, weights: Array) -> int:
        sums = weights.cumsum(dtype=np.float64)
        # The point is above 0 and at most the total, so it never lands on a weight of 0.
        return int(sums.searchsorted((1 - self._random.random()) * sums[-1]))


def _least_of_nucleus(weights: Array, share: float) -> float:
    """The weight of the last of the fewest tokens that together hold that share."""
    wanted = share * float(weights.sum())
    for floor in NUCLEUS_FLOORS:
        if (likely := weights.compress(weights >= floor)).sum() >= wanted:
            break
    falling = np.sort(likely)[::-1]
    last = int(falling.cumsum(dtype=np.float64).searchsorted(wanted))
    return float(falling[min(last, len(falling) - 1)])
