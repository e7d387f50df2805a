"""Builds the runtime from its source, with a sanitizer, in place of the one in a static library."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[3]
INCLUDES = [f"-I{ROOT / name}" for name in (".", "include", "third_party/dlpack/include")]
RUNTIME_FLAGS = ["-std=c++20", "-O1", "-g", "-fno-strict-aliasing", *INCLUDES]


def runtime_objects(folder, *flags):
    sources = [
        x for part in ("", "linux", "session") for x in (ROOT / "runtime" / part).glob("*.cpp")
    ]
    own = ["-ffreestanding", "-fno-exceptions", "-c"]
    subprocess.run(["clang++-22", *RUNTIME_FLAGS, *own, *flags, *sources], cwd=folder, check=True)
    return [folder / f"{source.stem}.o" for source in sources]


def without_runtime(model, name, folder):
    """Writes the model's header, and a library whose calls of the runtime go to any other."""
    library = folder / f"{name}.a"
    model.save(library)
    symbols = subprocess.check_output(["nm", "-gj", "--defined-only", library], text=True).split()
    own = {x: x.partition(".")[2] for x in symbols if re.fullmatch(rf"{name}_\w+\.tenon_\w+", x)}
    assert "tenon_launch" in own.values()
    changes = [f"--redefine-sym={old}={new}" for old, new in own.items()]
    changes += [f"--weaken-symbol={new}" for new in own.values()]
    subprocess.run(["objcopy", *changes, library], check=True)
    return library
