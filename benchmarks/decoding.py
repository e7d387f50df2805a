"""GPT-2 with each kind of weights: its speed, size and perplexity."""

import argparse
import math
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, Final

import numpy as np
import torch
import transformers

import gpt2
import tenon
from tenon._tools.benchmark import median_times

WEIGHTS: Final = (None, "float16", "int8", "int4-g32", "int4-g128")
# Prose from Python's reference manual, which comes with the standard library.
TEXT = " ".join(f"{topics['objects']} {topics['execmodel']} {topics['types']}".split())
PROMPT_TOKENS = 32
WINDOW = 512


def logits_of(session: tenon.Session, ids: Sequence[int]) -> Any:
    (logits,) = session.run({"ids": np.array([ids], np.int64)})
    return np.asarray(logits)[0]


def perplexity(model: tenon.Model, blank: Any, ids: Sequence[int]) -> float:
    """Each window of the text starts with an empty cache."""
    loss = 0.0
    for start in range(0, len(ids) - 1, WINDOW):
        window = ids[start : start + WINDOW + 1]
        logits = torch.from_numpy(logits_of(model.session(blank), window[:-1]))
        loss += torch.nn.functional.cross_entropy(logits, torch.tensor(window[1:]), reduction="sum")
    return math.exp(loss / (len(ids) - 1))


def decode(model: tenon.Model, cache: Any, ids: Sequence[int]) -> list[Any]:
    """Decodes one token at a time, as in generating, and returns the last token's logits."""
    session = model.session(cache)
    for token in ids:
        logits = logits_of(session, [token])
    return [logits[0]]


def decoding(model: tenon.Model, blank: Any, ids: Sequence[int]) -> partial[list[Any]]:
    """Reads the prompt, and gives a run that decodes the rest."""
    session = model.session(blank)
    logits_of(session, ids[:PROMPT_TOKENS])
    run = partial(decode, model, session.state, ids[PROMPT_TOKENS:])
    # The perplexity comes from kernels for many rows, so those for one must agree with them.
    expected = logits_of(model.session(blank), ids)[-1]
    np.testing.assert_allclose(run()[0], expected, atol=1e-3 * np.abs(expected).max())
    return run


def megabytes(model: tenon.Model) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.so"
        model.save(path)
        return path.stat().st_size / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name, or a folder")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--tokens", type=int, default=64, help="to decode after the prompt")
    parser.add_argument("--scored", type=int, default=4096, help="tokens for the perplexity")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    ids = transformers.AutoTokenizer.from_pretrained(arguments.model).encode(TEXT, verbose=False)
    network = transformers.GPT2LMHeadModel.from_pretrained(arguments.model, dtype=torch.float32)
    source = gpt2.export(network)
    state, blank = gpt2.cache_names(network.config), gpt2.blank_cache(network.config)
    runs, sizes, perplexities = {}, {}, {}
    for weights in WEIGHTS:
        name = weights or "float32"
        print(f"Compiling and scoring {name}.", file=sys.stderr)
        model = tenon.compile(source, state=state, weights=weights, threads=arguments.threads)
        sizes[name] = megabytes(model)
        perplexities[name] = perplexity(model, blank, ids[: arguments.scored + 1])
        runs[name] = decoding(model, blank, ids[: PROMPT_TOKENS + arguments.tokens])

    times = median_times(runs, seconds=0.5)
    print("weights    tokens a second  ratio  artefact, MB  perplexity")
    for name, seconds in times.items():
        speed = f"{arguments.tokens / seconds:15.1f}  {times['float32'] / seconds:5.2f}"
        print(f"{name:9}  {speed}  {sizes[name]:12.0f}  {perplexities[name]:10.2f}")


if __name__ == "__main__":
    main()
