"""An artefact's file, and its code once loaded."""

import contextlib
import ctypes
import json
import os
import platform
import weakref
from collections.abc import Sequence
from functools import cached_property, partial
from importlib import metadata
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tenon import _loader
from tenon._arrays import Array
from tenon._caches import Appender
from tenon._errors import Error
from tenon._files import StrPath, written_whole
from tenon._header import c_header
from tenon._signature import TensorInfo, signatures

FORMAT_VERSION = 1
EVENT_FIELDS = 5


class Artefact:
    """Holds the file open, so that it is the same model even if its path is given to another."""

    def __init__(self, file: BinaryIO, threads: int, outline: str = "") -> None:
        # If it was compiled for profiling. See `src/driver/outline.h`.
        self.outline = outline
        self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._threads = threads
        try:
            description = json.loads(_loader.read_description(self._descriptor))
            if description["format"] > FORMAT_VERSION:
                raise Error(f"its format, {description['format']}, needs a newer Tenon")
            self._name: str = description["name"]
            self._architecture: str = description["architecture"]
            self.entries = signatures(description)
            self.state: dict[str, str] = description["state"]
            self.backends = list(description.get("offload", ()))
            self._appending = {
                int(entry): dict(axes) for entry, axes in description.get("appending", {}).items()
            }
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):
            raise Error("the artefact's description is damaged") from None
        self._codes = [[*map(_raw_type_code, entry.inputs)] for entry in self.entries]

    @property
    def is_native(self) -> bool:
        return self._architecture == platform.machine()

    @cached_property
    def _code(self) -> _loader.Artefact:
        """Loaded at the first run, so that a model for another machine can still be saved."""
        if not self.is_native:
            raise Error(
                f"the model was compiled for {self._architecture}, "
                f"and cannot run on this machine, which is {platform.machine()}"
            )
        if "dnnl" in self.backends:
            _load_packaged_dnnl()
        names = [entry.name for entry in self.entries] + [*map(str, self._appending)]
        return _loader.Artefact(self._descriptor, self._name, names, self._threads)

    def load(self) -> None:
        """Does now what the first run otherwise would."""
        _ = self._code

    def events(self) -> Array:
        """Those of the last run, if compiled for profiling: a row for each `runtime::Event`."""
        return np.array(self._code.events(), np.int64).reshape(-1, EVENT_FIELDS)

    def run(self, entry: int, inputs: Sequence[Array]) -> list[Array]:
        return self._call(entry, self._codes[entry], self.entries[entry].outputs, inputs)

    def appender(self, entry: int) -> Appender | None:
        if entry not in self._appending:
            return None
        axes = self._appending[entry]
        function = len(self.entries) + [*self._appending].index(entry)
        codes = self._codes[entry] + [None] * len(axes)
        return Appender(partial(self._call, function, codes, self.entries[entry].outputs), axes)

    def _call(
        self,
        function: int,
        codes: Sequence[int | None],
        outputs: Sequence[TensorInfo],
        inputs: Sequence[Array],
    ) -> list[Array]:
        arrays = [
            array if code is None else array.view(f"u{array.itemsize}")
            for array, code in zip(inputs, codes, strict=True)
        ]
        results = self._code.run(function, arrays, codes, len(outputs))
        return [
            result if result.dtype == info.dtype else result.view(info.dtype)
            for result, info in zip(results, outputs, strict=True)
        ]

    def save(self, path: StrPath) -> None:
        if Path(path).suffix == ".h" or not Path(path).name:
            raise Error(f"cannot write {path}: name the library, as in model.so")
        with (
            written_whole(Path(path).with_suffix(".h")) as header,
            written_whole(path, mode=0o777) as library,
        ):
            header.write(c_header(self._name, self.entries).encode())
            offset = 0
            while sent := os.sendfile(library.fileno(), self._descriptor, offset, 1 << 30):
                offset += sent


def _load_packaged_dnnl() -> None:
    """The artefact asks for it by name, and the system does not search where pip puts it."""
    for package in metadata.distributions(name="onednn-cpu-gomp"):
        for file in package.files or ():
            if file.name == "libdnnl.so.3":
                # The artefact will say what it lacks.
                with contextlib.suppress(OSError):
                    ctypes.CDLL(str(file.locate()))


def _raw_type_code(info: TensorInfo) -> int | None:
    """DLPack's code for a type that NumPy cannot export, and which so crosses as its bits."""
    is_foreign = info.dtype.type.__module__ == "ml_dtypes"
    return _loader.type_code(info.dtype.name) if is_foreign else None
