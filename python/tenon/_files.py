"""Reading and writing files."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from tenon._errors import concerning
from tenon._frontends import front_end_of

StrPath: TypeAlias = str | os.PathLike[str]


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
        try:
            with os.fdopen(os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
