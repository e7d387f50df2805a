"""Finds the user's TensorRT: its Python module, its headers and its library."""

import importlib
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from tenon._core.errors import Error
from tenon._core.packaged import packaged_files

MAJOR = 11
INSTALL = "pip install 'tenon-compiler[tensorrt]'"
PACKAGES = ("tensorrt-cu13-libs", "tensorrt-cu12-libs")
LIBRARY = f"libnvinfer.so.{MAJOR}"


@dataclass(frozen=True)
class Sdk:
    module: ModuleType
    minor: int
    # The command that compiles C++ against the headers.
    compiler: list[str]
    library: Path


def find_sdk() -> Sdk:
    try:
        module = importlib.import_module("tensorrt")
    except (ImportError, OSError) as error:
        raise Error(
            f"the back end 'tensorrt' needs TensorRT {MAJOR} ({error}): {INSTALL}, and install its "
            "headers, with NVIDIA's package libnvinfer-headers-dev or in $TENSORRT_ROOT/include"
        ) from None
    major, minor, *_ = module.__version__.split(".")
    if int(major) != MAJOR:
        raise Error(
            f"the back end 'tensorrt' needs TensorRT {MAJOR}, not {module.__version__}: {INSTALL}"
        )
    compiler = [*shlex.split(os.environ.get("CXX") or "c++"), "-O2", "-std=c++17"]
    for folder in (_headers(), _cuda_headers()):
        # To name a folder that the compiler searches anyway would change the order of its search.
        flag = "-idirafter" if folder.is_relative_to("/usr/include") else "-isystem"
        compiler += [flag, str(folder)]
    return Sdk(module, int(minor), compiler, _library())


def _under(variable: str, name: str) -> list[Path]:
    return [Path(root) / name] if (root := os.environ.get(variable)) else []


def _first(paths: list[Path], what: str, remedy: str) -> Path:
    for path in paths:
        if path.is_file():
            return path
    raise Error(f"the back end 'tensorrt' needs {what}: {remedy}")


def _in_system(folder: str, name: str) -> list[Path]:
    return [Path(folder, f"{os.uname().machine}-linux-gnu", name), Path(folder, name)]


def _headers() -> Path:
    name = "NvInferRuntime.h"
    return _first(
        _under("TENSORRT_ROOT", f"include/{name}") or _in_system("/usr/include", name),
        "TensorRT's headers, which pip does not install",
        "install NVIDIA's package libnvinfer-headers-dev, or set TENSORRT_ROOT to the folder that "
        f"has include/{name}, such as an unpacked SDK or a checkout of NVIDIA/TensorRT",
    ).parent


def _cuda_headers() -> Path:
    name = "include/cuda_runtime_api.h"
    paths = [*packaged_files("nvidia-cuda-runtime", name), *_under("CUDA_HOME", name)]
    paths += [Path("/usr/local/cuda", name), Path("/usr", name)]
    # The header includes this one, which pip has in another package.
    paths = [path for path in paths if path.with_name("crt").is_dir()]
    return _first(paths, "the CUDA runtime's headers", f"{INSTALL}, or set CUDA_HOME").parent


def _library() -> Path:
    """pip's comes first, since the module that builds the engines has then loaded it."""
    paths = [path for package in PACKAGES for path in packaged_files(package, LIBRARY)]
    paths += [*_under("TENSORRT_ROOT", f"lib/{LIBRARY}"), *_in_system("/usr/lib", LIBRARY)]
    paths.append(Path("/usr/lib64", LIBRARY))
    return _first(paths, LIBRARY, f"{INSTALL}, or set TENSORRT_ROOT to the folder of its SDK")
