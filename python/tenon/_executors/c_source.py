"""A model that has been compiled to C."""

import ctypes
import json
import math
import os
import weakref
from collections.abc import Sequence

import numpy as np

from tenon import _compiler, _loader
from tenon._core.arrays import Array
from tenon._core.errors import InputError, error_context
from tenon._core.files import StrPath, checked_name, temporary_folder
from tenon._core.lazy import Lazy
from tenon._executors.c_compiler import run_c_compiler
from tenon._runtime.signature import Port, TensorInfo, signatures


class CSource:
    def __init__(self, compilation: _compiler.Compilation) -> None:
        self._source = _loader.memory_file()
        weakref.finalize(self, os.close, self._source)
        self._built = compilation.build(self._source)
        self.description = self._built.description
        description = json.loads(self.description)
        self.entries = signatures(description)
        self.state: dict[str, str] = description["state"]

    def save(self, path: StrPath) -> None:
        self._built.save(self._source, checked_name(path))

    def summary(self) -> str:
        entry, needs = self.entries[0], self._built.needs
        inputs, outputs = (sum(map(_byte_count, x)) for x in (entry.inputs, entry.outputs))
        return (
            f"Flash: {needs.constants:,} bytes of constants, and the code.\n"
            f"RAM: {needs.workspace:,} bytes of workspace, for at most {needs.live:,} at once; "
            f"{inputs:,} of inputs; {outputs:,} of outputs; "
            f"and {needs.stack:,} of arrays on the stack."
        )

    @Lazy
    def _library(self) -> ctypes.CDLL:
        with temporary_folder() as folder:
            source, library = f"{folder}/model.c", f"{folder}/model.so"
            self.save(source)
            flags = ["-std=c99", "-shared", "-fPIC", "-fvisibility=default"]
            run_c_compiler("a run with target c", [*flags, source, "-o", library, "-lm"])
            with error_context("a run with target c needs $CC to build for this machine"):
                return ctypes.CDLL(library)

    def run(self, entry: int, inputs: Sequence[Array]) -> list[Array]:
        """The first run builds the source with this machine's C compiler."""
        signature = self.entries[entry]
        given = [*map(_checked, signature.inputs, inputs)]
        outputs = [np.empty([*map(int, port.shape)], port.dtype) for port in signature.outputs]
        workspace = np.empty(self._built.needs.workspace // 8, np.int64)
        status = self._library[f"{self._built.prefix}_run"](
            _pointers(given),
            _pointers(outputs),
            ctypes.c_void_p(workspace.ctypes.data),
            ctypes.c_size_t(workspace.nbytes),
        )
        if status != 0:
            explain = self._library[f"{self._built.prefix}_error"]
            explain.restype = ctypes.c_char_p
            raise InputError(explain(status).decode(errors="replace"))
        return outputs


def _byte_count(port: Port) -> int:
    return math.prod(map(int, port.shape)) * port.dtype.itemsize


def _checked(port: Port, array: Array) -> Array:
    if (array.dtype, array.shape) != (port.dtype, port.shape):
        found = TensorInfo(port.name, array.dtype, array.shape)
        raise InputError(f"input {port.name!r} is {found}, but must be {port}")
    return np.require(array, requirements=["C", "A"])


def _pointers(arrays: Sequence[Array]) -> "ctypes.Array[ctypes.c_void_p]":
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
