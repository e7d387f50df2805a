"""A module of the language, and its text."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tenon._core.arrays import Raw
from tenon._core.errors import ModelError, error_context
from tenon._core.files import (
    StrPath,
    choose_suffix,
    open_for_reading,
    refuse_bad_download,
    written_whole,
)

if TYPE_CHECKING:
    from tenon import _compiler


class Module:
    """A source for `tenon.compile` and `tenon.grad`. `str` gives its text, with all its weights."""

    __module__ = "tenon.ir"

    def __init__(self, program: "_compiler.Program") -> None:
        self._program = program

    def __str__(self) -> str:
        return self._program.print(None)

    def save(self, path: StrPath, *, inline_weights: bool = False) -> None:
        """Writes a `.tenon` file, and unless `inline_weights` a file of the larger weights too.

        The weights' file is named by a hash of its contents, so versions cannot be mixed up.
        """
        choose_suffix(path, ".tenon", ".txt")
        name = None
        if not inline_weights and (weights := self._program.stored_weights()):
            name = f"{Path(path).stem}-{hashlib.sha256(weights).hexdigest()[:16]}.weights"
        with written_whole(path) as text:
            text.write(self._program.print(os.fsencode(name) if name else None).encode())
            if name:
                with written_whole(Path(path).resolve().with_name(name)) as file:
                    file.write(weights)


def parse(text: str) -> Module:
    """Checks syntax, names and patterns. Types are checked when the module is compiled."""
    if not isinstance(text, str):
        raise ModelError(f"expected the text of a module, not a {type(text).__name__}")
    return module_of(text.encode(errors="backslashreplace"))


def load(path: StrPath) -> Module:
    """Reads a `.tenon` file."""
    with error_context(path, ModelError):
        return read(Path(path))


def read(path: Path) -> Module:
    with open_for_reading(path) as file:
        refuse_bad_download(file, ModelError)
        return module_of(file.read() or b"", os.fsencode(path))


def module_of(
    text: bytes,
    path: bytes | None = None,
    weights: Mapping[str, Raw] | None = None,
    line_names: Sequence[str] = (),
) -> Module:
    from tenon import _compiler

    return Module(_compiler.parse(text, path, weights or {}, line_names))
