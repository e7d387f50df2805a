"""Gradients of PyTorch's modules, programs and scripts, beside its autograd."""

import pytest
import torch
from torch import nn
from torch.jit._script import script
from torch.nn import functional as f

import tenon

pytestmark = [
    pytest.mark.filterwarnings(r"ignore:`torch\.jit\.\w+` is deprecated:FutureWarning"),
    # From `torch.cond`.
    pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor:UserWarning"),
]

# Zeros, ties, and the bounds of activations.
KINKS = torch.tensor([[0.0, 0, 0, 0], [1, 1, 1, 1], [3, -3, 0, 3], [-1, 6, 0.5, -1]])
IDS = torch.tensor([0, 2, 2, 0, 1, 2])


class Rows(nn.Module):
    """Applies each function to a row of its own, so that one gradient has all of theirs."""

    def __init__(self, functions):
        super().__init__()
        self.functions = list(functions)

    def forward(self, x):
        results = [function(x[n]).flatten() for n, function in enumerate(self.functions)]
        return sum((y * torch.arange(1, y.shape[0] + 1).cos()).sum() for y in results)


def assert_gradients(cases, values, source=None, **options):
    module, x = Rows(cases.values()), values.repeat(len(cases), 1, 1).requires_grad_()
    (loss := module(x)).backward()
    x, expected = x.detach(), x.grad
    if source is None:
        model = tenon.compile(tenon.grad(module, "x"), example_inputs=x, **options)
    else:
        model = tenon.compile(tenon.grad(source(module, x), "x"), **options)
    found_loss, found = map(torch.as_tensor, model(x=x))
    torch.testing.assert_close(
        dict(zip(cases, found, strict=True)),
        dict(zip(cases, expected, strict=True)),
        rtol=1e-4,
        atol=1e-5,
    )
    torch.testing.assert_close(found_loss, loss.detach(), rtol=1e-4, atol=1e-4)


def fixed_target(x):
    with torch.no_grad():
        target = 2 * x.float()
        target[0] += x[1]
        with torch.enable_grad():
            square = x * x
    return (x - target) ** 2 + square


def clamped_unseen(x):
    y = x * 2
    with torch.no_grad():
        y.clamp_(0, 1)
    return y * x


def filled_in(x):
    y = x.detach().clone()
    y[0] = x[1] * 3
    with torch.no_grad():
        z = y * 2
    return y * z


def detached_in_place(x):
    y = x * 2
    y.detach_()
    return y * x


STOPS = {
    "detach": lambda x: x * x.detach(),
    "detach_": detached_in_place,
    "straight through": lambda x: (x + (x.round() - x).detach()) ** 2,
    "no_grad": fixed_target,
    "decorator": lambda x: x * torch.no_grad()(torch.sin)(x),
    "a write under no_grad": clamped_unseen,
    "a write to a detached copy": filled_in,
    "item": lambda x: x * x[1, 2].item(),
    "no gradient is needed": lambda x: x * x.detach().half().float().cumprod(0),
    "cond": lambda x: torch.cond(x.sum() > -99, lambda y: y * y.detach(), torch.sin, (x,)),
    "padding_idx": lambda x: f.embedding(IDS, x, padding_idx=2),
    "padding_idx from the end": lambda x: f.embedding(IDS, x, padding_idx=-4),
    "scale_grad_by_freq": lambda x: f.embedding(IDS.view(2, 3), x, 1, scale_grad_by_freq=True),
    "bag by frequency": lambda x: f.embedding_bag(IDS.view(2, 3), x, scale_grad_by_freq=True),
    "bag": lambda x: f.embedding_bag(IDS.view(2, 3), x, padding_idx=2),
}


def exported(module, x):
    return torch.export.export(module, (x,))


@pytest.mark.parametrize("source", ["module", "program", "file"])
def test_what_stops_a_gradient(source, tmp_path):
    def saved(module, x):
        torch.export.save(exported(module, x), tmp_path / "m.pt2")
        return tmp_path / "m.pt2"

    torch.manual_seed(0)
    if source == "module":
        assert_gradients(STOPS | {"data": lambda x: x * x.data}, torch.randn(4, 4))
    else:
        assert_gradients(STOPS, torch.randn(4, 4), exported if source == "program" else saved)


def test_a_second_derivative_stops_too():
    module, x = Rows([lambda x: x * x * x.detach()]), torch.tensor([3.0])
    twice = tenon.grad(tenon.grad(module, "x"), "x", of="d_x")
    with torch.no_grad():
        found = tenon.compile(twice, example_inputs=x)(x=x)
    torch.testing.assert_close(torch.as_tensor(found[2]), 2 * x * torch.tensor(1.0).cos())


AT_KINKS = {
    **{
        f"norm {order}": lambda x, order=order: x.norm(order, 1)
        for order in (0.5, 1, 1.5, 2, 3, torch.inf, -torch.inf)
    },
    "std": lambda x: x.std(1),
    "std_mean": lambda x: sum(torch.std_mean(x, 1)),
    "normalize": lambda x: f.normalize(x, eps=0.1),
    "cdist": lambda x: torch.cdist(x, x),
    "pdist": lambda x: f.pdist(x.repeat(2, 1)),
    "cosine": lambda x: f.cosine_similarity(x, x.flip(0), eps=0.1),
    "max": lambda x: x.max(1).values + 2 * x.min(0, keepdim=True).values,
    "max of all": lambda x: x.max() + x.amin(1),
    "sort": lambda x: x.sort(stable=True).values,
    "clamp": lambda x: x.clamp(0, 3) + x.clamp_min(1),
    "clamp by tensors": lambda x: x.clamp(x.T, x.T + 1),
    "atan2": lambda x: torch.atan2(x, x.T),
    "log2": lambda x: (x + 5).log2() + (x + 7).log10(),
    "fmax": lambda x: torch.fmax(x, x.T),
    "logaddexp": lambda x: torch.logaddexp(x, x.T),
    "copysign": lambda x: torch.copysign(x, x.T),
    "prelu": lambda x: f.prelu(x, x[3]),
    "elu": lambda x: f.elu(x, 0.5),
    "adaptive": lambda x: f.adaptive_max_pool2d(x[None], 3) + f.adaptive_max_pool2d(x[None], 1),
    "saturated": lambda x: f.binary_cross_entropy((x + 3) / 9, (x.T > 0).float(), KINKS + 2),
    "logits": lambda x: f.binary_cross_entropy_with_logits(x, x.T / 6, reduction="none"),
    "huber": lambda x: f.huber_loss(x, x.T) + f.smooth_l1_loss(x, x.T) + f.l1_loss(x, x.T),
    "hinge": lambda x: f.margin_ranking_loss(x, x.T, torch.ones_like(x)),
    **{
        name: getattr(f, name)
        for name in [
            "celu",
            "hardshrink",
            "hardsigmoid",
            "hardswish",
            "hardtanh",
            "leaky_relu",
            "logsigmoid",
            "relu6",
            "selu",
            "softplus",
            "softshrink",
            "softsign",
        ]
    },
}


def test_kinks_and_ties():
    assert_gradients(AT_KINKS, KINKS, executor="interpreter")


def test_a_norm_at_zero_in_compiled_code():
    assert_gradients({name: AT_KINKS[name] for name in ("norm 2", "norm 3", "std", "cdist")}, KINKS)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return -gradient


class Unseen(Reverse):
    forward = staticmethod(lambda context, x: x)


def hooked(x):
    y = x * 2
    if y.requires_grad:
        y.register_hook(torch.neg)
    return y


def written_through_detach(x):
    y = x * 2
    y.detach().mul_(3)
    return y


def written_behind_detach(x):
    y = x * 2
    z = y.detach()
    y += 1
    return y * z


@pytest.mark.parametrize(
    ("function", "words", "is_in_program"),
    [
        (Reverse.apply, "Reverse has a backward of its own", True),
        (Unseen.apply, "Unseen has a backward of its own", False),
        (hooked, "a hook", False),
        (lambda x: x + torch.inference_mode()(torch.sin)(x), "inference_mode", False),
        (written_through_detach, "writes in place", True),
        (written_behind_detach, "writes in place", True),
    ],
)
def test_what_cannot_be_followed_is_refused(function, words, is_in_program):
    module, x = Rows([function]), torch.ones(1, 2)
    with pytest.raises(tenon.UnsupportedError, match=words):
        tenon.compile(tenon.grad(module, "x"), example_inputs=x)
    if is_in_program:
        with pytest.raises(tenon.UnsupportedError, match=words):
            tenon.compile(tenon.grad(exported(module, x), "x"))


class Scripted(nn.Module):
    def forward(self, x, ids):
        total = f.embedding(ids, x, padding_idx=2).sum() + x.norm(2, 1).sum() + x.std(1).sum()
        for _ in range(ids.size(0)):
            total = total + (x * x.detach() + x.data).sum()
        return total


class ScriptedNoGrad(nn.Module):
    def forward(self, x):
        with torch.no_grad():
            y = x * 2
        return (x * y).sum()


def test_a_script():
    x = KINKS.clone().requires_grad_()
    Scripted()(x, IDS).backward()
    model = tenon.compile(tenon.grad(script(Scripted()), "x"), example_inputs=(KINKS, IDS))
    torch.testing.assert_close(torch.as_tensor(model(KINKS, IDS)[1]), x.grad)
    with pytest.raises(tenon.UnsupportedError):
        tenon.compile(tenon.grad(script(ScriptedNoGrad()), "x"), example_inputs=KINKS)
