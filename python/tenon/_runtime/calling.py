"""The calling convention that a compiled model keeps from its framework."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from tenon._runtime.values import Result


class Calling(Protocol):
    """How the source is called, where that is not with plain tensors."""

    def flatten(
        self, positional: Sequence[object], named: Mapping[str, object]
    ) -> Mapping[str, object]: ...

    def nest(self, outputs: Sequence[Result]) -> object: ...
