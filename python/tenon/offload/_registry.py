"""Turns the choices in `offload=` into back ends for the compiler."""

from collections.abc import Callable, Sequence
from functools import partial

from tenon import _compiler
from tenon._core.errors import Error
from tenon._core.importing import imported
from tenon.offload import _cutlass
from tenon.offload._backend import Backend
from tenon.offload._building import build
from tenon.offload._tensorrt.backend import TensorRT


def native_backends(choices: Sequence[str | Backend], target: str) -> list[_compiler.Backend]:
    if isinstance(choices, str | Backend):
        raise Error('offload takes a list of back ends, as in ["dnnl"]')
    return [_native(choice, target) for choice in choices]


def _native(choice: object, target: str) -> _compiler.Backend:
    if choice == "dnnl":
        return _compiler.Backend.dnnl()
    if choice == "cutlass":
        choice = _cutlass.backend()
    if isinstance(choice, str) and choice.partition(":")[0] == "tensorrt":
        tensorrt = TensorRT(choice.partition(":")[2])
        return _in_python(tensorrt.backend(), tensorrt.build)
    is_name = isinstance(choice, str) and ":" in choice
    backend = imported(str(choice), "the back end") if is_name else choice
    if not isinstance(backend, Backend):
        raise Error(
            f"{choice!r} is no back end: give 'dnnl', 'cutlass', 'tensorrt', a "
            "tenon.offload.Backend, or 'MODULE:NAME'"
        )
    return _in_python(backend, partial(build, backend, target))


def _in_python(
    backend: Backend, builder: Callable[[Sequence[str]], tuple[bytes, list[bytes]]]
) -> _compiler.Backend:
    patterns = [(key, x._build(_compiler.Pattern)) for key, x in backend.patterns.items()]
    return _compiler.Backend.in_python(
        backend.name,
        patterns,
        backend._code,
        builder,
        bool(backend.merges),
        bool(backend.binds_constants),
        bool(backend.cuda),
    )
