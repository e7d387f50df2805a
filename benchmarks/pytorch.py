"""Times networks compiled from PyTorch, compiled through ONNX, and run by eager PyTorch."""

import argparse
import io
import statistics
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
import torchvision
import transformers
from torch.jit._script import script

import tenon
from tenon._tools.benchmark import median_times

TOKENS = 128


@dataclass(frozen=True)
class Case:
    module: Any
    example: Any
    # The input's axis whose size stays symbolic, if any.
    length_axis: int | None = None


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Any) -> Any:
        return self.network(x)[0]


class StackedLstm(torch.nn.Module):  # type: ignore[misc]
    """An LSTM whose loop over time is explicit, for TorchScript."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(2 * width, 4 * width) for _ in range(2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            hidden, cell, outputs = torch.zeros_like(x[0]), torch.zeros_like(x[0]), []
            for step in range(x.size(0)):
                i, f, g, o = layer(torch.cat([x[step], hidden], 1)).chunk(4, 1)
                cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
                hidden = o.sigmoid() * cell.tanh()
                outputs.append(hidden)
            x = torch.stack(outputs)
        return x


def image_case(module: Any) -> Case:
    """Fits the batch norms to noise, so that the activations neither vanish nor explode."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    module.train()(torch.randn(4, 3, 224, 224))
    return Case(module, torch.randn(1, 3, 224, 224))


def text_case(module: Any) -> Case:
    return Case(FirstOutput(module), torch.randint(1000, (1, TOKENS)), 1)


def vit() -> Case:
    return Case(
        FirstOutput(transformers.ViTModel(transformers.ViTConfig())), torch.randn(1, 3, 224, 224)
    )


def whisper() -> Case:
    encoder = transformers.WhisperModel(transformers.WhisperConfig()).encoder
    return Case(FirstOutput(encoder), torch.randn(1, 80, 3000))


CASES: dict[str, Callable[[], Case]] = {
    "resnet50": lambda: image_case(torchvision.models.resnet50()),
    "mobilenet-v3": lambda: image_case(torchvision.models.mobilenet_v3_large()),
    "vit": vit,
    "bert": lambda: text_case(transformers.BertModel(transformers.BertConfig())),
    "gpt2": lambda: text_case(
        transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False))
    ),
    "whisper": whisper,
    "lstm": lambda: Case(script(StackedLstm(512).eval()), torch.randn(64, 1, 512), 0),
}


def exported(case: Case, sizes: Any) -> Any:
    """Only the older exporter takes TorchScript."""
    if not isinstance(case.module, torch.jit.ScriptModule):
        program = torch.onnx.export(
            case.module, (case.example,), dynamic_shapes=sizes, verbose=False
        )
        return program.model_proto
    file = io.BytesIO()
    axes = {"x": {case.length_axis: "length"}}
    torch.onnx.export(
        case.module, (case.example,), file, input_names=["x"], dynamic_axes=axes, dynamo=False
    )
    return onnx.load_from_string(file.getvalue())


def measure(case: Case, threads: int) -> tuple[dict[str, float], float]:
    """The times, and the error as a share of the output's range."""
    x, module = case.example, case.module.eval()
    length = torch.export.Dim("length", max=512)
    sizes = None if case.length_axis is None else ({case.length_axis: length},)
    direct = tenon.compile(module, example_inputs=(x,), dynamic_shapes=sizes, threads=threads)
    through_onnx = tenon.compile(exported(case, sizes), threads=threads)
    expected = module(x).numpy()
    error = np.abs(direct(x).numpy() - expected).max() / np.ptp(expected)
    runs = {
        "direct": lambda: direct(x),
        "onnx": lambda: through_onnx(x),
        "eager": lambda: module(x),
    }
    return median_times(runs, seconds=1), float(error)


def set_up(parser: argparse.ArgumentParser, networks: Collection[str]) -> argparse.Namespace:
    """Parses the command line, with networks' names and `--threads`, and configures PyTorch."""
    parser.add_argument("names", nargs="*", help=f"by default, all of: {', '.join(networks)}")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(networks):
        parser.error(f"there is no network {', '.join(sorted(unknown))}")

    warnings.simplefilter("ignore")
    torch.set_num_threads(arguments.threads)
    torch.set_grad_enabled(False)
    return arguments


def main() -> None:
    arguments = set_up(argparse.ArgumentParser(description=__doc__), CASES)
    print("network       Tenon, ms  ratio to ONNX  ratio to eager    error")
    gains = []
    for name in arguments.names or CASES:
        torch.manual_seed(0)
        times, error = measure(CASES[name](), arguments.threads)
        ours = times["direct"]
        gains.append(times["eager"] / ours)
        figures = f"{1000 * ours:9.2f}  {times['onnx'] / ours:13.2f}  {gains[-1]:14.2f}"
        print(f"{name:12}  {figures}  {error:7.0e}", flush=True)
    print(f"Geometric mean of the ratios to eager PyTorch: {statistics.geometric_mean(gains):.2f}")


if __name__ == "__main__":
    main()
