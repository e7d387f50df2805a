"""The application, and the subcommands that compile and run a model."""

import ctypes
import dataclasses
import math
import time
from collections.abc import Mapping, Sequence
from enum import StrEnum
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer

from tenon import _loader
from tenon._cli import arrays, caching, chat, flags, inspecting, nested, tuning
from tenon._cli.usage import PlainGroup
from tenon._core.errors import Error
from tenon._core.files import require_writable, temporary_folder, write_text
from tenon._core.model_files import is_checkpoint, is_onnx
from tenon._runtime.machines import HERE
from tenon._runtime.model import Model, verify_artefact
from tenon._runtime.values import Value
from tenon._tools import baseline, benchmark, compare
from tenon._tools.call_graph import printable
from tenon._tools.check import Check, Reference
from tenon._tools.openvino_baseline import openvino_run

app = typer.Typer(
    cls=PlainGroup, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)

RunnablePath = Annotated[
    str, typer.Argument(metavar="MODEL|ARTEFACT", help="A model's file, a hub name or a library.")
]


class Baseline(StrEnum):
    onnxruntime = "onnxruntime"
    openvino = "openvino"


def _print_version(wanted: bool) -> None:
    if wanted:
        print("tenon", metadata.version("tenon-compiler"))
        raise typer.Exit


@app.callback()
def tenon_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Compiles trained models into small, fast, self-contained native libraries."""


@app.command("compile")
@flags.with_model_flags(omit=("runner",))
def compile_command(
    chosen: flags.ModelFlags,
    output: Annotated[
        Path,
        typer.Option("-o", "--output", metavar="OUT", help="A .so, .a, .dll, .dylib, .wasm or .c."),
    ],
    context: flags.Context = None,
) -> None:
    """Write a library, a WebAssembly module or C source, and beside it what calls it."""
    from tenon._executors.c_source import CSource
    from tenon._language.sources import is_language_model

    chosen.refuse_overwriting(output)
    chosen = chosen.writing(output)
    require_writable(output)
    if is_language_model(chosen.source):
        chat.open_model(chosen.source, chosen.language_keywords() | {"context": context}).save(
            output
        )
        return
    if context is not None:
        raise typer.BadParameter("it is only for a language model", param_hint="--context")
    compiled = chosen.compiled()
    compiled.save(output)
    if isinstance(compiled, CSource):
        print(compiled.summary())


@app.command()
@flags.with_model_flags(RunnablePath)
def run(
    chosen: flags.ModelFlags,
    inputs: flags.Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="OUT.npz|OUT.npy|OUT.json", help="The outputs."),
    ] = None,
    entry: flags.Entry = None,
    threads: flags.Threads = None,
) -> None:
    """Run once, and print or save the outputs."""
    chosen.refuse_overwriting(output, inputs=inputs)
    suffix = flags.output_suffix(output, ".npz", ".npy", ".json")
    opened = chosen.open(threads, entry)
    if suffix in (".npz", ".npy"):
        arrays.refuse_nested("output", opened.outputs)
    if suffix == ".npy" and len(opened.outputs) != 1:
        raise Error(
            f"cannot write {output}: a .npy file holds one array, but the model gives "
            f"{arrays.listing(opened.outputs)}; use a .npz file"
        )
    results = opened.run(chosen.inputs_for(opened.inputs, inputs))
    named = {info.name: value for info, value in zip(opened.outputs, results, strict=True)}
    if output is None:
        for info, value in zip(opened.outputs, results, strict=True):
            if info.data_type:
                print(f"{info.name!r}: {info}\n{nested.as_json(value)}")
            else:
                _print_value(repr(info.name), value)
    elif suffix == ".json":
        write_text(output, nested.as_json(named) + "\n")
    elif suffix == ".npz":
        arrays.write_arrays(output, {name: x for name, x in named.items() if x is not None})
    elif results[0] is None:
        raise Error(f"cannot write {output}: the output is an empty optional; use a .npz file")
    else:
        arrays.write_array(output, results[0])


def _print_value(title: str, value: Value) -> None:
    print(f"{title}: {compare.describe(value)}")
    if isinstance(value, list):
        for position, tensor in enumerate(value):
            _print_value(f"{title}[{position}]", tensor)
    elif value is not None:
        print(value)


@app.command()
@flags.with_model_flags(RunnablePath)
def bench(
    chosen: flags.ModelFlags,
    against: Annotated[
        Baseline | None, typer.Option(help="Also time another engine, alternating with it.")
    ] = None,
    as_json: flags.AsJson = False,
    seconds: Annotated[float, typer.Option(min=0, max=86400, help="Time for each engine.")] = 2,
    entry: flags.Entry = None,
    inputs: flags.Inputs = None,
    threads: flags.Threads = None,
) -> None:
    """Measure the median time of a run."""
    if against:
        chosen.require_onnx(against)
    if chosen.machine is not HERE and (against or chosen.given.get("executor") == "interpreter"):
        raise typer.BadParameter(f"{against or 'the interpreter'} cannot run on a runner")
    threads = chosen.thread_count(threads)
    start = time.perf_counter()
    opened = chosen.open(threads, entry)
    figures: dict[str, Any] = {"threads": threads, "startup_s": time.perf_counter() - start}

    feed = chosen.inputs_for(opened.inputs, inputs)
    engines: dict[str, benchmark.Run] = {"tenon": lambda: opened.run(feed)}
    results = opened.run(feed)
    if against:
        engines[against], precision = _rival(against, chosen.path, feed | chosen.constants, threads)
        figures[f"{against}_precision"] = precision
        figures["difference"] = compare.largest_difference(results, engines[against]())
    times = benchmark.median_times(engines, seconds, chosen.machine.clock)
    figures |= {f"{name}_ms": 1000 * median for name, median in times.items()}
    if against:
        figures["speedup"] = times[against] / times["tenon"]

    if as_json:
        print(nested.figures_as_json(figures))
        return
    print(f"Ready in {figures['startup_s']:.2f} s; threads: {threads}")
    for name, median in times.items():
        print(f"{name:<12}{1000 * median:>10.3f} ms")
    if against:
        print(f"Tenon has {figures['speedup']:.2f} times the speed of {against}.")
        print(f"The outputs differ by at most {figures['difference']:.1e} of their range.")
        if precision != "float32" and "precision" not in chosen.given:
            print(f"{against} ran in {precision}, its default on this CPU, and Tenon did not.")
            print(f"For the same in Tenon, add --precision {precision} or --precision auto.")


def _rival(
    engine: Baseline, path: Path, inputs: Mapping[str, Value], threads: int
) -> tuple[benchmark.Run, str]:
    """Returns a run, and the precision in which it computes what the model has in float32."""
    if engine == Baseline.openvino:
        return openvino_run(path, inputs, threads)
    return baseline.onnxruntime_run(path, inputs, threads), "float32"


@app.command()
@flags.with_model_flags()
def check(
    chosen: flags.ModelFlags,
    against: Annotated[
        Reference | None, typer.Option(help="The reference. Default: by the model's format.")
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, help="A share of each value's largest magnitude. Default: by type."),
    ] = None,
    inputs: Annotated[
        Path | None,
        typer.Option(
            metavar="IN.npz|FOLDER",
            help="The inputs, or a folder of samples. Default: those of --calibration, or seeded.",
        ),
    ] = None,
    threads: flags.Threads = None,
) -> None:
    """Compare with a reference, and name the first node that differs."""
    chosen.refuse_artefact("check")
    has_onnx = is_onnx(chosen.path) and not is_checkpoint(chosen.source)
    against = against or (Reference.onnxruntime if has_onnx else Reference.interpreter)
    if against == Reference.onnxruntime:
        chosen.require_onnx(against)
    if tolerance is not None and not math.isfinite(tolerance):
        raise typer.BadParameter("it must be a finite number", param_hint="--tolerance")
    threads = chosen.thread_count(threads)
    chosen = dataclasses.replace(chosen, seeds_all=True)
    compiled = chosen.compile(threads)
    samples = chosen.samples([inputs] if inputs else chosen.given.get("calibration", []))
    feed = samples[0].read(compiled) if samples else chosen.inputs_for(compiled.inputs, None)
    if samples and not inputs:
        print("These are the samples of the calibration. For a fair test, give others as --inputs.")

    def recompile(**changes: Any) -> Model:
        return chosen.changed(**changes).compile(threads)

    def values(outputs: Sequence[str]) -> dict[str, str]:
        return chosen.changed(precision=None, calibration=None).read().values(outputs)

    say = partial(print, flush=True)
    keywords = chosen.keywords()
    job = Check(chosen.path, keywords, recompile, values, feed, against, tolerance, threads, say)
    if not job.run(compiled, samples or [feed]):
        raise typer.Exit(1)


@app.command()
def verify(
    path: Annotated[Path, typer.Argument(metavar="ARTEFACT", help="A shared library.")],
) -> None:
    """Check an artefact's code and all its weights against their checksums. Runs none of it."""
    verify_artefact(path)
    print(f"{printable(str(path))} is intact.")


app.command()(caching.cache)
app.command()(chat.chat)
app.command()(inspecting.profile)
app.command()(inspecting.show)
app.command()(tuning.tune)


@app.command()
def devices() -> None:
    """List this machine's processor and GPUs, by target."""
    from tenon import _compiler

    empty = _compiler.empty_probe()
    host = _compiler.Compilation.probe(empty, "host", 0).settings.target
    print(f"{'host':8}{host}, {_loader.usable_cpu_count()} CPUs")
    for target in ("vulkan", "opencl", "cuda"):
        # A compiled artefact lists the devices, so these are exactly those that a model finds.
        probe = _compiler.Compilation.probe(empty, target, 0)
        probe.settings.profile = True
        with temporary_folder() as folder, (folder / "probe.so").open("w+b") as file:
            probe.build(file.fileno())
            survey = ctypes.CDLL(file.name).probe_devices
        survey.restype = ctypes.c_char_p
        for name in survey().decode(errors="replace").splitlines() or ["none"]:
            print(f"{target:8}{printable(name)}")
