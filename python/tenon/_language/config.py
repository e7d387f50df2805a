"""Reads the `config.json` of `transformers`, in the layouts of its versions 4 and 5."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tenon._core.errors import ModelError, UnsupportedError, error_context
from tenon._language import decoder
from tenon._language.decoder import Decoder, Family, Layer, all_but_every
from tenon._language.rotary import Rotation, Yarn, yarn_scale
from tenon._language.settings import Settings, read_json

CONFIG = "config.json"


@dataclass(frozen=True)
class _ModelType:
    family: Family
    class_name: str
    # What `transformers` assumes of a setting that is absent, where that varies by type.
    defaults: Mapping[str, object]


_QWEN = {"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}
_GEMMA = {
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
    "tie_word_embeddings": True,
}
_GEMMA2 = {
    "vocab_size": 256000,
    "max_position_embeddings": 8192,
    "attn_logit_softcapping": 50,
    "final_logit_softcapping": 30,
}
_GEMMA3 = {"vocab_size": 262208, "max_position_embeddings": 131072, "rope_theta": 1e6}
_MISTRAL = {"max_position_embeddings": 131072, "sliding_window": 4096}
_PHI3 = {
    "max_position_embeddings": 4096,
    "original_max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
}
_SMOLLM3 = {"max_position_embeddings": 32768, "rope_theta": 2e6, "tie_word_embeddings": True}
MODEL_TYPES = {
    "llama": _ModelType(decoder.LLAMA, "LlamaForCausalLM", {"max_position_embeddings": 2048}),
    "mistral": _ModelType(decoder.LLAMA, "MistralForCausalLM", _MISTRAL),
    "qwen2": _ModelType(decoder.LLAMA, "Qwen2ForCausalLM", _QWEN),
    "qwen3": _ModelType(decoder.QWEN3, "Qwen3ForCausalLM", _QWEN | {"head_dim": 128}),
    "gemma2": _ModelType(decoder.GEMMA2, "Gemma2ForCausalLM", _GEMMA | _GEMMA2),
    "gemma3_text": _ModelType(decoder.GEMMA3, "Gemma3ForCausalLM", _GEMMA | _GEMMA3),
    "phi3": _ModelType(decoder.PHI3, "Phi3ForCausalLM", _PHI3),
    "smollm3": _ModelType(decoder.LLAMA, "SmolLM3ForCausalLM", _SMOLLM3),
}
ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
}
LAYER_TYPES = ("full_attention", "sliding_attention")

# These concern training, storage, generation or other tools, and never the logits.
IRRELEVANT = (
    *("_*", "*_token_id", "*_token_ids", "*_version", "*dropout", "*_pdrop", "unsloth*"),
    *("auto_map", "cache_implementation", "chunk_size_feed_forward", "dtype", "torch_dtype"),
    *("gradient_checkpointing", "id2label", "label2id", "initializer_range", "is_llama_config"),
    *("max_length", "max_window_layers", "model_name", "output_*", "pretraining_tp", "return_dict"),
    *("sliding_window_size", "tokenizer_class", "transformers.js_config", "use_cache"),
    *("do_sample", "temperature", "top_k", "top_p", "repetition_penalty"),
)
NEUTRAL = {
    "attention_bias": False,
    "full_attn_mod": 1,
    "interpolate_factor": 1,
    "is_causal": True,
    "is_encoder_decoder": False,
    "lm_head_bias": False,
    "mlp_bias": False,
    "partial_rotary_factor": 1,
    "rope_interleaved": False,
    "use_bidirectional_attention": False,
    "use_mrope": False,
}
# What a Gemma 3 that also reads images has around its `text_config`.
VISION_SETTINGS = ("vision_config", "mm_tokens_per_image", "*_token_index", "architectures")


@dataclass(frozen=True)
class Config:
    model_type: str
    decoder: Decoder
    biased: list[str]
    is_tied: bool
    has_vision: bool


def has_known_decoder(folder: Path) -> bool:
    """Whether the checkpoint is a text generator of one of the families, or does not say."""
    values = read_json(folder / CONFIG)
    kind, classes = values.get("model_type"), values.get("architectures")
    if not isinstance(kind, str) or kind == "gemma3":
        return True
    return kind in MODEL_TYPES and (not classes or classes == [MODEL_TYPES[kind].class_name])


def read_config(folder: Path) -> Config:
    values = read_json(folder / CONFIG)
    with error_context(CONFIG):
        has_vision = values.get("model_type") == "gemma3"
        return _config(_text_part(values) if has_vision else values, has_vision)


def _text_part(values: Mapping[str, Any]) -> dict[str, Any]:
    outer = Settings(values)
    tying = {"tie_word_embeddings": outer.flag("tie_word_embeddings", True)}
    text = {"model_type": "gemma3_text"} | outer.group("text_config") | tying
    outer.ignore("model_type", *VISION_SETTINGS, *IRRELEVANT)
    outer.refuse_unread()
    return text


def _config(values: Mapping[str, Any], has_vision: bool) -> Config:
    kind: _ModelType = Settings(values).choice("model_type", MODEL_TYPES)
    settings = Settings({**kind.defaults, **values})
    name = settings.text("model_type")
    if "architectures" in settings:
        for other in set(settings.items("architectures", (str,))) - {kind.class_name}:
            raise UnsupportedError(f"the architecture {other!r} is not supported")
    config = Config(
        name,
        _decoder(name, kind.family, settings),
        _biased(name, settings),
        settings.flag("tie_word_embeddings", False),
        has_vision,
    )
    settings.ignore(*IRRELEVANT)
    settings.allow(NEUTRAL)
    settings.refuse_unread()
    return config


def _decoder(name: str, family: Family, settings: Settings) -> Decoder:
    width, heads = settings.size("hidden_size"), settings.size("num_attention_heads")
    head_width = settings.size("head_dim", width // heads)
    count = decoder.checked_layer_count(settings.size("num_hidden_layers"))
    rotations, longest_context = _rotations(name, settings, head_width)
    if family.is_gemma:
        # Early Gemmas also have a `hidden_act`, which was never what they were trained with.
        settings.ignore("hidden_act")
        activation = settings.choice("hidden_activation", ACTIVATIONS, "gelu_pytorch_tanh")
        score_scale = settings.positive("query_pre_attn_scalar") ** -0.5
    else:
        activation = settings.choice("hidden_act", ACTIVATIONS, "silu")
        score_scale = head_width**-0.5
    return Decoder(
        family=family,
        vocabulary=settings.size("vocab_size"),
        width=width,
        mlp_width=settings.size("intermediate_size"),
        heads=heads,
        key_heads=settings.size("num_key_value_heads", heads),
        head_width=head_width,
        longest_context=longest_context,
        epsilon=settings.number("rms_norm_eps", 1e-6),
        activation=activation,
        score_scale=score_scale,
        score_cap=settings.number("attn_logit_softcapping", 0) if name == "gemma2" else 0,
        logit_cap=settings.number("final_logit_softcapping", 0) if family.is_gemma else 0,
        norm_offset=int(family.is_gemma),
        interleaved=False,
        rotations=rotations,
        layers=_layers(name, settings, count),
    )


def _biased(name: str, settings: Settings) -> list[str]:
    if name == "qwen2":
        return ["query", "key", "value"]
    biased = []
    if name not in ("mistral", "phi3") and settings.flag("attention_bias", False):
        biased += ["query", "key", "value", "output"]
    if name in ("llama", "smollm3") and settings.flag("mlp_bias", False):
        biased += ["gate", "up", "down"]
    return biased


def _layers(name: str, settings: Settings, count: int) -> list[Layer]:
    if name == "llama":
        return [Layer(0, 0)] * count
    window = settings.count("sliding_window", 0)
    if name in ("mistral", "phi3"):
        return [Layer(window, 0)] * count

    turns = [True] * count
    if name == "gemma2":
        slides = all_but_every(2, count)
    elif name == "gemma3_text":
        slides = all_but_every(settings.size("sliding_window_pattern", 6), count)
    else:
        window *= settings.flag("use_sliding_window", False)
        if name == "smollm3":
            turns = all_but_every(settings.size("no_rope_layer_interval", 4), count)
            if "no_rope_layers" in settings:
                # Despite the name, 1 marks a layer that has the rotary embedding.
                turns = settings.items("no_rope_layers", (int, bool), count)
            slides = [not x for x in turns]
        else:
            slides = [index >= settings.count("max_window_layers") for index in range(count)]
    if "layer_types" in settings:
        kinds = settings.items("layer_types", (str,), count)
        for other in set(kinds) - set(LAYER_TYPES):
            raise UnsupportedError(f"the layer type {other!r} is not supported")
        slides = [kind == "sliding_attention" for kind in kinds]
    # Gemma 3's second rotation is that of its sliding layers.
    return [
        Layer(window * slide, int(slide and name == "gemma3_text") if turn else None)
        for slide, turn in zip(slides, turns, strict=True)
    ]


def _rotations(name: str, settings: Settings, head_width: int) -> tuple[list[Rotation], int]:
    """Also returns the longest context for which they are right."""
    old, new = settings.group("rope_scaling"), settings.group("rope_parameters")
    base = {"rope_theta": settings.positive("rope_theta", 1e4)}
    if name == "gemma3_text":
        by_type = Settings(new, "rope_parameters.")
        full, sliding = (by_type.group(kind) for kind in LAYER_TYPES)
        by_type.refuse_unread()
        local_base = {"rope_theta": settings.positive("rope_local_base_freq", 1e4)}
        groups = [base | full | old, local_base | sliding]
    else:
        groups = [base | (old or new)]
    prefix = "rope_scaling." if old else "rope_parameters."
    found = [_rotation(name, Settings(group, prefix), settings, head_width) for group in groups]
    return [rotation for rotation, _ in found], found[0][1]


def _rotation(name: str, rope: Settings, settings: Settings, width: int) -> tuple[Rotation, int]:
    longest = settings.size("max_position_embeddings")
    original = rope.size("original_max_position_embeddings", longest)
    original = settings.size("original_max_position_embeddings", original)
    if name == "phi3":
        share = settings.positive("partial_rotary_factor", 1)
        if (share := rope.positive("partial_rotary_factor", share)) > 1:
            raise ModelError(f"partial_rotary_factor is {share}, which is over 1")
        width = int(width * share)
        # Early Phi 3 models have other names for LongRoPE.
        kinds = {"default": "default"} | dict.fromkeys(["longrope", "su", "yarn"], "longrope")
    else:
        kinds = {kind: kind for kind in ("default", "linear", "llama3", "yarn", "longrope")}
    rotation = Rotation.plain(rope.positive("rope_theta"), width)

    match rope.choice("rope_type", kinds, rope.text("type", "default")):
        case "linear":
            rotation = rotation.slowed(rope.positive("factor"))
        case "llama3":
            low, high = rope.positive("low_freq_factor"), rope.positive("high_freq_factor")
            rotation = rotation.llama3(rope.positive("factor"), original, low, high)
        case "yarn":
            factor = rope.positive("factor", longest / original)
            rotation = _yarn(rotation, rope, factor, original)
            longest = max(longest, int(factor * original))
        case "longrope":
            rotation = _longrope(rotation, rope, longest, original)
            # Past this, the long factors would replace the short ones for the cached keys too.
            longest = min(longest, original)
    rope.allow({"partial_rotary_factor": 1})
    rope.refuse_unread()
    return rotation, longest


def _yarn(rotation: Rotation, rope: Settings, factor: float, original: int) -> Rotation:
    fast, slow = rope.positive("beta_fast", 32), rope.positive("beta_slow", 1)
    above, below = rope.number("mscale", 0), rope.number("mscale_all_dim", 0)
    scale = yarn_scale(factor)
    if above and below:
        scale = yarn_scale(factor, above) / yarn_scale(factor, below)
    rope.ignore("finetuned")
    rotation = rotation.yarn(Yarn(factor, original, fast, slow, rope.flag("truncate", True)))
    return rotation.scaled(rope.positive("attention_factor", scale))


def _longrope(rotation: Rotation, rope: Settings, longest: int, original: int) -> Rotation:
    factor = max(rope.positive("factor", longest / original), 1)
    scale = math.sqrt(1 + math.log(factor, max(original, 2)))
    rope.ignore("long_factor")
    rotation = rotation.slowed(rope.items("short_factor", (float, int), len(rotation.frequencies)))
    return rotation.scaled(rope.positive("attention_factor", scale))
