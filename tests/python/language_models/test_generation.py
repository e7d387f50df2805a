"""`chat` and `generate`, their caches, and their errors."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.language_models import edit_json, logits_of, some_tokens
from support.tokenisers import byte_level

import tenon
from tenon._language.engine import Engine

QUESTION = [{"role": "user", "content": "Name an object."}]
PROMPTS = ["The value", "An object's type is", "x", "Every object has an identity, and"]
GREEDY = {"max_tokens": 12, "temperature": 0}


def greedy_tokens(module, prompt, count=12):
    written = module.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    return written[0, len(prompt) :].tolist()


def test_it_answers_as_transformers_does(model, module):
    tokeniser = byte_level()
    prompt = tokeniser.apply_chat_template(QUESTION, add_generation_prompt=True)["input_ids"]
    expected = greedy_tokens(module, prompt)
    answer = model.chat(QUESTION, **GREEDY)
    assert (answer.prompt, answer.tokens, answer.reason) == (prompt, [], None)
    assert "".join(answer) == tokeniser.decode(expected, skip_special_tokens=True)
    assert (answer.tokens, answer.reason) == (expected, "max_tokens")


def test_a_prompt_is_text_or_tokens(model):
    tokens = model.encode("The value<|im_end|>")
    assert model.decode(tokens) == "The value"
    assert model.decode(np.array(tokens), special=True) == "The value<|im_end|>"
    assert [*model.generate(tokens, **GREEDY)] == [*model.generate("The value<|im_end|>", **GREEDY)]
    assert [*model.generate(tokens, max_tokens=0)] == []


def test_sampling_follows_its_seed(model):
    def story(seed):
        return "".join(model.generate("Once", max_tokens=24, temperature=1, top_p=0.95, seed=seed))

    assert story(1) == story(1) != story(2)
    assert story(None) != story(None)


def test_a_stop_string_ends_it(model):
    options = {"max_tokens": 30, "seed": 0}
    whole = "".join(model.generate("The value", **options))
    stop = whole[10:16]
    stopped = model.generate("The value", stop=["never", stop], **options)
    assert "".join(stopped) == whole[: whole.index(stop)]
    assert stopped.reason == "stop_string"
    assert "".join(model.generate("The value", stop=whole[-2:] + "never", **options)) == whole


def test_a_stop_token_ends_it(module, own_folder):
    prompt = some_tokens(5)
    tokens = greedy_tokens(module, prompt)
    edit_json(own_folder / "generation_config.json", eos_token_id=tokens[4])
    model, end = tenon.LanguageModel(own_folder), tokens.index(tokens[4])
    text = model.generate(prompt, **GREEDY)
    assert model.decode(prompt) + "".join(text) == model.decode(prompt + tokens[:end])
    assert (text.tokens, text.reason) == (tokens[: end + 1], "stop_token")


def finished(generation):
    list(generation)
    return generation


def test_a_turn_reads_only_what_is_new(model, module):
    first = finished(model.generate(some_tokens(20), **GREEDY))
    longer = first.prompt + first.tokens + some_tokens(3, seed=1)
    for prompt, reused in [(longer, 31), (longer, 35), (longer[:9], 8), ([*longer[:4], 0, 1], 4)]:
        text = finished(model.generate(prompt, **GREEDY))
        assert (text.reused, text.tokens) == (reused, greedy_tokens(module, prompt))


def test_two_live_generations_have_their_own_caches(model):
    expected = ["".join(model.generate(x, **GREEDY)) for x in PROMPTS[:2]]
    first, second = (model.generate(x, **GREEDY) for x in PROMPTS[:2])
    starts = next(first), next(second)
    assert [starts[0] + "".join(first), starts[1] + "".join(second)] == expected
    for earlier in (first, second):
        assert finished(model.generate(earlier.prompt, **GREEDY)).reused == len(earlier.prompt)


@pytest.mark.parametrize("is_closed", [False, True])
def test_an_abandoned_generation_gives_its_cache_back(model, is_closed):
    text = model.generate(some_tokens(20))
    next(text)
    if is_closed:
        text.close()
    else:
        del text
    assert finished(model.generate(some_tokens(20), **GREEDY)).reused == 20


def test_an_interrupted_step_spoils_no_cache(model, module, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    prompt = some_tokens(9)
    prompt_and_more = prompt + greedy_tokens(module, prompt, 3)
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "feed", interrupt)
        with pytest.raises(KeyboardInterrupt):
            finished(model.generate(prompt, **GREEDY))
    text = finished(model.generate(prompt_and_more, **GREEDY))
    assert text.tokens == greedy_tokens(module, prompt_and_more)


def test_threads_share_a_model(model):
    def write(prompt):
        return "".join(model.generate(prompt, **GREEDY))

    expected = [write(x) for x in PROMPTS]
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(write, PROMPTS * 4)] == expected * 4


def test_several_sequences_take_one_step(model, module):
    prompts = [some_tokens(length, seed=length) for length in (3, 11, 6)]
    sequences = [model.sequence() for _ in prompts]
    for sequence, prompt in zip(sequences, prompts, strict=True):
        sequence.feed(prompt[:-2])
    logits = model.feed(sequences, [x[-2:] for x in prompts], rows=2)
    np.testing.assert_allclose(logits, [logits_of(module, x)[-2:] for x in prompts], atol=0.01)
    assert [len(x) for x in sequences] == [3, 11, 6]


def test_many_prompts_share_steps_and_give_what_each_would_alone(model, monkeypatch):
    options = {"max_tokens": 20, "top_k": 3, "stop": "e"}
    alone = ["".join(model.generate(x, seed=5 + i, **options)) for i, x in enumerate(PROMPTS)]
    widths, feed = [], Engine.feed

    def counted(engine, sequences, *rest):
        widths.append(len(sequences))
        return feed(engine, sequences, *rest)

    monkeypatch.setattr(Engine, "feed", counted)
    assert model.generate_many(PROMPTS, batch=3, seed=5, **options) == alone
    assert max(widths) == 3
    assert model.generate_many([]) == []
    assert (
        model.chat_many([QUESTION] * 2, **GREEDY) == ["".join(model.chat(QUESTION, **GREEDY))] * 2
    )


def test_a_full_context_is_an_error_after_all_the_text(artefact):
    model, prompt = tenon.LanguageModel(artefact, context=16), some_tokens(10)
    fitting = "".join(model.generate(prompt, max_tokens=7, temperature=0))
    pieces = []
    with pytest.raises(tenon.InputError, match="context of 16 tokens is full"):
        pieces.extend(model.generate(prompt, max_tokens=8, temperature=0))
    assert "".join(pieces) == fitting
    with pytest.raises(tenon.InputError, match="has 17 tokens, but the context holds 16"):
        model.generate(some_tokens(17))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_tokens", -1),
        ("max_tokens", 1.5),
        ("temperature", -1),
        ("temperature", float("nan")),
        ("temperature", None),
        ("top_k", True),
        ("top_p", 1.1),
        ("min_p", "0"),
        ("repetition_penalty", 0),
        ("seed", -1),
        ("stop", [""]),
        ("stop", 3),
    ],
)
def test_a_bad_option_raises_at_the_call(model, name, value):
    with pytest.raises(tenon.InputError, match=f"^{name} must be"):
        model.chat(QUESTION, **{name: value})


@pytest.mark.parametrize(
    ("method", "argument", "words"),
    [
        ("generate", "", "empty"),
        ("generate", [384], "from 0 to 383, not 384"),
        ("generate", b"bytes", "must be a list"),
        ("generate", "\ud800", "not Unicode"),
        ("generate_many", "text", "prompts must be a list"),
        ("generate_many", ["a", ""], "prompt 1: .*empty"),
        ("chat", "Hello", "messages must be a list"),
        ("chat", [], "messages must be a list"),
        ("chat", [{"content": "a"}], "message 0 .*'role'"),
        ("chat", [{"role": "user", "content": None}], "message 0 .*'content'"),
        ("encode", None, "must be a string"),
        ("decode", [-1], "not -1"),
    ],
)
def test_a_bad_argument_raises_at_the_call(model, method, argument, words):
    with pytest.raises(tenon.InputError, match=words):
        getattr(model, method)(argument)


def test_an_unknown_option_is_named(model):
    with pytest.raises(TypeError, match="no option 'max_new_tokens'; there are max_tokens"):
        model.generate("a", max_new_tokens=3)


def test_each_use_imports_only_what_it_needs(artefact, folder):
    code = """
import subprocess
import sys

def loaded():
    names = {"gguf", "huggingface_hub", "jinja2", "onnx", "tokenizers", "torch", "transformers"}
    return sorted((names | {"tenon._compiler"}) & sys.modules.keys())

assert "tenon._language.model" not in sys.modules
model = tenon.LanguageModel(sys.argv[1])
model.sequence().feed([1, 2])
assert loaded() == [], loaded()
list(model.chat([{"role": "user", "content": "Hello"}], max_tokens=2))
assert loaded() == ["jinja2", "tokenizers"], loaded()
tenon.LanguageModel(sys.argv[2])
assert set(loaded()) <= {"jinja2", "tokenizers", "tenon._compiler"}, loaded()
"""
    subprocess.run([sys.executable, "-c", f"import tenon\n{code}", artefact, folder], check=True)


def test_a_missing_package_names_the_extra(model, monkeypatch):
    monkeypatch.delitem(sys.modules, "tenon._language.tokenizer", raising=False)
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(tenon.Error, match=r"tokenizers is missing.*tenon-compiler\[llm\]"):
        model.encode("a")
