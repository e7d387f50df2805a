"""Tenon's CUDA against PyTorch's: eager, as a CUDA graph, and through `torch.compile`.

Tensors stay on the GPU. Each race is printed twice: before `torch.compile`, which is slow to start,
and then with it. Where PyTorch finds no GPU, Tenon runs alone, on tensors in the host's memory.
"""

import argparse
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
import transformers

import tenon
from pytorch import CASES, Case, exported, text_case
from tenon._tools.benchmark import median_times

Runs = Mapping[str, Callable[[], Any]]
# Tenon reads an older PyTorch's modules through ONNX.
OLDEST_TORCH = "2.16"


def minilm() -> Case:
    sizes = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    return text_case(transformers.BertModel(sizes))


def tiny() -> Case:
    """It takes almost no time, and so shows the cost of a call."""
    layers = torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, 8)
    return Case(torch.nn.Sequential(*layers), torch.randn(1, 32))


NETWORKS = {"resnet50": CASES["resnet50"], "bert": CASES["bert"], "minilm": minilm, "tiny": tiny}


def compiled_by_tenon(case: Case, offload: list[str]) -> tenon.Model:
    target = "cuda"
    if torch.cuda.is_available():
        target += "+sm_{}{}".format(*torch.cuda.get_device_capability())
    options: dict[str, Any] = {"target": target, "offload": offload}
    if torch.__version__ < OLDEST_TORCH:
        return tenon.compile(exported(case, None), **options)
    return tenon.compile(case.module, example_inputs=(case.example,), **options)


def graphed(module: Any, x: Any) -> Callable[[], Any]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = module(x)
    return lambda: (graph.replay(), y)


def finished(run: Callable[[], Any]) -> Callable[[], Any]:
    return lambda: (run(), torch.cuda.synchronize())


def report(label: str, runs: Runs, error: float) -> None:
    times = median_times(runs, 1)
    ours, *theirs = times.values()
    listing = ", ".join(f"{engine} {1000 * time:.3f} ms" for engine, time in times.items())
    ratio = f"; ratio to the best {min(theirs) / ours:.2f}" if theirs else ""
    print(f"{label}: {listing}{ratio}; error {error:.0e}", flush=True)


def race(label: str, case: Case, offload: list[str]) -> None:
    """The error is a share of the range of PyTorch's output."""
    model, has_gpu = compiled_by_tenon(case, offload), torch.cuda.is_available()
    module, x = (
        (case.module.cuda(), case.example.cuda()) if has_gpu else (case.module, case.example)
    )

    def by_tenon() -> Any:
        return torch.from_dlpack(model.run({model.inputs[0].name: x}, on_device=has_gpu)[0])

    found, expected = (y.float().cpu().numpy() for y in (by_tenon(), module(x)))
    error = float(np.abs(found - expected).max() / np.ptp(expected))
    runs = {"Tenon": by_tenon}
    if has_gpu:
        runs |= {"eager": finished(lambda: module(x)), "CUDA graph": finished(graphed(module, x))}
    report(label, runs, error)
    if has_gpu:
        compiled = torch.compile(module, mode="reduce-overhead")
        report(label, runs | {"compiled": finished(lambda: compiled(x))}, error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["resnet50", "bert"], help=", ".join(NETWORKS))
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--half", action="store_true", help="in float16")
    parser.add_argument("--offload", action="append", default=[], metavar="BACKEND")
    arguments = parser.parse_args()
    if unknown := {*arguments.names} - {*NETWORKS}:
        parser.error(f"there is no network {min(unknown)}")
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    dtype = torch.float16 if arguments.half else torch.float32
    for name in arguments.names:
        for batch in arguments.batch:
            torch.manual_seed(0)
            case = NETWORKS[name]()
            x = torch.cat([case.example] * batch)
            case = Case(case.module.eval().to(dtype), x.to(dtype) if x.is_floating_point() else x)
            race(f"{name}, batch {batch}, {dtype}", case, arguments.offload)


if __name__ == "__main__":
    main()
