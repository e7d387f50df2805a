import random

import pytest
from support.programs import compiled

import tenon
from tenon import ir


def main(body, parameters="x: float32[3], n: int64"):
    return f"export def main({parameters}) {{ {body} }}"


# A § stands where the caret must.
CASES = [
    (main("x + §"), "expected an expression, not '}'"),
    (main("x §$ 1"), "this character means nothing"),
    (main("x §\N{NO-BREAK SPACE}+ 1"), "not ASCII"),
    (main('fail(§"open)'), "no closing quote"),
    (main(r'fail("§\q")'), "the escapes are"),
    (main("§1.2.3"), "1.2.3 is no number"),
    (main("§99999999999999999999"), "is no number of int64"),
    (main("0 < n §< 2"), "comparisons do not chain"),
    (main("if true { 1 } §"), "expected 'else'"),
    (main("§y"), "'y' is not defined"),
    (main("let (a, §a) = (1, 2); a"), "'a' is bound twice"),
    (main("1", "x: §Lisp[int64]"), "there is no type 'Lisp'"),
    (main("1", "x: §List"), "List takes 1 type, not 0"),
    (main("1", "x: List[float32[§n]]"), "a size is a number or '?'"),
    (main("1", "§x"), "an entry's parameter is a name with a type"),
    ("def f(x) -> float32[§k] { x }", "no parameter gives the size 'k'"),
    ("def f() { 1 } def §f() { 2 }", "'f' is declared twice"),
    ("type §small = One", "starts with a capital"),
    ("weight w: int8[2] = [1, §300]", "300 is no number of int8"),
    ("weight w: int8[2] = §[1]", "has 2 elements, not 1"),
    ('weight w: int8[2] = §"w.weights" at 0', "comes from no file"),
    (main("§match [x] { Nil => 0 }"), "the case Cons(_, _) is not covered"),
    (
        main("§match (Some([n]), n) { (None, _) => 0, (Some(Nil), _) => 1 }"),
        "(Some(Cons(_, _)), _)",
    ),
    (main("let §Some(a) = Some(1); a"), "the case None is not covered"),
    (main("match [x] { _ => 0, §Nil => 1 }"), "never reached"),
    (main("match [x] { Nil => 0, §None => 1 }"), "patterns of different types"),
    (main("match [x] { §Cons(a) => 0, _ => 1 }"), "Cons has 2 fields, not 1"),
    (main("match [x] { §Nill => 0, _ => 1 }"), "no constructor 'Nill'"),
    (main("§match x { Nil => 0, _ => 1 }"), "the pattern Nil cannot match float32[3]"),
    (main("let §(a, b) = (1, 2, 3); a"), "cannot match a tuple of 3"),
    (main("x §+ n"), "float32 and int64 do not match"),
    (main("n §* 0.5"), "the number 0.5 cannot be int64"),
    (main("uint8(n) §+ 256"), "the number 256 cannot be uint8"),
    (main("n §// 0"), "the divisor is 0"),
    (main("10 §** 20 * x"), "too large for int64"),
    (main("§tanh(float16(x))"), "only stored and cast"),
    (main("n §/ 2"), "'//' divides integers"),
    (main("x §@ zeros((4, 2))"), "cannot multiply shapes [3] and [4,2]"),
    (main("§x[3]"), "out of range"),
    (main("§x[0, 0]"), "cannot take 2 subscripts"),
    (main("§x[::n]"), "a slice's step is a constant"),
    (main("§(x, n)[n]"), "chosen by one constant"),
    (main("§x(1)"), "float32[3] cannot be called"),
    (main("§sum(x, n)"), "sum: 'axes' must be a scalar that is known at compile time"),
    (main("§sum(x, axis=0)"), "sum: its parameters are x, axes, keep"),
    (main("§sum(x, 1)"), "axis 1 is out of range"),
    (main("§clip(x, 0)"), "'high' is missing"),
    (main("§length(xs=[x])"), "only operators take arguments by name"),
    (main("§map(tanh, x)"), "map: expected List[_], not float32[3]"),
    (main("map(fn(y) { y §+ n }, [x])"), "do not match"),
    (main("§[x, n]"), "float32[3] and int64 should be of one type"),
    (main("§if n { 1 } else { 2 }"), "a condition is a bool"),
    (main("§if n > 0 { x } else { [x] }"), "one branch gives float32[3], and another List"),
    (main("§Some(fn(y) { y })"), "needs a type"),
    (main("§fold(fn(a, _) { [a] }, Nil, [x])"), "hold its own type"),
    (
        "def f(y: float32[2]) { y }" + main("§f(x)"),
        "argument 1: expected float32[2], not float32[3]",
    ),
    ("def f(y) { y }" + main("§f(x, x)"), "f takes 1 argument, not 2"),
    (
        "def f(y: int64) -> bool { if y > 0 { f(y - 1) } else { §y } }" + main("f(n)"),
        "expected bool",
    ),
    ("def f(y) { §f(y) }" + main("f(n)"), "a recursive function must declare its result"),
    ("def f[a](y: a) -> int64 { §f([y]) }" + main("f(n)"), "new types at each level"),
    ("def f[a](y: a) -> int64 { §f((y, y)) }" + main("f(n)"), "too"),
    ("export def §main() { tanh }", "needs a type"),
    ("export def §main(f: fn(int64) -> int64) { 1 }", "cannot cross an entry's boundary"),
    ("export def §main() { () }", "must give something"),
]


@pytest.mark.parametrize(("text", "message"), CASES, ids=[message for _, message in CASES])
def test_an_error_shows_its_line_column_and_a_caret(text, message):
    column = text.index("§") + 1
    column += text[column : column + 2] == " }"
    with pytest.raises(tenon.ModelError) as caught:
        compiled(text.replace("§", ""), executor="interpreter")
    words, line, caret = str(caught.value).splitlines()
    assert message in words
    if "declare its result" not in message and message != "too":
        assert f"line 2, column {column}: " in words
        assert line[caret.index("^") :].startswith(text.replace("§", "")[column - 1 :][:20])


def test_a_column_counts_characters():
    with pytest.raises(tenon.ModelError, match=r"column 21: 'y'.*\n.*\n {22}\^$"):
        ir.parse('tenon 1\ndef f() { ("ééééé", y) }')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected the format's version"),
        ("tenon 2", "needs a newer Tenon"),
        ("tenon 1", "nothing is exported"),
        ("tenon 1 " + main("(" * 100_000), "nests too deeply"),
        ("tenon 1 " + main("x" + " + x" * 100_000), "nests too deeply"),
        ("tenon 1 " + main("let f = fn(g) { g(g) }; f(f)"), "nest too deeply"),
        ("tenon 1 " + main("let a = (x, x);" + "let a = (a, a);" * 60 + "1"), "too many parts"),
        ("tenon 1 " + main("let a = x;" + "let a = Some(a);" * 1500 + "1"), "too large"),
        ("tenon 1 type N[a] = N(Option[N[List[a]]])" + main("1", "n: N[int8]"), "more than 256"),
        ("tenon 1 def g(x) -> int64 { g(Some(x)) + g([x]) }" + main("g(n)"), "new types at each"),
    ],
    ids=range(10),
)
def test_a_hostile_text_is_refused(text, message):
    with pytest.raises(tenon.ModelError, match=message):
        tenon.compile(ir.parse(text))


def test_damaged_programs_are_refused_or_compile(pytestconfig):
    words = (pytestconfig.rootpath / "examples" / "stacked_lstm.tenon").read_text().split(" ")
    generator = random.Random(0)
    refused = 0
    for _ in range(600):
        damaged = list(words)
        damaged[generator.randrange(len(words))] = generator.choice(words)
        try:
            tenon.compile(ir.parse(" ".join(damaged)), executor="interpreter", opt_level=0)
        except tenon.ModelError:
            refused += 1
    assert 200 < refused < 600
