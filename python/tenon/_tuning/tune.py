"""`tenon.tune`. Like `tenon.compile`, it imports the compiler on first use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tenon._core.files import StrPath


@dataclass(frozen=True)
class TuningResult:
    """The times are of all the samples together, with the defaults and with the log."""

    __module__ = "tenon"

    trials: int
    default_ms: float
    tuned_ms: float


def tune(
    source: object,
    log: StrPath,
    *,
    minutes: float = 10,
    trials: int | None = None,
    sizes: Sequence[Mapping[str, int]] = (),
    inputs: Sequence[Mapping[str, object]] = (),
    entry: str | None = None,
    threads: int | None = None,
    strategy: Literal["guided", "random"] = "guided",
    runner: str = "local",
    seed: int = 0,
    **keywords: Any,
) -> TuningResult:
    """Searches for faster parameters, and appends to `log`, for `compile(..., tuning=log)`.

    Args:
        minutes, trials: It stops at whichever comes first.
        sizes: For each sample to make up, the values of the symbolic sizes, as in `{"length": 16}`.
        inputs: Samples of your own, each as `Model.run` takes it.
        entry: Which of a module's entries to run. By default, the first.
        threads: As many as the model will run on. By default, the CPUs that the process may use.
        strategy: `guided` is evolutionary search with a learned cost model.
        runner: `local`, `exec:COMMAND`, `ssh://HOST`, or the `ray://` address of a cluster.
        keywords: Those of `compile` that decide the kernels. The log applies with the same ones.
    """
    from tenon._tuning.job import Job

    job = Job(source, keywords, entry, threads)
    samples = job.samples(sizes, inputs)
    progress = job.run(log, samples, minutes, trials, strategy, runner, seed, lambda _: None)
    return TuningResult(
        progress.trials, 1000 * progress.default_seconds, 1000 * progress.confirmed_seconds
    )
