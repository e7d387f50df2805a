"""How a program is built for each system and started here, and a way to run any model on one."""

import dataclasses
import functools
import io
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import tenon
from support.models import dense_model
from support.targets import QEMU_ARM

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
ARM_COMPILER = ["clang-22", "--target=aarch64-linux-gnu", "-fuse-ld=lld"]
ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu/lib")
DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}


def conda_package(*names):
    script = HERE.parents[2] / "scripts/conda-package"
    return Path(subprocess.check_output([script, *names], text=True).strip())


@functools.cache
def sysroot(glibc):
    return conda_package(f"sysroot_linux-64={glibc}") / "x86_64-conda-linux-gnu/sysroot"


def under_glibc(version, *other_folders):
    """Starts a program with an old glibc, in which it must find every name at once."""
    folder = sysroot(version) / "lib64"
    loader = [folder / "ld-linux-x86-64.so.2", "--library-path"]
    return ["/usr/bin/env", "LD_BIND_NOW=1", *loader, ":".join(map(str, [folder, *other_folders]))]


@dataclasses.dataclass(frozen=True)
class Linux:
    target: str = "host"
    emulator: tuple = ()
    suffix = ".so"
    platform = "linux"

    @property
    def options(self):
        return {"target": self.target, "platform": self.platform}

    def compiler(self):
        return ARM_COMPILER if self.target.startswith("aarch64") else ["gcc"]

    def launcher(self):
        return self.emulator

    def build(self, folder, *arguments):
        command = [*self.compiler(), "-I.", *arguments, "-o", "program.exe"]
        subprocess.run(command, cwd=folder, check=True)

    def start(self, folder, *arguments, **keywords):
        command = [*self.launcher(), "./program.exe", *map(str, arguments)]
        return subprocess.run(command, cwd=folder, capture_output=True, **keywords)

    def driver(self):
        return _driver(dataclasses.replace(self, emulator=()))


class Musl(Linux):
    def compiler(self):
        return ["musl-gcc"]


class OldGlibc(Linux):
    def compiler(self):
        root = sysroot("2.17")
        starts = [root / f"usr/lib64/crt{x}.o" for x in "1in"]
        flags = [f"--sysroot={root}", f"-L{root}/usr/lib64", "-Wl,--allow-shlib-undefined"]
        return ["clang-22", "-fuse-ld=lld", "-nostdlib", "-no-pie", *flags, *starts, "-lc"]

    def launcher(self):
        return under_glibc("2.17")


class Windows(Linux):
    suffix = ".dll"
    platform = "windows"

    def compiler(self):
        return ["x86_64-w64-mingw32-gcc-win32"]

    def launcher(self):
        return _wine()


class Android(Linux):
    """Debian has no bionic, so glibc stands in for it, under its names and with 16 KiB pages."""

    platform = "android"

    def compiler(self):
        return [*ARM_COMPILER, "-Wl,--allow-shlib-undefined"]

    def start(self, folder, *arguments, **keywords):
        for name in ("libc.so", "libm.so"):
            if not Path(folder, name).exists():
                Path(folder, name).symlink_to(ARM_LIBRARIES / f"{name}.6")
        return super().start(folder, *arguments, **keywords)

    def launcher(self):
        return [*QEMU_ARM, "max", "-p", "16384", "-E", "LD_LIBRARY_PATH=.", "-E", "LD_BIND_NOW=1"]


class Node(Linux):
    suffix = ".wasm"

    @property
    def options(self):
        return {"target": self.target}

    def driver(self):
        return b""

    def start(self, folder, *arguments, **keywords):
        command = ["node", HERE / "driver.mjs", *map(str, arguments)]
        return subprocess.run(command, cwd=folder, capture_output=True, **keywords)


C_SYSTEMS = {
    "glibc-2.17": OldGlibc(),
    "musl": Musl(),
    "windows": Windows("x86-64-v2,x86-64-v3"),
    "android": Android("aarch64,aarch64+dotprod"),
}
SYSTEMS = C_SYSTEMS | {"wasm": Node("wasm"), "wasm+threads": Node("wasm+threads")}


@functools.cache
def _wine():
    """Making a prefix takes 20 seconds, so it is kept. Its server waits for the next program."""
    prefix = CACHE / "tenon-wine"
    prefix.mkdir(parents=True, exist_ok=True)
    wine = ["env", f"WINEPREFIX={prefix}", "WINEDEBUG=-all", "WINEDLLOVERRIDES=mscoree,mshtml="]
    # The server and its services would otherwise inherit the pipes of the first program.
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    subprocess.run([*wine, "wineserver", "--persistent=120"], **quiet)
    subprocess.run(["flock", "--close", prefix, *wine, "wine", "wineboot"], check=True, **quiet)
    return [*wine, "wine"]


@functools.cache
def _driver(system):
    """The program, which runs whatever library of the name `model` lies in its working folder."""
    with tempfile.TemporaryDirectory() as folder:
        library = f"./model{system.suffix}"
        tenon.compile(dense_model(1, 1, 1), **system.options).save(Path(folder, library))
        system.build(folder, "-DTENON_PLAIN_NAMES", HERE / "driver.c", library)
        return Path(folder, "program.exe").read_bytes()


def drive(compiled, samples, system, threads=0):
    """Runs a model in a process of its own. By default it has a thread for each CPU."""
    sent = io.BytesIO()
    for inputs in samples:
        for x in (inputs[info.name] for info in compiled.inputs):
            header = [DLPACK_CODES[x.dtype.kind], x.dtype.itemsize, x.ndim, *x.shape]
            sent.write(np.int64(header).tobytes() + x.tobytes())
    counts = map(len, (samples, compiled.inputs, compiled.outputs))
    with tempfile.TemporaryDirectory() as folder:
        compiled.save(Path(folder, f"model{system.suffix}"))
        program = Path(folder, "program.exe")
        program.write_bytes(system.driver())
        program.chmod(0o700)
        done = system.start(folder, *counts, threads, input=sent.getvalue())
    if done.returncode != 0:
        raise RuntimeError(f"status {done.returncode}: {done.stderr.decode()}")
    received = io.BytesIO(done.stdout)

    def take(dtype, count):
        return np.frombuffer(received.read(np.dtype(dtype).itemsize * count), dtype)

    def tensor(dtype):
        shape = take(np.int64, take(np.int64, 1)[0])
        return take(dtype, shape.prod()).reshape(shape)

    return [[tensor(info.dtype) for info in compiled.outputs] for _ in samples]
