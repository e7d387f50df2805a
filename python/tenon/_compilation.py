"""A model that has been read, and what the compiler can make of it."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence

from tenon import _compiler
from tenon._artefact import Artefact
from tenon._errors import InputError, concerning
from tenon._frontends import Tracing
from tenon._interpreted import Interpreted
from tenon._session import check_state, state_of
from tenon._signature import signatures, slots
from tenon._source import Source
from tenon.offload._backend import Backend, native_backends


class Compilation:
    """The keywords are those of `tenon.compile`. `options` may be changed at any time."""

    def __init__(
        self,
        source: object,
        *,
        shapes: Mapping[str, Sequence[int | str]] | None = None,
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
        disable_passes: Sequence[str] = (),
    ) -> None:
        self._origin = Source(source, Tracing(example_inputs, dynamic_shapes))
        self.target = target
        name = self._origin.default_name() if name is None else name
        sources = _names(state or {})
        self.options = _compiler.Options(name, target, opt_level, disable_passes, sources)
        self.options.weights, self.options.precision = str(weights or ""), str(precision or "")
        self.options.backends = native_backends(offload or ())
        if not _compiler.has_precision(self.options):
            reason = f"target {target} has no instruction to multiply in {precision}"
            warnings.warn(f"{reason}, so products stay float32", stacklevel=3)
        self._module = self._origin.read(shapes or {}, constants or {})
        self.calling = self._origin.calling
        if sources:
            with concerning(self._origin):
                entries = signatures(json.loads(self._module.describe(self.options)))
                for entry in entries:
                    own = state_of(entry, entries, sources)
                    check_state(own, slots(entry.inputs), slots(entry.outputs))

    def artefact(self, threads: int) -> Artefact:
        with concerning(self._origin):
            return artefact_of(self._module, self.options, threads)

    def executor(self, name: str, threads: int) -> Artefact | Interpreted:
        if name == "interpreter":
            with concerning(self._origin):
                return Interpreted(self._module, self.options)
        self.options.vm = name == "vm"
        return self.artefact(threads)

    def listing(self, stage: str) -> str:
        with concerning(self._origin):
            return _compiler.show(self._module, self.options, stage)

    def outline(self) -> str:
        """As JSON. See `src/driver/outline.h`."""
        with concerning(self._origin):
            return _compiler.outline(self._module, self.options)


def artefact_of(module: _compiler.Module, options: _compiler.Options, threads: int) -> Artefact:
    with os.fdopen(os.memfd_create("tenon"), "w+b") as file:
        _compiler.compile(module, options, file.fileno())
        return Artefact(file, threads)


def _names(state: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(state, Mapping) or not all(
        isinstance(name, str) for name in (*state.keys(), *state.values())
    ):
        raise InputError("state must be a dict from names of inputs to names of outputs")
    return dict(state)
