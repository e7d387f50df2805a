"""Where a model comes from, and what is refused."""

import base64
import json
import shutil
import zlib
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from support.language_models import edit_json, rope, save_folder, save_gguf
from support.tokenisers import byte_level

import tenon
from tenon import ModelError, UnsupportedError
from tenon._core.model_files import is_hub_name
from tenon._language.assets import Assets
from tenon._language.sources import Source

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


def assert_refused(source, error, words, **keywords):
    with pytest.raises(error, match=words) as caught:
        tenon.LanguageModel(source, **keywords)
    assert type(caught.value) is error
    assert str(caught.value).startswith(str(source))


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"model_type": "mixtral"}, UnsupportedError, "model_type 'mixtral'.*llama, mistral"),
        ({"architectures": ["LlamaForRanking"]}, UnsupportedError, "'LlamaForRanking'"),
        ({"hidden_act": "relu"}, UnsupportedError, "hidden_act 'relu'"),
        ({"rope_parameters": rope("dynamic", factor=2)}, UnsupportedError, "rope_type 'dynamic'"),
        ({"rope_parameters": rope("default", shift=1)}, UnsupportedError, "rope_parameters.shift"),
        ({"quantization_config": {"bits": 4}}, UnsupportedError, "'quantization_config'"),
        ({"residual_multiplier": 0.2}, UnsupportedError, "'residual_multiplier' = 0.2"),
        ({"rope_interleaved": True}, UnsupportedError, "'rope_interleaved' = True"),
        ({"sliding_window": 8}, UnsupportedError, "'sliding_window' = 8"),
        ({"num_hidden_layers": 1}, UnsupportedError, "no use for.*layers.1.*and 4 more"),
        ({"num_hidden_layers": 3}, ModelError, "tensor 'model.layers.2.*missing"),
        ({"num_hidden_layers": 10**9}, ModelError, "1000000000 layers"),
        ({"attention_bias": True}, ModelError, "q_proj.bias' is missing"),
        ({"hidden_size": ...}, ModelError, "'hidden_size' is missing"),
        ({"num_attention_heads": 0}, ModelError, "must be a positive integer, not 0"),
        ({"rms_norm_eps": "small"}, ModelError, "must be a number"),
        ({"rope_parameters": rope("yarn", factor=1e308)}, ModelError, "must be a positive number"),
        ({"head_dim": 31}, ModelError, "width 31"),
        ({"eos_token_id": "</s>"}, ModelError, "eos_token_id must be"),
    ],
)
def test_a_config_is_refused_by_name(changes, error, words, own_folder):
    edit_json(own_folder / "config.json", **changes)
    assert_refused(own_folder, error, words)


def test_settings_that_change_nothing_are_accepted_and_no_code_is_run(own_folder):
    expected = Source.find(own_folder).describe()
    (own_folder / "modeling.py").write_text("raise SystemExit")
    harmless = {"auto_map": {"AutoModelForCausalLM": "modeling.Model"}, "_name_or_path": "a/b"}
    edit_json(own_folder / "config.json", **harmless, rope_interleaved=False, novelty=None)
    assert Source.find(own_folder).describe() == expected


def cut(share):
    return lambda contents: contents[: int(share * len(contents))]


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        ("model.safetensors", cut(0.9), "truncated: it has"),
        ("model.safetensors", cut(1e-4), "truncated"),
        ("model.safetensors", cut(0), "truncated"),
        ("model.safetensors", lambda _: POINTER, "LFS"),
        ("model.safetensors", lambda x: x.replace(b"[384,128]", b"[384,129]"), "entry of tensor"),
        ("config.json", cut(0.5), "JSON is damaged"),
        ("config.json", lambda _: b"[]", "not an object"),
        ("config.json", lambda _: b"\xff", "not UTF-8"),
        ("tokenizer.json", lambda _: POINTER, "LFS"),
        ("tokenizer.json", cut(0.5), "JSON is damaged"),
    ],
)
def test_a_damaged_file_is_named(name, damage, words, own_folder):
    (own_folder / name).write_bytes(damage((own_folder / name).read_bytes()))
    assert_refused(own_folder, ModelError, f"{name}: .*{words}")


def test_an_incomplete_folder(own_folder):
    edit_json(own_folder / "tokenizer.json", model={"type": "Novel"})
    assert_refused(own_folder, ModelError, "the tokeniser is damaged")
    weights = own_folder / "model.safetensors"
    assert_refused(weights, ModelError, "give the folder")
    safetensors.numpy.save_file({"w": np.zeros(2, np.int8)}, weights)
    assert_refused(own_folder, UnsupportedError, "'w' has the type 'I8'")
    weights.unlink()
    assert_refused(own_folder, ModelError, "neither model.safetensors nor")
    for shard, words in [("a.safetensors", "a.safetensors: No such"), ("../a", "not the name")]:
        index = json.dumps({"weight_map": {"w": shard}})
        (own_folder / "model.safetensors.index.json").write_text(index)
        assert_refused(own_folder, ModelError, words)
    (own_folder / "config.json").unlink()
    assert_refused(own_folder, ModelError, "no config.json")


@pytest.mark.parametrize(
    ("metadata", "error", "words"),
    [
        ({"general.architecture": "mamba"}, UnsupportedError, "architecture 'mamba'"),
        ({"llama.expert_count": 8}, UnsupportedError, "'llama.expert_count' = 8"),
        ({"llama.attention.value_length": 16}, UnsupportedError, "value_length' = 16"),
        ({"llama.rope.scaling.type": "novel"}, UnsupportedError, "type 'novel'"),
        ({"llama.block_count": 1}, UnsupportedError, "no use for.*blk.1"),
        ({"tokenizer.ggml.model": "bert"}, UnsupportedError, "model 'bert'"),
        ({"tokenizer.ggml.pre": "novel"}, UnsupportedError, "pre 'novel'"),
        ({"tokenizer.ggml.pre": None}, UnsupportedError, "pre 'default'"),
        ({"llama.embedding_length": None}, ModelError, "'llama.embedding_length' is missing"),
        ({"llama.attention.head_count": [4, 2]}, ModelError, "must be a positive integer"),
        ({"llama.rope.scaling.type": "longrope"}, ModelError, "rope_factors_short.*missing"),
        ({"tokenizer.ggml.eos_token_id": 999}, ModelError, "one of the 382 tokens"),
        ({"tokenizer.ggml.merges": ["no such"]}, ModelError, "the tokeniser is damaged"),
    ],
)
def test_gguf_is_refused_by_name(metadata, error, words, module, tmp_path):
    path = save_gguf(module, tmp_path / "m.gguf", byte_level(), metadata=metadata)
    assert_refused(path, error, words)


def test_damaged_gguf(module, tmp_path):
    path = save_gguf(module, tmp_path / "m.gguf", byte_level())
    whole = path.read_bytes()
    for length in [*range(4, 12000, 331), len(whole) // 2, len(whole) - 40]:
        path.write_bytes(whole[:length])
        assert_refused(path, ModelError, "truncated")
    # After a tensor's name come its rank, its one size and its type.
    kind = whole.index(b"output_norm.weight") + len("output_norm.weight") + 4 + 8
    path.write_bytes(whole[:kind] + bytes([200]) + whole[kind + 1 :])
    assert_refused(path, UnsupportedError, "'output_norm.weight' has the unknown type 200")
    path.write_bytes(POINTER)
    assert_refused(path, ModelError, "LFS")


def test_a_model_with_no_tokeniser_or_template_says_so(module, tmp_path):
    model = tenon.LanguageModel(save_gguf(module, tmp_path / "m.gguf"))
    assert model.sequence().feed([1]).shape == (1, model.vocabulary)
    with pytest.raises(ModelError, match="takes only ids"):
        model.generate("a")
    model = tenon.LanguageModel(save_folder(module, tmp_path, byte_level(template=None)))
    with pytest.raises(ModelError, match="no chat template"):
        model.chat([{"role": "user", "content": "a"}])


def test_an_artefact_takes_a_context_and_no_keywords_for_compiling(artefact):
    assert tenon.LanguageModel(artefact).context == 512
    assert tenon.LanguageModel(artefact, context=7, threads=1).sequence().context == 7
    assert_refused(artefact, tenon.Error, "compiled already: drop weights", weights="int8")
    with pytest.raises(tenon.InputError, match="from 1 to 512, not 513"):
        tenon.LanguageModel(artefact, context=513)


def test_the_stored_format_of_the_assets():
    def packed(**values):
        return base64.b64encode(zlib.compress(json.dumps(values).encode())).decode()

    first = {
        "tokenizer": "{}",
        "chat_template": None,
        "special_tokens": {"eos_token": "</s>"},
        "stop_tokens": [2],
    }
    assert vars(Assets.unpacked(packed(version=1, **first))) == first
    with pytest.raises(tenon.Error, match="format 2: upgrade"):
        Assets.unpacked(packed(version=2))
    with pytest.raises(tenon.Error, match="damaged"):
        Assets.unpacked(packed(version=1, **first)[:-8])


def test_what_is_plainly_a_path_is_no_hub_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    assert all(map(is_hub_name, ["Qwen/Qwen2.5-0.5B", "a/Mistral-7B-v0.3", "a/Phi-3.5-mini"]))
    for name in ["smol", "./a/b", "/a/b", "a/b/c", "a/m.gguf", "a/m.onx", "a/m.so.1", "models/b"]:
        assert not is_hub_name(name)
        assert_refused(name, ModelError, "No such file")
    assert_refused(Path("a/b"), ModelError, "No such file")


@pytest.fixture
def hub(own_folder, tmp_path, monkeypatch):
    """Serves `own_folder` as the model `a/b`. Returns the folder of what has been downloaded."""
    cache = tmp_path / "commit"
    cache.mkdir()

    def snapshot_download(name, allow_patterns, **_):
        if name != "a/b":
            raise OSError("404\nnot found")
        for path in own_folder.iterdir():
            if any(map(path.match, allow_patterns)):
                shutil.copy(path, cache)
        return str(cache)

    def hf_hub_download(name, file_name, revision):
        assert (name, revision) == ("a/b", "commit")
        shutil.copy(own_folder / file_name, cache)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hf_hub_download)
    return cache


def test_only_the_files_that_are_needed_are_downloaded(hub, own_folder):
    needed = {x.name for x in own_folder.iterdir()}
    for name in ("pytorch_model.bin", "consolidated.safetensors", "modeling.py"):
        (own_folder / name).touch()
    assert Source.find("a/b").describe()[1] == Source.find(own_folder).describe()[1]
    assert {x.name for x in hub.iterdir()} == needed


def test_a_model_is_refused_before_its_weights_are_downloaded(hub, own_folder):
    assert_refused("a/c", ModelError, "no such file.*hub: 404 not found")
    edit_json(own_folder / "config.json", model_type="mamba")
    assert_refused("a/b", UnsupportedError, "'mamba'")
    assert not [*hub.glob("*.safetensors")]
