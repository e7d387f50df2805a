"""Describes a model in a GGUF file. Where the file is silent, llama.cpp's conventions hold."""

from pathlib import Path
from typing import Any

import numpy as np

from tenon._core.arrays import Array
from tenon._core.errors import ModelError
from tenon._language import decoder, gguf_file
from tenon._language.assets import Assets
from tenon._language.decoder import Decoder, Layer, all_but_every
from tenon._language.gguf_assets import read_assets
from tenon._language.rotary import Rotation, Yarn, yarn_scale
from tenon._language.settings import Settings, is_count
from tenon._language.tensors import Tensor, Tensors

# Mistral and SmolLM 2 are stored as `llama`.
FAMILIES = {
    "llama": decoder.LLAMA,
    "qwen2": decoder.LLAMA,
    "qwen3": decoder.QWEN3,
    "gemma2": decoder.GEMMA2,
    "gemma3": decoder.GEMMA3,
    "phi3": decoder.PHI3,
    "smollm3": decoder.LLAMA,
}
# The converter reorders the rows of their queries and keys, so that rotary pairs are neighbours.
INTERLEAVED = ("llama", "smollm3")
# The 27B Gemmas scale scores by the width over the heads. Only their depth tells them apart.
DEPTHS_OF_27B = {"gemma2": 46, "gemma3": 62}
NAMES = {
    "embedding": "token_embd",
    "final_norm": "output_norm",
    "attention_norm": "blk.{}.attn_norm",
    "query": "blk.{}.attn_q",
    "key": "blk.{}.attn_k",
    "value": "blk.{}.attn_v",
    "query_key_value": "blk.{}.attn_qkv",
    "query_norm": "blk.{}.attn_q_norm",
    "key_norm": "blk.{}.attn_k_norm",
    "output": "blk.{}.attn_output",
    "after_attention_norm": "blk.{}.post_attention_norm",
    "mlp_norm": "blk.{}.ffn_norm",
    "gate": "blk.{}.ffn_gate",
    "up": "blk.{}.ffn_up",
    "gate_up": "blk.{}.ffn_up",
    "down": "blk.{}.ffn_down",
    "after_mlp_norm": "blk.{}.post_ffw_norm",
}
MATRICES = ("query", "key", "value", "output", "gate", "up", "down")
NEUTRAL = {"attention.causal": True, "expert_count": 0, "expert_used_count": 0}
SCALINGS = {kind: kind for kind in ("none", "linear", "yarn", "longrope")}


def describe(path: Path) -> tuple[dict[str, Any], Assets]:
    metadata, tensors = gguf_file.read(path)
    general = Settings(metadata)
    general.choice("general.architecture", FAMILIES)
    name = general.text("general.architecture")
    prefix = f"{name}."
    own = {key.removeprefix(prefix): x for key, x in metadata.items() if key.startswith(prefix)}
    settings = Settings(own, prefix)
    model = _decoder(name, settings, tensors)
    settings.ignore("rope.scaling.finetuned")
    settings.allow(
        NEUTRAL | {"attention.value_length": model.head_width, "vocab_size": model.vocabulary}
    )
    settings.refuse_unread()

    biased = [role for role in MATRICES if f"{NAMES[role].format(0)}.bias" in tensors]
    head = tensors.take("output.weight") if "output.weight" in tensors else None
    return model.described(tensors, NAMES, biased, head), read_assets(general, name)


def _decoder(name: str, settings: Settings, tensors: Tensors) -> Decoder:
    family = FAMILIES[name]
    width, heads = settings.size("embedding_length"), settings.size("attention.head_count")
    head_width = settings.size("attention.key_length", width // heads)
    count = decoder.checked_layer_count(settings.size("block_count"))
    rotations, longest_context = _rotations(name, settings, tensors, head_width)
    score_width = width / heads if DEPTHS_OF_27B.get(name) == count else head_width
    score_cap = logit_cap = 0.0
    if name == "gemma2":
        score_cap = settings.number("attn_logit_softcapping", 50)
    if family.is_gemma:
        logit_cap = settings.number("final_logit_softcapping", 30 if name == "gemma2" else 0)
    embedding = tensors[f"{NAMES['embedding']}.weight"]
    if len(embedding.shape) != 2:
        raise ModelError(f"tensor {embedding.name!r} is not a matrix")
    return Decoder(
        family=family,
        vocabulary=embedding.shape[0],
        width=width,
        mlp_width=settings.size("feed_forward_length"),
        heads=heads,
        key_heads=settings.size("attention.head_count_kv", heads),
        head_width=head_width,
        longest_context=longest_context,
        epsilon=settings.number("attention.layer_norm_rms_epsilon"),
        activation="gelu_tanh" if family.is_gemma else "silu",
        score_scale=settings.positive("attention.scale", score_width**-0.5),
        score_cap=score_cap,
        logit_cap=logit_cap,
        norm_offset=0,
        interleaved=name in INTERLEAVED,
        rotations=rotations,
        layers=_layers(name, settings, count),
    )


def _layers(name: str, settings: Settings, count: int) -> list[Layer]:
    if name == "smollm3":
        turns = _pattern(settings, "attention.rope_pattern", 4, count)
        return [Layer(0, 0 if turn else None) for turn in turns]
    if name == "phi3":
        return [Layer(settings.count("attention.sliding_window", 0), 0)] * count
    if not FAMILIES[name].is_gemma:
        return [Layer(0, 0)] * count
    window = settings.count("attention.sliding_window", 4096 if name == "gemma2" else 0)
    period = 2 if name == "gemma2" else 6
    slides = _pattern(settings, "attention.sliding_window_pattern", period, count)
    sliding = Layer(window, int(name == "gemma3"))
    return [sliding if window and slide else Layer(0, 0) for slide in slides]


def _pattern(settings: Settings, key: str, period: int, count: int) -> list[bool]:
    """The setting is a period, or has a flag for each layer."""
    kind = "a positive integer or a list"
    value = settings.checked(key, period, kind, lambda x: type(x) is list or (is_count(x) and x))
    if isinstance(value, int):
        return all_but_every(value, count)
    return [bool(flag) for flag in settings.items(key, (bool, int), count)]


def _rotations(
    name: str, settings: Settings, tensors: Tensors, head_width: int
) -> tuple[list[Rotation], int]:
    """Also returns the longest context for which they are right."""
    if (width := settings.size("rope.dimension_count", head_width)) > head_width:
        raise ModelError(f"its heads have {head_width} elements, and it rotates {width}")
    rotation = Rotation.plain(settings.positive("rope.freq_base", 1e4), width)
    longest = settings.size("context_length")
    original = settings.size("rope.scaling.original_context_length", longest)
    # 0 also means no scaling.
    factor = settings.number("rope.scaling.factor", settings.number("rope.scale_linear", 0)) or 1
    match settings.choice("rope.scaling.type", SCALINGS, "linear"):
        case "linear":
            rotation = rotation.slowed(factor)
        case "yarn":
            fast = settings.positive("rope.scaling.yarn_beta_fast", 32)
            slow = settings.positive("rope.scaling.yarn_beta_slow", 1)
            truncate = settings.flag("rope.scaling.yarn_truncate", True)
            scale = settings.positive("rope.scaling.yarn_attn_factor", yarn_scale(factor))
            rotation = rotation.yarn(Yarn(factor, original, fast, slow, truncate)).scaled(scale)
            longest = max(longest, int(factor * original))
        case "longrope":
            # It raises the error for a missing tensor.
            _ = tensors["rope_factors_short.weight"]
    # Llama 3's scaling is stored as a factor for each pair.
    if "rope_freqs.weight" in tensors:
        rotation = rotation.slowed(_factors(tensors.take("rope_freqs.weight"), width // 2))
    if "rope_factors_short.weight" in tensors:
        rotation = rotation.slowed(_factors(tensors.take("rope_factors_short.weight"), width // 2))
        tensors.ignore("rope_factors_long.weight")
        longest = min(longest, settings.size("rope.scaling.original_context_length"))
    rotations = [rotation.scaled(settings.positive("rope.scaling.attn_factor", 1))]
    if name == "gemma3":
        rotations.append(Rotation.plain(settings.positive("rope.freq_base_swa", 1e4), width))
    return rotations, longest


def _factors(tensor: Tensor, pairs: int) -> Array:
    if (tensor.format, tensor.shape) != ("float32", (pairs,)):
        raise ModelError(f"tensor {tensor.name!r} must be {pairs} values of float32")
    return np.fromfile(tensor.file, "<f4", pairs, offset=tensor.offset)
