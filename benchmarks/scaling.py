"""Predicts a model's speed-up on many cores, from each kernel's time, tasks and bytes on one.

A kernel's tasks are taken to be equally long, so it takes as many rounds as its busiest thread has
tasks, and then a fixed time to join. Work that each thread repeats, such as packing, is left out.
The second figure also bounds each kernel by the memory's bandwidth, as if no cache held its bytes.
"""

import argparse
import math
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast
from unittest import mock

import numpy as np

import tenon
from tenon._driver.compilation import Compilation
from tenon._driver.options import Options
from tenon._runtime.artefact import Artefact
from tenon._tools.benchmark import median_times
from tenon._tools.call_graph import CallGraph
from tenon._tools.timing import CallTime, medians

CORES = (2, 4, 16, 64)
PROMPT = 512
RUNS = 5
# As in runtime/launch.cpp: with fewer operations and bytes than this, one thread runs a kernel.
LEAST_SHARED = 200_000
JOIN_SECONDS = 2e-6

Run = Callable[[], Any]


def network(path: Path, sample: Path, threads: int) -> tuple[Artefact, Run]:
    inputs = dict(np.load(sample))
    (signature,) = Compilation(path).signatures()
    typical = {
        symbol: size
        for info in signature.inputs
        for symbol, size in zip(info.shape, inputs[info.name].shape, strict=True)
        if isinstance(symbol, str)
    }
    compilation = Compilation(path, typical=typical)
    compilation.settings.profile = True
    artefact = compilation.artefact(threads)
    model = tenon.Model(artefact)
    return artefact, lambda: model.run(inputs)


def prompt(path: Path, threads: int) -> tuple[Artefact, Run]:
    plain = Options.settings

    def profiled(options: Options, model: Path | None) -> Any:
        settings = plain(options, model)
        settings.profile = True
        return settings

    typical = {"batch": 1, "length": PROMPT, "keys": PROMPT, "rows": 1}
    uncached = mock.patch.dict(os.environ, TENON_CACHE_GB="0")
    with uncached, mock.patch.object(Options, "settings", profiled):
        model = tenon.LanguageModel(path, threads=threads, context=PROMPT, typical=typical)
    sequence = model.sequence()

    def run() -> list[Any]:
        sequence.rewind(0)
        return [sequence.feed(np.arange(PROMPT))]

    return cast(Artefact, model._engine._artefact), run


def predicted(timed: CallTime, cores: int, bandwidth: float = math.inf) -> float:
    tasks = timed.call.tasks[cores]
    if tasks == 1 or max(timed.operations, timed.bytes) < LEAST_SHARED * timed.count:
        return timed.seconds
    shared = timed.seconds * math.ceil(tasks / cores) / tasks + JOIN_SECONDS * timed.count
    return min(max(shared, timed.bytes / bandwidth), timed.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an ONNX file, or a GGUF file for a prompt")
    parser.add_argument("sample", nargs="?", default="inputs", help="an .npz file beside it")
    parser.add_argument("--bandwidth", type=float, default=200, help="of all the cores, in GB/s")
    options = parser.parse_args()

    def build(threads: int) -> tuple[Artefact, Run]:
        if options.model.suffix == ".gguf":
            return prompt(options.model, threads)
        return network(options.model, options.model.with_name(f"{options.sample}.npz"), threads)

    artefact, run = build(1)
    events = []
    for _ in range(RUNS):
        run()
        events.append(artefact.events())
    calls = medians(CallGraph.from_json(artefact.call_graph).calls, events)
    alone = sum(timed.seconds for timed in calls)
    real = [cores for cores in CORES if cores <= len(os.sched_getaffinity(0))]
    times = median_times({"1": run} | {str(cores): build(cores)[1] for cores in real}, seconds=3)

    print("cores  predicted  with memory  measured")
    for cores in CORES:
        ideal, bounded = (
            alone / sum(predicted(timed, cores, bandwidth) for timed in calls)
            for bandwidth in (math.inf, 1e9 * options.bandwidth)
        )
        measured = f"{times['1'] / times[str(cores)]:.2f}" if cores in real else "-"
        print(f"{cores:5}  {ideal:9.2f}  {bounded:11.2f}  {measured:>8}")
    losses: Counter[tuple[str, int]] = Counter()
    for timed in calls:
        lost = predicted(timed, 16) - timed.seconds / 16
        losses[timed.call.kernel, timed.call.tasks[16]] += round(1e6 * lost)
    print("\nWhat is lost on 16 cores:")
    for (kernel, tasks), microseconds in losses.most_common(6):
        print(f"  {kernel}, in {tasks} tasks: {microseconds} us")


if __name__ == "__main__":
    main()
