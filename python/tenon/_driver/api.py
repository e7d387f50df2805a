"""`compile` and `kernels`. They import the compiler on first use, so that `load` maps no LLVM."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ParamSpec, Protocol, cast

from tenon._core.model_files import Sources
from tenon._driver.options import Options
from tenon._runtime import cache
from tenon._runtime.artefact import Artefact
from tenon._runtime.model import Model, thread_count

Keywords = ParamSpec("Keywords")


class _Compiler(Protocol[Keywords]):
    def __call__(self, source: object, *_: Keywords.args, **keywords: Keywords.kwargs) -> Model: ...


def _with_keywords(
    options: Callable[Keywords, Options], function: Callable[[object, Options], Model]
) -> _Compiler[Keywords]:
    """Gives a function the fields of `Options` as keywords, for `help` and type checkers too."""

    def compile(source: object, *positional: Keywords.args, **keywords: Keywords.kwargs) -> Model:
        return function(source, options(*positional, **keywords))

    own = inspect.signature(function)
    parameters = [own.parameters["source"], *inspect.signature(options).parameters.values()]
    compile.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    compile.__annotations__ = {x.name: x.annotation for x in parameters} | {"return": Model}
    compile.__qualname__ = "compile"
    compile.__doc__ = f"{function.__doc__}{options.__doc__}"
    return compile


def _compile(source: object, options: Options) -> Model:
    """Compiles a model's file, an `onnx.ModelProto` or its bytes, a hub name or folder of
    `transformers`, an `ir.Module`, a `te.Function`, a framework's model, or a gradient.
    """
    from tenon._driver.compilation import Compilation

    count = thread_count(options.threads)
    compilation = Compilation(source, **vars(options))
    sources = Sources.of(compilation.path, options.tuning)
    return compilation.model(count, sources=sources)


compile = _with_keywords(Options, _compile)


@dataclass(frozen=True)
class KernelInfo:
    """A kernel with its parameters, and for each the choices that those before it leave."""

    __module__ = "tenon"

    key: str
    template: str
    nodes: tuple[str, ...]
    parameters: Mapping[str, int]
    choices: Mapping[str, tuple[int, ...]]


def compile_cached(key: str | None, threads: int | None, build: Callable[[], Model]) -> Model:
    """`build` runs only if the cache lacks the key, which `Options.cache_key` has made."""
    if key is None:
        return build()
    return Model(
        cache.artefact(key, thread_count(threads), lambda: cast(Artefact, build()._executor))
    )


def kernels(source: object, **keywords: Any) -> list[KernelInfo]:
    """Returns the distinct kernels that `compile` would make with those keywords."""
    from tenon._driver.compilation import Compilation

    return [
        KernelInfo(
            key,
            template,
            tuple(nodes),
            {name: value for name, value, _ in decisions},
            {name: tuple(choices) for name, _, choices in decisions},
        )
        for key, template, nodes, decisions in Compilation(source, **keywords).kernels()
    ]
