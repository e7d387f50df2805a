"""The subcommand that tunes a model."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tenon._cli import flags
from tenon._core.files import write_text
from tenon._tools.call_graph import printable


class Strategy(StrEnum):
    guided = "guided"
    random = "random"


@flags.with_model_flags(omit=("executor", "name", "tuning", "parameters", "runner", "platform"))
def tune(
    chosen: flags.ModelFlags,
    log: Annotated[
        Path, typer.Option("-o", "--output", metavar="LOG", help="Appended to, and resumed from.")
    ],
    minutes: Annotated[float, typer.Option(min=0, help="Stop after this long.")] = 10,
    trials: Annotated[int | None, typer.Option(min=0, help="Stop after this many.")] = None,
    sizes: Annotated[
        list[str] | None,
        typer.Option(metavar="batch=1,length=16", help="Symbolic sizes, for one sample each time."),
    ] = None,
    inputs: Annotated[
        list[Path] | None,
        typer.Option(metavar="IN.npz|IN.npy|IN.json", help="Inputs, for one sample each time."),
    ] = None,
    strategy: Annotated[Strategy, typer.Option(help="How to pick candidates.")] = Strategy.guided,
    runner: Annotated[
        str,
        typer.Option(metavar="local|exec:COMMAND|ssh://HOST|ray://HOST", help="Where to measure."),
    ] = "local",
    seed: Annotated[int, typer.Option(help="For the search.")] = 0,
    chart: Annotated[
        Path | None, typer.Option(metavar="OUT.svg", help="Draw the latency against time.")
    ] = None,
    entry: flags.Entry = None,
    threads: flags.Threads = None,
) -> None:
    """Search for faster parameters of the kernels, for --tuning."""
    from tenon._cli.render.tuning_chart import chart_of
    from tenon._cli.render.tuning_table import live_table
    from tenon._tuning.job import Job
    from tenon._tuning.tuner import Progress

    chosen.refuse_artefact("tune")
    for path in (None, *(inputs or [])):
        chosen.refuse_overwriting(log, chart, inputs=path)
    flags.output_suffix(chart, ".svg")
    named = [*map(_sizes, sizes or [])]
    job = Job(chosen.path, {"shapes": chosen.shapes(), **chosen.keywords()}, entry, threads)
    samples = job.samples(named, [chosen.inputs_for(job.inputs, path) for path in inputs or []])
    with live_table(60 * minutes) as show:

        def report(progress: Progress) -> None:
            show(progress)
            if chart:
                write_text(chart, chart_of(printable(chosen.path.name), progress))

        progress = job.run(log, samples, minutes, trials, strategy, runner, seed, report)
    default, tuned = progress.default_seconds, progress.confirmed_seconds
    failures = sum(kernel.failures for kernel in progress.kernels)
    print(f"Trials: {progress.trials}, of which {failures} failed.")
    if tuned < default:
        gain = f"{default / tuned:.3f} times the speed"
        print(f"{1000 * default:.3f} ms by default and {1000 * tuned:.3f} ms tuned: {gain}.")
    else:
        print(f"Nothing beat the defaults, at {1000 * default:.3f} ms, so the log keeps them.")


def _sizes(text: str) -> dict[str, int]:
    pairs = [re.fullmatch(r"(.+)=(\d{1,15})", word.strip(), re.ASCII) for word in text.split(",")]
    if not all(pairs):
        raise typer.BadParameter(f"{text!r} is not a list of NAME=SIZE", param_hint="--sizes")
    return {pair[1]: int(pair[2]) for pair in pairs if pair}
