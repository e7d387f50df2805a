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


def in_pytorch(weights: Mapping[str, Any], tree: Any) -> Any:
    """As it is usually written: a node's children go through each product together."""
    x, children = tree
    gates = torch.addmv(weights["bias"], weights["w"].T, x)
    own, kept = gates[: 3 * HIDDEN], None
    if children:
        states = [in_pytorch(weights, child) for child in children]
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
        "PyTorch": (lambda tree: in_pytorch(tensors, tree), [*map(as_tensors, trees)]),
        "aot": (tenon.compile(module, threads=1), trees),
        "vm": (tenon.compile(module, threads=1, executor="vm"), trees),
    }
    with torch.inference_mode():
        expected, *found = (np.array([run(x)[0] for x in own]) for run, own in engines.values())
        for results in found:
            np.testing.assert_allclose(results, expected, atol=1e-4)
        # By turns, since the clock speed drifts.
        rounds = [{name: seconds(*one) for name, one in engines.items()} for _ in range(ROUNDS)]
    print("engine   ms a tree  times PyTorch's speed  time against aot")
    for name in engines:
        time_each = statistics.median(one[name] for one in rounds)
        speedup = statistics.median(one["PyTorch"] / one[name] for one in rounds)
        against = statistics.median(one[name] / one["aot"] for one in rounds)
        print(f"{name:8} {1000 * time_each:9.3f}  {speedup:21.2f}  {against:16.3f}")


if __name__ == "__main__":
    main()
