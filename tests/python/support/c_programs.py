"""The models that the C programs in `artefact/` run."""

import numpy as np

import tenon
from support.cases import floats
from support.decoder import WORDS, decoder, start
from support.models import Net
from support.oracle import reference
from support.programs import compiled
from support.text_models import parse

# Of use.c.
SCENARIOS = [
    "callers_buffer",
    "filled_output",
    "errors",
    "options",
    "two_models",
    "shared_pool",
    "own_pool",
]
# For objects.c.
OBJECTS = """
def depth(xs: List[fn() -> int64], fails_at: int64) -> int64 {
  match xs {
    Nil => 0,
    Cons(f, rest) => if f() == fails_at { fail("stopped") } else { depth(rest, fails_at) + 1 },
  }
}
export def count(cells: int64, fails_at: int64) {
  let xs = map(fn(i) { fn() { i } }, range(cells));
  minimum(depth(xs, fails_at), length(xs))
}
export def mirror(tree: Tree[int64[?]]) {
  tree_fold(fn(x, trees) { Node(x, reverse(trees)) }, tree)
}
"""
# For sessions.c.
COUNTER = """
export def negate(x: float32[2]) { -x }
export def step(counts: int64[2]) -> (next: int64[2], total: int64) {
  (counts + counts, sum(counts))
}
"""
TOTAL = """(optional(float[n]) old, float[n] x) => (optional(float[n]) new) {
    has = OptionalHasElement(old)
    sum = If(has) <
        then_branch = a () => (float[n] y) { held = OptionalGetElement(old) y = Add(held, x) },
        else_branch = b () => (float[n] z) { z = Identity(x) }
    >
    new = Optional(sum)
}"""


def stateful_models(**options):
    source, state = decoder()
    return {
        "decoder": tenon.compile(source, state=state, name="decoder", **options),
        "total": tenon.compile(parse(TOTAL), state={"old": "new"}, name="total", **options),
        "counter": compiled(COUNTER, state={"counts": "next"}, name="counter", **options),
    }


def session_outputs():
    """What `sessions.c` writes, from ONNX Runtime with the caches fed back by hand."""
    source, state, written = decoder()[0], start(), []
    for ids in [[0, 1, 2], *([step % WORDS] for step in range(150)), [0]]:
        last = state
        y, keys, values = reference(source, {"ids": np.array([ids])} | state)
        state = {"keys": keys, "values": values}
        written.append(y)
    return np.concatenate([*written, *last.values()], axis=None)


def pick_and_twice(**options):
    net = Net()
    # A name that would end the header's comment, or form a trigraph.
    x = net.input("x */ /* ??/\n", ["rows", 2])
    twice = tenon.compile(net.model(net.Add(x, x)), name="twice", **options)
    net = Net()
    picked = net.Gather(floats(10, 20, 30), net.input("ids", ["count"], np.int32))
    return {"pick": tenon.compile(net.model(picked), name="pick", **options), "twice": twice}
