import pickle
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from support.oracle import assert_same
from torch import Tensor, nn
from torch.export import Dim
from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._serialization import save
from torch.jit._trace import trace
from torch.utils._pytree import tree_flatten
from typer.testing import CliRunner

import tenon
from tenon._cli import app

pytestmark = pytest.mark.filterwarnings(r"ignore:`torch\.jit\.\w+` is deprecated:FutureWarning")


@pytest.fixture
def saved(tmp_path):
    def write(module):
        save(module if isinstance(module, torch.jit.ScriptModule) else script(module), path)
        return path

    path = tmp_path / "model.pt"
    torch.manual_seed(0)
    return write


def assert_agrees(model, module, *positional, **named):
    found, structure = tree_flatten(model(*positional, **named))
    expected, expected_structure = tree_flatten(module(*positional, **named))
    assert structure == expected_structure
    assert_same([x.numpy() for x in found], [x.detach().numpy() for x in expected], 1e-4)


class Layer(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.from_input, self.from_state = nn.Linear(before, 4 * after), nn.Linear(after, 4 * after)
        self.norm = nn.LayerNorm(after)

    def forward(self, xs, h, c):
        ys = []
        for time in range(xs.size(0)):
            i, f, new, o = (self.from_input(xs[time]) + self.from_state(h)).chunk(4, 1)
            c = self.norm(f.sigmoid() * c + i.sigmoid() * new.tanh())
            h = o.sigmoid() * c.tanh()
            ys.append(h)
        return torch.stack(ys), h, c


class Stacked(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Layer(5, 8), Layer(8, 8)])

    def forward(self, xs, state: tuple[Tensor, Tensor]):
        hs, cs = [], []
        for number, layer in enumerate(self.layers):
            xs, h, c = layer(xs, state[0][number], state[1][number])
            hs.append(h)
            cs.append(c)
        return xs, (torch.stack(hs), torch.stack(cs))


def test_a_stacked_lstm_keeps_its_loop(saved):
    def inputs(length, batch):
        return torch.randn(length, batch, 5), (torch.randn(2, batch, 8), torch.randn(2, batch, 8))

    module, batch = Stacked(), Dim("batch")
    shapes = {"xs": {0: Dim("length"), 1: batch}, "state": ({1: batch}, [None, batch, Dim.STATIC])}
    model = tenon.compile(saved(module), example_inputs=inputs(4, 2), dynamic_shapes=shapes)
    assert [(x.name, x.shape) for x in model.inputs] == [
        ("xs", ("length", "batch", 5)),
        ("state_0", (2, "batch", 8)),
        ("state_1", (2, "batch", 8)),
    ]
    for sizes in ((1, 1), (4, 2), (37, 3)):
        assert_agrees(model, module, *inputs(*sizes))


def test_the_command_takes_shapes_for_examples(saved, tmp_path):
    module, artefact = Stacked(), tmp_path / "model.so"
    shapes = ["xs=length,batch,5", "state_0=2,batch,8", "state_1=2,batch,8"]
    flags = [f"--shape={shape}" for shape in shapes]
    result = CliRunner().invoke(app, ["compile", str(saved(module)), "-o", str(artefact), *flags])
    assert result.exit_code == 0, result.output
    xs, h, c = torch.randn(7, 3, 5), *torch.randn(2, 2, 3, 8)
    with torch.no_grad():
        expected = [x.numpy() for x in tree_flatten(module(xs, (h, c)))[0]]
    assert_same(tenon.load(artefact)(xs, h, c), expected, 1e-4)


def test_made_up_examples_suit_the_script(saved):
    module = nn.Sequential(nn.Embedding(5, 4), nn.Unflatten(1, (1, -1)), nn.Conv2d(1, 2, (9, 1)))
    module.double()
    model = tenon.compile(saved(module), shapes={"input": ("batch", "length")})
    assert_agrees(model, module, torch.randint(5, (3, 20)))


class Sized(nn.Module):
    def forward(self, x):
        return x.view(x.size(0), -1) * x.size(0)


def test_a_trace_holds_its_inputs(saved):
    x = torch.randint(9, (5, 3, 2), dtype=torch.int32)
    path = saved(trace(Sized(), x[:2]))
    assert_agrees(tenon.compile(path), Sized(), x[2:4])
    assert_agrees(tenon.compile(path, shapes={"x": ("n", 3, 2)}), Sized(), x)
    model = tenon.compile(path, example_inputs=x[:2], shapes={"x": ("n", 3, 2)})
    assert_agrees(model, Sized(), x)


class State(NamedTuple):
    h: Tensor
    c: Tensor


class Nested(nn.Module):
    def forward(
        self,
        states: list[State],
        extra: dict[str, Tensor],
        mask: Tensor | None = None,
        way: str = "up",
    ):
        h = states[0].h - states[1].c + extra["b"]
        if mask is not None:
            h = h * mask
        return State(h, h + 1 if way == "up" else h - 1)


@pytest.mark.parametrize("rest", [(), (torch.tensor([1.0, 0.0, 2.0]), "down")])
def test_nested_and_optional_arguments(saved, rest):
    def arguments():
        a, b, *states = torch.randn(6, 3)
        return [State(*states[:2]), State(*states[2:])], {"a": a, "b": b}, *rest

    model = tenon.compile(saved(Nested()), example_inputs=arguments())
    assert [x.name for x in (model.inputs[3], *model.outputs)] == ["states_1_c", "h", "c"]
    given = arguments()
    torch.testing.assert_close(tuple(model(*given)), tuple(Nested()(*given)))
    with pytest.raises(tenon.InputError, match="'way' must be"):
        model(*given[:3], way="other")


def test_a_traced_cnn(saved):
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()).eval()
    x = torch.randn(2, 3, 8, 8)
    path = saved(trace(module, x))
    model = tenon.compile(path, example_inputs=(x,), dynamic_shapes=({0: Dim.AUTO},))
    assert_agrees(model, module, torch.randn(5, 3, 8, 8, requires_grad=True))


def test_a_module_is_compiled_for_inference_and_left_as_it_was():
    module = script(nn.Sequential(nn.Linear(4, 4), nn.Dropout()))
    x = torch.randn(3, 4)
    model = tenon.compile(module, example_inputs=(x,))
    assert module.training
    assert_agrees(model, module.eval(), x)


@pytest.mark.parametrize("make", [lambda module, x: freeze(script(module)), trace])
def test_frozen_and_traced_modules_in_memory(make):
    module, x = nn.Sequential(nn.Conv1d(3, 4, 2), nn.BatchNorm1d(4)).eval(), torch.randn(2, 3, 5)
    model = tenon.compile(make(module, x), example_inputs=x, dynamic_shapes=[{2: Dim("n")}])
    assert_agrees(model, module, torch.randn(2, 3, 9))


class Branching(nn.Module):
    def forward(self, x, iterations: int = 2, scale: float = 0.5):
        for _ in range(iterations):
            x = x * scale if bool(x.sum() > 0) else x + 1
        return [x, -x]


def test_numbers_stay_inputs_and_branches_stay_branches(saved):
    model = tenon.compile(saved(Branching()), example_inputs=(torch.ones(3),))
    assert_agrees(model, Branching(), torch.ones(3))
    assert_agrees(model, Branching(), -torch.ones(3), 5, scale=3)
    with pytest.raises(tenon.InputError, match=r"arguments \(x, iterations, scale\)"):
        model(y=torch.ones(3))


class Parts(nn.Module):
    def forward(self, x):
        return x.sum(), [x + 1, x * 2]


@pytest.mark.parametrize(
    "make", [script, lambda module: trace(module, torch.ones(3), strict=False)]
)
def test_a_list_among_the_results(make):
    model = tenon.compile(make(Parts()), example_inputs={"x": torch.ones(3)})
    assert_agrees(model, Parts(), torch.randn(3))


class Writing(nn.Module):
    def forward(self, x, unread):
        y = x.clone()
        y[0].mul_(2)
        for row in range(y.size(0)):
            y[row, 1:] += 1
        left, right = (y * 2).chunk(2, 1)
        return y, left.sigmoid_() * right.tanh_(), (x + 1).view(-1).relu_()


def test_writes_that_the_exporter_follows():
    inputs = torch.randn(3, 4), torch.ones(1)
    assert_agrees(tenon.compile(script(Writing()), example_inputs=inputs), Writing(), *inputs)


class ThroughView(nn.Module):
    def forward(self, x):
        y = x.clone()
        y.view(-1).add_(1)
        return y


class ThroughPiece(nn.Module):
    def forward(self, x):
        y = x.clone()
        y.chunk(3)[0].add_(1)
        return y


class UnderView(nn.Module):
    def forward(self, x):
        y = x.clone()
        head = y[:1]
        for _ in range(x.size(0)):
            x = x + head
            y.add_(1)
        return x


class Special(nn.Module):
    def forward(self, x):
        return torch.lgamma(x) + torch.digamma(x)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.calls += 1
        self.total.add_(x)
        return x.relu_() * self.calls + self.total


class Keyed(nn.Module):
    def forward(self, x):
        return {"x": x}


@pytest.mark.parametrize(
    ("module", "example", "message"),
    [
        (Special, torch.ones(3), "lacks aten::digamma, aten::lgamma"),
        (Counting, torch.ones(3), "writes to 'total', 'x', 'calls'"),
        (ThroughView, torch.ones(3), "aten::add_ writes .* another view"),
        (ThroughPiece, torch.ones(3), "another view"),
        (UnderView, torch.ones(3), "another view"),
        (Keyed, torch.ones(3), "the result holds: dict"),
    ],
)
def test_what_the_exporter_cannot_hold_is_refused(saved, capfd, module, example, message):
    with pytest.raises(tenon.UnsupportedError, match=message):
        tenon.compile(saved(module()), example_inputs=(example,))
    assert capfd.readouterr().out == ""


def test_examples_must_be_there_and_fit(saved):
    path, x = saved(nn.Linear(4, 2)), torch.ones(1, 4)
    with pytest.raises(tenon.Error, match=r"--shape input=SIZES, or in Python .* example_inputs"):
        tenon.compile(path)
    with pytest.raises(tenon.InputError, match=r"no input 'x' \(the script takes 'input'\)"):
        tenon.compile(path, shapes={"x": (1, 4)})
    with pytest.raises(tenon.InputError, match=r"inputs \(float32\[2, 5\]\).*multiplied"):
        tenon.compile(path, shapes={"input": ("n", 5)})
    with pytest.raises(tenon.InputError, match=r"fails on example_inputs: .*multiplied"):
        tenon.compile(path, example_inputs=(x.T,))
    for shapes in ({"y": {0: Dim.AUTO}}, ({2: Dim.AUTO},)):
        with pytest.raises(tenon.Error, match="dynamic_shapes"):
            tenon.compile(path, example_inputs=(x,), dynamic_shapes=shapes)


class Loud:
    def __reduce__(self):
        return print, ("unpickled",)


@pytest.mark.parametrize("write", [torch.save, lambda x, path: path.write_bytes(pickle.dumps(x))])
def test_a_pickle_is_not_loaded(tmp_path, capsys, write):
    write({"weight": Loud()}, tmp_path / "state.pt")
    with pytest.raises(tenon.ModelError, match=r"state\.pt: it is not TorchScript"):
        tenon.compile(tmp_path / "state.pt")
    assert capsys.readouterr().out == ""


def test_mask_rcnn_gets_the_detections_of_pytorch():
    example = Path(__file__).parents[3] / "examples/detect.py"
    assert "the same 10 objects" in subprocess.check_output([sys.executable, example], text=True)


class Checking(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 2)

    def forward(self, x, ids):
        if x.sum() > 100:
            raise ValueError(f"the sum {x.sum()} is too large")
        assert x.size(0) < 4, "too many rows"
        assert x.shape[1:] == ids.shape, "unlike shapes"
        for row in range(x.size(0)):
            if row > 0 and x[row].min() < 0:
                if x[row].max() < 0:
                    raise RuntimeError("a later row is negative")
                x = x.abs()
        while x.max() < 1:
            if x.max() <= 0:
                raise RuntimeError("it would never grow")
            x = x * 2
        return x @ self.table(ids)


@pytest.mark.parametrize("options", [{}, {"opt_level": 0}, {"executor": "interpreter"}])
def test_a_script_raises_its_errors(saved, options):
    module, x, ids = Checking(), torch.ones(2, 3), torch.tensor([0, 4, 1])
    shapes = {"x": {0: Dim("rows")}, "ids": {0: Dim("length")}}
    model = tenon.compile(saved(module), example_inputs=(x, ids), dynamic_shapes=shapes, **options)
    for good in (x, x[:1] / 9, x * torch.tensor([1, -1, 1])):
        assert_agrees(model, module, good, ids)
    for inputs, words in [
        ((x * 50, ids), "the sum {} is too large"),
        ((torch.ones(4, 3), ids), "too many rows"),
        ((x, ids[:1]), None),
        ((x * torch.tensor([[1], [-1]]), ids), "a later row is negative"),
        ((x * 0, ids), "it would never grow"),
        ((x, ids - 1), "negative"),
    ]:
        with pytest.raises(tenon.InputError, match=words):
            model(*inputs)


class OnlyChecking(nn.Module):
    def forward(self, x):
        for i in range(x.size(0)):
            if x[i] < 0:
                raise ValueError("negative")
        return x * 2


def test_a_loop_that_only_checks_is_kept(saved):
    model = tenon.compile(saved(OnlyChecking()), example_inputs=(torch.ones(2),))
    assert model(torch.ones(2)).tolist() == [2, 2]
    with pytest.raises(tenon.InputError, match="negative"):
        model(torch.tensor([1.0, -1.0]))


class Asserting(nn.Module):
    def forward(self, x):
        assert bool((x > 0).all())
        torch._assert(x.size(0) != 3, "three")
        return x + 1


def test_a_check_that_no_result_needs_is_kept():
    model = tenon.compile(script(Asserting()), shapes={"x": ("n",)})
    assert_agrees(model, Asserting(), torch.ones(2))
    for x in (torch.zeros(2), torch.ones(3)):
        with pytest.raises(tenon.InputError, match="the script raises an error"):
            model(x)


def test_a_weight_keeps_its_negative_bit():
    module = nn.Linear(2, 2).requires_grad_(False)
    module.weight = nn.Parameter(module.weight._neg_view(), requires_grad=False)
    x = torch.randn(3, 2)
    assert_agrees(tenon.compile(script(module), example_inputs=x._neg_view()), module, x)


class RareWrites(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("peak", torch.zeros(2))

    def forward(self, x):
        if x.max() > 9:
            self.peak[0] += 1
            x.clamp_(max=9)
        return x + self.peak


def test_a_write_that_the_example_does_not_reach_is_refused():
    with pytest.raises(tenon.UnsupportedError, match="writes to 'peak', 'x'"):
        tenon.compile(script(RareWrites()), example_inputs=torch.ones(2))


class Logarithms(nn.Module):
    def forward(self, x, y):
        return x.log2(), y.log10()


def test_logarithms_of_powers_are_exact():
    twos, tens = [*range(-149, 128)], [*range(-37, 39)]
    x = torch.tensor([0, torch.inf, *(2.0**n for n in twos)])
    y = torch.tensor([float(f"1e{n}") for n in tens])
    model = tenon.compile(script(Logarithms()), example_inputs=(x, y))
    assert [each.tolist() for each in model(x, y)] == [[-torch.inf, torch.inf, *twos], tens]
    torch.testing.assert_close(model(x * 1.2, y * 3), Logarithms()(x * 1.2, y * 3))


class Floors(nn.Module):
    def forward(self, x, y, count: int):
        copy = x.clone()
        copy.floor_divide_(y)
        halves = torch.ones(-(-x.size(0) // 2))
        return x // y, x // -2, x.float() // 2, copy, halves, x + count // 4, x % y + count % 4


def test_floor_division_rounds_down():
    x, y = torch.tensor([-7, 7, -6, 5, 0]), torch.tensor([2, -2, 3, 2, -1])
    shapes = {"x": {0: Dim("n")}, "y": {0: Dim("n")}}
    model = tenon.compile(script(Floors()), example_inputs=(x, y, 5), dynamic_shapes=shapes)
    for length, count in [(5, -5), (4, 5)]:
        assert_agrees(model, Floors(), x[:length], y[:length], count)
