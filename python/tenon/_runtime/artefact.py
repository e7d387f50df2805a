"""An artefact's file, and its code once loaded."""

import json
import platform
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tenon import _loader
from tenon._core.arrays import Array, is_foreign
from tenon._core.errors import Error
from tenon._core.files import StrPath, check_output, memory_file, written_with_header
from tenon._core.lazy import Lazy
from tenon._runtime.caches import Appender
from tenon._runtime.machines import HERE, Code, Library, Machine, TypeCodes, pieces_of
from tenon._runtime.signature import TensorInfo, signatures

if TYPE_CHECKING:
    from tenon._compiler import Compiled

ARCHITECTURES = ("x86_64", "aarch64")
FORMAT_VERSION = 1
EVENT_FIELDS = 5


class Artefact:
    """It stays the same model if its file is replaced, or written over."""

    def __init__(
        self,
        file: _loader.ArtefactFile,
        threads: int,
        machine: Machine = HERE,
        compiled: "Compiled | None" = None,
    ) -> None:
        self.machine, self._compiled = machine, compiled
        # If it was compiled for profiling. See `src/driver/outline.h`.
        self.outline = compiled.outline if compiled else ""
        self._file, self._threads = file, threads
        try:
            description = json.loads(file.description)
            if description["format"] > FORMAT_VERSION:
                raise Error(f"its format, {description['format']}, needs a newer Tenon")
            self._prefix = file.symbol_prefix(description["name"])
            self.architecture = ARCHITECTURES[ARCHITECTURES.index(description["architecture"])]
            self.entries = signatures(description)
            self.state: dict[str, str] = description["state"]
            self.takes_cuda = machine is HERE and description["target"].startswith("cuda")
            self.backends = list(description.get("offload", ()))
            self._appending = {
                int(entry): dict(axes) for entry, axes in description.get("appending", {}).items()
            }
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):
            raise Error("the artefact's description is damaged") from None
        self._codes = [[*map(_raw_type_code, entry.inputs)] for entry in self.entries]

    def __reduce__(self) -> tuple[object, ...]:
        """A descriptor's number would mean another file, or none, in the copy."""
        return _from_bytes, (self._file.read(0, self._file.size), self._threads, self.machine)

    @property
    def is_native(self) -> bool:
        return self.architecture == platform.machine()

    @Lazy
    def _code(self) -> Code:
        """Loaded at the first run, so that a model for another machine can still be saved."""
        names = [entry.name for entry in self.entries] + [*map(str, self._appending)]
        return self.machine.load(
            Library(
                self._file, self._prefix, self.architecture, self.backends, names, self._threads
            )
        )

    def load(self) -> None:
        """Does now what the first run otherwise would."""
        _ = self._code

    def events(self) -> Array:
        """Those of the last run, if compiled for profiling: a row for each `runtime::Event`."""
        return np.array(self._code.events(), np.int64).reshape(-1, EVENT_FIELDS)

    def run(
        self, entry: int, inputs: Sequence[Array], on_device: Sequence[int] = ()
    ) -> list[Array]:
        return self._call(entry, self._codes[entry], self.entries[entry].outputs, inputs, on_device)

    def appender(self, entry: int) -> Appender | None:
        # A runner would append to its own copy of the store.
        if entry not in self._appending or self.machine is not HERE:
            return None
        axes = self._appending[entry]
        function = len(self.entries) + [*self._appending].index(entry)
        codes = self._codes[entry] + [None] * len(axes)
        return Appender(partial(self._call, function, codes, self.entries[entry].outputs), axes)

    def _call(
        self,
        function: int,
        codes: TypeCodes,
        outputs: Sequence[TensorInfo],
        inputs: Sequence[Array],
        on_device: Sequence[int] = (),
    ) -> list[Array]:
        if self.takes_cuda:
            pairs = zip(inputs, codes, strict=True)
            codes = [code if isinstance(array, np.ndarray) else None for array, code in pairs]
        arrays = [
            array if code is None else array.view(f"u{array.itemsize}")
            for array, code in zip(inputs, codes, strict=True)
        ]
        self._file.require_intact()
        results = self._code.run(function, arrays, codes, len(outputs), on_device)
        self._file.require_intact()
        return [
            result if i in on_device or result.dtype == info.dtype else result.view(info.dtype)
            for i, (result, info) in enumerate(zip(results, outputs, strict=True))
        ]

    def save(self, path: StrPath) -> None:
        if check_output(path, is_source=False) == _loader.OutputKind.SHARED_LIBRARY:
            with written_with_header(path, self._file.header(), 0o777) as file:
                file.writelines(pieces_of(self._file))
        elif self._compiled is None:
            raise Error(f"cannot write {path}: a static library must be compiled from the model")
        else:
            with written_with_header(path, self._file.header()) as file:
                self._compiled.write_static_library(self._file.descriptor, file.fileno())


def _from_bytes(contents: bytes, threads: int, machine: Machine) -> Artefact:
    with memory_file() as file:
        file.write(contents)
        file.flush()
        return Artefact(_loader.ArtefactFile(file.fileno(), False), threads, machine)


def _raw_type_code(info: TensorInfo) -> int | None:
    """DLPack's code for a type that NumPy cannot export, and which so crosses as its bits."""
    return _loader.type_code(info.dtype.name) if is_foreign(info.dtype) else None
