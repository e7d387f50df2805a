"""Keeps a command from writing over a file that it needs."""

import mmap
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tenon._errors import Error
from tenon._files import is_text, open_for_reading

# How protobuf writes the entry that names a tensor's file: its key, then the length of its value.
LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")
# How a .tenon file does.
STORED = re.compile(rb'"([^"\n]+)"\s+at\b')


def refuse_overwriting(outputs: Sequence[Path], model: Path, sources: Sequence[Path]) -> None:
    """The command reads `sources`, the model, and the files that hold the model's weights."""
    read = {os.path.realpath(path) for path in (model, *sources)}
    if any(os.access(output, os.F_OK) for output in outputs):
        read.update(os.path.realpath(path) for path in _external_data(model))
    written = set()
    for output in outputs:
        place = os.path.realpath(output)
        if place in read:
            raise Error(f"cannot write {output}: the command reads that file")
        if place in written:
            raise Error(f"cannot write {output}: two of the command's outputs have that name")
        written.add(place)


def _external_data(model: Path) -> set[Path]:
    """By a search, which needs neither the onnx package nor a copy of the weights."""
    try:
        with open_for_reading(model) as file:
            data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    except (OSError, ValueError):
        # The importer will say what is wrong with it.
        return set()
    names = set(STORED.findall(data)) if is_text(model) else set()
    for found in LOCATION.finditer(data):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(found[1]))
        names.add(data[found.end() : found.end() + length])
    return {model.parent / os.fsdecode(name) for name in names if b"\0" not in name}
