"""A model that has been compiled for another system, and so can only be saved."""

import json
import os
import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

from tenon import _compiler, _loader
from tenon._core.arrays import Array
from tenon._core.errors import Error
from tenon._core.files import StrPath, checked_name
from tenon._runtime.signature import signatures


class Foreign:
    def __init__(self, compilation: _compiler.Compilation) -> None:
        self._system = compilation.settings.foreign_system
        self._weights = _loader.memory_file()
        weakref.finalize(self, os.close, self._weights)
        self._built = compilation.build(self._weights)
        self.description = self._built.description
        description = json.loads(self.description)
        self.entries = signatures(description)
        self.state: dict[str, str] = description["state"]
        self.language: dict[str, Any] | None = description.get("language")

    def save(self, path: StrPath) -> None:
        self._built.save(self._weights, checked_name(path))

    def run(self, entry: int, inputs: Sequence[Array]) -> list[Array]:
        self.refuse()

    def refuse(self) -> NoReturn:
        raise Error(f"the model is compiled for {self._system}: save it, and run it there")

    def __reduce__(self) -> NoReturn:
        self.refuse()
