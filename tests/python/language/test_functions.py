import numpy as np
import pytest
from support.cases import floats
from support.oracle import assert_packs_nothing_at_run_time, listing
from support.programs import EXECUTORS, assert_gives, compiled, module, plain

import tenon
from tenon import Data

PARITY = """
def even(n: int64, x: float32[k]) -> (bool, float32[k]) {
  if n == 0 { (true, x) } else { odd(n - 1, x + 1) }
}
def odd(n: int64, x: float32[k]) -> (bool, float32[k]) {
  if n == 0 { (false, x) } else { even(n - 1, x) }
}
export def main(n: int64, x: float32[k]) { even(n, x) }
"""
THROUGH_A_CLOSURE = """
type Knot = Knot(fn(Knot, int64, float32[2]) -> (bool, float32[2]))
export def main(n: int64, x: float32[2]) {
  let go = fn(knot: Knot, n: int64, x: float32[2]) {
    let Knot(again) = knot;
    if n == 0 { (true, x) } else { again(knot, n - 2, x + 1) }
  };
  go(Knot(go), n, x)
}
"""


def test_recursion():
    assert_gives(
        """def fib(n: int64) -> int64 { if n < 2 { n } else { fib(n - 1) + fib(n - 2) } }
        export def main(n: int64) { fib(n) }""",
        (0, 0),
        (15, 610),
    )


def test_mutual_recursion():
    assert_gives(PARITY, (7, floats(0, 1, 2), (False, [4, 5, 6])), (0, floats(), (True, [])))


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("text", [PARITY, THROUGH_A_CLOSURE], ids=["mutual", "closure"])
def test_tail_calls_go_deeper_than_others_may(text, executor):
    count = 320_000 if executor == "interpreter" else 10_400_000
    result = compiled(text, executor=executor)(count, floats(0, 1))
    assert plain(result) == (True, [count // 2, count // 2 + 1])


def test_arguments_may_change_places_and_be_given_back_twice():
    assert_gives(
        """def turn(n: int64, a: float32[?], b: float32[?])
            -> (float32[?], float32[?], float32[?]) {
          if n == 0 { (a, b, a) } else { turn(n - 1, b * 2, a) }
        }
        export def main(n: int64, a: float32[?], b: float32[?]) { (a, turn(n, a, b)) }""",
        (0, floats(1), floats(2, 3), ([1], ([1], [2, 3], [1]))),
        (3, floats(1), floats(2, 3), ([1], ([8, 12], [2], [8, 12]))),
    )


@pytest.mark.parametrize("declared", [": float32[?]", ": float32[k]", ""])
def test_sizes_may_grow_in_a_recursion(declared):
    assert_gives(
        f"""def grow(n: int64, x{declared}) -> float32[?] {{
          if n == 0 {{ x }} else {{ grow(n - 1, concat((x, x[-1:] + 1))) }}
        }}
        export def main(n: int64) {{ grow(n, zeros(1)) }}""",
        (0, [0]),
        (4, [0, 1, 2, 3, 4]),
    )


def test_a_polymorphic_function_serves_several_types():
    assert_gives(
        """type Either[a, b] = Left(a) | Right(b)
        def flip[a, b](e: Either[a, b]) -> Either[b, a] {
          match e { Left(x) => Right(x), Right(x) => Left(x) }
        }
        export def main(e: Either[int8, (bool, float32[?])]) {
          (flip(e), flip(flip(Left([1.5]))))
        }""",
        (Data("Left", 3), (("Right", 3), ("Left", [1.5]))),
        (Data("Right", (True, [1, 2])), (("Left", (True, [1, 2])), ("Left", [1.5]))),
    )


def test_the_first_pattern_that_fits_is_taken():
    assert_gives(
        """export def main(xs: List[Option[int64]], flag: Option[()]) {
          match (xs, flag) {
            (Cons(Some(a), Cons(Some(b), _)), _) => a + b,
            (Cons(_, rest), Some(_)) => length(rest),
            (Nil, None) => -1,
            (other, _) => -2 - length(other),
          }
        }""",
        ([1, 2, None], None, 3),
        ([1, None, None], (), 2),
        ([], None, -1),
        ([], (), -2),
        ([None], None, -3),
    )


def test_closures_are_chosen_stored_and_returned():
    assert_gives(
        """def scaling(by: float32[?], n: int64) -> fn(float32[2]) -> float32[2] {
          if n == 0 { relu } else { let inner = scaling(by + 1, n - 1); fn(x) { inner(x) * by } }
        }
        export def main(x: float32[2], by: float32[?], n: int64) {
          let all = [scaling(by, n), fn(y: float32[2]) { y - x }];
          (map(fn(f) { f(x) }, all), nth(all, 0)(-x))
        }""",
        (floats(1, -2), floats(2), 0, ([[1, 0], [0, 0]], [0, 2])),
        (floats(1, -2), floats(2, 1), 3, ([[24, 0], [0, 0]], [0, 12])),
    )


def test_continuations_nest_without_end():
    assert_gives(
        """def total(tree: Tree[int64], k: fn(int64) -> int64) -> int64 {
          match tree {
            Node(x, Nil) => k(x),
            Node(x, Cons(first, rest)) =>
              total(first, fn(a) { total(Node(x, rest), fn(b) { k(a + b) }) }),
          }
        }
        export def main(tree: Tree[int64]) { total(tree, fn(x) { x * 10 }) }""",
        ((1, [(2, [(3, []), (4, [])]), (5, [])]), 150),
    )


def test_a_captured_constant_stays_constant():
    assert_gives(
        """def sums(xs, axis) { map(fn(x) { sum(x, axis) }, xs) }
        export def main(xs: List[int64[2, 2]]) { (sums(xs, 0), sums(xs, 1)) }""",
        ([[[1, 2], [3, 4]]], ([[4, 6]], [[3, 7]])),
    )


def test_a_number_takes_the_type_of_what_it_meets():
    model = compiled(
        """export def main(c: bool, x: float64, n: uint8) -> (float64, uint8, float64, int16) {
          let pair = if c { (0.1, 255) } else { (x, n) };
          (pair[0] + 0.2, pair[1] + 1, or_else(None, x) + nth([1, x], 0), -3)
        }"""
    )
    assert plain(model(True, 2.0, np.uint8(3))) == (0.1 + 0.2, 0, 3, -3)


WIDTHS = "weight a: float32[3, 2] = [1, 0, 0, 1, 1, 1]  weight b: float32[2, 1] = [1, 2]"


@pytest.mark.parametrize(
    ("declarations", "body", "expected"),
    [
        ("", "fold(fn(s, y) { s + y }, 0, unstack(x))", 6),
        ("", "if k > 0 { 1 } else { 0.5 }", 1),
        (
            "def g(xs: List[float64]) { xs }",
            "(g([1, 0.1]), g(Cons(0.1, Cons(2, Nil))))",
            ([1, 0.1], [0.1, 2]),
        ),
        ("", "(if k < 0 { fn(y: int64) { None } } else { fn(y: int64) { Some(y) } })(k)", 3),
        ("def z(k: int64) -> float32[k] { if k < 0 { z(-k) } else { zeros(k) } }", "z(k)", [0] * 3),
        (
            WIDTHS + "def dense(w) { fn(y: float32[?]) { y @ w } }",
            "fold(fn(y, layer) { layer(y) }, x, [dense(a), dense(b)])",
            [14],
        ),
        (
            WIDTHS,
            """let (p, q) = ([fn(y: float32[?]) { sum(y @ b) }], [fn(y: float32[3]) { sum(y) }]);
            nth(p, 0)(x[:2]) + nth(q, 0)(x)""",
            11,
        ),
        (
            "type P[a] = P(fn() -> a)  def pure[a](v: a) -> P[a] { P(fn() { v }) }",
            "let P(get): P[List[int64]] = pure(Nil); length(get())",
            0,
        ),
        (
            "",
            """let step = fn(cache, y) {
              concat((cache, full(1, if y > 1 { cache[-1] + y } else { y })))
            };
            fold(step, zeros(0), unstack(x))""",
            [1, 3, 6],
        ),
        (
            """type G = G(float32[?], fn() -> G)
            def from(x) -> G { G(x, fn() { from(concat((x, x[:1]))) }) }""",
            "let G(y, _) = fold(fn(G(_, next), _) { next() }, from(x), range(k * 4)); shape(y)[0]",
            15,
        ),
        (
            """type G = G(int64, fn() -> G)
            def from(i: int64) { G(i, fn() -> G { from(i + 1) }) }""",
            "let G(i, _) = fold(fn(G(_, next), _) { next() }, from(0), range(k * 4)); i",
            12,
        ),
    ],
    ids=range(11),
)
def test_types_are_inferred_as_one_would_expect(declarations, body, expected):
    text = f"{declarations} export def main(x: float32[3], k: int64) {{ {body} }}"
    assert_gives(text, (floats(1, 2, 3), 3, expected))


def test_declarations_hide_the_prelude_without_changing_it():
    assert_gives(
        """type List = Nil | Cons(int64)
        def reverse(x) { -x }
        export def main(weight: int64, type: List) {
          (reverse(weight), map(reverse, [1, 2]), type)
        }""",
        (1, Data("Cons", 5), (-1, [-1, -2], ("Cons", 5))),
    )


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_failure_is_not_dropped_and_leaves_the_model_usable(executor):
    model = compiled(
        """def check(n: int64) -> () { if n > 3 { fail("too {big}") } else { () } }
        export def main(xs: List[int64]) { let _ = map(check, xs); length(xs) }""",
        executor=executor,
    )
    with pytest.raises(tenon.InputError, match=r"line 2, column 40: too \{big\}"):
        model([1, 5])
    assert model([1, 2]) == 2


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_size_that_passed_as_unknown_is_checked_where_it_is_used(executor):
    model = compiled(
        """export def main(xs: List[float32[?]]) {
          let threes: List[float32[3]] = xs;
          fold(fn(a, b) { a + sum(b) }, 0.0, threes)
        }""",
        executor=executor,
    )
    assert model([floats(1, 2, 3)]) == 6
    with pytest.raises(tenon.InputError, match=r"expected shape \[3\], not \[1\]"):
        model([floats(1, 2, 3), floats(1)])


def test_small_functions_fuse_and_known_closures_leave_no_object():
    text = """def twice(f, x) { f(f(x)) }
    export def main(x: float32[n]) { twice(fn(y) { tanh(y) + x }, x) }"""
    host = listing(module(text), "host")
    assert host.count("call ") == 1
    assert [line.split()[0] for line in host.splitlines()[1:]] == ["bind", "reserve", "call"]


def test_a_weight_that_passes_through_a_recursion_is_still_packed():
    program = module(
        f"""weight w: float32[32, 32] = {[0.5] * 1024}
        def power(m, x: float32[32], n: int64) -> float32[32] {{
          if n == 0 {{ x }} else {{ power(m, x @ m, n - 1) }}
        }}
        export def main(x: float32[32], n: int64) {{ power(w, x, n) }}"""
    )
    assert_packs_nothing_at_run_time(program)
    assert "call contraction" in listing(program, "host")
    assert tenon.compile(program)(np.ones(32, np.float32), 2)[0] == 256


def test_the_bytecode_lists_its_routines():
    bytecode = listing(module(PARITY), "bytecode")
    assert all(word in bytecode for word in ("routine 0, main", "even", "odd", "resumption"))
