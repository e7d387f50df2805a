"""Says which reader a model's file is for, and which other files hold its weights."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from tenon import _loader
from tenon._core.files import StrPath, open_for_reading

HUB_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*", re.ASCII)
# A dot in a hub name is nearly always part of a number, as in `Qwen2.5-0.5B` or `v0.3`.
FILE_SUFFIX = re.compile(r"\.([a-z][a-z0-9]*|so[.0-9]+)$", re.IGNORECASE)


def is_hub_name(name: str) -> bool:
    """Whether it is OWNER/MODEL, and not plainly a path, even a mistyped one."""
    found = HUB_NAME.fullmatch(name)
    return bool(found and not FILE_SUFFIX.search(name) and not os.path.lexists(found[1]))


def is_checkpoint(source: object) -> bool:
    """Whether it is a hub name, or the folder of such a model. Only a string can be a hub name."""
    if isinstance(source, str) and is_hub_name(source):
        return True
    is_path = isinstance(source, str | os.PathLike) and "\0" not in str(source)
    return is_path and os.access(Path(str(source), "config.json"), os.F_OK)


def front_end_for(path: Path) -> str | None:
    """Returns the front end for the file's suffix, or None if the compiler reads it directly."""
    reader = _loader.reader_of(path)
    return None if reader in ("onnx", "language") else reader


def is_onnx(path: Path) -> bool:
    return _loader.reader_of(path) == "onnx"


def is_artefact(path: Path) -> bool:
    """Libraries for other systems count, so that opening one says which it is for."""
    with open_for_reading(path) as file:
        return file.read(4) in (b"\x7fELF", b"MZx\0", b"\xcf\xfa\xed\xfe", b"\0asm")


def external_data(model: Path) -> dict[str, Path]:
    """Returns the path of each file of weights that the model names. It need not be valid."""
    is_readable = os.access(model, os.R_OK) and model.is_file()
    if not is_readable or is_artefact(model):
        return {}
    # The import comes late, so that running an artefact maps no LLVM.
    from tenon import _compiler

    found = _compiler.external_data(os.fsencode(model))
    return {os.fsdecode(name): Path(os.fsdecode(path)) for name, path in found.items()}


@dataclass(frozen=True)
class Sources:
    """The files that a compilation or a command reads, and so must not write."""

    model: Path | None = None
    others: tuple[Path, ...] = ()

    @staticmethod
    def of(model: Path | None, *others: StrPath | None) -> "Sources":
        """Makes the paths absolute, in case the working directory changes."""
        return Sources(model and model.absolute(), tuple(Path(x).absolute() for x in others if x))

    def include(self, output: StrPath) -> bool:
        """Whether `output` is one of the files or the model's external data, following links."""
        if "\0" in os.fspath(output) or not os.access(output, os.F_OK):
            return False
        weights = external_data(self.model).values() if self.model else ()
        paths = filter(None, (self.model, *self.others, *weights))
        return any(os.access(path, os.F_OK) and path.samefile(output) for path in paths)
