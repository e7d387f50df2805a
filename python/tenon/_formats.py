"""Says what a file is, once it has proved not to be what its name promised."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tenon._errors import ModelError
from tenon._files import external_data, open_for_reading


class Format(NamedTuple):
    start: bytes
    """A regular expression."""
    description: str
    suffixes: tuple[str, ...] = ()
    """Under these names the format is no surprise."""


LFS_POINTER = Format(
    rb"version https://git-lfs",
    "a Git LFS pointer, and not the file that it stands for: run `git lfs pull`",
)
FORMATS = [
    LFS_POINTER,
    Format(rb"(?i)\s*<(!doctype )?html", "a web page: download the raw file"),
    Format(rb"\x1f\x8b\x08", "compressed by gzip: unpack it first"),
    Format(rb"GGUF", "GGUF, which holds weights and no graph"),
    Format(rb'.{4}\0{4}\{"', "safetensors, which holds weights and no graph"),
    Format(rb"\x80[\x02-\x05]", "a pickle: load it yourself, and compile the model", (".pt",)),
    Format(rb"\x89HDF", "HDF5: load it with Keras, and compile the model", (".h5",)),
    Format(rb".{4}TFL3", "TFLite: give it the suffix .tflite", (".tflite",)),
    Format(rb"tenon \d", "Tenon's language: give it the suffix .tenon", (".tenon",)),
    Format(
        rb"PK\x03\x04",
        "a zip archive: unpack it, or give it the suffix .pt2, .pt or .keras if it is one of those",
        (".pt2", ".pt", ".keras"),
    ),
    Format(rb"\x7fELF", "native code, such as an artefact for `tenon.load`"),
]


@contextmanager
def naming_formats(path: Path | None) -> Iterator[None]:
    """Rewords a `ModelError`. Nothing is refused beforehand, since a good ONNX file may
    start with nearly any text."""
    try:
        yield
    except ModelError:
        if path and (cause := _cause(path)):
            raise ModelError(cause) from None
        raise


def _cause(path: Path) -> str | None:
    if found := _format_of(path):
        return None if path.suffix in found.suffixes else f"the file is {found.description}"
    for data in sorted(external_data(path)):
        is_inside = (
            data.is_relative_to(path.parent) and ".." not in data.parts[len(path.parts) - 1 :]
        )
        if is_inside and _format_of(data) is LFS_POINTER:
            return f"its data file {data.name!r} is {LFS_POINTER.description}"
    return None


def _format_of(path: Path) -> Format | None:
    with suppress(OSError):
        if path.is_file():
            with open_for_reading(path) as file:
                start = file.read(64)
            return next((x for x in FORMATS if re.match(x.start, start, re.DOTALL)), None)
    return None
