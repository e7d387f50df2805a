"""Races Tenon and llama.cpp on one GGUF file: a prompt, and decoding after a short and a long one.

It needs `pip install llama-cpp-python`, which builds llama.cpp for this CPU. With no file, it
writes a model of seeded Q4_0 weights in the shape of Llama 3.2 1B. Its widths divide by 256, which
suits llama.cpp's kernels best.
"""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np

import tenon
from tenon._tools.benchmark import median_times

ROOM = 2304
SEQUENCES = 4
# Each has the tokens that are known already, and the number that one step adds.
WORKLOADS = {"prompt of 512": (0, 512), "decoding at 16": (16, 1), "decoding at 2,048": (2048, 1)}
LAYERS, WIDTH, INNER, HEADS, KEY_HEADS, VOCABULARY = 16, 2048, 8192, 32, 8, 128256

# Forgets all from a position on, reads tokens there, and returns the last one's logits.
Feed = Callable[[int, Sequence[int]], list[Any]]


def write_seeded_model(path: Path) -> None:
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(LAYERS)
    writer.add_context_length(ROOM)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(VOCABULARY)
    writer.add_tokenizer_model("none")

    def add_matrix(name: str, rows: int, columns: int) -> None:
        weights = random.standard_normal((rows, columns), np.float32) / np.float32(columns**0.5)
        kind = gguf.GGMLQuantizationType.Q4_0
        writer.add_tensor(f"{name}.weight", gguf.quants.quantize(weights, kind), raw_dtype=kind)

    keys = WIDTH // HEADS * KEY_HEADS
    shapes = {"attn_q": (WIDTH, WIDTH), "attn_k": (keys, WIDTH), "attn_v": (keys, WIDTH)}
    shapes |= {"attn_output": (WIDTH, WIDTH), "ffn_down": (WIDTH, INNER)}
    shapes |= {"ffn_gate": (INNER, WIDTH), "ffn_up": (INNER, WIDTH)}
    add_matrix("token_embd", VOCABULARY, WIDTH)
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    for layer in range(LAYERS):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(WIDTH, np.float32))
        for name, shape in shapes.items():
            add_matrix(f"blk.{layer}.{name}", *shape)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def with_tenon(model: tenon.LanguageModel) -> Feed:
    sequence = model.sequence()

    def feed(position: int, tokens: Sequence[int]) -> list[Any]:
        sequence.rewind(position)
        return [sequence.feed(tokens)[0]]

    return feed


def with_llama(path: Path, threads: int, flash: bool) -> Feed:
    both = {"n_threads": threads, "n_threads_batch": threads}
    model = llama_cpp.Llama(str(path), n_ctx=ROOM, flash_attn=flash, verbose=False, **both)

    def feed(position: int, tokens: Sequence[int]) -> list[Any]:
        model.n_tokens = position
        model.eval(tokens)
        logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
        return [np.ctypeslib.as_array(logits, (model.n_vocab(),)).copy()]

    return feed


def gain_of_a_batch(model: tenon.LanguageModel, tokens: Sequence[int]) -> float:
    """The throughput of several sequences that decode in one step, over that of one."""
    sequences = [model.sequence() for _ in range(SEQUENCES)]
    model.feed(sequences, [tokens[:16]] * SEQUENCES)

    def step(count: int) -> list[Any]:
        for sequence in sequences:
            sequence.rewind(16)
        return [model.feed(sequences[:count], [tokens[16:17]] * count)]

    times = median_times({"one": partial(step, 1), "all": partial(step, SEQUENCES)}, seconds=2)
    return SEQUENCES * times["one"] / times["all"]


def race(path: Path, threads: int) -> None:
    model = tenon.LanguageModel(path, threads=threads, context=ROOM)
    engines = {"Tenon": with_tenon(model)}
    engines |= {f"flash={flash}": with_llama(path, threads, flash) for flash in (True, False)}
    tokens = np.random.default_rng(1).integers(model.vocabulary, size=ROOM).tolist()
    print(f"{'tokens a second':18}  {'Tenon':>7}  llama.cpp  ratio  cosine")
    for label, (known, count) in WORKLOADS.items():
        for feed in engines.values():
            feed(0, tokens[: max(known, 1)])
        new = tokens[known : known + count]
        runs = {name: partial(feed, known, new) for name, feed in engines.items()}
        ours, theirs = (runs[name]()[0] for name in ("Tenon", "flash=False"))
        cosine = ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs)
        times = median_times(runs, seconds=2)
        own, best = times.pop("Tenon"), min(times.values())
        print(
            f"{label:18}  {count / own:7.1f}  {count / best:9.1f}  {best / own:5.2f}  {cosine:.4f}"
        )
    print(
        f"{SEQUENCES} sequences have {gain_of_a_batch(model, tokens):.2f} times the throughput of 1"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?", help="a GGUF file")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = arguments.file or Path(folder, "seeded.gguf")
        if arguments.file is None:
            write_seeded_model(path)
        race(path, arguments.threads)


if __name__ == "__main__":
    main()
