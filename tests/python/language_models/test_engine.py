"""The compiled decoder: block formats, rounded weights, caches, batches and the C API."""

import subprocess
from pathlib import Path
from unittest import mock

import gguf
import numpy as np
import pytest
from support.language_models import (
    VOCABULARY,
    logits_of,
    save_folder,
    save_gguf,
    small_model,
    some_tokens,
)
from support.systems import ARM_COMPILER
from support.targets import QEMU_ARM, STRICT

import tenon

EXAMPLE = Path(__file__).parents[3] / "examples" / "continue.c"
WIDE = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 1}
TOKENS = some_tokens(24)
# Where a block has its float16 factors.
FACTORS = {
    "Q4_1": [0, 2],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
    "IQ4_NL": [0],
    "IQ4_XS": [0],
}


def read_all(model, tokens=TOKENS):
    sequence = model.sequence()
    found = [sequence.feed(tokens[:-3], rows=len(tokens) - 3)]
    return np.concatenate(found + [sequence.feed([token]) for token in tokens[-3:]])


def error_of(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def random_blocks(weights, kind):
    """Stands in for a quantiser, which `gguf` lacks for K-quants. Its decoder is the oracle."""
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    random = np.random.default_rng(int(abs(weights[0, 0]) * 1e6))
    blocks = random.integers(0, 256, (weights.size // elements, size), np.uint8)

    def with_factor(factor):
        for number, start in enumerate(FACTORS[kind.name]):
            factors = random.choice([-factor, factor], len(blocks)).astype(np.float16)
            # Some groups have an offset and no scale.
            factors[::7] *= number > 0
            blocks[:, start : start + 2] = factors[:, None].view(np.uint8)
        return blocks.reshape(len(weights), -1)

    return with_factor(weights.std() / gguf.dequantize(with_factor(1), kind).std())


@pytest.mark.parametrize("kind", FACTORS)
def test_block_formats(kind, tmp_path):
    module = small_model("llama3", **WIDE)
    with mock.patch.object(gguf, "quantize", random_blocks):
        path = save_gguf(module, tmp_path / "m.gguf", kind=kind)
    expected = logits_of(module, TOKENS)
    # Level 1 does not round the activations.
    assert error_of(read_all(tenon.LanguageModel(path, opt_level=1)), expected) < 2e-3
    assert error_of(read_all(tenon.LanguageModel(path)), expected) < 0.03


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"opt_level": 0}, 1e-5),
        ({"disable_passes": ["attention"]}, 1e-5),
        ({"executor": "vm"}, 1e-5),
        ({"weights": "float16"}, 2e-3),
        ({"weights": "int8"}, 0.03),
        ({"precision": "int8"}, 0.03),
        ({"precision": "auto"}, 0.03),
        ({"weights": "int4-g32"}, 0.3),
        ({"weights": "int4-g128", "target": "x86-64-v2"}, 0.35),
    ],
    ids=str,
)
def test_options(module, folder, options, error):
    found = read_all(tenon.LanguageModel(folder, **options))
    assert error_of(found, logits_of(module, TOKENS)) < error


def test_quantised_weights_are_rounded_again(tmp_path):
    module = small_model("llama2", **WIDE)
    path = save_gguf(module, tmp_path / "m.gguf", kind="Q8_0")
    found = read_all(tenon.LanguageModel(path, weights="int4-g32"))
    assert 0.03 < error_of(found, logits_of(module, TOKENS)) < 0.3


@pytest.mark.parametrize(
    ("kind", "weights", "size"), [("Q8_0", None, 1), ("BF16", None, 2), ("F32", "int4-g32", 1)]
)
def test_a_tied_table_is_stored_once(kind, weights, size, tmp_path):
    def saved_bytes(words):
        module = small_model("llama3", vocab_size=words, **WIDE)
        model = tenon.LanguageModel(
            save_gguf(module, tmp_path / "m.gguf", kind=kind), weights=weights
        )
        assert error_of(read_all(model), logits_of(module, TOKENS)) < (0.3 if weights else 0.03)
        model.save(tmp_path / "m.so")
        return (tmp_path / "m.so").stat().st_size

    assert (
        0.99
        < (saved_bytes(8192 + VOCABULARY) - saved_bytes(VOCABULARY)) / (8192 * 256 * size)
        < 1.2
    )


@pytest.mark.parametrize("options", [{"target": "c"}, {"executor": "interpreter"}], ids=str)
def test_what_cannot_hold_a_cache_is_refused(folder, options):
    with pytest.raises(tenon.UnsupportedError, match="needs the target of a CPU"):
        tenon.LanguageModel(folder, **options)


def test_long_prompts_are_read_in_pieces(tmp_path):
    module = small_model("mistral", max_position_embeddings=2048, sliding_window=700)
    model = tenon.LanguageModel(save_folder(module, tmp_path))
    prompts = [some_tokens(1100, seed) for seed in (1, 2)]
    found = model.feed([model.sequence(), model.sequence()], prompts, rows=500)
    for own, prompt in zip(found, prompts, strict=True):
        assert error_of(own, logits_of(module, prompt)[-500:]) < 1e-4


def test_sequences_of_unlike_lengths_share_a_step(module, model):
    prompts = [some_tokens(count, count) for count in (3, 150, 40, 5, 77)]
    sequences = [model.sequence() for _ in prompts]
    for sequence, prompt in zip(sequences, prompts, strict=True):
        sequence.feed(some_tokens(200))
        sequence.rewind(0)
        sequence.feed(prompt[:-2], rows=0)
    found = model.feed(sequences, [prompt[-2:] for prompt in prompts], rows=2)
    for own, prompt in zip(found, prompts, strict=True):
        assert error_of(own, logits_of(module, prompt)[-2:]) < 1e-5


def test_a_refused_step_changes_no_sequence(artefact):
    model, other = (tenon.LanguageModel(artefact, context=8) for _ in range(2))
    short, full = model.sequence(), model.sequence()
    full.feed([1] * 8)
    for call, message in [
        (lambda: model.feed([short, full], [[1], [1]]), "holds 8 tokens"),
        (lambda: model.feed([short, short], [[1], [1]]), "given twice"),
        (lambda: model.feed([short, other.sequence()], [[1], [1]]), "from this model"),
        (lambda: short.feed([VOCABULARY]), "not in the vocabulary"),
        (lambda: short.feed([2**32]), "not in the vocabulary"),
        (lambda: short.feed([1.5]), "integers"),
        (lambda: short.feed([]), "no tokens"),
        (lambda: short.feed([1], rows=2), "cannot give 2 rows"),
        (lambda: full.rewind(9), "cannot rewind to 9"),
    ]:
        with pytest.raises(tenon.InputError, match=message):
            call()
    assert (len(short), len(full)) == (0, 8)


def test_a_cache_takes_memory_only_where_it_is_used(tmp_path):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    module = small_model("llama2", max_position_embeddings=1 << 18)
    model = tenon.LanguageModel(save_folder(module, tmp_path), context=1 << 18)
    before, sequence = resident(), model.sequence()
    sequence.feed(TOKENS)
    assert resident() - before < 20e6


def test_an_artefact_is_no_ordinary_model(artefact):
    with pytest.raises(tenon.Error, match=r"use tenon\.LanguageModel"):
        tenon.load(artefact)


@pytest.mark.parametrize("target", ["host", "aarch64+dotprod"])
def test_the_c_example(target, tmp_path):
    module = small_model("qwen3")
    path = save_gguf(module, tmp_path / "m.gguf", kind="Q8_0")
    tenon.LanguageModel(path, name="chat", target=target).save(tmp_path / "chat.so")
    is_arm = target != "host"
    compiler = ARM_COMPILER if is_arm else ["gcc"]
    subprocess.run([*compiler, *STRICT, "-I.", EXAMPLE, "./chat.so"], cwd=tmp_path, check=True)
    program = [*([*QEMU_ARM, "max"] if is_arm else []), "./a.out"]
    printed = subprocess.check_output([*program, *map(str, TOKENS)], cwd=tmp_path, text=True)
    chosen = [int(line) for line in printed.split()]
    logits = logits_of(module, TOKENS + chosen)[len(TOKENS) - 1 : -1]
    assert len(chosen) == 16
    assert (logits.max(1) - logits[range(16), chosen]).max() < 0.1

    refused = subprocess.run([*program, "-1"], cwd=tmp_path, capture_output=True, text=True)
    assert (refused.returncode, refused.stderr) == (1, "token -1 is not in the vocabulary of 384\n")


def test_c_refuses_the_sequence_of_another_model(tmp_path):
    folder = tmp_path / "model"
    small_model("qwen3").save_pretrained(folder)
    for name in ("draft", "chat"):
        tenon.LanguageModel(folder, name=name).save(tmp_path / f"{name}.so")
    (tmp_path / "main.c").write_text("""
        #include "chat.h"
        #include "draft.h"
        int main(void) {
          TenonContext *draft, *chat;
          TenonSequence* sequence;
          const int32_t token = 1;
          if (draft_create(0, &draft) || chat_create(0, &chat)) return 9;
          if (draft_sequence_create(draft, 0, &sequence)) return 9;
          return chat_sequence_feed(chat, &sequence, 1, &token, 1, 0, 0);
        }""")
    subprocess.run(["gcc", *STRICT, "main.c", "./chat.so", "./draft.so"], cwd=tmp_path, check=True)
    assert subprocess.run(["./a.out"], cwd=tmp_path).returncode == 3


@pytest.mark.usefixtures("cache_folder")
def test_the_cache_knows_a_model_by_its_weights(tmp_path):
    source = small_model("llama2")
    models = []
    for factor in (1, 1, 2):
        source.model.norm.weight.data.mul_(factor)
        save_folder(source, tmp_path / "m")
        models.append(tenon.LanguageModel(tmp_path / "m"))
        assert error_of(read_all(models[-1]), logits_of(source, TOKENS)) < 1e-3
        models[-1].save(tmp_path / "m.a")
    assert [model._engine._artefact.is_fresh for model in models] == [True, False, True]
