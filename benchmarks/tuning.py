"""What the tuner finds, and how fast tensor expressions are. See docs/performance.md."""

import argparse
import math
import runpy
import statistics
import tempfile
import time
import timeit
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import tenon
from tenon import te
from tenon._driver.compilation import Compilation
from tenon._driver.space import Space
from tenon._driver.tuning_log import Log
from tenon._tuning.job import Job
from tenon._tuning.tuner import Tuner

OPERATORS = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "custom_operators.py"))
BUILDS, SECONDS_EACH = 8, 0.6


def compare(
    inputs: Mapping[str, Any], threads: int, *configurations: Mapping[str, Any]
) -> list[float]:
    """Milliseconds for each set of keywords, over several builds, as memory placement matters."""

    def seconds(model: tenon.Model) -> float:
        """Times the second run. The first refills the caches after the other models."""
        model.run(inputs)
        return timeit.timeit(lambda: model.run(inputs), number=1)

    def measure(first: int) -> Any:
        order = np.roll(range(len(configurations)), first)
        models = {i: tenon.compile(**configurations[i], threads=threads) for i in order}
        rounds, end = [], time.monotonic() + SECONDS_EACH * len(configurations)
        while time.monotonic() < end:
            rounds.append([seconds(models[i]) for i in range(len(configurations))])
        times = np.array(rounds)
        return np.median(times[:, 0]) * np.median(times / times[:, :1], axis=0)

    return [
        1000 * statistics.geometric_mean(x) for x in np.transpose([*map(measure, range(BUILDS))])
    ]


def bad_parameters(space: Space) -> dict[str, int]:
    """The first of each parameter's choices: no Winograd, a tile of one vector, no prefetching."""
    values: dict[str, int] = {}
    while names := [x for x in space.open_names(space.point(values)) if x not in values]:
        values[names[0]] = space.point(values).choices[names[0]][0]
    return space.point(values).values


class Network:
    def __init__(self, options: argparse.Namespace) -> None:
        self.path, self.threads = options.model, options.threads
        self.inputs = dict(np.load(self.path.with_name(f"{options.sample}.npz")))
        self.bad = {x.key: bad_parameters(x) for x, _ in Compilation(self.path).choices()}

    def times(self, *keywords: Mapping[str, Any]) -> list[float]:
        return compare(self.inputs, self.threads, *({"source": self.path, **x} for x in keywords))

    @contextmanager
    def badly_started(self, strategy: str, seed: int) -> Iterator[Tuner]:
        """A tuner that starts from bad parameters. Callers only step it, so it never falls back."""
        job = Job(self.path, {}, None, self.threads)
        with tempfile.NamedTemporaryFile() as file:
            log = Log(file.name)
            spaces = (space for space, _ in Compilation(self.path).choices())
            log.append(log.choose(x.key, x.target, self.bad[x.key]) for x in spaces)
            samples = job.samples([], [self.inputs])
            with job.tuner(file.name, samples, strategy, "local", seed) as tuner:
                yield tuner

    def searched(self, strategy: str, seed: int, trials: float, seconds: float) -> dict[str, Any]:
        end = time.monotonic() + seconds
        with self.badly_started(strategy, seed) as tuner:
            while time.monotonic() < end and tuner.step(trials):
                pass
            return {"parameters": {key: each[0] for key, each in tuner.plan().items()}}


def gain(options: argparse.Namespace) -> None:
    network = Network(options)
    with tempfile.NamedTemporaryFile() as file:
        log = options.log or file.name
        settings = {"minutes": options.minutes, "threads": options.threads}
        result = tenon.tune(network.path, log, inputs=[network.inputs], **settings)
        default, tuned = network.times({}, {"tuning": log})
    figures = f"default {default:.2f} ms, tuned {tuned:.2f} ms, ratio {default / tuned:.3f}"
    print(f"{result.trials} trials: {figures}")


def recovery(options: argparse.Namespace) -> None:
    network = Network(options)
    found = network.searched("guided", 0, math.inf, 60 * options.minutes)
    default, start, end = network.times({}, {"parameters": network.bad}, found)
    print(f"Times the default's {default:.2f} ms: {start / default:.2f}, then {end / default:.3f}")


def strategies(options: argparse.Namespace) -> None:
    network, trials = Network(options), options.trials
    print(f"seed  random, {trials} trials, ms  guided, {trials // 3} trials, ms")
    ratios = []
    for seed in range(5):
        budgets = {"random": trials, "guided": trials // 3}
        found = (network.searched(name, seed, x, math.inf) for name, x in budgets.items())
        random, guided = network.times(*found)
        ratios.append(random / guided)
        print(f"{seed:4}  {random:22.2f}  {guided:22.2f}", flush=True)
    print(f"Geometric mean of random / guided: {statistics.geometric_mean(ratios):.3f}")


def expressions(options: argparse.Namespace) -> None:
    image, pads = (1, 64, 56, 56), [1] * 4
    cases: list[Any] = [
        ("MatMul", (128, 768), (768, 3072), {}, {}),
        ("Conv", image, (64, 64, 3, 3), {"pad": 1}, {"pads": pads}),
        (
            "Conv",
            image,
            (128, 64, 3, 3),
            {"pad": 1, "stride": 2},
            {"pads": pads, "strides": [2, 2]},
        ),
    ]
    print("operator  weights              built in, ms  tenon.te, ms  ratio")
    for name, *shapes, own, theirs in cases:
        x, w = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes)
        given = te.placeholder(x.shape, name="x")
        written = te.Function([given], OPERATORS[name.lower()](given, te.constant(w), **own))
        ports = [helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in "xy"]
        node, weights = helper.make_node(name, "xw", "y", **theirs), numpy_helper.from_array(w, "w")
        model = helper.make_model(helper.make_graph([node], name, ports[:1], ports[1:], [weights]))
        configurations = {"source": model, "shapes": {"x": x.shape}}, {"source": written}
        built_in, ours = compare({"x": x}, options.threads, *configurations)
        print(f"{name:8}  {w.shape!s:19}  {built_in:12.3f}  {ours:12.3f}  {ours / built_in:5.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    commands = parser.add_subparsers(required=True)
    for run in (gain, recovery, strategies, expressions):
        command = commands.add_parser(run.__name__)
        command.set_defaults(run=run)
        if run is expressions:
            continue
        command.add_argument("model", type=Path, help="as `benchmarks/run --build` prints it")
        command.add_argument("sample", nargs="?", default="inputs", help="an .npz file beside it")
        if run is strategies:
            command.add_argument("--trials", type=int, default=600)
        else:
            command.add_argument("--minutes", type=float, default=10)
        if run is gain:
            command.add_argument("--log", type=Path, help="keep the log here")
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
