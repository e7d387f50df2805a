"""The compile cache: artefacts, and short notes about models, in one private folder.

An entry is a file that is named for its key. It is written whole and never changed, and is checked
whenever it is read. The cache only saves time, so a fault in it leads to compiling again.
"""

import fcntl
import functools
import hashlib
import importlib.util
import itertools
import json
import logging
import os
import re
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tenon._core.errors import Error
from tenon._core.files import open_for_reading, written_whole
from tenon._runtime.artefact import Artefact
from tenon._runtime.machines import HERE
from tenon._runtime.model import open_artefact

T = TypeVar("T")

DEFAULT_GIGABYTES = 10
ENTRY = re.compile(r"[0-9a-f]{64}\.(so|json)")
PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700


@dataclass(frozen=True)
class Entry:
    path: Path
    size: int
    # In seconds since 1970.
    last_use: float


def folder() -> Path:
    if named := os.environ.get("TENON_CACHE"):
        return Path(named).absolute()
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache"), "tenon")  # noqa: PTH111


def most_bytes() -> int:
    given = os.environ.get("TENON_CACHE_GB") or str(DEFAULT_GIGABYTES)
    if not re.fullmatch(r"\d{1,9}(\.\d*)?|\.\d+", given, re.ASCII):
        raise Error(f"TENON_CACHE_GB must be a number of gigabytes, not {given!r}")
    return int(float(given) * 1e9)


def entries() -> list[Entry]:
    """The least recently used comes first. Files of any other name are never touched."""
    found = []
    for path in folder().glob("*"):
        # Another process may have just removed it.
        with suppress(FileNotFoundError):
            if ENTRY.fullmatch(path.name):
                status = path.lstat()
                found.append(Entry(path, status.st_size, status.st_atime))
    return sorted(found, key=lambda entry: entry.last_use)


def shrink_to(size: int) -> None:
    """Removes the oldest entries. A process that has loaded one keeps it."""
    kept = entries()
    excess = sum(entry.size for entry in kept) - size
    for entry in kept:
        if excess > 0 or size == 0:
            entry.path.unlink(missing_ok=True)
            excess -= entry.size


def digest(*pieces: Any) -> str:
    """Takes bytes, or arrays that are contiguous."""
    hasher = hashlib.sha256()
    for piece in pieces:
        hasher.update(piece)
    return hasher.hexdigest()


def digest_of_file(path: Path) -> str | None:
    """None if it is not a file that can be read. The compiler then says so."""
    with suppress(OSError, ValueError), open_for_reading(path) as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return hashlib.file_digest(file, "sha256").hexdigest()
    return None


class Files:
    """Files that a compilation will read, with the digests that go into its key."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._stamps = {path: _stamp(path) for path in paths}
        self.digests = [*map(digest_of_file, paths)]

    def unchanged_after(self, build: Callable[[], T]) -> T:
        """Refuses a result that the key may not describe."""
        result = build()
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise Error(f"{path} has changed since the model was opened; open it again")
        return result


def _stamp(path: Path) -> object:
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def key_of(*parts: object) -> str:
    """The parts are JSON's types. The key also covers this build of Tenon, and this processor."""
    return digest(json.dumps([_surroundings(), parts]).encode())


def artefact(key: str | None, threads: int, build: Callable[[], Artefact]) -> Artefact:
    """Opens the entry, or builds it. With no key, it only builds."""
    if key is None or (place := _usable_folder()) is None:
        return build()
    path = place / f"{key}.so"
    if found := _read_artefact(path, threads):
        return found
    with _turn(place, key):
        if found := _read_artefact(path, threads):
            return found
        built = build()
        _store(path, built.size, built.contents())
        return built


def read_note(key: str | None) -> Any:
    """None if there is no such note."""
    if key is None or (place := _usable_folder()) is None:
        return None
    path = place / f"{key}.json"
    with suppress(OSError):
        if _is_sound(path):
            checksum, _, text = path.read_bytes().partition(b"\n")
            if checksum == digest(key.encode(), text).encode():
                return json.loads(text)
    return None


def write_note(key: str | None, value: object) -> None:
    if key is not None and (place := _usable_folder()) is not None:
        text = json.dumps(value).encode()
        contents = digest(key.encode(), text).encode() + b"\n" + text
        _store(place / f"{key}.json", len(contents), [contents])


@functools.cache
def _surroundings() -> str:
    """Tenon's files count by their sizes and times, as a compiler does for ccache."""
    compiler = importlib.util.find_spec("tenon._compiler")
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    files += [Path(compiler.origin)] if compiler and compiler.origin else []
    build = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    with Path("/proc/cpuinfo").open() as lines:
        first = itertools.takewhile(str.strip, lines)
        names = ("vendor_id", "cpu family", "model", "flags", "cache size", "Features", "CPU ")
        processor = [line for line in first if line.startswith(names)]
    return digest(json.dumps([build, processor]).encode())


@functools.cache
def _warn_once(message: str) -> None:
    logging.getLogger("tenon").warning(message)


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _usable_folder() -> Path | None:
    """Whoever can write to the folder could make this process run their code."""
    if not most_bytes():
        return None
    place = folder()
    try:
        place.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
        if _is_private(place.stat()):
            return place
        cause = "others can write to it"
    except OSError as error:
        cause = error.strerror or str(error)
    _warn_once(f"the cache {place} is not used: {cause}; set TENON_CACHE to a private folder")
    return None


def _is_sound(path: Path) -> bool:
    """Whether the entry is this user's own file. If so, it counts as used now."""
    status = path.lstat()
    if not stat.S_ISREG(status.st_mode) or not _is_private(status):
        return False
    with suppress(OSError):
        os.utime(path, ns=(time.time_ns(), status.st_mtime_ns))
    return True


def _read_artefact(path: Path, threads: int) -> Artefact | None:
    with suppress(Error, OSError):
        if _is_sound(path):
            return open_artefact(path, threads, HERE, verify=True, may_be_language=True)
    return None


@contextmanager
def _turn(place: Path, key: str) -> Iterator[None]:
    """Makes processes that want one entry wait for the first. Each key locks a byte of one file."""
    with ExitStack() as stack:
        with suppress(OSError):
            flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
            descriptor = os.open(place / "lock", flags, PRIVATE_FILE)
            stack.callback(os.close, descriptor)
            fcntl.lockf(descriptor, fcntl.LOCK_EX, 1, int(key[:12], 16))
        yield


def _store(path: Path, size: int, pieces: Iterable[bytes]) -> None:
    if size > most_bytes():
        return
    try:
        shrink_to(most_bytes() - size)
        # What is there is unsound, and may be a link, which a write would follow.
        path.unlink(missing_ok=True)
        with written_whole(path, PRIVATE_FILE) as file:
            file.writelines(pieces)
        # Others may have stored entries meanwhile.
        shrink_to(most_bytes())
    except (Error, OSError) as error:
        cause = str(error).rpartition(": ")[2]
        _warn_once(f"nothing is stored in the cache {path.parent}: {cause}")
