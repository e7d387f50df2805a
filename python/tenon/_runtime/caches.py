"""State that grows along an axis, such as keys and values, and that a run appends to in place."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tenon._core.arrays import Array

LEAST_ROOM = 64


@dataclass(frozen=True)
class Appender:
    """Runs an entry with each cache's input replaced by a store, which has room to spare.

    It takes a further empty array for each, whose length is what the store holds, and gives such
    an array in place of the cache's output. It fails with an `InputError` if a store is full.
    """

    run: Callable[[Sequence[Array]], list[Array]]
    # By the names of inputs, in the order of their lengths.
    axes: Mapping[str, int]


@dataclass(frozen=True)
class Cache:
    """A run writes only beyond `length`, so one that fails changes nothing."""

    store: Array
    axis: int
    length: int

    @staticmethod
    def holding(array: Array, axis: int) -> "Cache":
        length = array.shape[axis]
        shape = (*array.shape[:axis], max(2 * length, LEAST_ROOM), *array.shape[axis + 1 :])
        cache = Cache(np.empty(shape, array.dtype), axis, length)
        cache.contents[...] = array
        return cache

    @property
    def contents(self) -> Array:
        return self.store[(*[slice(None)] * self.axis, slice(self.length))]

    @property
    def measure(self) -> Array:
        return np.empty((self.length, 0), np.bool_)
