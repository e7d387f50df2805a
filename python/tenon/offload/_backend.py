"""A user's back end, which writes C for the parts of a graph that it matches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from tenon._core.arrays import Array, Raw, as_array, to_raw
from tenon._core.errors import Error
from tenon._core.files import StrPath
from tenon.offload._patterns import Pattern, checked
from tenon.offload._views import Reader, Region

if TYPE_CHECKING:
    from tenon import _compiler


@dataclass(frozen=True)
class Backend:
    """A back end to pass as `tenon.compile(..., offload=[backend])`.

    Args:
        name: An identifier in C.
        patterns: By name, in order of priority.
        emit: Gives the C that defines `const char* SYMBOL(TenonCall* call)` for a region. It may
            give a pair: that, and a list of arrays that are passed before the region's inputs.
        preamble: C that comes once, before all the regions.
        merges: Whether neighbouring composites share a region.
        binds_constants: Whether `emit` puts constants in its code. Otherwise they are inputs.
        compiler: The command that compiles C for the target. By default `$CC`, or `cc`, with `-O2`.
        libraries: The paths of static or shared libraries to link with.
        cuda: Whether it is for the target `cuda`, and writes CUDA C++ for nvcc.
    """

    __module__ = "tenon.offload"

    name: str
    patterns: Mapping[str, Pattern]
    emit: Callable[[Region], str | tuple[str, Sequence[Array]]]
    _: KW_ONLY
    preamble: str = ""
    merges: bool = True
    binds_constants: bool = False
    compiler: Sequence[str] | None = None
    libraries: Sequence[StrPath] = ()
    cuda: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not isinstance(self.preamble, str):
            raise Error("a back end's name and preamble are strings")
        if not isinstance(self.patterns, Mapping) or {*map(type, self.patterns)} - {str}:
            raise Error("a back end's patterns are a dict by name")
        for pattern in self.patterns.values():
            checked(pattern)
        if not all(isinstance(x, list | tuple) for x in (self.compiler or (), self.libraries)):
            raise Error("a back end's compiler and libraries are lists")

    def _code(
        self, json: str, constants: Mapping[int, "_compiler.Module"]
    ) -> tuple[str, list[Raw]]:
        match self.emit(Reader(json, constants).region()):
            case str(source):
                return source, []
            case (str(source), [*tables]):
                return source, [to_raw(as_array("table", table)) for table in tables]
            case other:
                raise Error(
                    f"the back end {self.name!r} must emit a str, not {type(other).__name__}"
                )
