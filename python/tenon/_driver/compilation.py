"""A model that has been read, and what the compiler can make of it."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from tenon import _compiler, _loader
from tenon._core.errors import Error, InputError, concerning
from tenon._core.files import StrPath, memory_file
from tenon._core.packaged import load_packaged
from tenon._driver.choosing import Chooser, UsersChooser
from tenon._driver.kernel_info import KernelInfo
from tenon._driver.origins import names_in
from tenon._driver.source import Source
from tenon._driver.space import Parameters, Point, Space
from tenon._driver.tuning_log import Log
from tenon._executors.c_source import CSource
from tenon._executors.interpreted import Interpreted
from tenon._frontends.translation import Tracing
from tenon._runtime.artefact import Artefact
from tenon._runtime.machines import HERE, Machine
from tenon._runtime.session import check_state, state_of
from tenon._runtime.signature import Shapes, Signature, signatures, slots
from tenon.offload._backend import Backend
from tenon.offload._registry import native_backends
from tenon.te._function import Operator


class Compilation:
    """The keywords are those of `tenon.compile`. `options` may be changed at any time."""

    def __init__(
        self,
        source: object,
        *,
        shapes: Shapes | None = None,
        constants: Mapping[str, object] | None = None,
        example_inputs: object = None,
        dynamic_shapes: object = None,
        target: str = "host",
        opt_level: int = 2,
        weights: str | None = None,
        precision: str | None = None,
        state: Mapping[str, str] | None = None,
        name: str | None = None,
        offload: Sequence[str | Backend] = (),
        operators: Mapping[str, Operator] | None = None,
        tuning: StrPath | None = None,
        parameters: Mapping[str, Parameters] | None = None,
        disable_passes: Sequence[str] = (),
    ) -> None:
        self._origin = Source(source, Tracing(example_inputs, dynamic_shapes), operators)
        self._log = None if tuning is None else Log(tuning)
        self._by_hand = parameters or {}
        self.target = target
        name = self._origin.default_name() if name is None else name
        sources = _names(state or {})
        try:
            self.options = _compiler.Options(name, target, opt_level, disable_passes, sources)
        except TypeError:
            raise Error(
                "name and target must be strings, opt_level an integer, and disable_passes a list "
                f"of strings, not {name!r}, {target!r}, {opt_level!r} and {disable_passes!r}"
            ) from None
        self.architecture = _compiler.architecture_of(target)
        if target.startswith("cuda"):
            load_packaged("nvidia-cuda-nvrtc", "libnvrtc*.so.*")
        self.options.weights, self.options.precision = str(weights or ""), str(precision or "")
        self.options.backends = native_backends(offload or (), target)
        if not _compiler.has_precision(self.options):
            reason = f"target {target} has no instruction to multiply in {precision}"
            warnings.warn(f"{reason}, so products stay float32", stacklevel=3)
        self._module = self._origin.read(shapes or {}, constants or {})
        self.calling, self.path = self._origin.calling, self._origin.path
        if sources:
            with concerning(self._origin):
                entries = self.signatures()
                for entry in entries:
                    own = state_of(entry, entries, sources)
                    check_state(own, slots(entry.inputs), slots(entry.outputs))
        self.options.state = self._origin.state | sources

    def signatures(self) -> tuple[Signature, ...]:
        return signatures(json.loads(self._module.describe(self.options)))

    def artefact(
        self, threads: int, chooser: Chooser | None = None, machine: Machine = HERE
    ) -> Artefact:
        with self._scheduling(chooser):
            return artefact_of(self._module, self.options, threads, machine)

    def executor(
        self, name: str, threads: int, machine: Machine = HERE
    ) -> Artefact | Interpreted | CSource:
        if name == "interpreter":
            with concerning(self._origin):
                return Interpreted(self._module, self.options)
        self.options.vm = name == "vm"
        if self.architecture != "c":
            return self.artefact(threads, machine=machine)
        with self._scheduling():
            return CSource(self._module, self.options)

    def listing(self, stage: str) -> str:
        with self._scheduling():
            return _compiler.show(self._module, self.options, stage)

    def outline(self) -> str:
        """As JSON. See `src/driver/outline.h`."""
        with self._scheduling():
            return _compiler.outline(self._module, self.options)

    def choices(self) -> list[tuple[Space, Parameters]]:
        """For each call of a kernel."""
        chooser = UsersChooser(self._by_hand, self._log)
        with self._scheduling(chooser):
            _compiler.outline(self._module, self.options)
        return chooser.calls

    def kernels(self) -> list[KernelInfo]:
        origins: dict[tuple[str, Point], list[str]] = {}
        for space, parameters in self.choices():
            origins.setdefault((space.key, space.point(parameters)), []).extend(space.origins)
        return [
            KernelInfo(key, point.template, tuple(names_in(own)), point.values, point.choices)
            for (key, point), own in origins.items()
        ]

    @contextmanager
    def _scheduling(self, chooser: Chooser | None = None) -> Iterator[None]:
        if chooser is None and (self._by_hand or self._log):
            chooser = UsersChooser(self._by_hand, self._log)
        self.options.parameters = chooser
        with concerning(self._origin):
            yield
            if chooser and chooser.calls:
                chooser.finish()


def artefact_of(
    module: _compiler.Module, options: _compiler.Options, threads: int, machine: Machine
) -> Artefact:
    with memory_file() as file:
        compiled = _compiler.compile(module, options, file.fileno())
        return Artefact(_loader.ArtefactFile(file.fileno(), False), threads, machine, compiled)


def _names(state: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(state, Mapping) or not all(
        isinstance(name, str) for name in (*state.keys(), *state.values())
    ):
        raise InputError("state must be a dict from names of inputs to names of outputs")
    return dict(state)
