"""Modules that change their buffers, against PyTorch over several calls."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import tenon


class Cached(nn.Module):
    """Attention over a cache of fixed size, which `write` updates."""

    def __init__(self, write):
        super().__init__()
        self.write, self.project = write, nn.Linear(8, 8)
        self.register_buffer("cache", torch.randn(2, 3, 20, 8), persistent=False)

    def forward(self, x, at):
        self.write(self.cache, at, self.project(x))
        sees = torch.arange(20) <= at[:, None]
        return nn.functional.scaled_dot_product_attention(x, self.cache, self.cache, sees)


def subscript(cache, at, new):
    cache[:, :, at] = new


def index_copy(cache, at, new):
    cache.index_copy_(2, at, new)


def scatter(cache, at, new):
    cache.scatter_(2, at[:, None].expand(new.shape), new)


@pytest.mark.parametrize("count", [None, torch.export.Dim("n", max=9)])
@pytest.mark.parametrize("write", [subscript, index_copy, scatter])
def test_a_cache_is_updated_in_place(write, count):
    module = Cached(write)
    examples = torch.randn(2, 3, 2, 8), torch.arange(2)
    model = tenon.compile(module, example_inputs=examples, dynamic_shapes=({2: count}, {0: count}))
    assert model.state == {"cache": "cache_next"}
    for start, length in [(0, 2), (2, 3 if count else 2), (1, 2), (18, 2)]:
        inputs = torch.randn(2, 3, length, 8), torch.arange(start, start + length)
        torch.testing.assert_close(model(*inputs), module(*inputs))
    assert model._calls._state.has_appended
    with pytest.raises(tenon.InputError):
        model(torch.randn(2, 3, 2, 8), torch.tensor([3, 20]))
    torch.testing.assert_close(torch.from_numpy(model._calls.state["cache"]), module.cache)


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Module()
        self.inner.register_buffer("total", torch.ones(3))
        self.register_buffer("calls", torch.tensor(5))
        self.register_buffer("last", torch.zeros(3))

    def forward(self, x):
        self.inner.total.add_(x)
        self.calls += 1
        change = x - self.last
        self.last = x.clone()
        return {"mean": self.inner.total / self.calls, "change": change}


@pytest.mark.parametrize("executor", ["aot", "vm", "interpreter"])
@pytest.mark.parametrize("is_exported", [False, True])
def test_calls_carry_the_buffers(executor, is_exported):
    module, x = Running(), torch.randn(3)
    if is_exported:
        model = tenon.compile(torch.export.export(Running(), (x,)), executor=executor)
    else:
        model = tenon.compile(module, example_inputs=x, executor=executor)
    assert module.calls == 5
    for x in torch.randn(4, 3):
        torch.testing.assert_close(model(x), module(x))
    fresh = model.session().run({"x": x.numpy()})
    np.testing.assert_allclose(fresh[0], Running()(x)["mean"], rtol=1e-6)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_by_itself(duplicate):
    module, x = Running(), torch.randn(3)
    model = tenon.compile(module, example_inputs=x)
    model(x), module(x)
    other, expected = duplicate(model), module(-x)
    torch.testing.assert_close(other(-x), expected)
    torch.testing.assert_close(model(-x), expected)


def test_a_saved_model_takes_its_buffers_as_state(tmp_path):
    module = Running()
    tenon.compile(module, example_inputs=torch.ones(3)).save(tmp_path / "m.so")
    model = tenon.load(tmp_path / "m.so")
    with pytest.raises(tenon.InputError, match="inner_total"):
        model.session()
    buffers = {name.replace(".", "_"): x.numpy().copy() for name, x in module.named_buffers()}
    session = model.session(buffers)
    for x in torch.randn(3, 3):
        np.testing.assert_allclose(session.run({"x": x.numpy()})[0], module(x)["mean"], rtol=1e-6)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[1:]])
def test_buffers_that_share_memory_are_refused(view):
    module = Running()
    module.register_buffer("other", view(module.inner.total))
    with pytest.raises(tenon.UnsupportedError, match=r"shares its memory|cannot decompose"):
        tenon.compile(module, example_inputs=torch.ones(3))


def test_a_buffer_that_grows_is_refused():
    class Growing(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("seen", torch.zeros(1))

        def forward(self, x):
            self.seen = torch.cat([self.seen, x])
            return self.seen.sum()

    with pytest.raises(tenon.Error, match=r"type or shape|torch\.export failed|cannot decompose"):
        tenon.compile(Growing(), example_inputs=torch.ones(3))


def test_other_state_needs_a_session():
    model = tenon.compile(Running(), example_inputs=torch.ones(3), state={"x": "change"})
    with pytest.raises(tenon.Error, match="session"):
        model(torch.ones(3))
    session = model.session({"x": np.full(3, 5, np.float32)})
    np.testing.assert_array_equal(session.run({})[0], [1, 1, 1])
