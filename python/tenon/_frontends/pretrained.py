"""Checkpoints of `transformers`, by a hub name or a folder, with no example inputs."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
import transformers
from transformers.utils.output_capturing import maybe_install_capturing_hooks

from tenon._core.errors import ModelError, UnsupportedError
from tenon._frontends import pytorch
from tenon._frontends.translation import Tracing, Translation

# The sizes of examples. Export would fix a size of 1.
BATCH, LENGTH, SAMPLES, SIDE = 2, 7, 16000, 224


def load(source: object, model_class: Any = None, revision: str | None = None) -> Any:
    """Loads it as the class that it was saved from. No code of the checkpoint's own is run."""
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"expected a hub name or a folder, not a {type(source).__name__}")
    name, keywords = os.fspath(source), {"revision": revision, "trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(name, **keywords)
        saved_as = (config.architectures or ["AutoModel"])[0]
        model_class = model_class or getattr(transformers, saved_as, transformers.AutoModel)
        model = model_class.from_pretrained(name, **keywords)
    # The errors of `transformers`, of the hub and of the readers of weights have no common base.
    except Exception as error:
        raise ModelError(f"transformers cannot load it: {' '.join(str(error).split())}") from None
    # `transformers` would add these at the first call that asks for hidden states, within tracing.
    for module in model.modules():
        if isinstance(module, transformers.PreTrainedModel) and module.can_record_outputs:
            maybe_install_capturing_hooks(module)
    return model.eval().requires_grad_(False)


def usual_inputs(model: Any) -> dict[str, Any]:
    """Examples of what the model's tokeniser or processor gives."""
    config, taken = model.config, inspect.signature(model.forward).parameters
    ids = torch.ones(BATCH, LENGTH, dtype=torch.int64)
    inputs: dict[str, Any] = {}
    if "input_ids" in taken:
        inputs |= {"input_ids": ids, "attention_mask": ids}
        if getattr(config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = 0 * ids
    if "pixel_values" in taken:
        vision = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
        size = getattr(vision, "image_size", SIDE)
        sides = (size, size) if isinstance(size, int) else size
        shape = BATCH, getattr(vision, "num_channels", 3), *sides
        inputs["pixel_values"] = torch.zeros(shape, dtype=model.dtype)
    if "input_values" in taken:
        inputs["input_values"] = torch.zeros(BATCH, SAMPLES, dtype=model.dtype)
    if "input_features" in taken and config.model_type == "whisper":
        shape = BATCH, config.num_mel_bins, 2 * config.max_source_positions
        inputs["input_features"] = torch.zeros(shape, dtype=model.dtype)
    if model.main_input_name not in inputs:
        raise UnsupportedError(
            f"the shape of its input {model.main_input_name!r} is not known; give example_inputs, "
            "or use tenon.from_pretrained"
        )
    if config.is_encoder_decoder and "decoder_input_ids" in taken:
        inputs["decoder_input_ids"] = ids[:, 1:].clone()
    return {name: x for name, x in inputs.items() if name in taken}


def usual_free_axes(name: str, tensor: Any) -> set[int]:
    """The batch, and the length of a sequence or of its cache."""
    if "past" in name:
        return {0, 2}
    is_sequence = not tensor.is_floating_point() or name.endswith(
        ("input_values", "embeds", "hidden_state", "mask")
    )
    return {*range(min(tensor.dim(), 2 if is_sequence else 1))}


def translate(source: object, tracing: Tracing) -> Translation:
    model = load(source)
    for module in model.modules():
        if getattr(getattr(module, "config", None), "use_cache", False):
            module.config.use_cache = False
    examples = tracing.example_inputs
    if examples is None:
        examples = usual_inputs(model)
    shapes = tracing.dynamic_shapes
    if shapes is None and isinstance(examples, Mapping):
        auto = torch.export.Dim.AUTO
        shapes = torch.export.ShapesCollection()
        for name, x in examples.items():
            if torch.is_tensor(x):
                shapes[x] = dict.fromkeys(usual_free_axes(name, x), auto)
    return pytorch.translate(
        model, replace(tracing, example_inputs=examples, dynamic_shapes=shapes)
    )
