"""What tracing alone would lose: errors, state, branches on small sizes, and rounding."""

import collections
import types

import numpy as np
import pytest
import torch
from support.models import Net
from torch import nn
from torch.export import Dim
from torch.nn import functional as f

import tenon

pytestmark = [
    pytest.mark.filterwarnings("ignore:The tensor attributes? .*:UserWarning"),
    pytest.mark.filterwarnings("ignore:.*weight_norm` is deprecated:FutureWarning"),
]


class Module(nn.Module):
    """Its `forward` is a function, which takes the module first."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def module_of(function):
    return Module(lambda _, *inputs: function(*inputs))


INDEXED = {
    "embedding": lambda x, i: f.embedding(i, x),
    "embedding_bag": lambda x, i: f.embedding_bag(i[None], x),
    "index_select": lambda x, i: x.index_select(1, i),
    "gather": lambda x, i: x.gather(0, i[None]),
    "scatter": lambda x, i: x.scatter(0, i[None], 2.0),
    "scatter_add": lambda x, i: x.scatter_add(0, i[None], x),
    "index_add": lambda x, i: x.index_add(0, i, x[:2]),
    "index_copy": lambda x, i: x.index_copy(0, i, x[:2]),
    "one_hot": lambda x, i: f.one_hot(i, 3) + x[0],
    "cross_entropy": lambda x, i: f.cross_entropy(x[:2], i),
}


@pytest.mark.parametrize("name", INDEXED)
def test_an_index_is_an_error_where_it_is_in_pytorch(name):
    module, x = module_of(INDEXED[name]), torch.randn(3, 3)
    model = tenon.compile(module, example_inputs=(x, torch.tensor([1, 2])))
    torch.testing.assert_close(model(x, torch.tensor([2, 0])), module(x, torch.tensor([2, 0])))
    for bad in (torch.tensor([1, -1]), torch.tensor([3, 0])):
        with pytest.raises((IndexError, RuntimeError)):
            module(x, bad)
        with pytest.raises(tenon.InputError, match="out of range"):
            model(x, bad)


def test_indices_of_any_number_and_subscripts_from_the_end():
    module, x = module_of(lambda x, i: (f.embedding(i, x), x[i - 3])), torch.randn(3, 2)
    examples = x, torch.tensor([1, 2], dtype=torch.int32)
    model = tenon.compile(module, example_inputs=examples, dynamic_shapes=[(None, {0: Dim("n")})])
    for length in (0, 1, 70):
        i = torch.arange(length, dtype=torch.int32) % 3
        torch.testing.assert_close(model(x, i), module(x, i))
    with pytest.raises(tenon.InputError, match="negative"):
        model(x, i - 1)


@pytest.mark.parametrize("function", [torch.floor_divide, torch.remainder, torch.fmod])
def test_integer_division_stays_in_integers(function):
    module, x, y = module_of(function), torch.tensor([2**62 + 1, -7]), torch.tensor([3, 2])
    assert torch.equal(tenon.compile(module, example_inputs=(x, y))(x, y), module(x, y))


def smooth(self, x):
    self.level = self.level / 2 + x
    return self.level.clone()


def start_from_none(self, x):
    self.h = x if self.h is None else self.h + x
    return self.h * 2


def remember_the_first(self, x):
    if not hasattr(self, "first"):
        self.first = x.clone()
    return x - self.first


def count(self, x):
    self.calls += 1
    return x * (self.calls > 9)


def delay(self, x):
    self.line.append(x)
    return self.line[0] + 0


def count_in_a_dict(self, x):
    self.counts["calls"] += 1
    return x * self.counts["calls"]


def count_in_an_object(self, x):
    self.clock.time += 1
    return x * self.clock.time


def count_in_an_array(self, x):
    self.array[0] += 1
    return x * float(self.array[0])


def warm_up(self, x):
    was_cold, self.is_cold = self.is_cold, False
    return x * x if was_cold else x


def count_in_a_tensor(self, x):
    return x * self.held[0].add_(1)


def count_in_the_class(self, x):
    type(self).calls += 1
    return x * self.calls


class Clock:
    time = 0


STATEFUL = {
    "self.level": lambda: Module(smooth, level=torch.zeros(2)),
    "self.0.level": lambda: nn.Sequential(Module(smooth, level=torch.zeros(2))),
    "self.h": lambda: Module(start_from_none, h=None),
    "self.first": lambda: Module(remember_the_first),
    "self.calls": lambda: Module(count, calls=0),
    "self.line": lambda: Module(delay, line=collections.deque([torch.zeros(2)] * 4, 4)),
    "self.counts": lambda: Module(count_in_a_dict, counts={"calls": 0}),
    "self.clock.time": lambda: Module(count_in_an_object, clock=Clock()),
    "self.0.clock.time": lambda: nn.Sequential(
        Module(count_in_an_object, clock=types.SimpleNamespace(time=0))
    ),
    "self.array": lambda: Module(count_in_an_array, array=np.zeros(1)),
    r"self.held\[0\]": lambda: Module(count_in_a_tensor, held=[torch.zeros(2)]),
    "Counting": lambda: type("Counting", (Module,), {"calls": 0})(count_in_the_class),
    "self.is_cold": lambda: Module(warm_up, is_cold=True),
}


@pytest.mark.parametrize("name", STATEFUL)
def test_state_in_an_attribute_is_refused_and_left_alone(name):
    module, untouched = STATEFUL[name](), STATEFUL[name]()
    with pytest.raises(tenon.UnsupportedError, match=f"keeps state in {name},"):
        tenon.compile(module, example_inputs=torch.ones(2))
    for x in torch.randn(11, 2):
        assert torch.equal(module(x), untouched(x))


def test_attributes_that_carry_nothing_are_accepted():
    def forward(self, x):
        if self.table is None:
            self.table = torch.arange(3.0)
        self.last = self.layer(x) + self.table
        return self.last * 2

    module = Module(forward, table=None, layer=nn.utils.weight_norm(nn.Linear(3, 3)))
    before, seed = dict(vars(module)), torch.get_rng_state()
    model = tenon.compile(module, example_inputs=torch.ones(2, 3))
    assert vars(module) == before
    assert torch.equal(torch.get_rng_state(), seed)
    for x in torch.randn(2, 2, 3):
        torch.testing.assert_close(model(x), module(x))


def test_a_write_through_data_is_traced():
    def function(x):
        y = x * 2
        y.data.clamp_(0, 1)
        return y + x.data

    x = torch.randn(9)
    assert torch.equal(tenon.compile(module_of(function), example_inputs=x)(x), function(x))


def test_an_assignment_to_data_is_refused():
    def function(x):
        y = x * 2
        y.data = y.data.round()
        return y

    with pytest.raises(tenon.ModelError, match=r"assignment to \.data"):
        tenon.compile(module_of(function), example_inputs=torch.ones(2))


# A function, and the shapes at which it does something else.
BRANCHING = {
    "equal": (lambda x: x if x.shape[0] == 1 else x - x.mean(0), lambda n, m: n == 1),
    "greater": (lambda x: x + (2 if x.size(1) > 1 else 3), lambda n, m: m <= 1),
    "both": (lambda x: x + (2 if x.shape == (1, 1) else 3), lambda n, m: n == m == 1),
    "empty": (lambda x: x.sum() if x.numel() else x.sum() - 1, lambda n, m: n * m == 0),
    "truth": (lambda x: x * 2 if x.shape[0] - 1 else x, lambda n, m: n == 1),
    "rare": (lambda x: x.clamp(max=1e6) if x.shape[0] < 2 else x + 0, lambda n, m: n < 2),
    "slice": (lambda x: x.sum() * x[:2].shape[0], lambda n, m: n < 2),
    "maximum": (lambda x: x.sum() + max(x.shape[0], 2) + min(x.shape[1], 2), lambda n, m: False),
    "at least one": (lambda x: x.sum() / max(x.shape[0], 1), lambda n, m: n == 0),
    "none": (lambda x: (x @ x.T).reshape(-1)[None] * x.shape[0], lambda n, m: False),
}


@pytest.mark.parametrize("name", BRANCHING)
def test_a_branch_on_a_small_size_is_never_mistaken(name):
    function, differs = BRANCHING[name]
    shapes = [({0: Dim("n"), 1: Dim("m")},)]
    model = tenon.compile(
        module_of(function), example_inputs=torch.ones(4, 5), dynamic_shapes=shapes
    )
    for n, m in [(3, 2), (1, 3), (3, 1), (1, 1), (0, 3), (3, 0)]:
        x = torch.randn(n, m)
        if differs(n, m):
            with pytest.raises(tenon.InputError, match="holds only where"):
                model(x)
        else:
            torch.testing.assert_close(model(x), function(x))


def test_a_comparison_that_changes_nothing_accepts_a_size_of_one():
    def function(x, mask):
        is_causal = x.shape[1] > 1 and mask is None
        assert x.shape[0] > 0
        x = x if x.shape[0] == 1 else x.expand(x.shape[0], -1, -1)
        y = f.scaled_dot_product_attention(x, x, x, mask, is_causal=is_causal)
        return y.transpose(0, 1).contiguous()[:, :] * x.shape[1] ** -0.5

    batch, length = Dim("batch"), Dim("length")
    shapes = [({0: batch, 1: length}, {0: length, 1: length})]
    examples = torch.ones(2, 3, 4), torch.ones(3, 3)
    model = tenon.compile(module_of(function), example_inputs=examples, dynamic_shapes=shapes)
    for n, m in [(1, 1), (3, 1), (1, 4)]:
        inputs = torch.randn(n, m, 4), torch.randn(m, m)
        torch.testing.assert_close(model(*inputs), function(*inputs))


def test_an_exported_program_means_its_graph():
    module, shapes = module_of(BRANCHING["equal"][0]), [({0: Dim("n")},)]
    program, x = (
        torch.export.export(module, (torch.ones(4, 2),), None, dynamic_shapes=shapes),
        torch.ones(1, 2),
    )
    assert torch.equal(tenon.compile(program)(x), program.module()(x))


C = 0.3137
WITH_SCALARS = {
    "add": lambda x: x + C,
    "subtract": lambda x: x - C,
    "subtract from": lambda x: C - x,
    "alpha": lambda x: torch.add(x, x.flip(0), alpha=C),
    "multiply": lambda x: x * C,
    "multiply first": lambda x: torch.mul(C, x),
    "divide": lambda x: x / C,
    "divide into": lambda x: C / x,
    "floor": lambda x: x // C,
    "truncate": lambda x: torch.div(x, C, rounding_mode="trunc"),
    "remainder": lambda x: x % C,
    "fmod": lambda x: x.fmod(C),
    "power": lambda x: x.abs() ** C,
    "base": lambda x: C**x,
    "large integer": lambda x: x + 2049,
    "equal": lambda x: x == C,
    "less": lambda x: x < C,
    "clamp": lambda x: x.clamp(-C, C),
    "threshold": lambda x: f.threshold(x, C, 0),
    "hardshrink": lambda x: f.hardshrink(x, C),
    "softshrink": lambda x: f.softshrink(x, C),
    "leaky": lambda x: f.leaky_relu(x, C),
    "lerp": lambda x: x.lerp(x.flip(0), 0.25),
    "addcmul": lambda x: x.addcmul(x, x.flip(0), value=C),
    "add a tensor": lambda x: x + torch.tensor(C),
    "multiply by a tensor": lambda x: x * torch.tensor(C),
    "integers": lambda x: x * torch.arange(x.shape[0]) + torch.arange(x.shape[0]),
    "size": lambda x: x[:257] + x.shape[0],
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_scalar_is_rounded_as_in_pytorch(dtype):
    torch.manual_seed(0)
    module = module_of(lambda x: {name: each(x) for name, each in WITH_SCALARS.items()})
    x = torch.cat([torch.tensor([C, -C]), torch.randn(4097) * 3]).to(dtype)
    found, expected = tenon.compile(module, example_inputs=x)(x), module(x)
    misses = {name: int((found[name] != expected[name]).sum()) for name in expected}
    assert {name: count for name, count in misses.items() if count > 0} == {}


def negated(x):
    view = torch.complex(x, x).conj().imag
    assert view.is_neg()
    return view


def test_a_negative_bit_is_applied_to_inputs_and_constants():
    net, x = Net(), negated(torch.tensor([1.0, -2.0]))
    source = net.model(net.Add(net.input("a", [2]), net.input("b", [2])))
    np.testing.assert_array_equal(tenon.compile(source, constants={"a": x})(b=x), [-2, 4])


def test_a_negative_bit_is_applied_to_examples_and_weights():
    weight, x = torch.tensor([1.0, -2.0]), torch.tensor([3.0, 5.0])
    module = Module(lambda self, x: x * self.up + self.down, up=weight, down=weight._neg_view())
    for example in (x, negated(x)):
        model = tenon.compile(module, example_inputs=example)
        for given in (x, negated(x)):
            assert torch.equal(model(given), module(given))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logarithms_of_powers_are_exact(dtype):
    low, high, tens = (-149, 128, 37) if dtype == torch.float32 else (-1074, 1024, 307)
    twos, tens = torch.arange(low, high).to(dtype), torch.arange(-tens, tens + 2).to(dtype)
    module = module_of(lambda a, b, c, x: (a.log2(), b.log10(), c.exp2(), x.log2(), x.log10()))
    odd = torch.tensor([0, -1, torch.inf, torch.nan, 1e-44, 3e38, 1.00001], dtype=dtype)
    inputs = (
        torch.tensor([2.0**n for n in range(low, high)], dtype=dtype),
        torch.tensor([float(f"1e{n:.0f}") for n in tens], dtype=dtype),
        twos,
        torch.cat([odd, (20 * torch.randn(99, dtype=dtype)).exp()]),
    )
    found = tenon.compile(module, example_inputs=inputs)(*inputs)
    torch.testing.assert_close(found[:3], (twos, tens, inputs[0]), rtol=0, atol=0)
    torch.testing.assert_close(found[3:], module(*inputs)[3:], rtol=3e-7, atol=1e-7, equal_nan=True)


def test_index_fill_counts_a_negative_index_from_the_end():
    module = module_of(lambda x, i: (x.index_fill(0, i, 9.0), x.clone().index_fill_(0, i, x[1])))
    x, places = torch.arange(5.0), torch.tensor([-1, 2])
    model = tenon.compile(module, example_inputs=(x, places.abs()))
    torch.testing.assert_close(model(x, places), module(x, places))
