"""The subcommands that look inside a model."""

import dataclasses
import math
import shutil
import sys
from collections.abc import Mapping
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tenon import Model
from tenon._cli import arrays, flags, nested
from tenon._cli.render.profile_table import profile_lines
from tenon._cli.render.svg import svg_of
from tenon._cli.render.trace import trace_of
from tenon._core.errors import Error, error_context
from tenon._core.files import temporary_folder, write_text
from tenon._runtime.values import Value
from tenon._tools.call_graph import CallGraph, printable
from tenon._tools.profile import profile_of
from tenon._tools.timing import Timing, time_calls

SECONDS = 1.0
TOP_ON_TERMINAL = 20

Svg = Annotated[Path | None, typer.Option(metavar="OUT.svg", help="Draw the graph of kernels.")]


class Stage(StrEnum):
    graph = "graph"
    offload = "offload"
    formulas = "formulas"
    fused = "fused"
    parameters = "parameters"
    host = "host"
    bytecode = "bytecode"
    loops = "loops"
    llvm = "llvm"
    asm = "asm"
    source = "source"


@flags.with_model_flags(omit=("executor", "name", "state", "platform"))
def profile(
    chosen: flags.ModelFlags,
    trace: Annotated[
        Path | None, typer.Option(metavar="T.json", help="Write one run as a Perfetto trace.")
    ] = None,
    tensors: Annotated[
        Path | None, typer.Option(metavar="OUT.npz", help="Save every intermediate tensor.")
    ] = None,
    svg: Svg = None,
    as_json: flags.AsJson = False,
    top: Annotated[
        int | None,
        typer.Option(
            min=1, help=f"Kernels in the table. Default: {TOP_ON_TERMINAL}, or all when piped."
        ),
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, max=86400, help="Time for the runs.")] = SECONDS,
    inputs: flags.Inputs = None,
    threads: flags.Threads = None,
) -> None:
    """Measure each kernel's time and speed, beside the machine's roofline."""
    from tenon._tools.roofline import Roofline

    chosen.refuse_artefact("profile")
    chosen.refuse_overwriting(trace, tensors, svg, inputs=inputs)
    for output, suffix in ((trace, ".json"), (tensors, ".npz"), (svg, ".svg")):
        flags.output_suffix(output, suffix)
    if math.isnan(seconds):
        raise typer.BadParameter("it must be a number", param_hint="--seconds")
    if tensors:
        chosen.require_onnx("--tensors")
    if tensors and find_spec("onnx") is None:
        raise Error("--tensors needs the onnx package: pip install onnx")
    threads = chosen.thread_count(threads)
    run = _profiled_run(chosen, inputs, threads, seconds)
    roofline = Roofline(run.target, threads, chosen.machine)
    figures = profile_of(run.timing, roofline, run.target, threads, run.offload)

    if tensors:
        _save_tensors(tensors, chosen, run, threads)
    if trace:
        write_text(
            trace, trace_of(printable(chosen.path.name), run.call_graph.calls, run.timing.events)
        )
    if svg:
        write_text(svg, svg_of(printable(chosen.path.name), run.call_graph, run.timing))
    if as_json:
        print(nested.figures_as_json(dataclasses.asdict(figures)))
    elif sys.stdout.isatty():
        width = shutil.get_terminal_size().columns
        print(*profile_lines(figures, top or TOP_ON_TERMINAL, width), sep="\n")
    else:
        print(*profile_lines(figures, top, None), sep="\n")


@flags.with_model_flags(omit=("executor", "name", "state"))
def show(
    chosen: flags.ModelFlags,
    stage: Annotated[
        Stage | None, typer.Option(help="How far to compile. Default: graph, or offload.")
    ] = None,
    svg: Svg = None,
    timed: Annotated[
        bool, typer.Option("--profile", help="Run the model, and shade the drawing by time.")
    ] = False,
    inputs: flags.Inputs = None,
    threads: flags.Threads = None,
) -> None:
    """Print the model at one stage of the compiler, or draw its kernels."""
    if svg and stage not in (None, Stage.fused):
        raise typer.BadParameter(f"--svg draws the stage fused, not {stage}")
    if timed and not svg:
        raise typer.BadParameter("--profile needs --svg")
    if (inputs or threads or chosen.runner) and not timed:
        raise typer.BadParameter("--inputs, --threads and --runner need --profile")
    chosen.refuse_artefact("show")
    chosen.refuse_overwriting(svg, inputs=inputs)
    flags.output_suffix(svg, ".svg")
    if stage == Stage.parameters:
        with chosen.compiling() as compilation:
            kernels = compilation.kernels()
        for key, template, nodes, decisions in kernels:
            print(f"{key} {template}: {printable(', '.join(nodes))}")
            for name, value, choices in decisions:
                print(f"  {name} = {value}, of {' '.join(map(str, choices))}")
    elif not svg:
        with chosen.compiling() as compilation:
            listing = compilation.listing(
                stage or (Stage.offload if "offload" in chosen.given else Stage.graph)
            )
        print(listing, end="")
    elif timed:
        run = _profiled_run(chosen, inputs, chosen.thread_count(threads), SECONDS)
        write_text(svg, svg_of(printable(chosen.path.name), run.call_graph, run.timing))
    else:
        with chosen.compiling() as compilation:
            call_graph = CallGraph.from_json(compilation.call_graph())
        write_text(svg, svg_of(printable(chosen.path.name), call_graph))


@dataclasses.dataclass(frozen=True)
class _ProfiledRun:
    target: str
    call_graph: CallGraph
    inputs: Mapping[str, Value]
    outputs: frozenset[str]
    timing: Timing
    offload: list[str]


def _profiled_run(
    chosen: flags.ModelFlags, inputs: Path | None, threads: int, seconds: float
) -> _ProfiledRun:
    with chosen.compiling() as compilation:
        compilation.settings.profile = True
        artefact = compilation.artefact(threads, machine=chosen.machine)
        call_graph = CallGraph.from_json(artefact.call_graph)
        report = compilation.listing(Stage.offload) if "offload" in chosen.given else ""
    model = Model(artefact)
    feed = chosen.inputs_for(model.inputs, inputs)
    timing = time_calls(artefact, call_graph.calls, feed, seconds)
    outputs = frozenset(info.name for info in model.outputs)
    lines = [printable(line) for line in report.split("\n")[:-1]]
    return _ProfiledRun(compilation.target, call_graph, feed, outputs, timing, lines)


def _save_tensors(path: Path, chosen: flags.ModelFlags, run: _ProfiledRun, threads: int) -> None:
    """Compiles the model again, since fused kernels never store most intermediate tensors."""
    from tenon._tools.exposed import ExposedModel

    with error_context("cannot save the tensors"), temporary_folder() as folder:
        exposed = ExposedModel(chosen.path, run.outputs).write(folder)
        model = dataclasses.replace(chosen, source=str(exposed)).compile(threads)
        values = dict(zip((x.name for x in model.outputs), model.run(run.inputs), strict=True))
    arrays.write_arrays(path, {name: x for name, x in values.items() if isinstance(x, np.ndarray)})
    if sequences := [repr(name) for name, x in values.items() if isinstance(x, list)]:
        print(f"tenon: {path} cannot hold the sequences {', '.join(sequences)}", file=sys.stderr)
