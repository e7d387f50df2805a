"""Python's side of the C++ `Compilation`: it reads any source, and wraps what the stages give."""

import json
from collections.abc import Sequence
from typing import Any

from tenon import _compiler, _loader
from tenon._core.errors import error_context
from tenon._core.files import memory_file
from tenon._driver.options import Options
from tenon._driver.source import Source
from tenon._executors.c_source import CSource
from tenon._executors.interpreted import Interpreted
from tenon._runtime.artefact import Artefact
from tenon._runtime.machines import HERE, Machine
from tenon._runtime.signature import Signature, signatures


class Compilation:
    """Takes the keywords of `tenon.compile`. Tools may change `settings` between two stages."""

    def __init__(self, source: object, **keywords: Any) -> None:
        options = Options(**keywords)
        self._source = Source(source, options)
        settings = options.settings(self._source.path)
        module = self._source.read(settings)
        with error_context(self._source):
            self._native = _compiler.Compilation(module, settings)
        self.settings = self._native.settings
        self.settings.state = self._source.state | self.settings.state
        self.target = options.target
        self.calling, self.path = self._source.calling, self._source.path

    def signatures(self) -> tuple[Signature, ...]:
        return signatures(json.loads(self._native.signature()))

    def listing(self, stage: str) -> str:
        with error_context(self._source):
            return self._native.show(stage)

    def call_graph(self) -> str:
        """Returns JSON; see `src/driver/call_graph.h`."""
        with error_context(self._source):
            return self._native.call_graph()

    def tasks(self) -> list[_compiler.Task]:
        """Returns a tuning task for each kernel call."""
        with error_context(self._source):
            return self._native.tasks()

    def kernels(self) -> "list[_compiler.Kernel]":
        with error_context(self._source):
            return self._native.kernels()

    def values(self, outputs: Sequence[str] = ()) -> dict[str, str]:
        """Returns the origin of each tensor that those outputs need, in the order of computing."""
        return dict(self._native.values(outputs))

    def expose(self, names: Sequence[str]) -> None:
        """Makes those of `values` outputs too."""
        self._native.expose(names)

    def artefact(self, threads: int, machine: Machine = HERE) -> Artefact:
        with error_context(self._source):
            return artefact_of(self._native, threads, machine)

    def executor(self, threads: int, machine: Machine = HERE) -> Artefact | Interpreted | CSource:
        with error_context(self._source):
            if self.settings.executor == _compiler.Executor.interpreter:
                return Interpreted(self._native)
            if self.settings.emits_c:
                return CSource(self._native)
            return artefact_of(self._native, threads, machine)


def artefact_of(compilation: _compiler.Compilation, threads: int, machine: Machine) -> Artefact:
    with memory_file() as file:
        built = compilation.build(file.fileno())
        return Artefact(_loader.ArtefactFile(file.fileno(), False), threads, machine, built)
