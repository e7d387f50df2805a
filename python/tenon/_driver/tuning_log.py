"""The tuning log: JSON Lines, only ever appended to. docs/tuning.md gives the format."""

import codecs
import json
import os
import time
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from tenon._core.errors import Error, concerning
from tenon._core.files import StrPath, open_for_reading
from tenon._core.model_files import SUFFIXES

FORMAT_VERSION = 1
START = b'{"format"'
# A log has no suffix of its own, but these would say that it is a model, a library or arrays.
OTHER_SUFFIXES = {
    *SUFFIXES,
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
    """If its status is `ok`, its cost is its time as a share of the default's."""

    workload: str
    status: str
    cost: float


@dataclass(frozen=True)
class Choice(Record):
    """It has been confirmed on a whole model."""

    time: float


KINDS: dict[str, type[Record]] = {"trial": Trial, "choice": Choice}


class Log:
    def __init__(self, path: StrPath, *, creates: bool = False) -> None:
        self.path = Path(path)
        self.trials: list[Trial] = []
        # By kernel and target.
        self.choices: dict[tuple[str, str], Choice] = {}
        with concerning(path):
            if creates and not self.path.exists():
                if self.path.suffix.lower() in OTHER_SUFFIXES:
                    raise Error("a tuning log is JSON Lines: give it a suffix such as .log")
                self.path.touch()
            if self.path.exists() and not self.path.is_file():
                raise Error("it is not a regular file")
            with open_for_reading(path) as file:
                self._read(file.read().removeprefix(codecs.BOM_UTF8))

    def choose(self, kernel: str, target: str, parameters: Mapping[str, int]) -> Choice:
        """Later than the choice that it replaces, whatever the clocks say.

        To keep the defaults is no opinion, and gives way to any choice in a log that is merged.
        """
        before = self.choices.get((kernel, target))
        if before is None and not parameters:
            return Choice(kernel, target, {}, 0)
        now = max(time.time(), before.time + 1 if before else 0)
        return Choice(kernel, target, dict(parameters), round(now, 3))

    def append(self, records: Iterable[Record]) -> None:
        lines = []
        for record in records:
            self._keep(record)
            kind = type(record).__name__.lower()
            lines.append(json.dumps({"format": FORMAT_VERSION, "kind": kind, **asdict(record)}))
        with concerning(f"cannot write {self.path}"), self.path.open("a+b") as file:
            is_cut = file.tell() > 0 and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
            file.write(("\n" * is_cut + "".join(f"{line}\n" for line in lines)).encode())
            file.flush()
            os.fsync(file.fileno())

    def _keep(self, record: Record) -> None:
        if isinstance(record, Trial):
            self.trials.append(record)
        elif isinstance(record, Choice):
            before = self.choices.setdefault((record.kernel, record.target), record)
            if record.time >= before.time:
                self.choices[record.kernel, record.target] = record

    def _read(self, data: bytes) -> None:
        # Where a log with a cut end was joined to another, one line holds two starts.
        lines = data.replace(START, b"\n" + START).splitlines()
        damaged = newer = 0
        for number, text in enumerate(filter(bytes.strip, lines), 1):
            try:
                entry = json.loads(text)
                if entry["format"] > FORMAT_VERSION:
                    newer += 1
                else:
                    self._keep(_record(entry))
            except (KeyError, RecursionError, TypeError, ValueError):
                is_cut = text.startswith(START) or START.startswith(text)
                if number == 1 and not is_cut:
                    raise Error("it is not a tuning log") from None
                damaged += not (is_cut and _is_unfinished(text))
        for count, kind in ((damaged, "that are damaged"), (newer, "that need a newer Tenon")):
            if count:
                warnings.warn(f"{self.path}: skipped records {kind}: {count}", stacklevel=1)


def _is_unfinished(text: bytes) -> bool:
    return text.count(b"{") > text.count(b"}")


def _record(entry: Mapping[str, Any]) -> Record:
    kind = KINDS[entry["kind"]]
    values = {each.name: entry[each.name] for each in fields(kind)}
    for each in fields(kind):
        if each.type is str and not isinstance(values[each.name], str):
            raise TypeError
        if each.type is float and not 0 <= values[each.name] < float("inf"):
            raise ValueError
    if not is_parameters(values["parameters"]):
        raise TypeError
    return kind(**values)


def is_parameters(value: object) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(name, str) and isinstance(number, int) and abs(number) < 2**63
        for name, number in value.items()
    )
