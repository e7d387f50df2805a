"""An artefact's file, and its code once loaded."""

import json
import mmap
import os
import platform
import weakref
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from tenon import _loader
from tenon._arrays import Array, is_foreign
from tenon._caches import Appender
from tenon._errors import Error
from tenon._files import StrPath, append_file, memory_file, written_with_header
from tenon._machines import HERE, Code, Library, Machine, TypeCodes
from tenon._signature import TensorInfo, signatures

if TYPE_CHECKING:
    from tenon._compiler import Compiled

ARCHITECTURES = ("x86_64", "aarch64")
FORMAT_VERSION = 1
EVENT_FIELDS = 5


class Artefact:
    """Holds the file open, so that it is the same model even if its path is given to another."""

    def __init__(
        self,
        file: BinaryIO,
        threads: int,
        machine: Machine = HERE,
        compiled: "Compiled | None" = None,
    ) -> None:
        self.machine, self._compiled = machine, compiled
        # If it was compiled for profiling. See `src/driver/outline.h`.
        self.outline = compiled.outline if compiled else ""
        self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._threads = threads
        try:
            description = json.loads(_loader.read_description(self._descriptor))
            if description["format"] > FORMAT_VERSION:
                raise Error(f"its format, {description['format']}, needs a newer Tenon")
            self._name: str = description["name"]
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
        with mmap.mmap(self._descriptor, 0, prot=mmap.PROT_READ) as contents:
            return _from_bytes, (bytes(contents), self._threads, self.machine)

    @property
    def is_native(self) -> bool:
        return self.architecture == platform.machine()

    @cached_property
    def _code(self) -> Code:
        """Loaded at the first run, so that a model for another machine can still be saved."""
        names = [entry.name for entry in self.entries] + [*map(str, self._appending)]
        return self.machine.load(
            Library(
                self._descriptor, self._name, self.architecture, self.backends, names, self._threads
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
        results = self._code.run(function, arrays, codes, len(outputs), on_device)
        return [
            result if i in on_device or result.dtype == info.dtype else result.view(info.dtype)
            for i, (result, info) in enumerate(zip(results, outputs, strict=True))
        ]

    def save(self, path: StrPath) -> None:
        suffix = Path(path).suffix
        if suffix == ".c":
            raise Error(f"cannot write {path}: C source needs the target c")
        if suffix == ".a" and self._compiled is None:
            raise Error(f"cannot write {path}: a static library must be compiled from the model")
        header = _loader.library_header(self._descriptor)
        with written_with_header(path, header, 0o666 if suffix == ".a" else 0o777) as file:
            if suffix == ".a" and self._compiled:
                self._compiled.write_static_library(self._descriptor, file.fileno())
            else:
                append_file(file, self._descriptor)


def _from_bytes(contents: bytes, threads: int, machine: Machine) -> Artefact:
    with memory_file() as file:
        file.write(contents)
        file.flush()
        return Artefact(file, threads, machine)


def _raw_type_code(info: TensorInfo) -> int | None:
    """DLPack's code for a type that NumPy cannot export, and which so crosses as its bits."""
    return _loader.type_code(info.dtype.name) if is_foreign(info.dtype) else None
