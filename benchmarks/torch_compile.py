"""`torch.compile(backend="tenon")` on the module's own weights, against frozen ones and eager."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torchvision

from pytorch import CASES, Case, image_case, set_up
from tenon._tools.benchmark import median_times


def perceptron(rows: int) -> Case:
    layers = [each for _ in range(8) for each in (torch.nn.Linear(1024, 1024), torch.nn.ReLU())]
    return Case(torch.nn.Sequential(*layers), torch.randn(rows, 1024))


NETWORKS: dict[str, Callable[[], Case]] = {
    "resnet18": lambda: image_case(torchvision.models.resnet18()),
    **{name: CASES[name] for name in ("resnet50", "mobilenet-v3", "vit", "bert", "gpt2")},
    "mlp-1": lambda: perceptron(1),
    "mlp-16": lambda: perceptron(16),
}


def measure(case: Case, threads: int, clock: Callable[[], float]) -> dict[str, float]:
    x, module = case.example, case.module.eval()
    expected = module(x)
    runs: dict[str, Callable[[], Any]] = {"eager": lambda: module(x)}
    for name, freezing in {"default": False, "frozen": True}.items():
        options = {"threads": threads, "freezing": freezing}
        compiled = torch.compile(module, backend="tenon", options=options)
        torch.testing.assert_close(compiled(x), expected, rtol=0, atol=1e-3 * expected.abs().max())
        runs[name] = lambda compiled=compiled: compiled(x)  # type: ignore[misc]
    return median_times(runs, seconds=1, clock=clock)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    arguments = set_up(parser, NETWORKS)
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    print("network       default, ms  frozen, ms  eager, ms")
    gains: dict[str, list[float]] = {"default": [], "frozen": []}
    for name in arguments.names or NETWORKS:
        torch.manual_seed(0)
        torch.compiler.reset()
        times = measure(NETWORKS[name](), arguments.threads, clock)
        for mode, ratios in gains.items():
            ratios.append(times["eager"] / times[mode])
        figures = "  ".join(
            f"{1000 * times[mode]:10.2f}" for mode in ("default", "frozen", "eager")
        )
        print(f"{name:12}  {figures}", flush=True)
    for mode, ratios in gains.items():
        print(
            f"Geometric mean of eager's time over {mode}: {statistics.geometric_mean(ratios):.2f}"
        )


if __name__ == "__main__":
    main()
