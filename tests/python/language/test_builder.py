import re

import numpy as np
import pytest
from support.cases import floats
from support.models import noise
from support.programs import plain

import tenon
from tenon import Data, ir


def entry_of(function, *parameters):
    builder = ir.Builder()
    builder.entry(*parameters)(function)
    return builder.build()


def test_pythons_operators_mean_what_numpys_do():
    w = noise(3, 3)

    def main(x, k):
        reals = (w @ x.T).T @ w - (-2) ** 2 / (1 + abs(x)) + 2**x * -x % 3 + x[::-1, -1:] // 0.5
        whole = ~k + (7 // k << 2) - (64 >> k) + (k & 5 | 2 ^ k) * x.shape[1] + 9 % k
        return reals, whole, (k < 2) | (k >= 3) & (k != 4) ^ (k == 1) | (1 - k > 0) | (k <= 0)

    inputs = noise(2, 3, seed=1), np.arange(1, 6)
    found = tenon.compile(entry_of(main, "float32[n, 3]", "int64[?]"))(*inputs)
    for ours, theirs in zip(found, main(*inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


def test_functions_data_types_and_closures():
    builder = ir.Builder()
    leaf, both = builder.data_type("Bush[a]", Leaf=["a"], Both=["Bush[a]", "Bush[a]"])

    @builder.function("Bush[a]", "int64", returns="List[a]", variables=["a"])
    def left_first(bush, depth):
        return ir.match(
            bush,
            Leaf=lambda x: [x],
            Both=lambda a, b: ir.append(right_first(a, depth + 1), right_first(b, depth + 1)),
        )

    @builder.function("Bush[a]", "int64", returns="List[a]", variables=["a"])
    def right_first(bush, depth):
        return ir.reverse(left_first(bush, depth))

    @builder.entry("Bush[float32]", ("bool", "Option[float32]"), returns=None)
    def main(bush, options):
        flag, extra = options
        step = ir.cond(
            flag,
            lambda: ir.closure(lambda x: x + 1, "float32"),
            lambda: ir.closure(lambda x: x * 2, "float32", returns="float32"),
        )
        more = ir.match(extra, None_=lambda: leaf(0.5), Some=lambda x: Data("Leaf", x))
        return ir.map(step, left_first(both(bush, more), 0))

    program = builder.build()
    bush = Data("Both", Data("Leaf", 1), Data("Leaf", 2))
    for source in (program, ir.parse(str(program))):
        model = tenon.compile(source)
        assert plain(model(bush, (True, None))) == [3, 2, 1.5]
        assert plain(model(bush, (False, 7))) == [4, 2, 14]


def test_a_call_in_a_last_branch_is_a_tail_call():
    builder = ir.Builder()

    @builder.function("int64", "float32[k]", returns=("int64", "float32[k]"))
    def count(n, x):
        return ir.cond(n == 0, lambda: (n, x), lambda: count(n - 1, x + 1))

    @builder.entry("int64", "float32[k]")
    def main(n, x):
        return count(n, x)[1]

    assert tenon.compile(builder.build())(6_000_000, floats(1)) == 6_000_001


def test_a_message_stays_text():
    message = 'a " \\ \n } é'

    def main(flag):
        return ir.cond(flag, lambda: ir.fail(message), lambda: 1)

    with pytest.raises(tenon.InputError, match=re.escape(message)):
        tenon.compile(entry_of(main, "bool"))(True)


def test_an_error_names_the_python_line():
    def main(x):
        y = ir.tanh(x)
        return ir.map(lambda row: row @ noise(5, 2), ir.unstack(y))

    line = main.__code__.co_firstlineno + 2
    with pytest.raises(tenon.ModelError, match=rf"test_builder.py, line {line}: cannot multiply"):
        tenon.compile(entry_of(main, "float32[2, 3]"))


def escaping(x):
    kept = []
    ir.cond(x > 0, lambda: kept.append(x + 1) or x, lambda: x)
    return kept[0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: x if x > 0 else -x, "use ir.cond"),
        (lambda x: [*x], "use .unpack"),
        (lambda x: x + {}, "no value of type dict"),
        (lambda x: ir.cond(x > 0, x, x), "a branch must be a Python function"),
        (lambda x: ir.sum(x), "'sum' names two things"),
        (escaping, "outside the function, branch or Builder"),
        (lambda x: x + ir.Builder().weight("w", 1.0), "outside the function, branch or Builder"),
        (lambda x: ir.Builder().weight("inf", 1.0), "no keyword"),
        (lambda x: ir.Builder().entry(abs), "a type is text"),
    ],
)
def test_misuse_is_refused(body, message):
    def main(sum):
        return body(sum)

    with pytest.raises(tenon.ModelError, match=message):
        entry_of(main, "float32")


@pytest.mark.parametrize("name", ["x", "n"])
def test_no_parameter_or_size_hides_a_weight(name):
    builder = ir.Builder()
    w = builder.weight(name, 100)

    @builder.entry("int64[n]")
    def main(x):
        return x + w

    with pytest.raises(tenon.ModelError, match=f"'{name}' names two things"):
        builder.build()


def test_an_array_is_taken_as_it_is_at_each_use():
    def main(x):
        scale = np.zeros(2, np.float32)
        for factor in (1, 2, 3):
            scale[:] = factor
            x = x * scale
        return x

    assert plain(tenon.compile(entry_of(main, "float32[2]"))(floats(1, 2))) == [6, 12]


def test_values_exist_only_while_tracing():
    with pytest.raises(tenon.ModelError, match="within the functions of a Builder"):
        ir.Cons(1, ir.Nil)
    assert "tanh" in dir(ir)
    assert not hasattr(ir, "tanhh")
