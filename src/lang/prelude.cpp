#include "lang/prelude.h"

#include <algorithm>

#include "lang/parser.h"

namespace tenon::lang {
namespace {

// Every list traversal is tail-recursive, so that lists may have any length.
constexpr std::string_view kText = R"tenon(tenon 1

type List[a] = Nil | Cons(a, List[a])
type Option[a] = None | Some(a)
type Tree[a] = Node(a, List[Tree[a]])

def fold[a, b](f: fn(b, a) -> b, first: b, xs: List[a]) -> b {
  match xs { Nil => first, Cons(x, rest) => fold(f, f(first, x), rest) }
}

def _reverse_onto[a](xs: List[a], ys: List[a]) -> List[a] {
  match xs { Nil => ys, Cons(x, rest) => _reverse_onto(rest, Cons(x, ys)) }
}

def reverse(xs) { _reverse_onto(xs, Nil) }
def append(xs, ys) { _reverse_onto(reverse(xs), ys) }
def length(xs) { fold(fn(count, _) { count + 1 }, 0, xs) }
def fold_right(f, last, xs) { fold(fn(so_far, x) { f(x, so_far) }, last, reverse(xs)) }
def map(f, xs) { reverse(fold(fn(ys, x) { Cons(f(x), ys) }, Nil, xs)) }
def filter(f, xs) { reverse(fold(fn(ys, x) { if f(x) { Cons(x, ys) } else { ys } }, Nil, xs)) }

def scan(f, state, xs) {
  let step = fn((state, ys), x) { let (next, y) = f(state, x); (next, Cons(y, ys)) };
  let (last, ys) = fold(step, (state, Nil), xs);
  (last, reverse(ys))
}

def nth[a](xs: List[a], i: int64) -> a {
  match xs {
    Nil => fail("nth is given a position that is outside its list"),
    Cons(x, rest) => if i == 0 { x } else { nth(rest, i - 1) },
  }
}

def _zip_onto[a, b](xs: List[a], ys: List[b], pairs: List[(a, b)]) -> List[(a, b)] {
  match (xs, ys) {
    (Cons(x, xs), Cons(y, ys)) => _zip_onto(xs, ys, Cons((x, y), pairs)),
    (Nil, Nil) => reverse(pairs),
    _ => fail("zip is given lists of different lengths"),
  }
}

def zip(xs, ys) { _zip_onto(xs, ys, Nil) }

def _range_onto(count: int64, rest: List[int64]) -> List[int64] {
  if count <= 0 { rest } else { _range_onto(count - 1, Cons(count - 1, rest)) }
}

def range(count: int64) { _range_onto(count, Nil) }

def _reduce_onto[a](f: fn(a, a) -> a, xs: List[a], done: List[a]) -> a {
  match (xs, done) {
    (Cons(x, Cons(y, rest)), _) => _reduce_onto(f, rest, Cons(f(x, y), done)),
    (Cons(x, Nil), Nil) => x,
    (Nil, Nil) => fail("a list that is reduced, stacked or concatenated is empty"),
    _ => _reduce_onto(f, _reverse_onto(done, xs), Nil),
  }
}

def reduce(f, xs) { _reduce_onto(f, xs, Nil) }

def or_else[a](option: Option[a], fallback: a) -> a {
  match option { Some(x) => x, None => fallback }
}

def tree_fold[a, b](f: fn(a, List[b]) -> b, tree: Tree[a]) -> b {
  let Node(x, children) = tree;
  f(x, map(fn(child) { tree_fold(f, child) }, children))
}

def tree_map(f, tree) { tree_fold(fn(x, children) { Node(f(x), children) }, tree) }
def tree_size(tree) { tree_fold(fn(_, sizes) { fold(fn(a, b) { a + b }, 1, sizes) }, tree) }

# By halves, since the gradient of each part is as large as what it was cut from.
def _rows_onto[a, b](cut: fn(b, int64, int64) -> b, row: fn(b) -> a, x: b, rest: List[a]) -> List[a] {
  let count = shape(x)[0];
  if count > 1 {
    let later = _rows_onto(cut, row, cut(x, count // 2, count), rest);
    _rows_onto(cut, row, cut(x, 0, count // 2), later)
  } else if count == 1 { Cons(row(x), rest) } else { rest }
}

def unstack(x) { _rows_onto(fn(x, from, to) { x[from:to] }, fn(x) { x[0] }, x, Nil) }
def concat_list(xs) { reduce(fn(a, b) { concat((a, b)) }, xs) }
def _concat_backward(xs) { reduce(fn(a, b) { concat((b, a)) }, xs) }
def stack_list(xs) { concat_list(map(fn(x) { unsqueeze(x, 0) }, xs)) }

# Place 0 is the root. Odd places lie in the first subtree, and even ones in the second.
type Slots[a] = NoSlots | Slots(Option[a], Slots[a], Slots[a])
type Array[a] = Array(int64, Slots[a])

def _read[a](slots: Slots[a], i: int64) -> a {
  let (here, odd, even) = _open(slots);
  if i > 0 {
    _read(if i % 2 == 1 { odd } else { even }, (i - 1) // 2)
  } else {
    match here { Some(x) => x, None => fail("an array is read where it was never written") }
  }
}

def _write[a](slots: Slots[a], i: int64, x: a) -> Slots[a] {
  let (here, odd, even) = _open(slots);
  if i == 0 {
    Slots(Some(x), odd, even)
  } else if i % 2 == 1 {
    Slots(here, _write(odd, i // 2, x), even)
  } else {
    Slots(here, odd, _write(even, i // 2 - 1, x))
  }
}

def _open(slots) {
  match slots { Slots(here, odd, even) => (here, odd, even), _ => (None, NoSlots, NoSlots) }
}

def _within(size, i: int64) {
  if (i < 0) | (i >= size) { fail("a position is outside its array") } else { i }
}

def array(size: int64) {
  if size < 0 { fail("an array's size is negative") } else { Array(size, NoSlots) }
}

def array_size(Array(size, _)) { size }
def array_read(Array(size, slots), i) { _read(slots, _within(size, i)) }
def array_write(Array(size, slots), i, x) { Array(size, _write(slots, _within(size, i), x)) }
def array_list(Array(size, slots)) { map(fn(i) { _read(slots, i) }, range(size)) }

def array_of(xs) {
  fold(fn(Array(size, slots), x) { Array(size + 1, _write(slots, size, x)) }, array(0), xs)
}
)tenon";

}  // namespace

const Program& prelude() {
  static const auto program = parse({.text = std::string(kText), .is_prelude = true});
  return *program;
}

const Definition& prelude_function(std::string_view name) {
  return *std::ranges::find(prelude().definitions, name, &Definition::name);
}

const DataType& list_type() { return prelude().types[0]; }
const DataType& option_type() { return prelude().types[1]; }

}  // namespace tenon::lang
