"""The models that the C programs in `artefact/` run."""

import numpy as np

import tenon
from support.cases import floats
from support.models import Net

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


def pick_and_twice():
    net = Net()
    # A name that would end the header's comment, or form a trigraph.
    x = net.input("x */ /* ??/\n", ["rows", 2])
    twice = tenon.compile(net.model(net.Add(x, x)), name="twice")
    net = Net()
    picked = net.Gather(floats(10, 20, 30), net.input("ids", ["count"], np.int32))
    return {"pick": tenon.compile(net.model(picked), name="pick"), "twice": twice}
