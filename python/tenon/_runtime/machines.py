"""Where an artefact runs: in this process, or on a runner."""

import platform
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from tenon import _loader
from tenon._core.arrays import Array
from tenon._core.errors import Error
from tenon._core.packaged import load_packaged

# For each input of a type that NumPy lacks, which crosses as its bits, DLPack's code for that type.
TypeCodes: TypeAlias = Sequence[int | None]

PIECE_BYTES = 1 << 20


def pieces_of(file: _loader.ArtefactFile) -> Iterator[bytes]:
    for offset in range(0, file.size, PIECE_BYTES):
        yield file.read(offset, min(PIECE_BYTES, file.size - offset))


@dataclass(frozen=True)
class Library:
    """A function with no name is the model's only one. 0 threads are as many as there are CPUs."""

    file: _loader.ArtefactFile
    prefix: str
    architecture: str
    backends: Sequence[str]
    functions: Sequence[str]
    threads: int


class Code(Protocol):
    """A loaded library.

    `on_device` has the positions of outputs that stay on a CUDA device, in this process only.
    """

    def run(
        self,
        function: int,
        inputs: Sequence[Array],
        codes: TypeCodes,
        count: int,
        on_device: Sequence[int],
        /,
    ) -> list[Array]: ...

    def events(self) -> list[list[int]]: ...


class Machine(Protocol):
    def load(self, library: Library) -> Code: ...

    def cpu_count(self, architecture: str) -> int: ...

    def clock(self) -> float:
        """In seconds. Across a run, it goes on by the time of that run."""


class ThisProcess:
    clock = staticmethod(time.perf_counter)

    def __reduce__(self) -> str:
        return "HERE"

    def load(self, library: Library) -> Code:
        if library.architecture != platform.machine():
            raise Error(
                f"the model was compiled for {library.architecture}, and cannot run on this "
                f"machine, which is {platform.machine()}: give it a runner"
            )
        if "dnnl" in library.backends:
            load_packaged("onednn-cpu-gomp", "libdnnl.so.3")
        return _loader.Artefact(library.file, library.prefix, library.functions, library.threads)

    def cpu_count(self, architecture: str) -> int:
        return _loader.usable_cpu_count()


HERE = ThisProcess()
