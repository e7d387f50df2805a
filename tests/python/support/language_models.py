"""Small seeded language models of every family, as folders and as GGUF files."""

import copy
import json

import gguf
import numpy as np
import torch
import transformers

from support.tokenisers import gguf_vocabulary

VOCABULARY = 384
WINDOW = 8
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-3,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}


def rope(kind, base=100.0, **settings):
    return {"rope_type": kind, "rope_theta": base, **settings}


# Each scaling changes some pairs and leaves others, within a few dozen positions.
_LLAMA3 = rope(
    "llama3",
    factor=4.0,
    low_freq_factor=1.0,
    high_freq_factor=4.0,
    original_max_position_embeddings=64,
)
_YARN = rope("yarn", factor=4.0, beta_fast=8.0, original_max_position_embeddings=128)
_LONGROPE = rope(
    "longrope",
    short_factor=[1 + pair / 4 for pair in range(12)],
    long_factor=[9.0] * 12,
    partial_rotary_factor=0.75,
)
_GEMMA = {"head_dim": 64, "query_pre_attn_scalar": 64, "sliding_window": WINDOW}
_GEMMA3_ROPE = {
    "full_attention": rope("linear", 1000.0, factor=2.0),
    "sliding_attention": rope("default", 50.0),
}
# A model type of `transformers`, and its settings. GGUF can hold each of these.
FAMILIES = {
    "llama2": ("llama", {"num_key_value_heads": 4}),
    "llama3": ("llama", {"rope_parameters": _LLAMA3, "tie_word_embeddings": True}),
    "llama-biased": (
        "llama",
        {"attention_bias": True, "mlp_bias": True, "rope_parameters": rope("linear", factor=3.0)},
    ),
    "qwen2": ("qwen2", {"rope_parameters": _YARN}),
    "qwen3": ("qwen3", {"head_dim": 64, "num_key_value_heads": 1}),
    "gemma2": ("gemma2", _GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", _GEMMA | {"num_hidden_layers": 6, "rope_parameters": _GEMMA3_ROPE}),
    "phi3": ("phi3", {"sliding_window": WINDOW}),
    "phi3-long": ("phi3", {"rope_parameters": _LONGROPE, "original_max_position_embeddings": 64}),
    "smollm3": ("smollm3", {"num_hidden_layers": 4}),
}
_SLIDING = {"use_sliding_window": True, "sliding_window": WINDOW}
# GGUF has no place for their windows, or for that scale.
ONLY_IN_FOLDERS = {
    "mistral": ("mistral", {"sliding_window": WINDOW, "head_dim": 64}),
    "qwen2-sliding": ("qwen2", _SLIDING | {"max_window_layers": 1}),
    "smollm3-sliding": ("smollm3", _SLIDING | {"no_rope_layer_interval": 2}),
    "gemma2-scaled": ("gemma2", _GEMMA | {"query_pre_attn_scalar": 20}),
}


def small_model(family, **changes):
    """A `transformers` module in float32. Its norms and biases are random too."""
    model_type, settings = (FAMILIES | ONLY_IN_FOLDERS)[family]
    config = transformers.AutoConfig.for_model(
        model_type, **copy.deepcopy(SIZES | settings | changes)
    )
    return seeded(
        transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    )


def seeded(module):
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in module.parameters():
            noise = torch.randn(weight.shape, generator=generator)
            weight.copy_(noise / weight.shape[-1] ** 0.5 if weight.ndim > 1 else weight + noise / 4)
    return module.eval()


def logits_of(module, tokens):
    with torch.no_grad():
        return module(torch.tensor([tokens])).logits[0].float().numpy()


def some_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(0, VOCABULARY, count).tolist()


def save_folder(module, folder, tokeniser=None, **keywords):
    transformers.logging.disable_progress_bar()
    module.save_pretrained(folder, **keywords)
    if tokeniser:
        tokeniser.save_pretrained(folder)
    return folder


def edit_json(path, **changes):
    """A value of `...` removes its key."""
    values = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: x for key, x in values.items() if x is not ...}))


def save_gguf(module, path, tokeniser=None, kind="F32", metadata=(), tensors=(), **keywords):
    """Stores the matrices as `kind`, and rounds the module's own weights to match.

    `metadata` and `tensors` are added to the file, or replace what it would have. `keywords` are
    for `GGUFWriter`.
    """
    config = module.config
    name = {"mistral": "llama", "gemma3_text": "gemma3"}.get(config.model_type, config.model_type)
    writer = gguf.GGUFWriter(path, name, **keywords)
    values, arrays = _settings(config)
    values = {f"{name}.{key}": x for key, x in values.items()}
    values |= gguf_vocabulary(tokeniser) if tokeniser else {}
    for key, value in (values | dict(metadata)).items():
        writer.kv_data[0].pop(key, None)
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for key, array in (arrays | dict(tensors)).items():
        writer.add_tensor(key, np.asarray(array, np.float32))
    _add_weights(writer, module, name, gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_weights(writer, module, architecture, kind):
    config = module.config
    (known,) = (x for x, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(known, config.num_hidden_layers)
    for name, parameter in module.named_parameters():
        array, own_kind = parameter.detach().numpy(), gguf.GGMLQuantizationType.F32
        if array.ndim == 2:
            own_kind, stored = kind, gguf.quantize(array, kind)
            array[...] = gguf.dequantize(stored, kind)
        else:
            stored = array + ("gemma" in architecture and name.endswith("norm.weight"))
        if architecture in ("llama", "smollm3") and name.split(".")[-2] in ("q_proj", "k_proj"):
            # Each head's two halves are interleaved.
            halves = np.arange(len(stored)).reshape(-1, 2, _head_width(config) // 2)
            stored = stored[halves.swapaxes(1, 2).ravel()]
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), stored, raw_dtype=own_kind)


def _head_width(config):
    return getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)


def _settings(config):
    """The keys under the architecture's name, and the tensors that stand for settings."""
    values = {
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": _head_width(config),
        "attention.value_length": _head_width(config),
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "attention.sliding_window": getattr(config, "sliding_window", None),
        "attn_logit_softcapping": getattr(config, "attn_logit_softcapping", None),
        "final_logit_softcapping": getattr(config, "final_logit_softcapping", None),
    }
    rotary, arrays = config.rope_parameters, {}
    if "sliding_attention" in rotary:
        values["rope.freq_base_swa"] = float(rotary["sliding_attention"]["rope_theta"])
        rotary = rotary["full_attention"]
    width = int(_head_width(config) * rotary.get("partial_rotary_factor", 1))
    values |= {"rope.freq_base": float(rotary["rope_theta"]), "rope.dimension_count": width}
    kind, original = rotary["rope_type"], rotary.get("original_max_position_embeddings")
    if kind != "default":
        frequencies, scale = transformers.ROPE_INIT_FUNCTIONS[kind](config, **_layer_type(config))
    if kind == "llama3":
        plain = rotary["rope_theta"] ** -(np.arange(0, width, 2) / width)
        arrays["rope_freqs.weight"] = plain / frequencies.numpy()
    elif kind == "longrope":
        arrays = {f"rope_factors_{x}.weight": rotary[f"{x}_factor"] for x in ("short", "long")}
        values["rope.scaling.attn_factor"] = scale
        values["rope.scaling.original_context_length"] = original
    elif kind != "default":
        values["rope.scaling.type"] = kind
        values["rope.scaling.factor"] = rotary["factor"]
        values["rope.scaling.original_context_length"] = original
        values["rope.scaling.yarn_beta_fast"] = rotary.get("beta_fast")
    return values, arrays


def _layer_type(config):
    return {"layer_type": "full_attention"} if "full_attention" in config.rope_parameters else {}
