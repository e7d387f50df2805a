import gc
import weakref

import pytest
import torch
from support.oracle import assert_same
from torch import nn
from torch.utils._pytree import tree_leaves

import tenon
from tenon._integrations import dynamo_graph
from tenon._runtime.artefact import Artefact


@pytest.fixture(autouse=True)
def models(monkeypatch):
    """Each model that the back end compiles."""

    def record(*positional, **named):
        made.append(tenon.compile(*positional, **named))
        return made[-1]

    made = []
    monkeypatch.setattr(dynamo_graph, "compile", record)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield made


def assert_agrees(function, *inputs, **options):
    options["options"] = None if "mode" in options else STRICT | options.get("options", {})
    found = torch.compile(function, backend="tenon", **options)(*inputs)
    found, expected = (
        [torch.as_tensor(x).numpy() for x in tree_leaves(results)]
        for results in (found, function(*inputs))
    )
    assert_same(found, expected, 1e-4)


FROZEN = {"freezing": True}
STRICT = {"fallback": False}


def fused_step(module, x):
    optimiser = torch.optim.AdamW(module.parameters(), lr=0.1, fused=True)
    with torch.enable_grad():
        module(x).square().mean().backward()
    optimiser.step()


def through_numpy(module, _):
    module[0].weight.detach().numpy()[1, 2] -= 2


CHANGES = [
    fused_step,
    through_numpy,
    lambda module, x: module.train()(3 * x + 1),
    lambda module, _: module[0].weight.data[3, 1].add_(3),
    lambda module, _: module[1].running_var.data.mul_(2),
    lambda module, _: setattr(module[0].weight, "data", torch.randn(5, 4)),
    lambda module, _: setattr(module[0], "bias", nn.Parameter(torch.randn(5))),
]


def test_every_change_to_a_weight_shows_with_no_new_model(models):
    module, x = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5)).eval(), torch.randn(3, 4)
    assert_agrees(module, x)
    for change in CHANGES:
        change(module, x)
        assert_agrees(module.eval(), x)
    assert len(models) == 1


def test_weights_of_any_layout_and_place():
    module, free, x = nn.Linear(4, 4), torch.randn(4), torch.randn(2, 4)
    module.scale = torch.randn(4)
    for weight in (torch.randn(4, 4), torch.randn(4, 8)[:, 1::2].T, torch.randn(4, 4)._neg_view()):
        module.weight = nn.Parameter(weight)
        for tensor in (weight, free, module.scale):
            tensor.data.mul_(2)
            assert_agrees(lambda x: module(x) * module.scale + free, x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_weights_of_other_types(dtype):
    module, x = nn.Linear(4, 3, dtype=dtype), torch.randn(2, 4, dtype=dtype)
    torch.testing.assert_close(
        torch.compile(module, backend="tenon")(x), module(x), rtol=0.02, atol=0.02
    )


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("size", [7, 30])
def test_products_with_few_and_many_rows(size, dynamic):
    module = nn.Sequential(
        nn.Conv2d(3, 32, (3, 2), (1, 2), (2, 1), (2, 1)),
        nn.Conv2d(32, 32, 3, padding=1),
        nn.Conv2d(32, 32, 3, padding=1, groups=32),
        nn.Conv2d(32, 64, 1, bias=False),
        nn.Flatten(2),
        nn.Conv1d(64, 64, 3, 2),
        nn.AdaptiveAvgPool1d(6),
        nn.Linear(6, 300),
    )
    for batch in (2, 3) if dynamic else (1,):
        x = torch.randn(batch, 3, size, size)
        if dynamic:
            torch._dynamo.mark_dynamic(x, 0)
        assert_agrees(module, x)


def test_a_fused_transformer_layer():
    assert_agrees(
        nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), torch.randn(2, 3, 16)
    )


def test_frozen_weights_and_buffers_are_bound_once(models):
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()).eval()
    for _ in range(3):
        assert_agrees(module, torch.randn(2, 3, 8, 8), options=FROZEN)
    assert [len(model.inputs) for model in models] == [1]


def test_inductors_setting_freezes_too(models):
    module, x = nn.Linear(4, 3), torch.randn(2, 4)
    with torch._inductor.config.patch(freezing=True):
        assert_agrees(module, x)
        assert [len(model.inputs) for model in models] == [1]
        for _ in range(2):
            module.weight.data.add_(1)
            assert_agrees(module, x, options={"freezing": False})


def test_rounded_weights_must_be_frozen():
    module, x = nn.Linear(4, 3), torch.randn(2, 4)
    assert_agrees(module, x, options={"weights": "float16"} | FROZEN)
    with pytest.raises(Exception, match="needs 'freezing': True"):
        assert_agrees(module, x, options={"weights": "float16"})


def test_frozen_weights_that_change_are_compiled_again(models):
    module, x = nn.Linear(4, 3), torch.randn(2, 4)
    assert_agrees(module, x, options=FROZEN)
    module.load_state_dict(nn.Linear(4, 3).state_dict())
    assert_agrees(module, x, options=FROZEN)
    module.bias = nn.Parameter(torch.randn(3))
    assert_agrees(module, x, options=FROZEN)
    module.weight.data = torch.randn(3, 4)
    assert_agrees(module, x, options=FROZEN)
    assert len(models) == 4


def test_frozen_instances_have_their_own_models_in_a_bounded_cache(models, monkeypatch):
    monkeypatch.setattr(dynamo_graph, "MOST_MODELS", 2)
    modules = [nn.Linear(4, 3) for _ in range(3)]
    for number, count in ((0, 1), (1, 2), (0, 2), (2, 3), (0, 3), (1, 4)):
        assert_agrees(modules[number], torch.randn(2, 4), options=FROZEN)
        assert len(models) == count


@pytest.mark.parametrize("options", [{}, FROZEN])
def test_the_cache_keeps_no_weights_alive(options):
    modules = [nn.Linear(4, 3), nn.Linear(4, 3)]
    assert_agrees(modules[0], torch.randn(2, 4), options=options)
    assert_agrees(modules[1], torch.randn(2, 4), options=options)
    weight = weakref.ref(modules.pop().weight)
    gc.collect()
    assert weight() is None


def test_weights_that_were_made_in_inference_mode(models):
    with torch.inference_mode():
        module = nn.Linear(4, 3)
        for _ in range(2):
            module.weight.add_(1)
            assert_agrees(module, torch.randn(2, 4))
    assert [len(model.inputs) for model in models] == [3]


def test_one_model_serves_all_sizes(models):
    module = nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8), nn.GELU())

    def function(x):
        return module(x).reshape(x.shape[0], -1) / x.shape[1], x.shape[1] * 2

    for batch, length in ((2, 5), (3, 9), (7, 2)):
        assert_agrees(function, torch.randn(length, batch, 6).transpose(0, 1), dynamic=True)
    assert len(models) == 1


def test_sizes_that_the_export_does_not_cover_get_their_own_model(models, monkeypatch):
    def bounded(module, **options):
        if options["dynamic_shapes"] is not None:
            options["dynamic_shapes"] = (({0: torch.export.Dim("size", max=8)},),)
        return record(module, **options)

    record = dynamo_graph.compile
    monkeypatch.setattr(dynamo_graph, "compile", bounded)
    for size in (4, 9, 5, 9):
        assert_agrees(lambda x: x + 1, torch.randn(size), dynamic=True)
    assert [model.inputs[0].shape for model in models] == [("size",), (9,)]


def test_numbers_that_vary():
    for count, scale in ((2, 0.5), (3, 1.5), (4, 2.5), (3, 0.25)):
        assert_agrees(lambda x, count, scale: x[:count] * scale, torch.randn(6), count, scale)


def test_a_graph_break(models):
    def function(x):
        y = x.sin()
        return y * 2 if y.sum() > 0 else y - 1

    assert_agrees(function, torch.ones(3))
    assert_agrees(function, -torch.ones(3))
    assert len(models) == 3


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_share_memory_as_in_pytorch(dynamic):
    @torch.compiler.disable
    def write(*views):
        for view in views:
            view.mul_(3)

    def function(x):
        y = x.T * 2
        last, flat, row = y[-1], y.T.view(-1), x[1:, 1]
        write(last, flat[:2], row)
        return y + 1, x + 1

    fast = torch.compile(function, backend="tenon", dynamic=dynamic)
    for rows in (3, 5):
        x = torch.randn(rows + 1, 4)
        torch.testing.assert_close(fast(x.clone()[1:]), function(x[1:]))


def test_a_view_of_arguments_that_overlapped_when_traced():
    fast, x = torch.compile(lambda x, y: (x + 1, y[0]), backend="tenon"), torch.randn(3, 2)
    for y in (x[:2], torch.randn(2, 2)):
        torch.testing.assert_close(results := fast(x, y), (x + 1, y[0]))
        assert results[1].data_ptr() == y.data_ptr()


def test_a_view_whose_size_depends_on_data():
    def function(x, count, is_tail):
        torch._check((kept := count.item()) >= 0)
        torch._check(kept <= 4)
        return x + 1, x[kept:] if is_tail else x[:kept]

    fast = torch.compile(function, backend="tenon", fullgraph=True, options=STRICT)
    x = torch.randn(4, 2)
    for count in (2, 3):
        _, view = fast(x, torch.tensor(count), False)
        assert (view.shape, view.data_ptr()) == ((count, 2), x.data_ptr())
    with pytest.raises(tenon.UnsupportedError, match="a view whose place depends on data"):
        fast(x, torch.tensor(1), True)


def test_results_have_pytorchs_strides():
    x = torch.randn(3, 4)
    y = torch.compile(lambda x: x.T * 2, backend="tenon")(x)
    torch.testing.assert_close(y, x.T * 2, check_stride=True)


def test_options_reach_the_compiler():
    x = torch.randn(3)
    assert_agrees(lambda x: x + 1, x, mode="max-autotune")
    with pytest.raises(tenon.Error, match="nowhere"):
        assert_agrees(lambda x: x + 2, x, options={"target": "nowhere"})
    with pytest.raises(Exception, match="no option 'speed'; the options are"):
        assert_agrees(lambda x: x + 3, x, options={"speed": 3})


def test_tensors_are_not_copied(monkeypatch):
    def watch(artefact, entry, inputs):
        outputs = run(artefact, entry, inputs)
        addresses.extend(x.ctypes.data for x in (*inputs, *outputs))
        return outputs

    addresses, run, x, module = [], Artefact.run, torch.randn(100), nn.Linear(100, 2, bias=False)
    monkeypatch.setattr(Artefact, "run", watch)
    y = torch.compile(module, backend="tenon")(x)
    assert addresses == [x.data_ptr(), module.weight.data_ptr(), y.data_ptr()]


def test_gradients_are_refused_only_where_needed():
    module, x = nn.Linear(4, 3), torch.randn(2, 4)

    def inference(x):
        with torch.no_grad():
            return module(x)

    with torch.enable_grad():
        with pytest.raises(tenon.UnsupportedError, match=r"no gradients.*torch\.no_grad"):
            torch.compile(module, backend="tenon", options=STRICT)(x)
        assert_agrees(inference, x)
        assert torch.is_grad_enabled()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_writes_to_inputs(mode):
    def function(x, y):
        x += 1
        y[0] = x[1]
        return x.relu_(), y * 2

    fast = torch.compile(function, backend="tenon", dynamic=True, options=STRICT)
    with mode():
        for rows in (3, 5):
            ours = torch.randn(rows, 4), torch.randn(4, 2).T
            theirs = [x.clone() for x in ours]
            results = fast(*ours)
            torch.testing.assert_close((results, ours), (function(*theirs), theirs))
            assert results[0] is ours[0]
        with pytest.raises(tenon.UnsupportedError, match="shares memory"):
            fast(ours[0], ours[0][:2])


@pytest.mark.parametrize("function", [lambda x: torch.ops.aten.t_(x.mul_(2)), nn.BatchNorm1d(4)])
def test_other_writes_are_refused(function):
    with pytest.raises(tenon.UnsupportedError):
        torch.compile(function, backend="tenon", options=STRICT)(torch.randn(4, 4))


def test_only_refused_operators_are_left_to_pytorch(models, caplog):
    def function(x):
        square = torch.tanh(x @ x.T).add_(1)
        values, vectors = torch.linalg.eigh(square)
        doubled = values * 2
        doubled[0] = 5
        x.mul_(2)
        return doubled + vectors.abs().sum(0), torch.special.airy_ai(doubled) * len(x), x[1:]

    fast = torch.compile(function, backend="tenon", fullgraph=True, dynamic=True)
    for rows in (4, 6):
        ours, theirs = (x := torch.randn(rows, 9)), x.clone()
        results = fast(ours)
        torch.testing.assert_close((results, ours), (function(theirs), theirs), atol=1e-3, rtol=0)
        assert results[2].data_ptr() == ours[1].data_ptr()
    assert len(models) == 3
    left = [record.getMessage().split()[2] for record in caplog.records if record.name == "tenon"]
    assert left == ["linalg_eigh", "special_airy_ai"]


def test_a_graph_that_needs_gradients_is_left_to_pytorch(caplog):
    module = nn.Linear(4, 3)
    with torch.enable_grad():
        torch.compile(module, backend="tenon")(torch.ones(4)).sum().backward()
    assert module.bias.grad.tolist() == [1, 1, 1]
    assert "computes no gradients" in caplog.text


def test_a_write_is_made_once_though_its_graph_is_refused():
    def function(x, y):
        x += 1
        return y * 2

    x = torch.zeros(4)
    assert torch.compile(function, backend="tenon")(x, x[:2]).tolist() == [2, 2]
    assert x.tolist() == [1] * 4


@pytest.mark.parametrize("squeezes", [False, True])
def test_batches_of_tokens_are_compiled_once(models, squeezes):
    table = nn.Embedding(9, 4)

    def function(ids):
        pooled = table(ids).sum(1)
        return pooled.squeeze().softmax(0) if squeezes else pooled

    for shape in [(1, 5), (3, 5), (2, 7), (1, 2)]:
        assert_agrees(function, torch.randint(9, shape))
    assert len(models) == 1 + squeezes
    assert not torch.fx.experimental._config.backed_size_oblivious


@pytest.mark.usefixtures("cache_folder")
def test_the_cache_knows_a_graph_by_its_code_and_frozen_weights(models):
    module, x = nn.Linear(4, 3), torch.randn(2, 4)
    counts = []
    for factor, options in [(2, {}), (2, {}), (3, {}), (3, FROZEN), (3, FROZEN)]:
        torch.compiler.reset()
        assert_agrees(lambda x, factor=factor: module(x) * factor, x, options=options)
        counts.append(len(models))
    module.bias.add_(1)
    torch.compiler.reset()
    assert_agrees(lambda x, factor=3: module(x) * factor, x, options=FROZEN)
    assert [*counts, len(models)] == [1, 1, 2, 3, 3, 4]
