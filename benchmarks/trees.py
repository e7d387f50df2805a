"""The Tree-LSTM of `examples/` against eager PyTorch, on one thread and trees of 20 to 50 nodes."""

import runpy
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import tenon

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "tree_lstm.py"))
HIDDEN = EXAMPLE["HIDDEN"]
TREES = 40
ROUNDS = 25


def linear(weight: Any, bias: Any = None) -> Any:
    layer = torch.nn.Linear(*weight.shape, bias=bias is not None)
    layer.load_state_dict({"weight": weight.T} | ({} if bias is None else {"bias": bias}))
    return layer


def with_layers(weights: Mapping[str, Any]) -> Callable[[Any], Any]:
    """The paper's equations with `nn.Linear`, and the shortcuts of Tenon's model for a leaf."""
    w, u = linear(weights["w"], weights["bias"]), linear(weights["u"])
    u_forget = linear(weights["u_forget"])

    def encode(tree: Any) -> Any:
        x, children = tree
        own, forget = w(x).split(3 * HIDDEN)
        kept = 0
        if children:
            hs, cs = map(torch.stack, zip(*map(encode, children), strict=True))
            own = own + u(hs.sum(0))
            kept = (torch.sigmoid(forget + u_forget(hs)) * cs).sum(0)
        i, o, new = own.chunk(3)
        c = torch.sigmoid(i) * torch.tanh(new) + kept
        return torch.sigmoid(o) * torch.tanh(c), c

    return encode


def by_hand(weights: Mapping[str, Any], tree: Any) -> Any:
    """The equations of `with_layers` in as few eager calls as possible, with biases in matmuls."""
    x, children = tree
    gates = torch.addmv(weights["bias"], weights["w"].T, x)
    own, kept = gates[: 3 * HIDDEN], None
    if children:
        states = [by_hand(weights, child) for child in children]
        hs, cs = (torch.stack(column) for column in zip(*states, strict=True))
        own = torch.addmv(own, weights["u"].T, hs.sum(0))
        kept = (torch.addmm(gates[3 * HIDDEN :], hs, weights["u_forget"]).sigmoid() * cs).sum(0)
    i, o, new = own.chunk(3)
    c = i.sigmoid() * new.tanh()
    if kept is not None:
        c = c + kept
    return o.sigmoid() * c.tanh(), c


def as_tensors(tree: Any) -> Any:
    return torch.from_numpy(tree[0]), [as_tensors(child) for child in tree[1]]


def seconds(run: Callable[[Any], object], trees: Sequence[Any]) -> float:
    run(trees[0])
    start = time.perf_counter()
    for tree in trees:
        run(tree)
    return (time.perf_counter() - start) / len(trees)


def main() -> None:
    torch.set_num_threads(1)
    random = np.random.default_rng(0)
    weights = EXAMPLE["random_weights"](random)
    trees = [EXAMPLE["random_tree"](random, size) for size in random.integers(20, 51, TREES)]
    module = EXAMPLE["tree_lstm"](weights)
    tensors = {name: torch.from_numpy(weight) for name, weight in weights.items()}
    engines: dict[str, tuple[Callable[[Any], Any], list[Any]]] = {
        "PyTorch": (with_layers(tensors), [*map(as_tensors, trees)]),
        "by hand": (lambda tree: by_hand(tensors, tree), [*map(as_tensors, trees)]),
        "aot": (tenon.compile(module, threads=1), trees),
        "vm": (tenon.compile(module, threads=1, executor="vm"), trees),
    }
    with torch.inference_mode():
        expected, *found = (np.array([run(x)[0] for x in own]) for run, own in engines.values())
        for results in found:
            np.testing.assert_allclose(results, expected, atol=1e-4)
        # The engines are interleaved, since the clock speed drifts.
        rounds = [{name: seconds(*one) for name, one in engines.items()} for _ in range(ROUNDS)]
    print("engine   ms a tree  its speed over:", *(f"{name:>8}" for name in engines))
    for name in engines:
        time_each = statistics.median(one[name] for one in rounds)
        ratios = (statistics.median(one[other] / one[name] for one in rounds) for other in engines)
        print(f"{name:8} {1000 * time_each:9.3f} {'':16}", *(f"{x:8.2f}" for x in ratios))


if __name__ == "__main__":
    main()
