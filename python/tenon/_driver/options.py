"""The one list of options. `compile`, the command's flags and `torch.compile` all take it."""

import logging
import operator
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tenon._core.arrays import as_array, to_raw
from tenon._core.errors import Error, InputError
from tenon._core.files import StrPath
from tenon._core.packaged import load_packaged
from tenon._runtime import cache
from tenon.offload import Backend
from tenon.te._function import Operator

if TYPE_CHECKING:
    from tenon import _compiler

# The key in a field's metadata that says whether `torch.compile(options=...)` may give it.
DYNAMO = "dynamo"


def _flag(
    default: object, names: str, help: str, kind: object = str, dynamo: bool = False, **more: object
) -> Any:
    """An option that has a flag. `kind` is the type that it is parsed as. `more` goes to Typer."""
    flag = names.split(), kind, {"help": help, **more}
    return field(default=default, metadata={"flag": flag, DYNAMO: dynamo})


@dataclass(frozen=True, kw_only=True)
class Options:
    """
    Args:
        shapes: Fixes or names dimensions of inputs, as in `{"ids": (1, "seq")}`. Otherwise they
            are as the model declares, and symbolic ones stay symbolic.
        typical: The values that symbolic sizes usually have, as in `{"batch": 1, "seq": 128}`.
            Kernels are planned for them, and take any other too.
        padding: The name of a mask input. Positions at which it is 0 cost nothing, and their
            outputs are zeros. A model in which they may reach the others is refused.
        constants: Binds inputs now, so that they are no longer inputs.
        example_inputs, dynamic_shapes: For a PyTorch module, as in `torch.export`.
        target: `host`, `x86-64-v2`, `x86-64-v3`, `x86-64-v4`, `aarch64`, `wasm`, `wasm+threads`,
            `vulkan`, `opencl`, `cuda`, or `c` for source.
            Options add instructions, as in `x86-64-v4+vnni+bf16`, `x86-64-v4+amx` (also on v3) or
            `aarch64+fp16`. With commas, one artefact has several variants, and picks the best
            that its CPU can run.
        platform: `linux`, `windows`, `macos` or `android`. For the last three, the target `host`
            stands for that system's usual processors, and the model can only be saved.
        opt_level: 0 turns off rewrites and fusion, and 1 turns them on. 2 adds Winograd
            convolutions, which round differently, and rounds what 4-bit weights multiply to
            16 bits.
        executor: `aot` generates native code. `vm` calls the same kernels from bytecode.
            `interpreter` is a slow reference.
        weights: Rounds large weights to this format, which is smaller and faster to read.
        precision: Rounds the operands of matmuls to this type, and sums in float32. A target with
            no instruction for it keeps float32, with a warning. `auto` takes the target's fastest
            16-bit type, or else float32 with no warning. `int8` quantises the layers that have
            constant weights.
        calibration: For `int8`, typical inputs, each as `run` or a call takes them. They are read
            once, one at a time. Without them, the layers' inputs are scaled at run time.
        state: Inputs that a session feeds from its last run's outputs, as in
            `{"past": "present"}`.
        name: The prefix of the artefact's C symbols. By default, the file's stem.
        offload: Back ends to hand parts of the graph to, by priority: `"dnnl"`, `"cutlass"`,
            `"tensorrt"` (with ranges for symbolic sizes, as in `"tensorrt:batch=1..32"`), a
            `tenon.offload.Backend`, or `"MODULE:NAME"` for one that can be imported.
        operators: Definitions of custom ONNX nodes in `tenon.te`, as in `{"my.domain.Op": define}`.
        tuning: The path of a log that `tenon.tune` has written.
        parameters: Kernels' parameters, set by hand, as in `{"conv": {"rows": 4}}`.
            `tenon.kernels` lists them.
        threads: As for `load`.
        disable_passes: Passes to leave out, for finding a faulty rewrite.
    """

    shapes: Mapping[str, Sequence[int | str]] | None = _flag(
        None, "--shape", "Fix or name an input's dimensions.", list[str], metavar="NAME=1,3,h,w"
    )
    typical: Mapping[str, int] | None = _flag(
        None, "--typical", "Plan for this value of a symbolic size.", list[str], metavar="SIZE=N"
    )
    padding: str | None = _flag(
        None, "--padding", "Skip the positions at which this input is 0.", metavar="MASK"
    )
    constants: Mapping[str, object] | None = _flag(
        None,
        "--constant",
        "Bind an input to a .npy file, or to a number or list in JSON.",
        list[str],
        metavar="NAME=VALUE",
    )
    example_inputs: object = None
    dynamic_shapes: object = None
    target: str = _flag(
        "host",
        "--target",
        "host (the default), x86-64-v2, -v3, -v4, aarch64, wasm, c, vulkan, opencl or cuda. "
        "Options follow, as in x86-64-v4+vnni+bf16, aarch64+fp16 or wasm+threads. Several variants "
        "take commas.",
        dynamo=True,
    )
    platform: Literal["linux", "windows", "macos", "android"] = _flag(
        "linux", "--platform", "Default: the system of the output's suffix, or linux.", Literal
    )
    opt_level: int = _flag(
        2,
        "-O --opt-level",
        "0: no rewrites. 1: no Winograd. Default: 2.",
        int,
        dynamo=True,
        min=0,
        max=2,
    )
    executor: Literal["aot", "vm", "interpreter"] = _flag(
        "aot", "--executor", "The interpreter is a slow reference.", Literal, dynamo=True
    )
    weights: Literal["float16", "int8", "int4-g32", "int4-g128"] | None = _flag(
        None, "--weights", "Round the weights to float16, int8, int4-g32 or int4-g128.", dynamo=True
    )
    precision: Literal["auto", "bfloat16", "float16", "int8"] | None = _flag(
        None,
        "--precision",
        "Multiply in bfloat16 or float16, if the target can, or in int8. auto takes its fastest "
        "16-bit type, or else float32.",
        dynamo=True,
    )
    calibration: Iterable[object] | None = _flag(
        None,
        "--calibration",
        "For --precision int8: a file of typical inputs, or a folder of such files.",
        list[Path],
        metavar="IN.npz|FOLDER",
    )
    state: Mapping[str, str] | None = _flag(
        None, "--state", "In a session, feed an input from an output.", list[str], metavar="IN=OUT"
    )
    name: str | None = _flag(None, "--name", "Prefix of the C symbols. Default: the file's stem.")
    offload: Sequence[str | Backend] = _flag(
        (),
        "--offload",
        "Hand parts to a back end: dnnl, cutlass, tensorrt, tensorrt:SIZE=LEAST..MOST,... or "
        "MODULE:NAME.",
        list[str],
        metavar="BACKEND",
    )
    operators: Mapping[str, Operator] | None = _flag(
        None, "--operator", "Define a custom ONNX node.", list[str], metavar="DOMAIN.OP=MODULE:NAME"
    )
    tuning: StrPath | None = _flag(  # noqa: RUF009
        None, "--tuning", "Apply what `tenon tune` found.", Path, metavar="LOG"
    )
    parameters: Mapping[str, Mapping[str, int]] | None = _flag(
        None, "--parameter", "Set a kernel's parameter by hand.", list[str], metavar="NODE:NAME=N"
    )
    threads: int | None = field(default=None, metadata={DYNAMO: True})
    disable_passes: Sequence[str] = _flag(
        (),
        "--disable-pass",
        "Leave out a pass, to find a faulty one.",
        list[str],
        dynamo=True,
        metavar="NAME",
    )

    @property
    def is_foreign(self) -> bool:
        """Whether the model is for another system, and so cannot be loaded."""
        return self.platform != "linux" or str(self.target).startswith("wasm")

    def sizes(self) -> dict[str, list[int | str]]:
        """Returns `shapes`, as lists of plain integers and names."""
        return {name: _sizes(name, shape) for name, shape in (self.shapes or {}).items()}

    def cache_key(self, *source: object) -> str | None:
        """The key of a model that `source` describes. None if these options cannot be cached."""
        has_code = self.offload or self.operators or self.calibration is not None
        if has_code or self.executor == "interpreter" or self.target == "c" or self.is_foreign:
            return None
        arrays = {name: as_array(name, x) for name, x in (self.constants or {}).items()}
        described = {
            **vars(self),
            "constants": {
                n: [*to_raw(x)[:2], cache.digest(x.tobytes())] for n, x in arrays.items()
            },
            "tuning": self.tuning and [cache.digest_of_file(Path(self.tuning))],
            "threads": None,
        }
        try:
            return cache.key_of(source, described)
        except TypeError:
            return None

    def settings(self, model: Path | None) -> "_compiler.Settings":
        """Hands the options to the compiler, which validates their values."""
        from tenon import _compiler
        from tenon.offload._registry import native_backends

        # C++ would take an empty string for None, and so hide a variable that was not set.
        if "" in (self.name, self.padding, self.tuning):
            raise Error("padding, name and tuning cannot be empty strings; None leaves them out")
        if self.calibration is not None and self.precision != "int8":
            raise Error("calibration is only for the precision int8")
        if not all(isinstance(x or {}, Mapping) for x in (self.shapes, self.constants)):
            raise InputError("shapes and constants must be dicts, by the names of inputs")
        constants = {
            name: _compiler.Constant(*to_raw(as_array(name, value)))
            for name, value in (self.constants or {}).items()
        }
        converted = {"shapes": self.sizes(), "constants": constants}
        native = _compiler.Options()
        for each in fields(self):
            value = converted.get(each.name, getattr(self, each.name))
            if hasattr(native, each.name) and (value is not None or each.default):
                try:
                    setattr(native, each.name, value)
                except TypeError:
                    raise _wrong_type(each.name, value) from None
        # The stack has this method, `Compilation`, `compile` and its wrapper, and then the user.
        native.report_to(partial(warnings.warn, stacklevel=5), logging.getLogger("tenon").info)
        if self.target.startswith("cuda"):
            load_packaged("nvidia-cuda-nvrtc", "libnvrtc*.so.*")
        backends = native_backends(self.offload or (), self.target)
        return _compiler.Settings(native, model or "", backends)


def _wrong_type(name: str, value: object) -> Error:
    match name:
        case "shapes" | "constants":
            return InputError(f"{name} must be a dict by the names of inputs")
        case "typical":
            return InputError("typical must be a dict from names of sizes to integers")
        case "padding":
            return InputError("padding must be the name of an input")
        case "state":
            return InputError("state must be a dict from names of inputs to names of outputs")
        case "parameters":
            return Error('parameters takes integers for each node, as in {"conv": {"rows": 4}}')
    return Error(
        f"{name} cannot be {value!r}: opt_level must be an integer, disable_passes a list of "
        "strings and tuning a path, and the names of targets and formats must be strings"
    )


def _sizes(name: str, shape: Sequence[int | str]) -> list[int | str]:
    try:
        sizes = [size if isinstance(size, str) else operator.index(size) for size in shape]
    except TypeError:
        raise InputError(f"the shape of {name!r} must list integers and names: {shape!r}") from None
    if any(isinstance(size, int) and abs(size) >= 2**63 for size in sizes):
        raise InputError(f"the shape of {name!r} is too large: {shape!r}")
    return sizes
