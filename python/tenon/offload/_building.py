"""Compiles the source of a back end's regions, and says how to link it."""

import os
import shutil
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from tenon import _compiler
from tenon._core.errors import Error
from tenon._core.files import StrPath, temporary_folder
from tenon._core.packaged import packaged_files
from tenon._executors.c_compiler import run_c_compiler
from tenon.offload._backend import Backend

# The files that a C compiler adds when it links a shared library.
SYSTEM_FILES = ("crtbeginS.o", "libm.so", "libc.so", "libgcc.a", "crtendS.o")
CPP_FILES = ("libstdc++.so", "libgcc_s.so.1")
HOST_FLAGS = ("-fPIC", "-fno-lto", "-fvisibility=hidden")


def build(backend: Backend, target: str, sources: Sequence[str]) -> tuple[bytes, list[bytes]]:
    """An object file, and the arguments that link it."""
    owner = _owner(backend.name)
    if backend.cuda:
        compiler = backend.compiler or [nvcc(), "-O2"]
        flags = _cuda_flags(target)
        arguments = [*_cuda_runtime(compiler[0]), *_system_files(owner, CPP_FILES + SYSTEM_FILES)]
    else:
        compiler = backend.compiler or ()
        flags = [*HOST_FLAGS, "-x", "c"]
        arguments = _system_files(owner, SYSTEM_FILES, compiler)
    code = _compile(backend.name, [backend.preamble, *sources], compiler, flags)
    return code, [*map(os.fsencode, _libraries(owner, backend.libraries) + arguments)]


def build_for_host(
    name: str, sources: Sequence[str], compiler: Sequence[str], libraries: Sequence[StrPath]
) -> tuple[bytes, list[bytes]]:
    """As `build`, for C++ that has no kernels of its own, and so needs no nvcc."""
    owner = _owner(name)
    code = _compile(name, sources, compiler, [*HOST_FLAGS, "-x", "c++"])
    system = _system_files(owner, CPP_FILES + SYSTEM_FILES, compiler)
    return code, [*map(os.fsencode, _libraries(owner, libraries) + system)]


def _owner(name: str) -> str:
    return f"the back end {name!r}"


def _compile(
    name: str, sources: Sequence[str], compiler: Sequence[str], flags: Sequence[str]
) -> bytes:
    header = (resources.files("tenon") / "_include" / "offload.h").read_text("utf-8")
    text = "\n".join([header, f'#line 1 "{name}.c"', *sources])
    with temporary_folder() as folder:
        output = folder / "regions.o"
        run_c_compiler(_owner(name), [*flags, "-c", "-", "-o", str(output)], text, compiler)
        return output.read_bytes()


def _libraries(owner: str, libraries: Sequence[StrPath]) -> list[str]:
    arguments = []
    for path in (Path(each).absolute() for each in libraries):
        if not path.is_file():
            raise Error(f"{owner} lacks its library {path}")
        arguments += [f"-L{path.parent}", f"-l:{path.name}"]
        if path.suffix != ".a":
            arguments.append(f"-rpath={path.parent}")
    return arguments


def nvcc() -> str:
    for path in [*packaged_files("nvidia-cuda-nvcc", "bin/nvcc"), shutil.which("nvcc")]:
        if path:
            return str(path)
    raise Error("a back end for CUDA needs nvcc: pip install 'tenon-compiler[cutlass]'")


def _cuda_flags(target: str) -> list[str]:
    """Asks for a cubin for each architecture, and PTX for later ones, as Tenon's kernels have."""
    numbers = _compiler.cuda_architectures_of(target)
    codes = [*((n, "sm") for n in numbers), (numbers[-1], "compute")]
    flags = [f"-gencode=arch=compute_{n},code={kind}_{n}" for n, kind in codes]
    return [*flags, "--threads=0", "-Xcompiler=-fPIC,-fvisibility=hidden", "-x", "cu"]


def _cuda_runtime(compiler: str) -> list[str]:
    toolkit = Path(shutil.which(compiler) or compiler).resolve().parent.parent
    return [f"-L{toolkit}/lib64", f"-L{toolkit}/lib", "-lcudart_static"]


def _system_files(owner: str, names: Sequence[str], compiler: Sequence[str] = ()) -> list[str]:
    paths = []
    for name in names:
        said = run_c_compiler(owner, [f"-print-file-name={name}"], "", compiler)
        found = Path(os.fsdecode(said.strip()))
        if not found.is_absolute():
            raise Error(f"the C compiler of {owner} has no {name}")
        paths.append(str(found.resolve()))
    return paths
