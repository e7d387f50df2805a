"""A child-sum Tree-LSTM (Tai, Socher and Manning, 2015), built with `tenon.ir`."""

from typing import Any

import numpy as np

import tenon
from tenon import ir

INPUT, HIDDEN = 300, 150
SHAPES = {
    "w": (INPUT, 4 * HIDDEN),
    "bias": (4 * HIDDEN,),
    "u": (HIDDEN, 3 * HIDDEN),
    "u_forget": (HIDDEN, HIDDEN),
}


def tree_lstm(weights: dict[str, Any]) -> ir.Module:
    builder = ir.Builder()
    w, bias, u, u_forget = (builder.weight(name, weights[name]) for name in SHAPES)
    vector = f"float32[{HIDDEN}]"

    @builder.function(None, None, returns=(vector, vector))
    def cell(x: ir.Value, children: ir.Value) -> Any:
        gates = x @ w + bias

        def add_child(sums: ir.Value, child: ir.Value) -> Any:
            h, c = child.unpack(2)
            forget = ir.sigmoid(gates[3 * HIDDEN :] + h @ u_forget)
            return sums[0] + h, sums[1] + forget * c

        h_sum, kept = ir.fold(add_child, (ir.zeros(HIDDEN), ir.zeros(HIDDEN)), children).unpack(2)
        own = gates[: 3 * HIDDEN]
        i, o, new = ir.split(ir.match(children, Nil=lambda: own, _=lambda: own + h_sum @ u), 3)
        c = ir.sigmoid(i) * ir.tanh(new) + kept
        return ir.sigmoid(o) * ir.tanh(c), c

    @builder.entry(f"Tree[float32[{INPUT}]]", returns={"h": vector, "c": vector})
    def encode(tree: ir.Value) -> Any:
        return ir.tree_fold(cell, tree)

    return builder.build()


def random_weights(random: np.random.Generator) -> dict[str, Any]:
    return {name: random.normal(0, 0.06, size).astype(np.float32) for name, size in SHAPES.items()}


def random_tree(random: np.random.Generator, size: int) -> tuple[Any, list[Any]]:
    """A node is its input and the list of its children. Each hangs from a random earlier one."""
    nodes: list[Any] = [(random.normal(size=INPUT).astype(np.float32), []) for _ in range(size)]
    for number in range(1, size):
        nodes[random.integers(number)][1].append(nodes[number])
    return tuple(nodes[0])


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    model = tenon.compile(tree_lstm(random_weights(generator)))
    print(model, model(random_tree(generator, 30))[0][:4], sep="\n")
