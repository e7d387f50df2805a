"""The rows of the table, and where their files are kept."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Case:
    """A network, by its function in `exports`, and one of the samples that the function gives."""

    title: str
    network: str
    sample: str = "inputs"

    def model(self, cache: Path) -> Path:
        return cache / self.network / f"{self.network}.onnx"

    def inputs(self, cache: Path) -> Path:
        return cache / self.network / f"{self.sample}.npz"

    def build(self, cache: Path) -> None:
        """In another process, which takes PyTorch's memory and threads away with it."""
        if (cache / self.network).exists():
            return
        print(f"Building {self.network}.", file=sys.stderr)
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as draft:
            model = self.model(Path(draft))
            model.parent.mkdir()
            command = [sys.executable, "-P", "-m", "networks.exports", self.network, str(model)]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"{done.stderr}\nCannot build {self.network}.")
            model.parent.rename(cache / self.network)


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
