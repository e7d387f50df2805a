"""Plants miscompilations in a copy of the last commit, one by one, and fuzzes until each is seen.

It exits with 1 if one is missed. Run it as `PYTHONPATH=tests/python python -m fuzz.plant FOLDER`.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import nanobind

from tenon import _loader

ROOT = Path(__file__).parents[3]
SEEDS = "0:3000"


@dataclass(frozen=True)
class Fault:
    what: str
    file: str
    right: str
    wrong: str


FAULTS = [
    Fault(
        "Folding a batch norm drops the convolution's bias",
        "src/passes/batch_norms.cpp",
        "operands.size() > 2 ?",
        "operands.size() > 3 ?",
    ),
    Fault(
        "Fusion takes any read of a result for a read in its own order",
        "src/kernel/fuse.cpp",
        "stays_in_row(access) : access.operand(0) == first.position;",
        "stays_in_row(access) : true;",
    ),
    Fault(
        "A buffer is reused while one other holder shares it",
        "runtime/heap.cpp",
        "buffer.owner->holders == 1",
        "buffer.owner->holders <= 2",
    ),
    Fault(
        "The VM's remainder takes the sign of the dividend",
        "runtime/vm.cpp",
        "return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;",
        "return rest;",
    ),
    Fault(
        "Native code compares integers as unsigned",
        "src/codegen/llvm/host_program.cpp",
        "case Opcode::Less: return ir_.CreateICmpSLT(",
        "case Opcode::Less: return ir_.CreateICmpULT(",
    ),
]


def run(*command, **keywords):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **keywords).stdout


def prepare(copy):
    """Configures it as `scripts/setup` does, so that ccache has its objects."""
    copy.mkdir(parents=True, exist_ok=True)
    run("tar", "-xm", input=run("git", "archive", "HEAD", cwd=ROOT), cwd=copy)
    settings = {
        "CMAKE_BUILD_TYPE": "Release",
        "TENON_DEVELOPMENT": "ON",
        "Python_EXECUTABLE": sys.executable,
        "nanobind_DIR": nanobind.cmake_dir(),
    }
    run("cmake", "-GNinja", "-Bbuild", *(f"-D{k}={v}" for k, v in settings.items()), cwd=copy)
    shutil.copy(_loader.__file__, copy / "python/tenon")


def fuzz(copy, out):
    """Rebuilds the copy, and gives what the fuzzer prints up to its first finding."""
    run("cmake", "--build", "build", "--target", "_compiler", cwd=copy)
    shutil.copy(next(copy.glob("build/_compiler.*.so")), copy / "python/tenon")
    paths = [copy / "python", *sys.path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    # Without -S, the editable installation would be imported instead.
    command = [sys.executable, "-S", "-m", "fuzz", "--seeds", SEEDS, "--findings=1", "--out", out]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True).stdout


def is_caught(fault, copy, out):
    source = copy / fault.file
    text = source.read_text()
    if text.count(fault.right) != 1:
        sys.exit(f"{fault.file} must hold {fault.right!r} once")
    source.write_text(text.replace(fault.right, fault.wrong))
    try:
        found = re.search(r"^seed (\d+), (.*?): (.*)\n  (.*)", fuzz(copy, out), re.MULTILINE)
    finally:
        source.write_text(text)
    if not found:
        print(f"{fault.what}: missed by seeds {SEEDS}", flush=True)
        return False
    seed, blamed, symptom, path = found.groups()
    lines = [line for line in Path(path).read_text().splitlines() if line and line[0] != "#"]
    print(f"{fault.what}: seed {seed}, {blamed}, {len(lines)} lines in {path}")
    print(f"  {symptom[:100]}", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser("python -m fuzz.plant", description=__doc__)
    parser.add_argument("folder", type=Path, help="for the copy and the shrunk programs")
    folder = parser.parse_args().folder.resolve()
    prepare(folder / "copy")
    caught = [is_caught(f, folder / "copy", folder / f"fault_{i}") for i, f in enumerate(FAULTS)]
    return not all(caught)


if __name__ == "__main__":
    sys.exit(main())
