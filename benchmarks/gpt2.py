"""GPT-2, exported from PyTorch with a key/value cache that a session can hold."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import torch
import transformers

import tenon


class Decoder(torch.nn.Module):  # type: ignore[misc]
    """Takes tokens and each layer's keys and values. Returns logits, and those made longer."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: Any, past: Sequence[Any]) -> list[Any]:
        cache = transformers.DynamicCache()
        for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(*pair, layer)
        logits = self.network(ids, past_key_values=cache, use_cache=True).logits
        return [logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))]


def cache_names(config: Any) -> dict[str, str]:
    """Each input of the cache, and the output that feeds it."""
    return {f"past_{number}": f"present_{number}" for number in range(2 * config.n_layer)}


def blank_cache(config: Any, length: int = 0) -> dict[str, Any]:
    shape = (1, config.n_head, length, config.n_embd // config.n_head)
    return {name: torch.zeros(shape) for name in cache_names(config)}


def export(network: Any) -> onnx.ModelProto:
    """Both lengths are symbolic, so one model reads the prompt and then each new token."""
    state = cache_names(network.config)
    # The exporter would take a size of 0 or 1 to be fixed.
    sample = (torch.zeros(1, 2, dtype=torch.int64), [*blank_cache(network.config, 3).values()])
    with warnings.catch_warnings():
        # It warns of a name that several inputs share, though it applies it.
        warnings.filterwarnings("ignore", "# The axis name")
        program = torch.onnx.export(
            Decoder(network).eval(),
            sample,
            input_names=["ids", *state],
            output_names=["logits", *state.values()],
            dynamic_shapes=({1: "length"}, [{2: "past"}] * len(state)),
            verbose=False,
        )
    model: onnx.ModelProto = program.model_proto
    return model


def greedy_tokens(session: tenon.Session, prompt: Sequence[int]) -> Iterator[int]:
    ids = list(prompt)
    while True:
        (logits,) = session.run({"ids": np.array([ids], np.int64)})
        ids = [int(np.asarray(logits)[0, -1].argmax())]
        yield ids[0]
