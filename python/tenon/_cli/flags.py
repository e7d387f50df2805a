"""The flags that several commands share, and the model that they describe."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Protocol

import typer

import tenon
from tenon._cli import arrays, nested
from tenon._cli.constants import is_file, read_constants
from tenon._cli.overwriting import refuse_overwriting
from tenon._cli.progress import progress_bar
from tenon._core.arrays import Array
from tenon._core.errors import ModelError, concerning
from tenon._core.importing import imported
from tenon._core.model_files import Sources, is_artefact, is_onnx
from tenon._runtime.machines import HERE, Machine
from tenon._runtime.model import MOST_THREADS, architecture_of, open_artefact
from tenon._runtime.model import Executor as AnyExecutor
from tenon._runtime.remote import machine_named
from tenon._runtime.values import Value
from tenon._tools.synthetic_inputs import synthetic_inputs

if TYPE_CHECKING:
    from tenon._driver.compilation import Compilation


class ExecutorName(StrEnum):
    aot = "aot"
    vm = "vm"
    interpreter = "interpreter"


def _compiling(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Compiling", **settings)


ModelPath = Annotated[
    Path, typer.Argument(metavar="MODEL", help="An ONNX file, or that of another front end.")
]
Shapes = Annotated[
    list[str] | None,
    _compiling("--shape", metavar="NAME=1,3,h,w", help="Fix or name an input's dimensions."),
]
Constants = Annotated[
    list[str] | None,
    _compiling(
        "--constant",
        metavar="NAME=VALUE",
        help="Bind an input to a .npy file, or to a number or list in JSON.",
    ),
]
Target = Annotated[
    str | None,
    _compiling(
        help="host (the default), x86-64-v2, -v3, -v4, aarch64, c, vulkan, opencl or cuda. Options "
        "follow, as in x86-64-v4+vnni+bf16. Several levels take commas."
    ),
]
OptLevel = Annotated[
    int | None,
    _compiling(
        "-O", "--opt-level", min=0, max=2, help="0: no rewrites. 1: no Winograd. Default: 2."
    ),
]
Weights = Annotated[
    str | None, _compiling(help="Round the weights to float16, int8, int4-g32 or int4-g128.")
]
Precision = Annotated[
    str | None, _compiling(help="Multiply in bfloat16 or float16, if the target can.")
]
Offload = Annotated[
    list[str] | None,
    _compiling("--offload", metavar="dnnl|cutlass|MODULE:NAME", help="Hand parts to a back end."),
]
Operators = Annotated[
    list[str] | None,
    _compiling("--operator", metavar="DOMAIN.OP=MODULE:NAME", help="Define a custom ONNX node."),
]
Tuning = Annotated[Path | None, _compiling(metavar="LOG", help="Apply what `tenon tune` found.")]
Parameters = Annotated[
    list[str] | None,
    _compiling("--parameter", metavar="NODE:NAME=N", help="Set a kernel's parameter by hand."),
]
Executor = Annotated[ExecutorName | None, _compiling(help="The interpreter is a slow reference.")]
Name = Annotated[str | None, _compiling(help="Prefix of the C symbols. Default: the file's stem.")]
State = Annotated[
    list[str] | None,
    _compiling("--state", metavar="IN=OUT", help="In a session, feed an input from an output."),
]
DisabledPasses = Annotated[
    list[str] | None,
    _compiling("--disable-pass", metavar="NAME", help="Leave out a pass, to find a faulty one."),
]
Runner = Annotated[
    Machine | None,
    typer.Option(
        parser=machine_named, metavar="local|exec:COMMAND|ssh://HOST", help="Where it runs."
    ),
]
Threads = Annotated[
    int | None, typer.Option(min=1, max=MOST_THREADS, help="Default: the CPUs that it may use.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
Inputs = Annotated[
    Path | None,
    typer.Option(metavar="IN.npz|IN.npy|IN.json", help="The inputs. Default: seeded ones."),
]
Entry = Annotated[str | None, typer.Option(help="One of a module's entries. Default: the first.")]


class _Taker(Protocol):
    @property
    def inputs(self) -> list[tenon.TensorInfo]: ...


@dataclass(frozen=True)
class ModelFlags:
    """None is a flag that was not given."""

    path: Path
    shape: Shapes = None
    constant: Constants = None
    target: Target = None
    opt_level: OptLevel = None
    disable_passes: DisabledPasses = None
    weights: Weights = None
    precision: Precision = None
    offload: Offload = None
    operator: Operators = None
    tuning: Tuning = None
    parameter: Parameters = None
    executor: Executor = None
    name: Name = None
    state: State = None
    runner: Runner = None
    # No flag sets it. Builds that are compared must draw the same random numbers.
    seeds_all: bool = False

    @property
    def machine(self) -> Machine:
        return self.runner or HERE

    def thread_count(self, given: int | None) -> int:
        """By default, the CPUs of the machine that it runs on."""
        return given or self.machine.cpu_count(self._architecture())

    def _architecture(self) -> str:
        if self.is_artefact():
            return architecture_of(self.path)
        from tenon import _compiler

        architecture = _compiler.architecture_of(self.target or "host")
        if architecture == "c" and self.machine is not HERE:
            raise typer.BadParameter("target c has no runner")
        return architecture

    def is_artefact(self) -> bool:
        with concerning(self.path, ModelError):
            return is_artefact(self.path)

    def refuse_artefact(self, taker: str) -> None:
        if self.is_artefact():
            raise typer.BadParameter(f"{taker} needs the ONNX file, not an artefact")

    def require_onnx(self, taker: str) -> None:
        self.refuse_artefact(taker)
        if not is_onnx(self.path):
            raise typer.BadParameter(f"{taker} needs an ONNX file, not a {self.path.suffix} one")

    def refuse_overwriting(self, *outputs: Path | None, inputs: Path | None = None) -> None:
        values = (value for _, value in _assignments("--constant", self.constant))
        sources = Sources.of(self.path, inputs, self.tuning, *filter(is_file, values))
        refuse_overwriting(list(filter(None, outputs)), sources)

    def inputs_for(self, model: _Taker, path: Path | None) -> dict[str, Value]:
        """From the file if there is one, and otherwise made up."""
        if path and path.suffix.lower() == ".json":
            return nested.read_inputs(path, model.inputs)
        arrays.refuse_nested("input", model.inputs)
        if path:
            return arrays.read_inputs(path, model.inputs)
        return synthetic_inputs(model.inputs, self.shapes(), {})

    def shapes(self) -> dict[str, list[int | str]]:
        shapes: dict[str, list[int | str]] = {}
        for name, sizes in _assignments("--shape", self.shape):
            words = [word.strip() for word in sizes.split(",")] if sizes else []
            if not all(re.fullmatch(r"\d+|[A-Za-z_]\w*", word, re.ASCII) for word in words):
                raise typer.BadParameter(
                    f"{sizes!r} is not a list of sizes and names", param_hint="--shape"
                )
            shapes[name] = [int(word) if word.isdigit() else word for word in words]
        return shapes

    @cached_property
    def constants(self) -> dict[str, Array]:
        return read_constants(dict(_assignments("--constant", self.constant)), self._bind)

    def _bind(self, constants: Mapping[str, Array]) -> None:
        from tenon._driver.source import Source

        Source(self.path, operators=self._operators()).read(self.shapes(), constants)

    def keywords(self) -> dict[str, Any]:
        """Those of `tenon.compile` that the flags set, less the shapes."""
        keywords = {
            "constants": self.constants or None,
            "target": self.target,
            "opt_level": self.opt_level,
            "disable_passes": self.disable_passes or None,
            "weights": self.weights,
            "precision": self.precision,
            "offload": self.offload or None,
            "operators": self._operators() or None,
            "tuning": self.tuning,
            "parameters": self._parameters() or None,
            "executor": self.executor,
            "name": self.name,
            "state": dict(_assignments("--state", self.state)) or None,
        }
        return {keyword: value for keyword, value in keywords.items() if value is not None}

    def _operators(self) -> dict[str, Any]:
        return {
            name: imported(x, "the operator")
            for name, x in _assignments("--operator", self.operator)
        }

    def _parameters(self) -> dict[str, dict[str, int]]:
        parameters: dict[str, dict[str, int]] = {}
        for item in self.parameter or []:
            if not (found := re.fullmatch(r"(.+):(\w+)=(-?\d{1,15})", item, re.ASCII)):
                raise typer.BadParameter(f"{item!r} is not NODE:NAME=N", param_hint="--parameter")
            parameters.setdefault(found[1], {})[found[2]] = int(found[3])
        return parameters

    def read(self) -> "Compilation":
        from tenon._driver.compilation import Compilation

        keywords = self.keywords()
        keywords.pop("executor", None)
        return Compilation(self.path, shapes=self.shapes(), **keywords)

    @contextmanager
    def compiling(self) -> Iterator["Compilation"]:
        """Reads the model, and shows the compiler's progress until the block ends."""
        with progress_bar() as report:
            compilation = self.read()
            compilation.options.progress = report
            compilation.options.seeds_all = self.seeds_all
            yield compilation

    def compile(self, threads: int | None) -> tenon.Model:
        return tenon.Model(self.compiled(self.thread_count(threads)))

    def compiled(self, threads: int = 0) -> AnyExecutor:
        with self.compiling() as compilation:
            return compilation.executor(self.executor or ExecutorName.aot, threads, self.machine)

    def open(self, threads: int | None, entry: str | None) -> tenon.Model:
        """For an artefact, the shapes only say what inputs to make up."""
        model = self._open(threads)
        return model if entry is None else model[entry]

    def _open(self, threads: int | None) -> tenon.Model:
        if not self.is_artefact():
            return self.compile(threads)
        if keywords := self.keywords():
            raise typer.BadParameter(f"{self.path} is compiled already: drop {', '.join(keywords)}")
        return tenon.Model(open_artefact(self.path, threads or 0, self.machine))


def with_model_flags(
    path: object = ModelPath, omit: Sequence[str] = ("name", "state")
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the model's path and flags, which it gets as its first argument."""
    keyword = inspect.Parameter.KEYWORD_ONLY
    model, *others = inspect.signature(ModelFlags).parameters.values()
    hidden = {*omit, "seeds_all"}
    shared = [model.replace(annotation=path), *(x for x in others if x.name not in hidden)]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def with_flags(**given: Any) -> None:
            command(ModelFlags(**{x.name: given.pop(x.name) for x in shared}), **given)

        _, *own = inspect.signature(command).parameters.values()
        signature = inspect.Signature([x.replace(kind=keyword) for x in (*own, *shared)])
        with_flags.__signature__ = signature  # type: ignore[attr-defined]
        with_flags.__annotations__ = {x.name: x.annotation for x in (*own, *shared)}
        with_flags.__name__, with_flags.__doc__ = command.__name__, command.__doc__
        return with_flags

    return decorate


def _assignments(flag: str, items: list[str] | None) -> list[tuple[str, str]]:
    for item in items or []:
        if "=" not in item:
            raise typer.BadParameter(f"{item!r} has no '='", param_hint=flag)
    return [(name, value) for name, _, value in (item.rpartition("=") for item in items or [])]
