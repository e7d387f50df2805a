import functools
import itertools

import pytest
from support.programs import EXECUTORS, assert_gives, compiled

import tenon

LISTS = [[], [4], [3, -1, 4, 1, -5, 9, 2]]


def digits(a, b):
    return a * 3 + b


def written(xs):
    return [x * 2 if i % 2 else x for i, x in enumerate(xs)]


CASES = {
    "length(xs)": len,
    "reverse(xs)": lambda xs: xs[::-1],
    "append(xs, Cons(7, xs))": lambda xs: [*xs, 7, *xs],
    "zip(xs, range(length(xs)))": lambda xs: [(x, i) for i, x in enumerate(xs)],
    "map(fn(x) { [x, x] }, filter(fn(x) { x > 0 }, xs))": lambda xs: [[x, x] for x in xs if x > 0],
    "map(Some, xs)": list,
    "map(abs, xs)": lambda xs: [*map(abs, xs)],
    "fold(fn(a, b) { a * 3 + b }, 1, xs)": lambda xs: functools.reduce(digits, xs, 1),
    "fold(fn(a, b) { concat((a, full(1, b))) }, arange(0), xs)": list,
    "fold_right(Cons, [0], xs)": lambda xs: [*xs, 0],
    "reduce(append, map(fn(x) { [x] }, Cons(0, xs)))": lambda xs: [0, *xs],
    "scan(fn(a, x) { (a + x, a + x) }, 0, xs)": lambda xs: (sum(xs), [*itertools.accumulate(xs)]),
    "nth(append(xs, [8]), length(xs))": lambda xs: 8,
    "or_else(fold(fn(_, x) { Some(x) }, None, xs), -1)": lambda xs: xs[-1] if xs else -1,
    "unstack(stack_list(Cons(0, xs)))": lambda xs: [0, *xs],
    "concat_list(map(arange, Cons(0, xs)))": lambda xs: [i for x in xs for i in range(x)],
    "array_list(array_of(xs))": list,
    "array_size(array(length(xs)))": len,
    """{
      let before = array_of(xs);
      let double = fn(a, i) { array_write(a, i * 2 + 1, array_read(a, i * 2 + 1) * 2) };
      (array_list(fold(double, before, range(length(xs) // 2))), array_list(before))
    }""": lambda xs: (written(xs), xs),
}


@pytest.mark.parametrize(("term", "expected"), CASES.items(), ids=range(len(CASES)))
def test_a_function_on_lists_agrees_with_python(term, expected):
    cases = [(xs, expected(xs)) for xs in LISTS]
    assert_gives(f"export def main(xs: List[int64]) {{ {term} }}", *cases)


def test_trees():
    assert_gives(
        """export def main(tree: Tree[int64]) {
          let depth = tree_fold(fn(_, depths) { fold(maximum, 0, depths) + 1 }, tree);
          (tree_size(tree), depth, tree_map(fn(x) { x > 1 }, tree))
        }""",
        ((1, []), (1, 1, ("Node", False, []))),
        (
            (1, [(2, [(0, [])]), (3, [])]),
            (4, 3, ("Node", False, [("Node", True, [("Node", False, [])]), ("Node", True, [])])),
        ),
    )


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("nth(range(n), n)", "outside its list"),
        ("nth(range(n), -1)", "outside its list"),
        ("zip(range(n), range(3))", "different lengths"),
        ("stack_list(range(n - 2))", "is empty"),
        ("stack_list(map(arange, range(n)))", "do not join"),
        ("array_read(array_of(range(n)), n)", "outside its array"),
        ("array_read(array_write(array(n), 0, 1), 1)", "never written"),
        ("array_size(array(-n))", "negative"),
    ],
)
def test_misuse_stops_the_run(term, message, executor):
    model = compiled(f"export def main(n: int64) {{ {term} }}", executor=executor)
    with pytest.raises(tenon.InputError, match=message):
        model(2)
