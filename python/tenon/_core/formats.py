"""Says what a file is, if it is not what its name promised."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from tenon._core.errors import Error, ModelError
from tenon._core.files import open_for_reading
from tenon._core.model_files import LANGUAGE, external_data, reader_of

START_BYTES = 64


class Format(NamedTuple):
    # A regular expression.
    start: bytes
    description: str
    # To these the format is no surprise.
    readers: tuple[str, ...] = ()


LFS_POINTER = Format(
    rb"version https://git-lfs",
    "a Git LFS pointer, and not the file that it stands for: run `git lfs pull`",
)
# What may arrive in place of a file of any kind.
BAD_DOWNLOADS = [
    LFS_POINTER,
    Format(rb"(?i)\s*<(!doctype )?html", "a web page: download the raw file"),
    Format(rb"\x1f\x8b\x08", "compressed by gzip: unpack it first"),
]
FORMATS = [
    *BAD_DOWNLOADS,
    Format(rb"GGUF", "GGUF, which holds weights and no graph"),
    Format(rb'.{4}\0{4}\{"', "safetensors, which holds weights and no graph"),
    Format(
        rb"\x80[\x02-\x05]", "a pickle: load it yourself, and compile the model", ("torchscript",)
    ),
    Format(rb"\x89HDF", "HDF5: load it with Keras, and compile the model"),
    Format(rb".{4}TFL3", "TFLite: give it the suffix .tflite", ("tflite",)),
    Format(rb"tenon \d", "Tenon's language: give it the suffix .tenon", (LANGUAGE,)),
    Format(
        rb"PK\x03\x04",
        "a zip archive: unpack it, or give it the suffix .pt2, .pt or .keras if it is one of those;"
        " if torch.save wrote it, load it yourself, and compile the module",
        ("pytorch", "torchscript", "keras"),
    ),
    Format(rb"\x7fELF", "native code, such as an artefact for `tenon.load`"),
]


def refuse_bad_download(file: BufferedReader, kind: type[Error] = Error) -> None:
    """For a file that has a fixed start, as an artefact does, and that has just been opened."""
    if found := _format_among(BAD_DOWNLOADS, file):
        raise kind(f"the file is {found.description}")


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
        return None if reader_of(path) in found.readers else f"the file is {found.description}"
    for name, data in sorted(external_data(path).items()):
        if _format_of(data) is LFS_POINTER:
            return f"its data file {name!r} is {LFS_POINTER.description}"
    return None


def _format_of(path: Path) -> Format | None:
    with suppress(OSError):
        if path.is_file():
            with open_for_reading(path) as file:
                return _format_among(FORMATS, file)
    return None


def _format_among(formats: Sequence[Format], file: BufferedReader) -> Format | None:
    start = file.peek(START_BYTES)[:START_BYTES]
    return next((x for x in formats if re.match(x.start, start, re.DOTALL)), None)
