"""Starts the runner under a command or over SSH, and carries bytes to and from it."""

import contextlib
import io
import os
import shlex
import signal
import struct
import subprocess
import tempfile
import weakref
from typing import IO, NoReturn, cast

from tenon import _loader
from tenon._core.errors import Error, error_context
from tenon._core.files import temporary_folder

GREETING = b"tenon-runner\n"
# A link that has gone silent is given up after 15 seconds.
SSH = ["ssh", "-T", "-o", "ServerAliveInterval=5", "-o", "ServerAliveCountMax=3"]
SSH_FAILURE = 255
# Nothing follows the runner until it has greeted, since `head` may read more than it writes.
ON_THE_BOARD = (
    '[ "$(uname -m)" = {architecture} ] || {{ echo "the model was compiled for {architecture}, '
    'but this machine is $(uname -m): give it as the target" >&2; exit 1; }}; '
    'f=$(mktemp) || exit; clean() {{ rm -f "$f"; }}; trap clean EXIT; trap exit HUP INT PIPE TERM; '
    # The runner names glibc's loader, so musl's is started by hand.
    "l=/lib/ld-musl-{architecture}.so.1; [ -e {loader} ] && l=; "
    'head -c {size} > "$f" && chmod 700 "$f" && $l "$f"'
)
GLIBC_LOADERS = {"x86_64": "/lib64/ld-linux-x86-64.so.2", "aarch64": "/lib/ld-linux-aarch64.so.1"}
SECONDS_TO_END = 2


class Unreachable(Error):
    """The runner cannot be started, or the link to it has been lost."""


def command_of(place: str) -> list[str]:
    if place.startswith("ssh://") and place != "ssh://":
        return [*SSH, "--", place]
    if not place.startswith("exec:"):
        raise Error(f"there is no runner {place!r}; give local, exec:COMMAND or ssh://HOST")
    try:
        return shlex.split(place.removeprefix("exec:"))
    except ValueError as error:
        raise Error(f"cannot read the runner {place!r}: {error}") from None


class Link:
    """The streams to and from one runner. A number is an int64, and a blob follows its length."""

    def __init__(self, place: str, architecture: str) -> None:
        self._place, self._is_ssh = place, place.startswith("ssh://")
        self._has_greeted = False
        program = _loader.runner_for(architecture)
        with error_context(f"cannot start {place}", Unreachable), temporary_folder() as folder:
            path = folder / "tenon-runner"
            path.write_bytes(program)
            path.chmod(0o700)
            script = ON_THE_BOARD.format(
                architecture=architecture, loader=GLIBC_LOADERS[architecture], size=len(program)
            )
            last = shlex.join(["sh", "-c", script]) if self._is_ssh else str(path)
            self._start([*command_of(place), last])
            # A command that fails will have said why.
            with contextlib.suppress(BrokenPipeError):
                self._requests.write(program if self._is_ssh else b"")
                self._requests.flush()
            # A login script may print something first.
            self._has_greeted = GREETING in self._answers
        if not self._has_greeted:
            self._fail()
        self.cpu_count = self.number()

    def _start(self, command: list[str]) -> None:
        pipe = subprocess.PIPE
        with tempfile.TemporaryFile() as errors:
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors)
            self._errors = os.fdopen(os.dup(errors.fileno()), "rb")
        self._requests = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)
        self.close = weakref.finalize(self, _close, self._process, self._errors, os.getpid())

    def send(self, *parts: int | bytes | memoryview, bare: bytes = b"") -> None:
        """`bare` follows the parts, with no length."""
        try:
            for part in parts:
                self._requests.write(
                    struct.pack("<q", part if isinstance(part, int) else len(part))
                )
                if not isinstance(part, int):
                    self._requests.write(part)
            self._requests.write(bare)
            self._requests.flush()
        except BrokenPipeError:
            self._fail()

    def number(self) -> int:
        return int.from_bytes(self._read(8), "little", signed=True)

    def blob(self) -> bytes:
        return self._read(self.number())

    def _read(self, size: int) -> bytes:
        data = self._answers.read(size)
        if len(data) < size:
            self._fail()
        return data

    def _fail(self) -> NoReturn:
        status = _end(self._process)
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip().splitlines()[-3:]
        self.close()
        ending = signal.strsignal(-status) if status < 0 else f"it ended with status {status}"
        reason = " ".join(said) or ending
        if not self._has_greeted:
            raise Unreachable(f"cannot start {self._place}: {reason}")
        if self._is_ssh and (status == SSH_FAILURE or status < 0):
            raise Unreachable(f"lost the link to {self._place}: {reason}")
        raise Error(f"the runner {self._place} has stopped: {reason}")


def _end(process: subprocess.Popen[bytes]) -> int:
    """The runner ends when its input does. What is still in the buffer is dropped."""
    for stream in (process.stdin, process.stdout):
        cast(io.BufferedWriter, stream).raw.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        return process.wait(SECONDS_TO_END)
    process.kill()
    return process.wait()


def _close(process: subprocess.Popen[bytes], errors: IO[bytes], owner: int) -> None:
    if os.getpid() == owner:
        _end(process)
        errors.close()
