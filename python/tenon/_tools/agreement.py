"""Sums up, over many samples, how well one tensor agrees with its reference."""

import math
from dataclasses import dataclass

import numpy as np

from tenon._core.arrays import Array, is_float

# Up to this rank, a tensor holds vectors, such as logits or embeddings. Beyond it, images.
MOST_RANK_OF_VECTORS = 3


@dataclass(frozen=True)
class OutputComparison:
    """How one output differs from the reference's. A figure that does not apply to it is None.

    Attributes:
        error: The root mean square of the difference, over that of the reference.
        mean_cosine, worst_cosine: The cosine similarity of each vector along the last axis, or
            beyond rank 3 of each item along the first.
        top_agreement: The share of those vectors whose largest element is the same one. For
            integers, the share of elements that are equal.
        kl_divergence: The mean divergence from the reference's distribution, in nats. Vectors count
            as logits, unless the reference's are probabilities.
        mismatches: The samples that were left out, since the two differ in shape.
    """

    __module__ = "tenon"

    name: str
    error: float | None
    mean_cosine: float | None
    worst_cosine: float | None
    top_agreement: float | None
    kl_divergence: float | None
    mismatches: int


class _Mean:
    def __init__(self) -> None:
        self._total, self._count = 0.0, 0

    def add(self, values: Array) -> None:
        self._total += float(values.sum())
        self._count += values.size

    def value(self) -> float | None:
        return self._total / self._count if self._count else None


class Agreement:
    def __init__(self, name: str) -> None:
        self._name = name
        self._errors, self._squares = _Mean(), _Mean()
        self._cosines, self._tops, self._divergences = _Mean(), _Mean(), _Mean()
        self._worst = math.inf
        self._mismatches = 0

    def add(self, found: object, expected: object) -> None:
        """Takes tensors, or sequences of them. Other values are passed over."""
        if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
            for pair in zip(found, expected, strict=True):
                self.add(*pair)
        elif not isinstance(found, np.ndarray) or not isinstance(expected, np.ndarray):
            self._mismatches += type(found) is not type(expected) or isinstance(found, list)
        elif found.shape != expected.shape:
            self._mismatches += 1
        elif not is_float(expected.dtype):
            self._tops.add(np.asarray(found == expected))
        elif expected.size:
            with np.errstate(all="ignore"):
                self._add_floats(found.astype(np.float64), expected.astype(np.float64))

    def _add_floats(self, found: Array, expected: Array) -> None:
        # An infinity or a NaN that both have, as from a mask, is no error.
        shared = ~np.isfinite(expected) & ((found == expected) | np.isnan(found))
        are_vectors = expected.ndim <= MOST_RANK_OF_VECTORS
        width = (expected.shape or (1,))[-1] if are_vectors else expected[0].size
        ours, theirs = (np.where(shared, 0, x).reshape(-1, width) for x in (found, expected))
        self._errors.add((ours - theirs) ** 2)
        self._squares.add(theirs**2)
        if width == 1:
            return
        lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
        are_equal = (ours == theirs).all(1)
        cosines = np.where(lengths == 0, are_equal, (ours * theirs).sum(1) / lengths)
        self._cosines.add(cosines)
        self._worst = float(np.min(cosines, initial=self._worst))
        if are_vectors:
            ours, theirs = found.reshape(-1, width), expected.reshape(-1, width)
            self._tops.add(ours.argmax(1) == theirs.argmax(1))
            self._divergences.add(_divergences(ours, theirs))

    def result(self) -> OutputComparison:
        errors, squares = self._errors.value(), self._squares.value()
        error = errors and (math.sqrt(errors / squares) if squares else math.inf)
        cosine = self._cosines.value()
        worst = None if cosine is None else self._worst
        top, divergence = self._tops.value(), self._divergences.value()
        return OutputComparison(self._name, error, cosine, worst, top, divergence, self._mismatches)


def _divergences(found: Array, expected: Array) -> Array:
    if expected.min() >= 0 and np.allclose(expected.sum(1), 1, atol=1e-2):
        found, expected = np.log(np.maximum(found, np.finfo(np.float32).tiny)), np.log(expected)
    ours, theirs = (x - np.logaddexp.reduce(x, axis=1, keepdims=True) for x in (found, expected))
    terms = np.where(theirs == -np.inf, 0, np.exp(theirs) * (theirs - ours))
    return np.asarray(np.maximum(terms.sum(1), 0))
