"""Builds the runtime from its source, with a sanitizer, in place of the one in a static library."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[3]
INCLUDES = [f"-I{ROOT / name}" for name in (".", "include", "third_party/dlpack/include")]
RUNTIME_FLAGS = ["-std=c++20", "-O1", "-g", "-fno-strict-aliasing", *INCLUDES]


def runtime_objects(folder, *flags):
    sources = sorted((ROOT / "runtime").glob("*.cpp"))
    own = ["-ffreestanding", "-fno-exceptions", "-c"]
    subprocess.run(["clang++-22", *RUNTIME_FLAGS, *own, *flags, *sources], cwd=folder, check=True)
    return [folder / f"{source.stem}.o" for source in sources]


def without_runtime(model, name, folder):
    """Writes the model's header, and a library whose calls of the runtime go to any other."""
    library = folder / f"{name}.a"
    model.save(library)
    symbols = subprocess.check_output(["nm", "-gj", "--defined-only", library], text=True).split()
    inner = (x for x in symbols if x.startswith(f"{name}.tenon_"))
    own = [x.removeprefix(f"{name}.") for x in inner]
    assert "tenon_launch" in own
    changes = (
        flag for x in own for flag in (f"--redefine-sym={name}.{x}={x}", f"--weaken-symbol={x}")
    )
    subprocess.run(["objcopy", *changes, library], check=True)
    return library
