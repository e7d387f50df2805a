"""What reads a model's file, and which other files hold its weights."""

import mmap
import os
import re
from contextlib import suppress
from pathlib import Path

from tenon._errors import ModelError
from tenon._files import open_for_reading
from tenon._frontends import front_end_of

# The readers that are no front end.
LANGUAGE, ONNX = "language", "onnx"

# How protobuf writes the entry that names a tensor's file: its key, then the length of its value.
LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")
# How a .tenon file does.
STORED = re.compile(rb'"([^"\n]+)"\s+at\b')


def reader_of(path: Path) -> str:
    """By its suffix. For ONNX, any that no other kind of model has will do."""
    return LANGUAGE if path.suffix == ".tenon" else front_end_of(path) or ONNX


def is_text(path: Path) -> bool:
    return reader_of(path) == LANGUAGE


def is_onnx(path: Path) -> bool:
    return reader_of(path) == ONNX


def external_data(model: Path) -> dict[str, Path]:
    """Where the importer finds each file of weights that the model names, less those it refuses.

    A search needs neither the onnx package nor a copy of them.
    """
    try:
        with open_for_reading(model) as file:
            data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    except (OSError, ValueError):
        # The importer will say what is wrong with it.
        return {}
    names = set(STORED.findall(data)) if is_text(model) else set()
    for found in LOCATION.finditer(data):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(found[1]))
        names.add(data[found.end() : found.end() + length])
    files = {}
    for name in names:
        # Only now, since the file may be an artefact, whose run maps no LLVM.
        from tenon._compiler import path_of_weights

        with suppress(ModelError):
            files[os.fsdecode(name)] = Path(os.fsdecode(path_of_weights(os.fsencode(model), name)))
    return {name: path for name, path in files.items() if path.is_file()}
