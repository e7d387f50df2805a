from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tenon._arrays import Array

class Artefact:
    def __init__(
        self, descriptor: int, name: str, entries: Sequence[str], threads: int, /
    ) -> None: ...
    def run(
        self,
        entry: int,
        inputs: Sequence[Array],
        codes: Sequence[int | None],
        output_count: int,
        on_device: Sequence[int],
        /,
    ) -> list[Array]: ...
    def events(self) -> list[list[int]]: ...

class Encoder:
    def __init__(
        self,
        types: list[Any],
        to_array: Callable[[object, Any], Array],
        refuse: Callable[[object, Any], NoReturn],
        /,
    ) -> None: ...
    def encode(self, whole: object) -> list[bytes]: ...

def read_description(descriptor: int, /) -> str: ...
def runner_for(architecture: str, /) -> bytes: ...
def shape_of(tensor: object, /) -> list[int]: ...
def type_code(name: str, /) -> int: ...
def usable_cpu_count() -> int: ...
