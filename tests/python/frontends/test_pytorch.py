"""Sources, calling, symbolic sizes, control flow, recurrent layers and refusals."""

import collections

import numpy as np
import pytest
import torch

import tenon

nn, Dim = torch.nn, torch.export.Dim
# PyTorch's recurrent layers do this themselves.
pytestmark = pytest.mark.filterwarnings("ignore:The tensor attributes .*_flat_weights:UserWarning")

Pair = collections.namedtuple("Pair", ["low", "high"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def module_of(function):
    return type("Function", (nn.Module,), {"forward": staticmethod(function)})()


def check(model, module, *positional, **named):
    with torch.no_grad():
        expected = module(*positional, **named)
    torch.testing.assert_close(model(*positional, **named), expected, rtol=1e-4, atol=1e-5)


def test_nested_arguments_and_results():
    def forward(batch, scale, *, extra):
        total = batch["a"] * scale + batch["b"][0] - batch["b"][1]
        return {"total": total, "pair": Pair(extra, total.max()), "rest": [None, 3, len(total)]}

    a, b, c = torch.randn(3, 4)
    batch = {"a": a, "b": [b, c]}
    module = module_of(forward)
    model = tenon.compile(module, example_inputs={"batch": batch, "scale": 2, "extra": a})
    assert [each.name for each in model.inputs] == ["batch_a", "batch_b_0", "batch_b_1", "extra"]
    assert [each.name for each in model.outputs] == ["total", "pair_low", "pair_high"]
    check(model, module, {"b": [a, b], "a": c.clone().requires_grad_()}, 2, extra=b)
    assert isinstance(model(batch, 2, extra=c)["pair"], Pair)
    assert isinstance(model.run({each.name: a for each in model.inputs})[0], np.ndarray)
    for positional, message in [
        ((batch, 3), "'scale' must be 2"),
        (({"a": a}, 2), "'batch' is not nested as exported"),
        ((batch,), r"exported with the arguments \(batch, scale, extra\)"),
        ((batch, 2, a), "takes 2 positional arguments, not 3"),
    ]:
        with pytest.raises(tenon.InputError, match=message):
            model(*positional, extra=a)


def test_one_tensor_as_the_example_of_two_arguments():
    module, (x, y) = module_of(lambda x, y: x - y), torch.randn(2, 3)
    shapes = torch.export.ShapesCollection()
    shapes[x] = {0: Dim("n")}
    check(tenon.compile(module, example_inputs=(x, x), dynamic_shapes=shapes), module, x[1:], y[1:])


def test_ranges_and_derived_sizes_are_checked():
    module = module_of(lambda x, y: (x + y[1::2], x.shape[0] * 3))
    n = Dim("n", min=3, max=9)
    examples = torch.randn(4), torch.randn(9)
    model = tenon.compile(module, example_inputs=examples, dynamic_shapes=({0: n}, {0: 2 * n + 1}))
    assert tuple(model.inputs[0].shape) == ("n",)
    check(model, module, torch.randn(9), torch.randn(19))
    for sizes, message in [((2, 5), "n >= 3"), ((10, 21), "n <= 9"), ((4, 8), r"2\*n")]:
        with pytest.raises(tenon.InputError, match=message):
            model(*map(torch.randn, sizes))


@pytest.mark.parametrize("saved", [False, True])
def test_a_branch_on_a_size_is_guarded(saved, tmp_path):
    module = module_of(lambda x: x["a"] + (1 if x["a"].shape[0] % 3 == 1 else 2))
    shapes = ({"a": {0: Dim.AUTO}},)
    source = torch.export.export(module, ({"a": torch.randn(4)},), dynamic_shapes=shapes)
    if saved:
        torch.export.save(source, tmp_path / "branch.pt2")
    model = tenon.compile(tmp_path / "branch.pt2" if saved else source)
    check(model, module, x={"a": torch.randn(7)})
    with pytest.raises(tenon.InputError, match=r"holds only where .*x_a_0 % 3"):
        model({"a": torch.randn(5)})


def test_control_flow():
    class Halving(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 3)

        def forward(self, x):
            x = torch.cond(x.sum() > 0, lambda x: self.layer(x), lambda x: x * x, (x,))
            return torch.while_loop(
                lambda iterations, x: x.abs().max() > 1,
                lambda iterations, x: (iterations + 1, x / 2),
                (torch.tensor(0), x),
            )

    module = Halving()
    model = tenon.compile(module, example_inputs=torch.ones(2, 3), dynamic_shapes=[{0: Dim("n")}])
    for x in (torch.full((4, 3), 50.0), torch.full((1, 3), -9.0), torch.full((2, 3), -0.5)):
        iterations, expected = 0, module.layer(x) if x.sum() > 0 else x * x
        while expected.abs().max() > 1:
            iterations, expected = iterations + 1, expected / 2
        torch.testing.assert_close(model(x), (torch.tensor(iterations), expected))


def test_sizes_from_data():
    def forward(x, count):
        torch._check((kept := count.item()) >= 0)
        torch._check(kept <= 4)
        return x[:kept] * 2

    module, x = module_of(forward), torch.randn(6)
    model = tenon.compile(module, example_inputs=(x, torch.tensor(2)))
    check(model, module, x, torch.tensor(3))
    with pytest.raises(tenon.InputError):
        model(x, torch.tensor(5))


def test_recurrent_layers_with_a_symbolic_length():
    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(3, 4, num_layers=2, bidirectional=True, batch_first=True)
            self.gru = nn.GRU(8, 5)
            self.rnn = nn.RNN(5, 2, nonlinearity="relu", bias=False, bidirectional=True)

        def forward(self, x, state):
            x, first = self.lstm(x)
            x, second = self.gru(x.transpose(0, 1), state)
            return self.rnn(x), first, second

    module, state = Stack(), torch.randn(1, 2, 5)
    shapes = {"x": {1: Dim("time")}, "state": None}
    examples = torch.randn(2, 6, 3), state
    model = tenon.compile(module, example_inputs=examples, dynamic_shapes=shapes)
    for length in (1, 9):
        check(model, module, torch.randn(2, length, 3), state)


def test_the_fused_operators_of_transformers():
    width, heads = 4, 2
    sizes = [(12, 4), (12,), (4, 4), (4,), *[(4,)] * 4, (8, 4), (8,), (4, 8), (4,)]
    weights = [torch.randn(size) for size in sizes]

    def forward(x, padding, causal):
        attention, layer = torch._native_multi_head_attention, torch._transformer_encoder_layer_fwd
        first = width, heads, *weights[:4]
        return (
            attention(x, x, x, *first, padding, True, True, 1),
            attention(x, x, x, *first, causal, False, False, 0)[0],
            layer(x, *first, True, True, 1e-5, *weights[4:]),
            layer(x, *first, False, False, 1e-5, *weights[4:], causal.expand(3, 2, 3, 3), 2),
        )

    module = module_of(forward)
    inputs = torch.randn(3, 3, 4), torch.eye(3).bool(), torch.ones(3, 3).triu(1).bool()
    check(tenon.compile(module, example_inputs=inputs), module, *inputs)


def test_a_saved_program(tmp_path):
    module = nn.Sequential(
        nn.BatchNorm1d(5), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), nn.GRU(4, 3)
    ).eval()
    torch.export.save(torch.export.export(module, (torch.randn(2, 5, 4),)), tmp_path / "m.pt2")
    check(tenon.compile(tmp_path / "m.pt2"), module, torch.randn(2, 5, 4))
    whole = (tmp_path / "m.pt2").read_bytes()
    for damaged in (b"", whole[: len(whole) // 2], whole.replace(b"graph_module", b"graph_mangle")):
        (tmp_path / "m.pt2").write_bytes(damaged)
        with pytest.raises(tenon.ModelError, match=r"m\.pt2"):
            tenon.compile(tmp_path / "m.pt2")


def test_a_saved_program_takes_a_batch_of_one(tmp_path):
    module = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.Flatten(2), nn.Softmax(-1))
    shapes = [{0: Dim("batch", max=8), 2: Dim.AUTO}]
    program = torch.export.export(module, (torch.randn(2, 3, 9, 9),), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "m.pt2")
    model = tenon.compile(tmp_path / "m.pt2")
    check(model, module, torch.randn(1, 3, 12, 9))
    with pytest.raises(tenon.InputError, match="input_0 <= 8"):
        model(torch.randn(9, 3, 9, 9))


def test_all_refusals_come_at_once():
    class Refused(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.drop = nn.BatchNorm1d(3), nn.Dropout()
            self.memory = nn.LSTM(3, 4, proj_size=2)
            self.special = module_of(torch.special.airy_ai)

        def forward(self, x, y):
            y.add_(1)
            return self.memory(self.special(self.drop(self.norm(x))))[0], torch.linalg.svdvals(x)

    with pytest.raises(tenon.UnsupportedError) as caught:
        tenon.compile(Refused(), example_inputs=(torch.ones(2, 3), torch.ones(1)))
    lines = str(caught.value).splitlines()
    for layer, reason in [
        ("norm/", "batch normalisation in training mode"),
        ("drop/", "dropout in training mode"),
        ("special/", "aten.special_airy_ai"),
        ("memory/", "proj_size"),
        ("", "aten._linalg_svd"),
        ("y", "changing an input"),
    ]:
        assert any(line.strip().startswith(layer) and reason in line for line in lines), reason


def test_a_scale_that_leaves_the_size_as_it_is():
    module, x = nn.Upsample(scale_factor=1.1), torch.randn(1, 1, 12, 12)
    with pytest.raises(tenon.UnsupportedError, match="give the size instead"):
        tenon.compile(module, example_inputs=x[..., :5])
    model = tenon.compile(module, example_inputs=x, dynamic_shapes=[{3: Dim.AUTO}])
    check(model, module, x[..., :11])
    with pytest.raises(tenon.InputError, match="give the size instead"):
        model(x[..., :5])


def test_shapes_cannot_open_a_size_that_tracing_fixed():
    module, x = module_of(lambda x: x / x.shape[0]), torch.randn(2, 3)
    with pytest.raises(tenon.InputError, match=r"axis 0 of input 'x' .* dynamic_shapes"):
        tenon.compile(module, example_inputs=x, shapes={"x": ("n", 3)})
    opened = {"example_inputs": x, "dynamic_shapes": [{0: Dim.AUTO}]}
    check(tenon.compile(module, shapes={"x": ("n", 3)}, **opened), module, torch.randn(5, 3))


def test_a_failed_export_gives_its_reason():
    with pytest.raises(tenon.ModelError, match=r"torch\.export failed: .*reduction dim"):
        tenon.compile(nn.Linear(3, 3), example_inputs=torch.ones(1, 4))
    with pytest.raises(tenon.Error, match="needs example_inputs"):
        tenon.compile(nn.Linear(3, 3))
