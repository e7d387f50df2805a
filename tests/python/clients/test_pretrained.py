"""`tenon.from_pretrained`, on small seeded models and one real one."""

import copy

import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

import tenon
from tenon._driver import api
from tenon._integrations.held_cache import Held

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["The ferry left at seven.", "By noon the harbour was empty, except for gulls.", "Rain."]
SMALL = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
SMALL |= {"vocab_size": 50, "intermediate_size": 48}


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    def record(*positional, **named):
        made.append(tenon.compile(*positional, **named))
        return made[-1]

    made = []
    monkeypatch.setattr(api, "compile", record)
    torch.manual_seed(0)
    with torch.no_grad():
        yield made


def saved(folder, model_class, **settings):
    model = model_class(model_class.config_class(**settings)).eval()
    model.save_pretrained(folder)
    return model, tenon.from_pretrained(folder)


def tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, length // 2 + 1 :] = 0
    return {"input_ids": torch.randint(3, 50, (batch, length)), "attention_mask": mask}


def assert_close(found, expected):
    assert type(found) is type(expected)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.usefixtures("cache_folder")
def test_calls(tmp_path, compiled):
    theirs, ours = saved(tmp_path / "m", transformers.BertForSequenceClassification, **SMALL)
    for inputs in (tokens(1, 5), tokens(3, 9), tokens(2, 2)):
        assert_close(ours(**inputs), theirs(**inputs))
        assert_close(ours(inputs["input_ids"], inputs["attention_mask"], None), theirs(**inputs))
    assert_close(tenon.from_pretrained(tmp_path / "m")(**inputs), theirs(**inputs))
    assert_close(copy.deepcopy(ours)(**inputs), theirs(**inputs))
    assert len(compiled) == 1

    more = inputs | {"output_hidden_states": True, "return_dict": False}
    assert_close(ours(**more), theirs(**more))
    for model in (ours, theirs):
        model.classifier.bias.add_(1)
    assert_close(ours(**inputs), theirs(**inputs))
    with pytest.raises(tenon.UnsupportedError, match="cannot train"):
        ours.train()(**inputs)


def test_a_size_becomes_symbolic_once_it_changes(tmp_path, compiled):
    sizes = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1]}
    theirs, ours = saved(tmp_path, transformers.ResNetForImageClassification, **sizes)
    for shape in [(1, 3, 32, 32), (2, 3, 32, 32), (1, 3, 40, 32), (3, 3, 56, 32)]:
        pixels = torch.randn(shape)
        assert_close(ours(pixels), theirs(pixels))
    assert len(compiled) == 2


def test_a_pipeline_and_a_sentence_transformer(compiled):
    embedder = SentenceTransformer(MINILM)
    expected = embedder.encode(TEXTS, convert_to_tensor=True)
    embedder[0].model = model = tenon.from_pretrained(MINILM)
    for count in (1, 3, 2):
        assert_close(embedder.encode(TEXTS[:count], convert_to_tensor=True), expected[:count])
    assert len(compiled) == 1
    ours, theirs = (
        transformers.pipeline("feature-extraction", model=each, tokenizer=MINILM)(TEXTS[0])
        for each in (model, MINILM)
    )
    assert_close(torch.tensor(ours), torch.tensor(theirs))


T5 = {"vocab_size": 50, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 2}
WHISPER = {"vocab_size": 50, "d_model": 32, "num_mel_bins": 8, "max_source_positions": 10}
WHISPER |= {"begin_suppress_tokens": None, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
for side in ("encoder", "decoder"):
    WHISPER |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 48}
GENERATORS = {
    "t5": (transformers.T5ForConditionalGeneration, T5, tokens),
    "whisper": (
        transformers.WhisperForConditionalGeneration,
        WHISPER,
        lambda batch, _: {"input_features": torch.randn(batch, 8, 20)},
    ),
    "gpt2": (transformers.GPT2LMHeadModel, SMALL | {"bos_token_id": 1, "eos_token_id": 1}, tokens),
}


@pytest.mark.parametrize("name", GENERATORS)
def test_generating(name, tmp_path, compiled, monkeypatch):
    model_class, settings, inputs_for = GENERATORS[name]
    theirs, ours = saved(tmp_path, model_class, decoder_start_token_id=2, **settings)
    releases, release = [], Held.release
    monkeypatch.setattr(Held, "release", lambda held: (releases.append(1), release(held)))
    wanted = {"return_dict_in_generate": True, "output_logits": True, "min_new_tokens": 9}
    for inputs, beams in ((inputs_for(1, 5), 1), (inputs_for(2, 7), 1), (inputs_for(2, 4), 3)):
        releases.clear()
        found, expected = (
            model.generate(**inputs, num_beams=beams, max_new_tokens=9, **wanted)
            for model in (ours, theirs)
        )
        # Only beam search, which reorders the cache, takes it out of the session at each step.
        assert (len(releases) > 1) == (beams > 1)
        assert torch.equal(found["sequences"], expected["sequences"])
        assert_close(found["logits"], expected["logits"])
    # A decoder is given its mask only if that hides something.
    assert len(compiled) == (3 if theirs.config.is_encoder_decoder else 4)


def test_saving_keeps_the_names(tmp_path, command):
    theirs, ours = saved(tmp_path / "m", transformers.BertModel, **SMALL)
    ours.save("saved.so")
    command("compile m -o compiled.so")
    inputs = tokens(3, 4) | {"token_type_ids": torch.ones(3, 4, dtype=torch.int64)}
    for model in map(tenon.load, ["saved.so", "compiled.so"]):
        pairs = zip(model.outputs, model.run(inputs), strict=True)
        assert_close({info.name: torch.tensor(x) for info, x in pairs}, dict(theirs(**inputs)))


def test_bad_sources(tmp_path):
    with pytest.raises(tenon.ModelError, match="transformers cannot load it"):
        tenon.from_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"auto_map": {"AutoConfig": "mine.Config"}}')
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(tenon.ModelError, match="custom code"):
        tenon.compile(tmp_path)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(tenon.Error, match="for shapes, use compile"):
        tenon.from_pretrained(tmp_path, shapes={})
