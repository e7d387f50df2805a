"""Python's side of the C++ `Compilation`: it reads any source, and wraps what the stages give."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tenon import _compiler, _loader
from tenon._core.errors import Error, error_context
from tenon._core.files import memory_file
from tenon._core.model_files import Sources
from tenon._driver.calibration import calibrate
from tenon._driver.options import Options
from tenon._driver.source import Source
from tenon._executors.c_source import CSource
from tenon._executors.foreign import Foreign
from tenon._executors.interpreted import Interpreted
from tenon._runtime.artefact import Artefact
from tenon._runtime.machines import HERE, Machine
from tenon._runtime.model import Executor, Model
from tenon._runtime.signature import Signature, signatures


@dataclass(frozen=True)
class Recipe:
    """How to compile a model again. It holds no source but a path, and no samples."""

    keywords: Mapping[str, Any]
    path: Path | None
    version: object

    def source(self) -> Path | None:
        """The model's file, if it had one and that is as it was."""
        return self.path if self.path and _version_of(self.path) == self.version else None


def _version_of(path: Path) -> object:
    return path.exists() and path.stat().st_mtime_ns


class Compilation:
    """Takes the keywords of `tenon.compile`. Tools may change `settings` between two stages."""

    def __init__(self, source: object, **keywords: Any) -> None:
        options = Options(**keywords)
        self._keywords = keywords
        self._source = Source(source, options)
        settings = options.settings(self._source.path)
        module = self._source.read(settings)
        with error_context(self._source):
            self._native = _compiler.Compilation(module, settings)
        self.settings = self._native.settings
        self.settings.state = self._source.state | self.settings.state
        self.target = options.target
        self.calling, self.path = self._source.calling, self._source.path
        if isinstance(options.calibration, _compiler.Calibration):
            self.settings.calibration = options.calibration
        elif options.calibration is not None:
            self.settings.calibration = self._calibrate(module, options)

    def _calibrate(self, module: _compiler.Module, options: Options) -> _compiler.Calibration:
        """The float model runs on this machine, whatever the target."""
        from tenon._core.progress import progress_bar

        plain = Options(
            opt_level=options.opt_level,
            padding=options.padding,
            disable_passes=options.disable_passes,
        )
        observer = _compiler.Compilation(module, plain.settings(None))
        observer.settings.observes = observer.settings.seeds_all = True
        with progress_bar() as report:
            observer.settings.progress = report
            with error_context(self._source):
                model = Model(artefact_of(observer, 0, HERE), calling=self.calling)
            return calibrate(model, options.calibration, report)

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
        return {name: origin for name, origin, *_ in self._native.values(outputs)}

    def layers(self) -> dict[str, list[str]]:
        """For each of `values` that weights are applied for, the nearest run-time ones it reads."""
        values = self._native.values(())
        varying = {name for name, _, _, is_fixed, _ in values if not is_fixed}
        return {
            name: [source for source in sources if source in varying]
            for name, _, sources, _, has_weights in values
            if has_weights and name in varying
        }

    def model(self, threads: int, machine: Machine = HERE, sources: Sources | None = None) -> Model:
        model = Model(self.executor(threads, machine), calling=self.calling, sources=sources)
        if self._keywords.get("precision") or self._keywords.get("weights"):
            keywords = self._keywords | {"calibration": self.settings.calibration}
            path = self.path and self.path.absolute()
            model._recipe = Recipe(keywords, path, path and _version_of(path))
        return model

    def expose(self, names: Sequence[str]) -> None:
        """Makes those of `values` outputs too."""
        self._native.expose(names)

    def artefact(self, threads: int, machine: Machine = HERE) -> Artefact:
        with error_context(self._source):
            return artefact_of(self._native, threads, machine)

    def executor(self, threads: int, machine: Machine = HERE) -> Executor:
        with error_context(self._source):
            if self.settings.executor == _compiler.Executor.interpreter:
                return Interpreted(self._native)
            if self.settings.emits_c:
                return CSource(self._native)
            if self.settings.foreign_system:
                return Foreign(self._native)
            return artefact_of(self._native, threads, machine)


def artefact_of(compilation: _compiler.Compilation, threads: int, machine: Machine) -> Artefact:
    if system := compilation.settings.foreign_system:
        raise Error(f"a model for {system} cannot run here")
    with memory_file() as file:
        built = compilation.build(file.fileno())
        return Artefact(_loader.ArtefactFile(file.fileno(), False), threads, machine, built)
