"""The calling convention that a compiled model keeps from its framework."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from tenon._core.arrays import Array
from tenon._runtime.values import Result


class Calling(Protocol):
    """How the source is called, where that is not with plain tensors."""

    def flatten(
        self, positional: Sequence[object], named: Mapping[str, object]
    ) -> Mapping[str, object]: ...

    def nest(self, outputs: Sequence[Result]) -> object: ...


@dataclass(frozen=True)
class Stateful:
    """The convention of a source that carries state from call to call, as in PyTorch's buffers."""

    stateless: Calling
    initial_state: Mapping[str, Array]

    def flatten(
        self, positional: Sequence[object], named: Mapping[str, object]
    ) -> Mapping[str, object]:
        """The inputs of the first call."""
        return {**self.stateless.flatten(positional, named), **self.initial_state}

    def nest(self, outputs: Sequence[Result]) -> object:
        return self.stateless.nest(outputs)
