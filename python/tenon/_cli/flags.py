"""The flags that several commands share, and the model that they describe."""

import inspect
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import Field, dataclass, fields, replace
from enum import StrEnum
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, cast, get_args

import numpy as np
import typer

import tenon
from tenon._cli import arrays, nested
from tenon._core.arrays import Array, dtype_named
from tenon._core.errors import Error, InputError, ModelError, error_context
from tenon._core.files import check_output, choose_suffix, require_writable
from tenon._core.importing import imported
from tenon._core.model_files import Sources, is_artefact, is_checkpoint, is_onnx
from tenon._core.progress import progress_bar
from tenon._driver.options import Options
from tenon._runtime.machines import HERE, Machine
from tenon._runtime.model import MOST_THREADS, architecture_of, open_artefact
from tenon._runtime.model import Executor as AnyExecutor
from tenon._runtime.remote import machine_named
from tenon._runtime.samples import Named
from tenon._runtime.values import Value
from tenon._tools.synthetic_inputs import synthetic_inputs

if TYPE_CHECKING:
    from tenon._driver.compilation import Compilation


FLAGS = {option.name: option for option in fields(Options) if "flag" in option.metadata}

IMPLIED_BY_SUFFIX = {
    ".dll": {"platform": "windows"},
    ".dylib": {"platform": "macos"},
    ".wasm": {"target": "wasm"},
}

# A string, since a `Path` would turn `./a/b` into what looks like a hub name.
ModelPath = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model's file, or a hub name or its folder.")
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
Context = Annotated[
    int | None, typer.Option(min=1, help="The most tokens that a language model's sequence holds.")
]
Weights = Annotated[str | None, typer.Option(**FLAGS["weights"].metadata["flag"][2])]
Entry = Annotated[str | None, typer.Option(help="One of a module's entries. Default: the first.")]


@dataclass(frozen=True)
class ModelFlags:
    """A model's path, and the flags for compiling and running it."""

    # As it was typed.
    source: str
    # The flags that were given, as Typer parsed them, by their keywords in `Options`.
    given: Mapping[str, Any]
    runner: Runner = None
    # `check` sets these two. Builds that are compared must draw the same random numbers.
    seeds_all: bool = False
    exposed: Sequence[str] = ()

    def changed(self, exposed: Sequence[str] = (), **flags: object) -> Self:
        """Returns a copy with other values for some flags, where None takes one away."""
        given = {name: x for name, x in {**self.given, **flags}.items() if x is not None}
        return replace(self, given=given, exposed=exposed)

    def writing(self, output: Path) -> Self:
        """Takes the system from the output's suffix, unless a flag says it. Refuses a misfit."""
        implied = IMPLIED_BY_SUFFIX.get(output.suffix.lower(), {})
        chosen = replace(self, given={**implied, **self.given})
        target = chosen.given.get("target", "").partition("+")[0]
        platform = chosen.given.get("platform", "linux")
        check_output(output, target if target in ("c", "wasm") else platform)
        return chosen

    @property
    def path(self) -> Path:
        return Path(self.source)

    @property
    def machine(self) -> Machine:
        return self.runner or HERE

    def thread_count(self, given: int | None) -> int:
        """The default is the number of CPUs of the machine that runs the model."""
        return given or self.machine.cpu_count(self._architecture())

    def _architecture(self) -> str:
        if self.is_artefact():
            return architecture_of(self.path)
        from tenon import _compiler

        architecture = _compiler.architecture_of(self.given.get("target", "host"))
        if architecture in ("c", "wasm32") and self.machine is not HERE:
            raise typer.BadParameter(f"target {self.given['target']} has no runner")
        return architecture

    def is_artefact(self) -> bool:
        with error_context(self.path, ModelError):
            return not is_checkpoint(self.source) and is_artefact(self.path)

    def refuse_artefact(self, taker: str) -> None:
        if self.is_artefact():
            raise typer.BadParameter(f"{taker} needs the ONNX file, not an artefact")

    def require_onnx(self, taker: str) -> None:
        self.refuse_artefact(taker)
        if is_checkpoint(self.source):
            raise typer.BadParameter(f"{taker} needs an ONNX file, not a checkpoint")
        if not is_onnx(self.path):
            raise typer.BadParameter(f"{taker} needs an ONNX file, not a {self.path.suffix} one")

    def refuse_overwriting(self, *outputs: Path | None, inputs: Path | None = None) -> None:
        values = (value for _, value in self._pairs("constants"))
        read = [
            *map(Path, filter(_is_file, values)),
            *_sample_files(self.given.get("calibration", [])),
        ]
        sources = Sources.of(self.path, inputs, self.given.get("tuning"), *read)
        written = set()
        for output in filter(None, outputs):
            if sources.include(output):
                raise Error(f"cannot write {output}: the command reads that file")
            if (place := os.path.realpath(output)) in written:
                raise Error(f"cannot write {output}: two of the command's outputs have that name")
            written.add(place)

    def inputs_for(self, infos: Sequence[tenon.TensorInfo], path: Path | None) -> dict[str, Value]:
        """Reads the inputs from the file if there is one, and otherwise makes synthetic ones."""
        if path and path.suffix.lower() == ".json":
            return nested.read_inputs(path, infos)
        arrays.refuse_nested("input", infos)
        if path:
            return arrays.read_inputs(path, infos)
        return synthetic_inputs(infos, self.shapes(), {})

    def shapes(self) -> dict[str, list[int | str]]:
        shapes: dict[str, list[int | str]] = {}
        for name, sizes in self._pairs("shapes"):
            words = [word.strip() for word in sizes.split(",")] if sizes else []
            if not all(re.fullmatch(r"\d+|[A-Za-z_]\w*", word, re.ASCII) for word in words):
                raise typer.BadParameter(
                    f"{sizes!r} is not a list of sizes and names", param_hint="--shape"
                )
            shapes[name] = [int(word) if word.isdigit() else word for word in words]
        return shapes

    @cached_property
    def constants(self) -> dict[str, Array]:
        """The values of `--constant`, in the types that the model takes.

        A model may be unreadable without its constants, so its refusals are what tell those types.
        """
        constants = {name: _constant(name, value) for name, value in self._pairs("constants")}
        if not constants:
            return constants
        from tenon._driver.compilation import Compilation

        shapes, operators = self.shapes(), self._operators()
        for _ in range(len(constants)):
            try:
                Compilation(self.source, shapes=shapes, constants=constants, operators=operators)
                break
            except Error as error:
                name, wanted = error._remedy.mistyped_constant, error._remedy.expected_type
                # The command meets any other fault again, when it reads the model.
                if not wanted or name not in constants:
                    break
                label = f"constant {name!r}"
                constants[name] = arrays.converted(label, constants[name], dtype_named(wanted))
        return constants

    def keywords(self) -> dict[str, Any]:
        """Returns the keywords of `tenon.compile` that the flags set, less the shapes."""
        parsed = {
            "constants": self.constants,
            "operators": self._operators(),
            "parameters": self._parameters(),
            "typical": self._typical(),
            "state": dict(self._pairs("state")),
            "calibration": self.samples(self.given.get("calibration", [])),
        }
        return {name: parsed.get(name, x) for name, x in self.given.items() if name != "shapes"}

    def language_keywords(self) -> dict[str, Any]:
        """Returns `keywords`, for a language model, whose inputs and nodes are Tenon's own."""
        for name in self.given.keys() & {
            "shapes",
            "constants",
            "state",
            "calibration",
            "operators",
        }:
            (flag,), _, _ = FLAGS[name].metadata["flag"]
            raise typer.BadParameter("it is not for a language model", param_hint=flag)
        return self.keywords()

    def samples(self, paths: Sequence[Path]) -> list[Named]:
        def read(path: Path, model: tenon.Model) -> dict[str, Value]:
            return self.inputs_for(model.inputs, path)

        return [Named(str(path), partial(read, path)) for path in _sample_files(paths)]

    def _pairs(self, keyword: str) -> list[tuple[str, str]]:
        """Splits each NAME=VALUE that a flag was given."""
        items: list[str] = self.given.get(keyword, [])
        for item in items:
            if "=" not in item:
                (flag,), _, _ = FLAGS[keyword].metadata["flag"]
                raise typer.BadParameter(f"{item!r} has no '='", param_hint=flag)
        return [(name, value) for name, _, value in (item.rpartition("=") for item in items)]

    def _operators(self) -> dict[str, Any]:
        return {name: imported(x, "the operator") for name, x in self._pairs("operators")}

    def _typical(self) -> dict[str, int]:
        for _, value in self._pairs("typical"):
            if not re.fullmatch(r"\d{1,15}", value, re.ASCII):
                raise typer.BadParameter(f"{value!r} is not a size", param_hint="--typical")
        return {name: int(value) for name, value in self._pairs("typical")}

    def _parameters(self) -> dict[str, dict[str, int]]:
        parameters: dict[str, dict[str, int]] = {}
        for item in self.given.get("parameters", []):
            if not (found := re.fullmatch(r"(.+):(\w+)=(-?\d{1,15})", item, re.ASCII)):
                raise typer.BadParameter(f"{item!r} is not NODE:NAME=N", param_hint="--parameter")
            parameters.setdefault(found[1], {})[found[2]] = int(found[3])
        return parameters

    def read(self) -> "Compilation":
        from tenon._driver.compilation import Compilation

        compilation = Compilation(self.source, shapes=self.shapes(), **self.keywords())
        compilation.settings.seeds_all = self.seeds_all
        if self.exposed:
            compilation.expose(self.exposed)
        return compilation

    @contextmanager
    def compiling(self) -> Iterator["Compilation"]:
        """Reads the model, and shows the compiler's progress until the block ends."""
        # Calibration shows a bar of its own.
        calibrated = self.read() if "calibration" in self.given else None
        with progress_bar() as report:
            compilation = calibrated or self.read()
            compilation.settings.progress = report
            yield compilation

    def compile(self, threads: int | None) -> tenon.Model:
        count = self.thread_count(threads)
        with self.compiling() as compilation:
            return compilation.model(count, self.machine)

    def compiled(self, threads: int = 0) -> AnyExecutor:
        with self.compiling() as compilation:
            return compilation.executor(threads, self.machine)

    def open(self, threads: int | None, entry: str | None) -> tenon.Model:
        """For an artefact, the shapes only say what synthetic inputs to make."""
        if not self.is_artefact():
            model = self.compile(threads)
        elif keywords := self.keywords():
            raise typer.BadParameter(f"{self.path} is compiled already: drop {', '.join(keywords)}")
        else:
            model = tenon.Model(open_artefact(self.path, threads or 0, self.machine))
        return model if entry is None else model[entry]


def _sample_files(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for its files of inputs, in the order of their names."""
    files: list[Path] = []
    for path in paths:
        with error_context(path, InputError):
            own = sorted(filter(_holds_inputs, path.iterdir())) if path.is_dir() else [path]
        if not own:
            raise InputError(f"{path} has no .npz, .npy or .json files of inputs")
        files += own
    return files


def _holds_inputs(path: Path) -> bool:
    """Hidden files are those that a system or an editor has left."""
    return path.suffix.lower() in (".npz", ".npy", ".json") and not path.name.startswith(".")


def _is_file(value: str) -> bool:
    return value.lower().endswith(".npy")


def _constant(name: str, value: str) -> Array:
    if _is_file(value):
        array = arrays.read_array(Path(value))
        return array.astype(array.dtype.newbyteorder("="))
    try:
        return np.array(json.loads(value))
    except ValueError:
        raise InputError(f"constant {name!r} is neither JSON nor a .npy file: {value}") from None


def output_suffix(output: Path | None, *suffixes: str) -> str | None:
    """Checks that an output, if given, is writable and has one of the suffixes. Returns that."""
    if output is None:
        return None
    suffix = choose_suffix(output, *suffixes)
    require_writable(output)
    return suffix


def with_model_flags(
    path: object = ModelPath, omit: Sequence[str] = ("name", "state", "platform")
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the model's path and flags, which it gets as its first argument."""
    keyword = inspect.Parameter.KEYWORD_ONLY
    annotations = {name: _annotation(option) for name, option in FLAGS.items()} | {"runner": Runner}
    shared = [inspect.Parameter("path", keyword, annotation=path)] + [
        inspect.Parameter(name, keyword, default=None, annotation=annotation)
        for name, annotation in annotations.items()
        if name not in omit
    ]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def with_flags(**values: Any) -> None:
            given = {x.name: values.pop(x.name) for x in shared}
            model, runner = given.pop("path"), given.pop("runner", None)
            given = {name: x for name, x in given.items() if x not in (None, [])}
            command(ModelFlags(str(model), given, runner), **values)

        _, *own = inspect.signature(command).parameters.values()
        signature = inspect.Signature([x.replace(kind=keyword) for x in (*own, *shared)])
        with_flags.__signature__ = signature  # type: ignore[attr-defined]
        with_flags.__annotations__ = {x.name: x.annotation for x in (*own, *shared)}
        with_flags.__name__, with_flags.__doc__ = command.__name__, command.__doc__
        return with_flags

    return decorate


def _annotation(option: Field[Any]) -> object:
    """Describes an option's flag to Typer."""
    names, kind, settings = option.metadata["flag"]
    if kind is Literal:
        kind = cast(Any, StrEnum)(option.name, get_args(option.type))
    return Annotated[kind | None, typer.Option(*names, rich_help_panel="Compiling", **settings)]
