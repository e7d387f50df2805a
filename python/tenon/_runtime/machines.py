"""Where an artefact runs: in this process, or on a runner."""

import platform
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from tenon import _loader
from tenon._core.arrays import Array
from tenon._core.errors import Error
from tenon._core.packaged import load_packaged

# For each input of a type that NumPy lacks, which crosses as its bits, DLPack's code for that type.
TypeCodes: TypeAlias = Sequence[int | None]


@dataclass(frozen=True)
class Library:
    """An artefact to load.

    `functions` names its entries; an imported model's only one is "". 0 threads mean all the CPUs.
    """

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

    def events(self) -> bytes: ...


class Machine(Protocol):
    def load(self, library: Library) -> Code: ...

    def cpu_count(self, architecture: str) -> int: ...

    def clock(self) -> float:
        """Reads a clock, in seconds, that each run advances by its own duration."""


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
