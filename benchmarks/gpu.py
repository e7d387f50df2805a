"""Tenon's CUDA against PyTorch's: eager, as a CUDA graph, and through `torch.compile`."""

import argparse
from collections.abc import Callable
from typing import Any

import torch
import transformers

import tenon
from pytorch import CASES, Case, text_case
from tenon._tools.benchmark import median_times


def minilm() -> Case:
    sizes = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    return text_case(transformers.BertModel(sizes))


NETWORKS = {"resnet50": CASES["resnet50"], "bert": CASES["bert"], "minilm": minilm}


def graphed(module: Any, x: Any) -> Callable[[], Any]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = module(x)
    return lambda: (graph.replay(), y)


def finished(run: Callable[[], Any]) -> Callable[[], Any]:
    return lambda: (run(), torch.cuda.synchronize())


def measure(case: Case, half: bool, offload: list[str]) -> tuple[dict[str, float], float]:
    """The times, and the error as a share of the output's range. Tensors stay on the GPU."""
    module, x = case.module.eval(), case.example
    if half:
        module, x = module.half(), x.half() if x.is_floating_point() else x
    model = tenon.compile(module, example_inputs=(x,), target="cuda", offload=offload)
    module, x = module.cuda(), x.cuda()
    expected = module(x).float()
    error = (model(x) - expected).abs().max() / (expected.max() - expected.min())
    compiled = torch.compile(module, mode="reduce-overhead")
    runs = {
        "Tenon": lambda: model(x),
        "eager": lambda: module(x),
        "CUDA graph": graphed(module, x),
        "compiled": lambda: compiled(x),
    }
    return median_times({name: finished(run) for name, run in runs.items()}, 1), float(error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", action="store_true", help="in float16")
    parser.add_argument("--offload", action="append", default=[], metavar="cutlass")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "This needs an NVIDIA GPU, and PyTorch finds none.\n")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, at batch 1")
    for name, make in NETWORKS.items():
        torch.manual_seed(0)
        times, error = measure(make(), arguments.half, arguments.offload)
        ours, *theirs = times.values()
        listing = ", ".join(f"{engine} {1000 * time:.3f} ms" for engine, time in times.items())
        print(f"{name}: {listing}; ratio to the best {min(theirs) / ours:.2f}; error {error:.0e}")


if __name__ == "__main__":
    main()
