"""Describes a model that `transformers` has saved in a folder."""

from pathlib import Path
from typing import Any

from tenon._core.errors import ModelError
from tenon._language.assets import Assets
from tenon._language.config import CONFIG, Config, read_config
from tenon._language.folder_assets import read_assets
from tenon._language.safetensors_file import read_tensors
from tenon._language.tensors import Tensor, Tensors

MODEL_NAMES = {"embedding": "embed_tokens", "final_norm": "norm"}
LAYER_NAMES = {
    "attention_norm": "input_layernorm",
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "query_key_value": "self_attn.qkv_proj",
    "query_norm": "self_attn.q_norm",
    "key_norm": "self_attn.k_norm",
    "output": "self_attn.o_proj",
    "mlp_norm": "post_attention_layernorm",
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "gate_up": "mlp.gate_up_proj",
    "down": "mlp.down_proj",
}
GEMMA_NAMES = {
    "after_attention_norm": "post_attention_layernorm",
    "mlp_norm": "pre_feedforward_layernorm",
    "after_mlp_norm": "post_feedforward_layernorm",
}


def describe(folder: Path) -> tuple[dict[str, Any], Assets]:
    if not (folder / CONFIG).exists():
        raise ModelError(f"the folder has no {CONFIG}")
    config = read_config(folder)
    tensors = read_tensors(folder)
    # Old checkpoints store the frequencies, which `transformers` also computes afresh.
    tensors.ignore("*.rotary_emb.inv_freq")
    body, head_name = "model.", "lm_head.weight"
    if config.has_vision:
        tensors.ignore("*vision_tower.*", "*multi_modal_projector.*")
        if "model.language_model.norm.weight" in tensors:
            body = "model.language_model."
        else:
            body, head_name = f"language_model.{body}", f"language_model.{head_name}"

    in_layer = LAYER_NAMES | (GEMMA_NAMES if config.decoder.family.is_gemma else {})
    names = {role: body + name for role, name in MODEL_NAMES.items()}
    names |= {role: f"{body}layers.{{}}.{name}" for role, name in in_layer.items()}
    head = _head(config, tensors, head_name, f"{names['embedding']}.weight")
    description = config.decoder.described(tensors, names, config.biased, head)
    return description, read_assets(folder, config.model_type)


def _head(config: Config, tensors: Tensors, name: str, embedding: str) -> Tensor | None:
    """Some checkpoints store a tied head again. If the two differ, the stored one counts."""
    if config.is_tied and name not in tensors:
        return None
    head = tensors.take(name)
    return None if config.is_tied and head.has_contents_of(tensors[embedding]) else head
