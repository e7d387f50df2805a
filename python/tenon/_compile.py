"""`tenon.compile`. The compiler is imported on first use, so that `tenon.load` maps no LLVM."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Literal

from tenon._artefact import Artefact
from tenon._errors import Error, InputError, concerning
from tenon._model import Model, thread_count
from tenon._session import check_state
from tenon._signature import slots, tensor_infos


def compile(
    source: object,
    *,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    constants: Mapping[str, object] | None = None,
    target: str = "host",
    opt_level: int = 2,
    executor: Literal["aot", "interpreter"] = "aot",
    state: Mapping[str, str] | None = None,
    name: str | None = None,
    threads: int | None = None,
    disable_passes: Sequence[str] = (),
) -> Model:
    """Compiles an ONNX model, given as a path or an `onnx.ModelProto`.

    Args:
        shapes: Fixes or names dimensions of inputs, as in `{"ids": (1, "seq")}`. Otherwise they
            are as the model declares, and symbolic ones stay symbolic.
        constants: Binds inputs now, so that they are no longer inputs.
        target: `host`, `x86-64-v2`, `x86-64-v3`, `x86-64-v4` or `aarch64`.
        opt_level: 0 turns off rewrites and fusion; 1 and 2 turn them on.
        executor: `aot` generates native code. `interpreter` is a slow reference.
        state: Inputs that a session feeds from its last run's outputs, as in
            `{"past": "present"}`.
        name: The prefix of the artefact's C symbols. By default, the file's stem.
        threads: As for `load`.
        disable_passes: Passes to leave out, for finding a faulty rewrite.
    """
    from tenon import _compiler
    from tenon._interpreted import Interpreted
    from tenon._source import Source

    if executor not in ("aot", "interpreter"):
        raise Error(f"there is no executor {executor!r}; the executors are aot and interpreter")
    count = thread_count(threads)
    origin = Source(source)
    name = origin.default_name() if name is None else name
    sources = _names(state or {})
    options = _compiler.Options(name, target, opt_level, disable_passes, sources)
    graph = origin.read(shapes or {}, constants or {})
    with concerning(origin):
        if sources:
            ports = json.loads(graph.describe(options))
            check_state(
                sources, *(slots(tensor_infos(ports[key])) for key in ("inputs", "outputs"))
            )
        if executor == "interpreter":
            return Model(Interpreted(graph, options))
        with os.fdopen(os.memfd_create("tenon"), "w+b") as file:
            _compiler.compile(graph, options, file.fileno())
            return Model(Artefact(file, count))


def _names(state: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(state, Mapping) or not all(
        isinstance(name, str) for name in (*state.keys(), *state.values())
    ):
        raise InputError("state must be a dict from names of inputs to names of outputs")
    return dict(state)
