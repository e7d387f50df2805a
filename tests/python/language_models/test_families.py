"""Each family gives the logits of `transformers`, from a folder and from GGUF."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from support.language_models import (
    FAMILIES,
    ONLY_IN_FOLDERS,
    SIZES,
    WINDOW,
    edit_json,
    logits_of,
    rope,
    save_folder,
    save_gguf,
    seeded,
    small_model,
    some_tokens,
)

import tenon
from tenon._language.sources import Source

PROMPT = 2 * WINDOW + 3
TOKENS = some_tokens(PROMPT + WINDOW + 2)


def assert_same_logits(source, module, tolerance=2e-3):
    """Reads a prompt that is longer than any window, and then a token at a time."""
    sequence = tenon.LanguageModel(source).sequence()
    found = [sequence.feed(TOKENS[:PROMPT], rows=PROMPT)]
    found += [sequence.feed([token]) for token in TOKENS[PROMPT:]]
    expected = logits_of(module, TOKENS)
    limit = tolerance * np.abs(expected).max()
    np.testing.assert_allclose(np.concatenate(found), expected, atol=limit, rtol=0)


def description_of(path):
    return Source.find(path).describe()[0]


@pytest.mark.parametrize("family", FAMILIES | ONLY_IN_FOLDERS)
def test_from_a_folder(family, tmp_path):
    module = small_model(family)
    assert_same_logits(save_folder(module, tmp_path), module)


@pytest.mark.parametrize("family", FAMILIES)
def test_from_gguf(family, tmp_path):
    module = small_model(family)
    assert_same_logits(save_gguf(module, tmp_path / "m.gguf"), module)


@pytest.mark.parametrize(("family", "kind"), [("phi3", "Q4_0"), ("llama3", "Q8_0")])
def test_from_quantised_gguf(family, kind, tmp_path):
    """Phi's fused matrices are cut between blocks. The activations may be rounded to 8 bits."""
    module = small_model(family)
    assert_same_logits(save_gguf(module, tmp_path / "m.gguf", kind=kind), module, tolerance=0.05)


def test_from_split_gguf(tmp_path):
    module = small_model("llama2")
    save_gguf(module, tmp_path / "m.gguf", kind="F16", split_max_tensors=8)
    first, second, _ = sorted(tmp_path.iterdir())
    assert_same_logits(first, module)
    with pytest.raises(tenon.ModelError, match="one of 3 parts: give the first"):
        tenon.LanguageModel(second)
    second.unlink()
    with pytest.raises(tenon.ModelError, match=f"{second.name}: No such file"):
        tenon.LanguageModel(first)


def test_from_shards_of_bfloat16(tmp_path):
    module = small_model("phi3")
    for parameter in module.parameters():
        parameter.data = parameter.data.bfloat16()
    save_folder(module, tmp_path, max_shard_size="100KB")
    assert len([*tmp_path.glob("*.safetensors")]) > 3
    assert_same_logits(tmp_path, module.float())


def test_the_text_of_a_gemma_that_also_sees(tmp_path):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.Gemma3Config(
        text_config=SIZES | FAMILIES["gemma2"][1] | {"attn_logit_softcapping": None},
        vision_config=vision | {"num_attention_heads": 1, "image_size": 16},
        mm_tokens_per_image=1,
    )
    config.text_config.final_logit_softcapping = None
    module = seeded(transformers.Gemma3ForConditionalGeneration(config))
    assert_same_logits(save_folder(module, tmp_path), module)


@pytest.mark.parametrize("family", ["llama2", "llama3", "qwen2", "gemma3", "phi3-long", "smollm3"])
def test_the_configs_of_transformers_4_mean_the_same(family, tmp_path):
    save_folder(small_model(family), tmp_path)
    expected = description_of(tmp_path)
    scaling = json.loads((tmp_path / "config.json").read_text())["rope_parameters"]
    old = dict.fromkeys(["rope_parameters", "layer_types", "no_rope_layers"], ...)
    if family == "gemma3":
        old["rope_local_base_freq"] = scaling["sliding_attention"]["rope_theta"]
        scaling = scaling["full_attention"]
    old |= {x: scaling.pop(x) for x in ("rope_theta", "partial_rotary_factor") if x in scaling}
    kind = scaling.pop("rope_type").replace("longrope", "su")
    old["rope_scaling"] = None if kind == "default" else scaling | {"type": kind}
    edit_json(tmp_path / "config.json", **old)
    assert description_of(tmp_path) == expected


@pytest.mark.parametrize(
    "settings",
    [
        rope("yarn", 1e6, factor=4.0),
        rope("yarn", 1e4, factor=4.0, attention_factor=1.5, beta_slow=2.0, truncate=False),
        rope("yarn", 1e4, factor=4.0, mscale=1.0, mscale_all_dim=0.5),
        rope("llama3", 5e5, factor=32.0, low_freq_factor=1.0, high_freq_factor=4.0),
    ],
)
def test_rotary_scalings_at_real_sizes(settings, tmp_path):
    settings = settings | {"original_max_position_embeddings": 8192}
    module = small_model("llama2", rope_parameters=settings, max_position_embeddings=32768)
    (rotation,) = description_of(save_folder(module, tmp_path))["rotations"]
    np.testing.assert_allclose(rotation["frequencies"], module.model.rotary_emb.inv_freq, rtol=1e-5)
    assert rotation["scale"] == pytest.approx(module.model.rotary_emb.attention_scaling)


@pytest.mark.parametrize("save", [save_folder, save_gguf])
def test_longrope_ends_where_its_long_factors_would_start(save, tmp_path):
    source = save(small_model("phi3-long"), tmp_path / "m")
    with pytest.raises(tenon.InputError, match="context must be an integer from 1 to 64, not 65"):
        tenon.LanguageModel(source, context=65)


def test_a_tied_head_that_is_stored_again_counts_only_if_it_differs(tmp_path):
    path = save_folder(small_model("llama3"), tmp_path) / "model.safetensors"
    weights = safetensors.torch.load(path.read_bytes())
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"].clone()
    weights["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(16)
    safetensors.torch.save_file(weights, path)
    assert "head" not in description_of(tmp_path)
    weights["lm_head.weight"][-1, -1] += 1
    safetensors.torch.save_file(weights, path)
    assert description_of(tmp_path)["head"]["name"] == "lm_head.weight"
