"""The rows of the table, and where their files are kept."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from networks.sweep import SWEEP


@dataclass(frozen=True)
class Case:
    """A network, by its function in `exports`, and one of the samples that the function gives."""

    title: str
    network: str
    sample: str = "inputs"
    # One of `quantized.SCHEMES`.
    scheme: str = ""
    # Tenon's `precision=`. If it is set, OpenVINO is left to its own default precision, and Tenon
    # is timed in float32 too. With a scheme as well, Tenon quantises the float model itself.
    precision: str = ""

    @property
    def name(self) -> str:
        return f"{self.network}-{self.scheme}" if self.scheme else self.network

    @property
    def original(self) -> "Case":
        """This case in float32, without quantisation."""
        return replace(self, scheme="", precision="")

    def model(self, cache: Path) -> Path:
        return cache / self.name / f"{self.name}.onnx"

    def inputs(self, cache: Path) -> Path:
        return cache / self.name / f"{self.sample}.npz"

    def build(self, cache: Path) -> None:
        """Exports the model in a child process, which takes PyTorch's memory and threads away."""
        maker = ["networks.exports", self.network]
        if self.scheme:
            self.original.build(cache)
            maker = ["networks.quantized", self.scheme, str(self.original.model(cache))]
        if (cache / self.name).exists():
            return
        print(f"Building {self.name}.", file=sys.stderr)
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as staging:
            model = self.model(Path(staging))
            model.parent.mkdir()
            command = [sys.executable, "-P", "-m", *maker, str(model)]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"{done.stderr}\nCannot build {self.name}.")
            model.parent.rename(cache / self.name)


CASES = {
    "resnet18": Case("ResNet-18", "resnet18"),
    "resnet50": Case("ResNet-50", "resnet50"),
    "mobilenet": Case("MobileNet-V2", "mobilenet"),
    "efficientnet": Case("EfficientNet-B0", "efficientnet"),
    "convnext": Case("ConvNeXt-tiny", "convnext"),
    "vit": Case("ViT-B/16", "vit"),
    "minilm16": Case("MiniLM-L6, 16 tokens", "minilm", "16"),
    "minilm128": Case("MiniLM-L6, 128 tokens", "minilm", "128"),
    "bert": Case("BERT-base, 128 tokens", "bert"),
    "gpt2": Case("GPT-2, 1 token after 128", "gpt2"),
    "lstm": Case("LSTM 2 x 512, 64 steps", "lstm"),
    "whisper": Case("Whisper-tiny encoder", "whisper"),
}
QUANTIZED = {
    "resnet50-int8": Case("ResNet-50, static int8", "resnet50", scheme="static"),
    "mobilenet-int8": Case("MobileNet-V2, static int8", "mobilenet", scheme="static"),
    "minilm16-int8": Case("MiniLM-L6, dynamic int8, 16 tokens", "minilm", "16", "dynamic"),
    "minilm128-int8": Case("MiniLM-L6, dynamic int8, 128 tokens", "minilm", "128", "dynamic"),
    "bert4-int4": Case("BERT-base, 4 bits, 4 tokens", "bert", "4", "nbits"),
    "bert128-int4": Case("BERT-base, 4 bits, 128 tokens", "bert", scheme="nbits"),
}
PRECISIONS = ("auto", "bfloat16", "int8")
LOWERED = {
    f"{name}-{precision}": replace(
        CASES[name], title=f"{CASES[name].title}, {precision}", precision=precision
    )
    for precision in ("auto", "bfloat16")
    for name in ("resnet18", "resnet50", "mobilenet", "minilm128", "bert", "vit")
} | {
    f"{name}-own": replace(case, title=f"{case.title}, by Tenon", precision="int8")
    for name, case in QUANTIZED.items()
    if case.scheme != "nbits"
}
ALL_CASES = CASES | QUANTIZED | LOWERED | {name: Case(name, name) for name in SWEEP}


def build_sweep(cases: Sequence[Case], cache: Path) -> None:
    """Exports those of the cases that belong to the sweep, and are missing."""
    if names := [x.name for x in cases if x.name in SWEEP and not (cache / x.name).exists()]:
        print(f"Building {', '.join(names)}.", file=sys.stderr)
        cache.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-P", "-m", "networks.sweep_exports", str(cache), *names]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{done.stderr}\nCannot build the sweep.")
