"""Appends to a tuning log, which the compiler reads. docs/tuning.md gives the format."""

import json
import os
import time
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from tenon import _compiler
from tenon._core.errors import Error, error_context
from tenon._core.files import StrPath
from tenon._core.model_files import front_end_for

# A log has no suffix of its own, but these would say that it is a model, a library or arrays.
OTHER_SUFFIXES = {
    *(".onnx", ".tenon", ".npy", ".npz", ".svg"),
    *(".so", ".a", ".c", ".h", ".dll", ".dylib", ".wasm"),
}


@dataclass(frozen=True)
class Record:
    kernel: str
    target: str
    parameters: dict[str, int]


@dataclass(frozen=True)
class Trial(Record):
    """One measurement. If the status is `ok`, the cost is its time as a share of the default's."""

    workload: str
    status: str
    cost: float


@dataclass(frozen=True)
class Choice(Record):
    """Parameters that have been confirmed on a whole model."""

    time: float


class Log:
    def __init__(self, path: StrPath, *, creates: bool = False) -> None:
        self.path = Path(path)
        with error_context(path):
            if creates and not self.path.exists():
                if self.path.suffix.lower() in OTHER_SUFFIXES or front_end_for(self.path):
                    raise Error("a tuning log is JSON Lines: give it a suffix such as .log")
                self.path.touch()
        trials, choices = _compiler.read_log(path, warnings.warn)
        self.trials = [Trial(*fields) for fields in trials]
        # The latest choice for each kernel and target.
        self.choices = {fields[:2]: Choice(*fields) for fields in choices}

    def choose(self, kernel: str, target: str, parameters: Mapping[str, int]) -> Choice:
        """Makes a choice that is later than the one it replaces, whatever the clocks say.

        A first choice of the defaults has time 0, so that any choice in a merged log beats it.
        """
        before = self.choices.get((kernel, target))
        if before is None and not parameters:
            return Choice(kernel, target, {}, 0)
        now = max(time.time(), before.time + 1 if before else 0)
        return Choice(kernel, target, dict(parameters), round(now, 3))

    def append(self, records: Iterable[Trial | Choice]) -> None:
        lines = []
        for record in records:
            if isinstance(record, Trial):
                self.trials.append(record)
            else:
                self.choices[record.kernel, record.target] = record
            kind = type(record).__name__.lower()
            lines.append(
                json.dumps({"format": _compiler.LOG_FORMAT, "kind": kind, **asdict(record)})
            )
        with error_context(f"cannot write {self.path}"), self.path.open("a+b") as file:
            is_cut = file.tell() > 0 and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
            file.write(("\n" * is_cut + "".join(f"{line}\n" for line in lines)).encode())
            file.flush()
            os.fsync(file.fileno())
