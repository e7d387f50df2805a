"""Reading and writing files."""

import mmap
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from tenon._errors import Error, concerning
from tenon._frontends import front_end_of

StrPath: TypeAlias = str | os.PathLike[str]

# How protobuf writes the entry that names a tensor's file: its key, then the length of its value.
LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?[\x00-\x7f])")
# How a .tenon file does.
STORED = re.compile(rb'"([^"\n]+)"\s+at\b')

_drafts: set[Path] = set()


def is_text(path: Path) -> bool:
    """Whether it names a module of Tenon's own language."""
    return path.suffix == ".tenon"


def is_onnx(path: Path) -> bool:
    """Any suffix that no other kind of model has will do."""
    return not is_text(path) and front_end_of(path) is None


def open_for_reading(path: StrPath) -> BinaryIO:
    """Does not wait for a writer if the path is a pipe."""
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


@contextmanager
def written_whole(path: StrPath, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once all of it is written."""
    target = Path(path).resolve()
    draft = target.parent / f".tenon-{secrets.token_hex(8)}"
    with concerning(f"cannot write {path}"):
        if target.exists() and not target.is_file():
            raise OSError("it is not a regular file")
        _drafts.add(draft)
        try:
            with os.fdopen(os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
            _drafts.remove(draft)


def discard_drafts() -> None:
    """For a process that is about to end in the middle of `written_whole`."""
    for draft in _drafts.copy():
        draft.unlink(missing_ok=True)


@contextmanager
def written_with_header(path: StrPath, header: str, mode: int = 0o666) -> Iterator[BinaryIO]:
    """The same, with a C header beside it."""
    if Path(path).suffix == ".h" or not Path(path).name:
        raise Error(f"cannot write {path}: name the library, as in model.so")
    with written_whole(Path(path).with_suffix(".h")) as beside, written_whole(path, mode) as file:
        beside.write(header.encode())
        yield file


def append_file(file: BinaryIO, descriptor: int) -> None:
    """Adds all of another file, whose position does not move."""
    file.flush()
    offset = 0
    while sent := os.sendfile(file.fileno(), descriptor, offset, 1 << 30):
        offset += sent


def external_data(model: Path) -> set[Path]:
    """The files of its weights. A search needs neither the onnx package nor a copy of them."""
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
