"""Attributes that are made when they are first read."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")


class Lazy(Generic[T]):
    """`functools.cached_property` without the lock of Python 3.11, which a fork may leave held.

    Threads that race may each make a value, but all get the same one.
    """

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make

    def __get__(self, owner: object, _: object = None) -> T:
        if owner is None:
            return cast(T, self)
        return cast(T, vars(owner).setdefault(self._make.__name__, self._make(owner)))
