"""`compile` and `kernels`. They import the compiler on first use, so that `load` maps no LLVM."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from tenon._core.errors import Error
from tenon._core.files import StrPath
from tenon._core.model_files import Sources
from tenon._driver.kernel_info import KernelInfo
from tenon._runtime.model import Model, thread_count
from tenon.offload import Backend
from tenon.te._function import Operator


def compile(
    source: object,
    *,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    constants: Mapping[str, object] | None = None,
    example_inputs: object = None,
    dynamic_shapes: object = None,
    target: str = "host",
    opt_level: int = 2,
    executor: Literal["aot", "vm", "interpreter"] = "aot",
    weights: Literal["float16", "int8", "int4-g32", "int4-g128"] | None = None,
    precision: Literal["bfloat16", "float16"] | None = None,
    state: Mapping[str, str] | None = None,
    name: str | None = None,
    offload: Sequence[str | Backend] = (),
    operators: Mapping[str, Operator] | None = None,
    tuning: StrPath | None = None,
    parameters: Mapping[str, Mapping[str, int]] | None = None,
    threads: int | None = None,
    disable_passes: Sequence[str] = (),
) -> Model:
    """Compiles a model's file, an `onnx.ModelProto`, an `ir.Module`, a `te.Function`, a
    framework's model, or a gradient.

    Args:
        shapes: Fixes or names dimensions of inputs, as in `{"ids": (1, "seq")}`. Otherwise they
            are as the model declares, and symbolic ones stay symbolic.
        constants: Binds inputs now, so that they are no longer inputs.
        example_inputs, dynamic_shapes: For a PyTorch module, as in `torch.export`.
        target: `host`, `x86-64-v2`, `x86-64-v3`, `x86-64-v4`, `aarch64`, `vulkan`, `opencl`,
            `cuda`, or `c` for source.
            Options add instructions, as in `x86-64-v4+vnni+bf16`. With commas, one artefact has
            several levels, and picks the best that its CPU can run.
        opt_level: 0 turns off rewrites and fusion, and 1 turns them on. 2 adds Winograd
            convolutions, which round differently and spread a NaN to its neighbours, and rounds
            what 4-bit weights multiply to 16 bits.
        executor: `aot` generates native code. `vm` calls the same kernels from bytecode.
            `interpreter` is a slow reference.
        weights: Rounds large weights to this format, which is smaller and faster to read.
        precision: Rounds the factors of products to this type, and sums in float32. A target with
            no instruction for it keeps float32, with a warning.
        state: Inputs that a session feeds from its last run's outputs, as in
            `{"past": "present"}`.
        name: The prefix of the artefact's C symbols. By default, the file's stem.
        offload: Back ends to hand parts of the graph to, by priority: `"dnnl"`, `"cutlass"`, a
            `tenon.offload.Backend`, or `"MODULE:NAME"` for one that can be imported.
        operators: Definitions of custom ONNX nodes in `tenon.te`, as in `{"my.domain.Op": define}`.
        tuning: The path of a log that `tenon.tune` has written.
        parameters: Those of kernels, set by hand, as in `{"conv": {"rows": 4}}`. `tenon.kernels`
            lists them.
        threads: As for `load`.
        disable_passes: Passes to leave out, for finding a faulty rewrite.
    """
    from tenon._driver.compilation import Compilation

    if executor not in ("aot", "vm", "interpreter"):
        raise Error(f"there is no executor {executor!r}; the executors are aot, vm and interpreter")
    count = thread_count(threads)
    compilation = Compilation(
        source,
        shapes=shapes,
        constants=constants,
        example_inputs=example_inputs,
        dynamic_shapes=dynamic_shapes,
        target=target,
        opt_level=opt_level,
        weights=weights,
        precision=precision,
        state=state,
        name=name,
        offload=offload,
        operators=operators,
        tuning=tuning,
        parameters=parameters,
        disable_passes=disable_passes,
    )
    sources = Sources.of(compilation.path, tuning)
    return Model(
        compilation.executor(executor, count), calling=compilation.calling, sources=sources
    )


def kernels(source: object, **keywords: Any) -> list[KernelInfo]:
    """The distinct kernels that `compile` would make with those keywords."""
    from tenon._driver.compilation import Compilation

    return Compilation(source, **keywords).kernels()
