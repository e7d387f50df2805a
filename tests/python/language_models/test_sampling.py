"""Sampling and streaming, on logits and tokens that the tests choose."""

import numpy as np
import pytest
import torch
import transformers
from support.tokenisers import byte_level, sentencepiece_style

import tenon
from tenon._language.options import Options
from tenon._language.sampling import Sampler
from tenon._language.streaming import Detokenizer, StopStrings

WARPERS = {
    "temperature": transformers.TemperatureLogitsWarper,
    "top_k": transformers.TopKLogitsWarper,
    "top_p": transformers.TopPLogitsWarper,
    "min_p": transformers.MinPLogitsWarper,
}


@pytest.mark.parametrize("spread", [0.5, 3, 30])
@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.5},
        {"top_k": 40},
        {"top_k": 10**6},
        {"top_p": 0.9},
        {"top_p": 0.999},
        {"top_p": 0.0},
        {"min_p": 0.05},
        {"temperature": 1.5, "top_k": 100, "top_p": 0.8, "min_p": 0.01},
    ],
)
def test_the_probabilities_are_those_of_transformers(options, spread):
    logits = spread * np.random.default_rng(0).standard_normal(5000, np.float32)
    scores = torch.from_numpy(logits).double()[None]
    for name, value in options.items():
        scores = WARPERS[name](value)(None, scores)
    weights = Sampler(Options(**{"temperature": 1} | options), []).weights(logits)
    np.testing.assert_allclose(weights / weights.sum(), scores.softmax(1)[0], 1e-4, 1e-9)


def test_draws_follow_the_probabilities():
    chances = {0: 0.1, 511: 0.2, 512: 0.3, 1299: 0.4}
    logits = np.full(1300, -np.inf, np.float32)
    logits[[*chances]] = np.log([*chances.values()])
    sampler = Sampler(Options(temperature=1, seed=0), [])
    tokens, counts = np.unique([sampler.choose(logits) for _ in range(4000)], return_counts=True)
    assert tokens.tolist() == [*chances]
    np.testing.assert_allclose(counts / 4000, [*chances.values()], atol=0.025)


@pytest.mark.parametrize("shift", [10, -10])
def test_the_penalty_is_that_of_transformers(shift):
    logits = np.random.default_rng(0).standard_normal(50, np.float32) + shift
    tokens = [int(logits.argmax())]
    sampler = Sampler(Options(temperature=0, repetition_penalty=1.3), tokens)
    penalty = transformers.RepetitionPenaltyLogitsProcessor(1.3)
    for _ in range(20):
        tokens.append(int(penalty(torch.tensor([tokens]), torch.tensor(logits)[None]).argmax()))
        assert sampler.choose(logits) == tokens[-1]
    assert len(set(tokens)) > 2


def test_a_nan_is_an_error():
    with pytest.raises(tenon.ModelError, match="not finite"):
        Sampler(Options(), []).choose(np.array([1, np.nan, 2], np.float32))


@pytest.mark.parametrize("make", [byte_level, sentencepiece_style])
def test_pieces_are_whole_characters(make):
    tokeniser, before, text = make(), "The é", "é 🙂🙂 object 日本  x"
    decode = tokeniser.backend_tokenizer.decode
    tokens, known = tokeniser.encode(before + text), len(tokeniser.encode(before))
    detokenizer = Detokenizer(decode, tokens[:known])
    pieces = [detokenizer.add(token) for token in tokens[known:]]
    assert "".join(pieces) == text
    assert pieces.count("🙂") == 2
    assert detokenizer.rest() == ""


def test_a_space_survives_a_special_token_and_a_cut_character_is_replaced():
    tokeniser = sentencepiece_style()
    tokens = tokeniser.convert_tokens_to_ids(["▁the", "<s>", "▁the", "<0xC3>", "<0xA9>", "<0xC3>"])
    detokenizer = Detokenizer(tokeniser.backend_tokenizer.decode, [])
    assert [detokenizer.add(token) for token in tokens] == ["the", "", " the", "", "é", ""]
    assert detokenizer.rest() == "\N{REPLACEMENT CHARACTER}"


@pytest.mark.parametrize(
    ("strings", "pieces", "passed", "found"),
    [
        (["END"], "a E|N|D b", "a ||", True),
        (["END"], "a E|N|x|E", "a ||ENx|E", False),
        (["aab"], "a|a|a|b", "||a|", True),
        (["c", "b"], "abc", "a", True),
        ([], "a|b", "a|b", False),
    ],
)
def test_what_may_start_a_stop_string_is_held_back(strings, pieces, passed, found):
    stops, (*early, last) = StopStrings(strings), pieces.split("|")
    results = [stops.add(x, is_last=False) for x in early] + [stops.add(last, is_last=True)]
    assert ("|".join(results), stops.found) == (passed, found)
