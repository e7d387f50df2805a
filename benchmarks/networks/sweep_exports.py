"""Writes the sweep's models and their inputs. Usage: python -m networks.sweep_exports CACHE NAME...

They are exported in one process, since importing PyTorch takes longer than most exports.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers

from networks.exports import Adapter, Tensors
from networks.sweep import IMAGE_MODELS, LAYERS, TEXT_MODELS

TOKENS = 128
SAMPLES_OF_SOUND = 32000
VOCABULARY = 2000


def _image_model(name: str) -> tuple[Adapter, Tensors]:
    model = timm.create_model(name)
    shape = model.default_cfg["input_size"]
    # Batch norms are fitted, or activations would fade to 0 and any output would pass the check.
    for norm in model.modules():
        if isinstance(norm, torch.nn.modules.batchnorm._BatchNorm):
            norm.momentum = 1.0
            norm.weight.fill_(0.5)
            norm.bias.fill_(0.5)
    for weights in model.parameters():
        if weights.ndim > 1 and not weights.any():
            weights.normal_(std=0.02)
    model.train()(torch.randn(4, *shape))
    return Adapter(model, model), {"pixels": torch.randn(1, *shape)}


def _transformer(name: str) -> tuple[Adapter, Tensors]:
    settings: dict[str, Any] = {"num_hidden_layers": LAYERS, "vocab_size": VOCABULARY}
    if name in ("albert", "deberta-v2"):
        settings |= {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12}
    if name == "deberta-v2":
        settings |= {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}
        settings |= {"position_buckets": 256}
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **settings))
    adapter = Adapter(model, lambda *inputs: model(*inputs)[0])
    if name not in TEXT_MODELS:
        return adapter, {"sound": torch.randn(1, SAMPLES_OF_SOUND)}
    ids = torch.randint(5, VOCABULARY, (1, TOKENS))
    return adapter, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def export(name: str, cache: Path) -> None:
    torch.manual_seed(0)
    adapter, inputs = (_image_model if name in IMAGE_MODELS else _transformer)(name)
    with tempfile.TemporaryDirectory(dir=cache) as staging:
        folder = Path(staging, name)
        folder.mkdir()
        torch.onnx.export(
            adapter.eval(),
            tuple(inputs.values()),
            folder / f"{name}.onnx",
            input_names=list(inputs),
            dynamo=False,
        )
        np.savez(folder / "inputs.npz", **{key: x.numpy() for key, x in inputs.items()})
        folder.rename(cache / name)


if __name__ == "__main__":
    with torch.no_grad():
        for one in sys.argv[2:]:
            export(one, Path(sys.argv[1]))
