"""Makes each network's ONNX file and its inputs. Usage: python -m networks.exports NAME OUT.onnx.

Each function in `NETWORKS` writes the model, and returns samples of its inputs by label.
"""

import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import huggingface_hub
import numpy as np
import timm
import torch
import torchvision
import transformers

Tensors: TypeAlias = dict[str, Any]
Samples: TypeAlias = dict[str, Tensors]

CACHED_TOKENS = 128


class Adapter(torch.nn.Module):  # type: ignore[misc]
    """Gives a module a `forward` that takes and returns only tensors."""

    def __init__(self, model: Any, compute: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self._compute = compute

    def forward(self, *inputs: Any) -> Any:
        return self._compute(*inputs)


def _export(
    adapter: Adapter,
    inputs: Tensors,
    path: Path,
    symbols: Mapping[str, Mapping[int, str]] | None = None,
) -> Samples:
    torch.onnx.export(
        adapter.eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        dynamic_shapes=symbols and [tuple(symbols.get(name) for name in inputs)],
        external_data=False,
    )
    return {"inputs": inputs}


def _images(count: int = 1) -> Any:
    return torch.randn(count, 3, 224, 224)


def _sentence(length: int) -> Tensors:
    ids = torch.randint(1000, 20000, (1, length))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def _classifier(model: Any, path: Path) -> Samples:
    return _export(Adapter(model, model), {"pixels": _images()}, path)


def _calibrated(model: Any) -> Any:
    """Fits the batch norms, or activations would fade to 0 and any output would pass the check."""
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1.0
            norm.bias.fill_(0.5)
    model.train()(_images(4))
    return model


def resnet18(path: Path) -> Samples:
    return _classifier(timm.create_model("resnet18.a1_in1k", pretrained=True), path)


def resnet50(path: Path) -> Samples:
    return _classifier(timm.create_model("resnet50.a1_in1k", pretrained=True), path)


def mobilenet(path: Path) -> Samples:
    return _classifier(_calibrated(torchvision.models.mobilenet_v2()), path)


def efficientnet(path: Path) -> Samples:
    return _classifier(_calibrated(torchvision.models.efficientnet_b0()), path)


def convnext(path: Path) -> Samples:
    # The usual scale for training, 1e-6, would hide the blocks from the check of the outputs.
    return _classifier(torchvision.models.convnext_tiny(layer_scale=0.5), path)


def vit(path: Path) -> Samples:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return _export(Adapter(model, lambda x: model(x).logits), {"pixels": _images()}, path)


def minilm(path: Path) -> Samples:
    """The published ONNX file, whose batch and length are symbolic."""
    published = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    shutil.copyfile(published, path)
    return {
        str(length): {**_sentence(length), "token_type_ids": torch.zeros(1, length).long()}
        for length in (16, 128)
    }


def bert(path: Path) -> Samples:
    model = transformers.BertModel.from_pretrained("google-bert/bert-base-uncased")
    inputs = _sentence(128)
    adapter = Adapter(model, lambda ids, mask: model(ids, mask)[0])
    return _export(adapter, inputs, path, {name: {1: "length"} for name in inputs})


def gpt2(path: Path) -> Samples:
    """One step of decoding. The cache, of symbolic length, goes in and comes out one longer."""
    model = transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2").eval()

    def decode(ids: Any, *tensors: Any) -> list[Any]:
        cache = transformers.DynamicCache()
        for number, pair in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
            cache.update(*pair, number)
        outputs = [model(ids, past_key_values=cache, use_cache=True).logits]
        for layer in cache.layers:
            outputs += [layer.keys, layer.values]
        return outputs

    _, *prompt = decode(_sentence(CACHED_TOKENS)["input_ids"])
    past = {f"past_{number}": tensor.contiguous() for number, tensor in enumerate(prompt)}
    inputs = {"input_ids": _sentence(1)["input_ids"], **past}
    return _export(Adapter(model, decode), inputs, path, {name: {2: "past"} for name in past})


def lstm(path: Path) -> Samples:
    model = torch.nn.LSTM(input_size=256, hidden_size=512, num_layers=2)
    steps = torch.randn(64, 1, 256)
    # The exporter that traces keeps each layer as one LSTM node, with a symbolic length.
    torch.onnx.export(
        Adapter(model, lambda x: model(x)[0]).eval(),
        (steps,),
        path,
        input_names=["steps"],
        dynamic_axes={"steps": {0: "length"}},
        dynamo=False,
    )
    return {"inputs": {"steps": steps}}


def whisper(path: Path) -> Samples:
    """Whisper's encoder, on 30 seconds of sound."""
    model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    spectrogram = torch.rand(1, 80, 3000) - 0.5
    return _export(Adapter(model, lambda x: model(x)[0]), {"spectrogram": spectrogram}, path)


NETWORKS = (
    *(resnet18, resnet50, mobilenet, efficientnet, convnext, vit),
    *(minilm, bert, gpt2, lstm, whisper),
)


def main(name: str, path: Path) -> None:
    (write,) = (network for network in NETWORKS if network.__name__ == name)
    torch.manual_seed(0)
    with torch.no_grad():
        samples = write(path)
    for label, tensors in samples.items():
        np.savez(path.with_name(f"{label}.npz"), **{key: x.numpy() for key, x in tensors.items()})


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
