"""Runs artefacts on a runner. `runtime/runner/main.cpp` is the other side, and has the protocol."""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tenon import _loader
from tenon._core.arrays import Array
from tenon._core.errors import Error, InputError
from tenon._runtime.link import Link, Unreachable, command_of
from tenon._runtime.machines import HERE, Library, Machine, TypeCodes

LOAD, RUN, UNLOAD = range(3)
BAD_INPUT = 1
SAME_INPUTS = -1
PIECE_BYTES = 1 << 20


def machine_named(runner: str) -> Machine:
    return HERE if runner == "local" else Remote(runner)


class Remote:
    """A machine that a runner serves. The runner starts on first use, and takes one request at a
    time."""

    def __init__(self, place: str) -> None:
        command_of(place)
        self._place = place
        self._link: Link | None = None
        self._process = 0
        self._lock = threading.Lock()
        # A finaliser may run in the middle of a request, so unloading waits for the next one.
        self.unused_handles: list[int] = []
        self.nanoseconds = 0

    def load(self, library: Library) -> "_RemoteCode":
        return _RemoteCode(self, library)

    def cpu_count(self, architecture: str) -> int:
        with self.talking(architecture) as link:
            return link.cpu_count

    def clock(self) -> float:
        """Counts only the time within runs, and not that on the link."""
        return self.nanoseconds / 1e9

    @contextmanager
    def talking(self, architecture: str) -> Iterator[Link]:
        with self._lock:
            if self._link is None:
                self._link, self._process = Link(self._place, architecture), os.getpid()
            if not self._link.close.alive or self._process != os.getpid():
                raise Unreachable(f"the link to {self._place} is closed: load the model again")
            try:
                while self.unused_handles:
                    self._link.send(UNLOAD, self.unused_handles.pop())
                yield self._link
            except Error:
                raise
            except BaseException:
                # The two sides are out of step.
                self._link.close()
                raise


class _RemoteCode:
    def __init__(self, machine: Remote, library: Library) -> None:
        self._machine, self._library = machine, library
        file = library.file
        with machine.talking(library.architecture) as link:
            link.send(LOAD, library.threads, library.prefix.encode(), file.size)
            for offset in range(0, file.size, PIECE_BYTES):
                link.send(bare=file.read(offset, min(PIECE_BYTES, file.size - offset)))
            _check(link)
            self._handle = link.number()
        weakref.finalize(self, machine.unused_handles.append, self._handle)
        self._last_inputs: list[int | bytes] = []
        self._events = b""

    def run(
        self, function: int, inputs: Sequence[Array], codes: TypeCodes, count: int, _: object
    ) -> list[Array]:
        """An output's elements come as unsigned integers."""
        name = self._library.functions[function]
        parts: list[int | bytes] = [len(inputs)]
        for array, code in zip(inputs, codes, strict=True):
            own = _loader.type_code(array.dtype.name) if code is None else code
            shape = np.array(array.shape, np.int64).tobytes()
            parts += [own, 8 * array.itemsize, array.ndim, shape, array.tobytes()]
        with self._machine.talking(self._library.architecture) as link:
            link.send(RUN, self._handle, f"run_{name}".encode() if name else b"run", count)
            link.send(*([SAME_INPUTS] if parts == self._last_inputs else parts))
            self._last_inputs = parts
            _check(link)
            self._machine.nanoseconds += max(link.number(), 1)
            self._events = link.blob()
            return [_output(link) for _ in range(count)]

    def events(self) -> bytes:
        return self._events


def _check(link: Link) -> None:
    if status := link.number():
        raise (InputError if status == BAD_INPUT else Error)(link.blob().decode(errors="replace"))


def _output(link: Link) -> Array:
    width, shape = link.number(), np.frombuffer(link.blob(), np.int64)
    return np.frombuffer(link.blob(), f"u{width}").reshape(shape).copy()
