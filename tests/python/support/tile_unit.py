"""Runs programs that use Intel's AMX on any x86-64-v3 CPU, under the library in `tile_emulator/`.

On a CPU that has AMX the same calls use the hardware. Values are then tested as they are anywhere,
and the permission can be refused, but no instruction is counted.
"""

import atexit
import dataclasses
import functools
import shutil
import struct
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.processes import python_command

TARGET = "x86-64-v3+amx"
HAS_HARDWARE = "amx_tile" in Path("/proc/cpuinfo").read_text().split()
# The status of a process that the emulator ends because hardware would fault.
FAULT_STATUS = 70

needs_emulation = pytest.mark.skipif(
    HAS_HARDWARE, reason="this CPU has AMX, so no tile instruction traps to the emulator"
)


@dataclasses.dataclass(frozen=True)
class Counts:
    """Totals over all threads and child processes, in the order of `Counter` in counts.h."""

    permission_requests: int = 0
    configurations: int = 0
    releases: int = 0
    loads: int = 0
    stores: int = 0
    products: int = 0
    # Each product adds its configured rows times columns times depth, zeros included.
    multiply_adds: int = 0
    # The rows, loaded or stored, that lie in two cache lines of 64 bytes.
    straddling_rows: int = 0


_COUNTS_FILE = struct.Struct(f"{len(dataclasses.fields(Counts))}q")


@dataclasses.dataclass(frozen=True)
class Finished:
    status: int
    stdout: bytes
    stderr: str
    counts: Counts


@functools.cache
def _library():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    library = Path(folder, "tile_emulator.so")
    sources = sorted(Path(__file__).with_name("tile_emulator").glob("*.cpp"))
    flags = ["-std=c++20", "-O2", "-march=x86-64-v3", "-Wall", "-Wextra", "-Werror"]
    # The library brings no C++ runtime into the program, and exports only what it replaces.
    linking = ["-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-nostdlib++"]
    subprocess.run(["clang++-22", *flags, *linking, *sources, "-o", library], check=True)
    return library


def is_emulated(target):
    """Whether any level of the target is x86-64-v3 with AMX."""
    levels = (level.split("+") for level in target.split(","))
    return any(base == "x86-64-v3" and "amx" in options for base, *options in levels)


def emulator(refuse=False):
    """The words to put before a command. With `refuse`, it gets no permission to use tiles."""
    return ["env", f"LD_PRELOAD={_library()}", *(["TILE_EMULATOR_REFUSE=1"] if refuse else [])]


@contextmanager
def counting(refuse=False):
    """Gives the words to put before commands, and a function that reads their `Counts` so far."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "counts")
        file.write_bytes(bytes(_COUNTS_FILE.size))
        words = [*emulator(refuse), f"TILE_EMULATOR_COUNTS={file}"]
        yield words, lambda: Counts(*_COUNTS_FILE.unpack(file.read_bytes()))


def run(*command, refuse=False, stdin=b""):
    """Runs a command under the emulator. It is for the caller to check the status."""
    with counting(refuse) as (words, read_counts):
        done = subprocess.run([*words, *map(str, command)], input=stdin, capture_output=True)
        return Finished(done.returncode, done.stdout, done.stderr.decode(), read_counts())


def run_python(code, *arguments, refuse=False):
    """As `processes.run_alone`, the code has the tests' builders of models, and must succeed."""
    done = run(*python_command(code, *arguments), refuse=refuse)
    assert done.status == 0, (done.status, done.stderr)
    return done


def run_tenon(*arguments, refuse=False):
    """Runs the `tenon` command. It is for the caller to check the status."""
    return run(Path(sys.executable).with_name("tenon"), *arguments, refuse=refuse)
