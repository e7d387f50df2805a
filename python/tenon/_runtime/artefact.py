"""An artefact's file, and its code once loaded."""

import json
import platform
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tenon import _loader
from tenon._core.arrays import Array, from_bits, is_foreign
from tenon._core.errors import Error
from tenon._core.files import StrPath, checked_name, memory_file
from tenon._core.lazy import Lazy
from tenon._runtime.machines import HERE, Code, Library, Machine
from tenon._runtime.signature import TensorInfo, signatures

if TYPE_CHECKING:
    from tenon._compiler import Built

ARCHITECTURES = ("x86_64", "aarch64")
PIECE_BYTES = 1 << 22


class Artefact:
    """A compiled model, which stays the same if its file is replaced or written over."""

    def __init__(
        self,
        file: _loader.ArtefactFile,
        threads: int,
        machine: Machine = HERE,
        built: "Built | None" = None,
    ) -> None:
        self.machine, self._built = machine, built
        # A build for profiling has a call graph; see `src/driver/call_graph.h`.
        self.call_graph = built.call_graph if built else ""
        # The key of each tuning task, if the tuner built it.
        self.keys = built.keys if built else []
        self._file, self._threads = file, threads
        self.description = file.description
        try:
            description = json.loads(self.description)
            if description["format"] > _loader.ARTEFACT_FORMAT:
                raise Error(f"its format, {description['format']}, needs a newer Tenon")
            self._prefix = file.symbol_prefix(description["name"])
            self.architecture = ARCHITECTURES[ARCHITECTURES.index(description["architecture"])]
            self.entries = signatures(description)
            self.state: dict[str, str] = description["state"]
            self.language: dict[str, Any] | None = description.get("language")
            self.takes_cuda = machine is HERE and description["target"].startswith("cuda")
            self.backends = list(description.get("offload", ()))
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):
            raise Error("the artefact's description is damaged") from None
        self._codes = [[*map(_raw_type_code, entry.inputs)] for entry in self.entries]
        # Whether NumPy's own types serve all of an entry's ports.
        self._is_numpy = [
            not any(is_foreign(info.dtype) for info in (*entry.inputs, *entry.outputs))
            for entry in self.entries
        ]

    def __reduce__(self) -> tuple[object, ...]:
        """A descriptor's number would mean another file, or none, in the copy."""
        return _from_bytes, (self._file.read(0, self._file.size), self._threads, self.machine)

    def contents(self) -> Iterator[bytes]:
        """The file, in pieces."""
        for offset in range(0, self.size, PIECE_BYTES):
            yield self._file.read(offset, min(PIECE_BYTES, self.size - offset))

    @property
    def is_fresh(self) -> bool:
        """Whether it was just compiled, and so can also be saved as a static library."""
        return self._built is not None

    @property
    def size(self) -> int:
        """In bytes."""
        return self._file.size

    @property
    def threads(self) -> int:
        return self._threads

    @property
    def is_native(self) -> bool:
        return self.architecture == platform.machine()

    @Lazy
    def _code(self) -> Code:
        """The code is loaded at the first run, so a model for another machine can be saved."""
        names = [] if self.language else [entry.name for entry in self.entries]
        return self.machine.load(
            Library(
                self._file, self._prefix, self.architecture, self.backends, names, self._threads
            )
        )

    def load(self) -> None:
        """Does now what the first run otherwise would."""
        _ = self._code

    def events(self) -> Array:
        """A row for each `runtime::Event` of the last run, if it was compiled for profiling."""
        return np.frombuffer(self._code.events(), np.int64).reshape(-1, _loader.EVENT_FIELDS)

    def run(
        self, entry: int, inputs: Sequence[Array], on_device: Sequence[int] = ()
    ) -> list[Array]:
        codes, outputs = self._codes[entry], self.entries[entry].outputs
        is_numpy = self._is_numpy[entry]
        if not is_numpy:
            if self.takes_cuda:
                pairs = zip(inputs, codes, strict=True)
                codes = [code if isinstance(array, np.ndarray) else None for array, code in pairs]
            inputs = [
                array if code is None else array.view(f"u{array.itemsize}")
                for array, code in zip(inputs, codes, strict=True)
            ]
        self._file.require_intact()
        results = self._code.run(entry, inputs, codes, len(outputs), on_device)
        self._file.require_intact()
        if is_numpy and self.machine is HERE:
            return results
        return [
            result if i in on_device else from_bits(result, info.dtype)
            for i, (result, info) in enumerate(zip(results, outputs, strict=True))
        ]

    def step(
        self, state: _loader.SessionState, inputs: list[Array]
    ) -> tuple[list[Array], _loader.SessionState]:
        """Runs a session once. The artefact must run in this process."""
        self._file.require_intact()
        results = state.step(cast(_loader.Artefact, self._code), inputs)
        self._file.require_intact()
        return results

    def start_sequence(self, room: int) -> _loader.TokenSequence:
        """The artefact must be a language model that runs in this process."""
        return _loader.TokenSequence(cast(_loader.Artefact, self._code), room)

    def feed(self, sequences: list[_loader.TokenSequence], tokens: Array, logits: Array) -> None:
        self._file.require_intact()
        _loader.TokenSequence.feed(sequences, tokens, logits)
        self._file.require_intact()

    def save(self, path: StrPath) -> None:
        if self._built is None:
            self._file.save(checked_name(path))
        else:
            self._built.save(self._file.descriptor, checked_name(path))


def _from_bytes(contents: bytes, threads: int, machine: Machine) -> Artefact:
    with memory_file() as file:
        file.write(contents)
        file.flush()
        return Artefact(_loader.ArtefactFile(file.fileno(), False), threads, machine)


def _raw_type_code(info: TensorInfo) -> int | None:
    """DLPack's code for a type that NumPy cannot export, and which so crosses as its bits."""
    return _loader.type_code(info.dtype.name) if is_foreign(info.dtype) else None
