"""Back ends that write C, and those that Tenon has built in."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

from tenon._c_compiler import run_c_compiler
from tenon._errors import Error
from tenon._files import StrPath
from tenon._importing import imported
from tenon.offload._patterns import Pattern, checked
from tenon.offload._views import Reader, Region

if TYPE_CHECKING:
    from tenon import _compiler


# What a compiler adds when it links a shared library.
SYSTEM_FILES = ("crtbeginS.o", "libm.so", "libc.so", "libgcc.a", "crtendS.o")


@dataclass(frozen=True)
class Backend:
    """For `tenon.compile(..., offload=[backend])`.

    Args:
        name: An identifier in C.
        patterns: By name, in order of priority.
        emit: Gives the C that defines `const char* SYMBOL(TenonCall* call)` for a region.
        preamble: C that comes once, before all the regions.
        merges: Whether neighbouring composites share a region.
        binds_constants: Whether `emit` puts constants in its code. Otherwise they are inputs.
        compiler: The command that compiles C for the target. By default `$CC`, or `cc`, with `-O2`.
        libraries: The paths of static or shared libraries to link with.
    """

    __module__ = "tenon.offload"

    name: str
    patterns: Mapping[str, Pattern]
    emit: Callable[[Region], str]
    _: KW_ONLY
    preamble: str = ""
    merges: bool = True
    binds_constants: bool = False
    compiler: Sequence[str] | None = None
    libraries: Sequence[StrPath] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not isinstance(self.preamble, str):
            raise Error("a back end's name and preamble are strings")
        if not isinstance(self.patterns, Mapping) or {*map(type, self.patterns)} - {str}:
            raise Error("a back end's patterns are a dict by name")
        for pattern in self.patterns.values():
            checked(pattern)
        if not all(isinstance(x, list | tuple) for x in (self.compiler or (), self.libraries)):
            raise Error("a back end's compiler and libraries are lists")

    def _source(self, json: str, constants: Mapping[int, "_compiler.Module"]) -> str:
        source = self.emit(Reader(json, constants).region())
        if not isinstance(source, str):
            raise Error(f"the back end {self.name!r} must emit a str, not {type(source).__name__}")
        return source

    def _build(self, sources: Sequence[str]) -> tuple[bytes, list[bytes]]:
        """An object file, and the arguments that link it."""
        header = (resources.files("tenon") / "_include" / "offload.h").read_text("utf-8")
        text = "\n".join([header, f'#line 1 "{self.name}.c"', self.preamble, *sources])
        flags = ["-fPIC", "-fno-lto", "-fvisibility=hidden", "-c", "-x", "c", "-"]
        with tempfile.NamedTemporaryFile(suffix=".o") as output:
            self._run_compiler([*flags, "-o", output.name], text)
            code = Path(output.name).read_bytes()
        arguments = []
        for path in (Path(each).absolute() for each in self.libraries):
            if not path.is_file():
                raise Error(f"the back end {self.name!r} lacks its library {path}")
            arguments += [f"-L{path.parent}", f"-l:{path.name}"]
            if path.suffix != ".a":
                arguments.append(f"-rpath={path.parent}")
        for name in SYSTEM_FILES:
            found = Path(os.fsdecode(self._run_compiler([f"-print-file-name={name}"]).strip()))
            if not found.is_absolute():
                raise Error(f"the C compiler of the back end {self.name!r} has no {name}")
            arguments.append(str(found.resolve()))
        return code, [*map(os.fsencode, arguments)]

    def _run_compiler(self, flags: Sequence[str], text: str = "") -> bytes:
        return run_c_compiler(f"the back end {self.name!r}", flags, text, self.compiler)


def native_backends(choices: Sequence[str | Backend]) -> list["_compiler.Backend"]:
    if isinstance(choices, str | Backend):
        raise Error('offload takes a list of back ends, as in ["dnnl"]')
    return [_native(choice) for choice in choices]


def _native(choice: object) -> "_compiler.Backend":
    from tenon import _compiler

    if choice == "dnnl":
        return _compiler.Backend.dnnl()
    is_name = isinstance(choice, str) and ":" in choice
    backend = imported(str(choice), "the back end") if is_name else choice
    if not isinstance(backend, Backend):
        raise Error(
            f"{choice!r} is no back end: give 'dnnl', a tenon.offload.Backend, or 'MODULE:NAME'"
        )
    patterns = [(key, x._build(_compiler.Pattern)) for key, x in backend.patterns.items()]
    return _compiler.Backend.in_python(
        backend.name,
        patterns,
        backend._source,
        backend._build,
        bool(backend.merges),
        bool(backend.binds_constants),
    )
