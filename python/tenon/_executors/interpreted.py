"""The executor that evaluates a module's formulas, with no generated code."""

import json
from collections.abc import Sequence

from tenon import _compiler
from tenon._core.arrays import Array, from_raw, to_raw
from tenon._core.errors import Error
from tenon._core.files import StrPath
from tenon._runtime.signature import signatures


class Interpreted:
    def __init__(self, module: _compiler.Module, options: _compiler.Options) -> None:
        module = _compiler.optimize(module, options)
        description = json.loads(module.describe(options))
        self.entries = signatures(description)
        self.state: dict[str, str] = description["state"]
        self._interpreter = _compiler.Interpreter(module, options.seeds_all)

    def run(self, entry: int, inputs: Sequence[Array]) -> list[Array]:
        results = self._interpreter.run([to_raw(array) for array in inputs], entry)
        # Large weights are read where they lie in the model's files.
        _compiler.require_intact_files()
        return [from_raw(*result).copy() for result in results]

    def appender(self, entry: int) -> None:
        return None

    def save(self, path: StrPath) -> None:
        raise Error(f"cannot write {path}: the interpreter has no artefact; use executor='aot'")
