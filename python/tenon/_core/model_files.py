"""What reads a model's file, and which other files hold its weights."""

import os
from dataclasses import dataclass
from pathlib import Path

from tenon._core.files import StrPath, open_for_reading

# The front end that reads each suffix.
SUFFIXES = {
    ".pt2": "pytorch",
    ".pt": "torchscript",
    ".tflite": "tflite",
    ".keras": "keras",
    ".h5": "keras",
}
# The readers that are no front end.
LANGUAGE, ONNX = "language", "onnx"


def reader_of(path: Path) -> str:
    """By its suffix, in any case. For ONNX, any that no other kind of model has will do."""
    suffix = path.suffix.lower()
    return LANGUAGE if suffix == ".tenon" else SUFFIXES.get(suffix, ONNX)


def is_text(path: Path) -> bool:
    return reader_of(path) == LANGUAGE


def is_onnx(path: Path) -> bool:
    return reader_of(path) == ONNX


def is_artefact(path: Path) -> bool:
    with open_for_reading(path) as file:
        return file.read(4) == b"\x7fELF"


def external_data(model: Path) -> dict[str, Path]:
    """Where the importer finds each file of weights that the model names, less those it refuses.

    A search needs neither the onnx package nor a valid model.
    """
    is_readable = os.access(model, os.R_OK) and model.is_file()
    if reader_of(model) not in (LANGUAGE, ONNX) or not is_readable or is_artefact(model):
        return {}
    # Only now, since an artefact's run maps no LLVM.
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
        """They stay the same files if the working directory changes."""
        return Sources(model and model.absolute(), tuple(Path(x).absolute() for x in others if x))

    def include(self, output: StrPath) -> bool:
        """The model's external data counts, and links are followed."""
        if "\0" in os.fspath(output) or not os.access(output, os.F_OK):
            return False
        weights = external_data(self.model).values() if self.model else ()
        paths = filter(None, (self.model, *self.others, *weights))
        return any(os.access(path, os.F_OK) and path.samefile(output) for path in paths)
