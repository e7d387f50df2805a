"""Operators outside Core ATen, against eager PyTorch. Each table is compiled as one module."""

import math

import pytest
import torch
from torch import linalg, special

import tenon

F = torch.nn.functional
NAN, INF = math.nan, math.inf
EDGES = [0, 1, -1, 2, 0.5, -0.5, 1e-30, 1e30, 9, 18.5, -26.3, INF, -INF, NAN]
TURNS = torch.polar(torch.ones(3, 1), torch.tensor([[0.3], [2], [-1]]))


class Family(torch.nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.cases = cases

    def forward(self, *inputs):
        return {name: case(*inputs) for name, case in self.cases.items()}


def check(cases, *samples, symbolic=None, tolerance=1e-4, floor=1e-5):
    """The first sample is the example. `symbolic` is the axis of every input whose size varies."""
    module = Family(cases)
    shapes = [({symbolic: torch.export.Dim.DYNAMIC},) * len(samples[0])]
    shapes = None if symbolic is None else tuple(shapes)
    model = tenon.compile(module, example_inputs=samples[0], dynamic_shapes=shapes)
    for sample in samples:
        actual, expected = model(*sample), module(*sample)
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=floor, equal_nan=True)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def inputs(length):
    x = noise(3, 4, length)
    return x, (x.flip(0) * 2).long()


def holed(i):
    """Floats with ties and NaNs."""
    return i.float().masked_fill(i == 2, NAN)


def spectrum(x, **options):
    return torch.stft(x[0], 4, window=torch.hann_window(4), return_complex=True, **options)


def resized(x, mode, **options):
    return F.interpolate(x[None], mode=mode, antialias=True, **options)


def scaled_in_place(x):
    tensors = [x.clone(), x[0].clone()]
    torch._foreach_mul_(tensors, [2, 3])
    return tensors


def definite(x):
    return x.mT @ x + torch.eye(x.shape[2])


# Each case takes floats `x` and small integers `i`, of the shape [3, 4, n].
CASES = {
    "power spectrum": lambda x, i: spectrum(x)[..., :-1].abs() ** 2,
    "parts": lambda x, i: torch.view_as_real(spectrum(x, center=False, normalized=True)),
    "result": lambda x, i: (spectrum(x).conj() * TURNS + 1j) / (TURNS + 2),
    "inverse": lambda x, i: torch.istft(spectrum(x) * TURNS, 4, window=torch.hann_window(4)),
    "transforms": lambda x, i: torch.fft.irfft(torch.fft.rfft(x, dim=1, norm="ortho"), 5, 1),
    "angle": lambda x, i: torch.complex(x, i.float()).angle(),
    "median": lambda x, i: (holed(i).median(2), i.median(), x[x > 9].median()),
    "nanmedian": lambda x, i: (holed(i).nanmedian(-1, True), holed(i).nanmedian()),
    "kthvalue": lambda x, i: x.kthvalue(3),
    "mode": lambda x, i: i.mode(),
    "running": lambda x, i: (holed(i).cummax(2), i.cummin(1)),
    "unique": lambda x, i: (holed(i).unique(), i.unique(return_inverse=True)),
    "columns": lambda x, i: i[0, :2].unique(dim=1, return_inverse=True, return_counts=True),
    "consecutive": lambda x, i: i.unique_consecutive(return_counts=True),
    "antialiased": lambda x, i: resized(x, "bicubic", size=(3, 5)),
    "by a scale": lambda x, i: resized(x, "bilinear", scale_factor=(1.1, 0.6)),
    "bytes": lambda x, i: resized((i * 40).to(torch.uint8), "bicubic", size=(6, 3)),
    "indices": lambda x, i: F.adaptive_max_pool2d(holed(i), (3, 2), return_indices=True),
    "divisor": lambda x, i: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, divisor_override=2),
    "cropping": lambda x, i: F.pad(x, (-2, 3), "reflect"),
    "views": lambda x, i: (x.view(torch.uint8), x.view(torch.int16).view(torch.int32)),
    "foreach": lambda x, i: (torch._foreach_norm([x, x[0]]), scaled_in_place(x)),
    "counts": lambda x, i: (x.histc(5), i.flatten().abs().bincount()),
    "divisors": lambda x, i: torch.lcm(i * 6, i.flip(0) * 4),
    "uneven bags": lambda x, i: F.embedding_bag(
        i[0, 0] % 4, x[0, :, :3], torch.tensor([0, 0, 0, 0, 0, 0, 6]), padding_idx=1
    ),
}
# Symbolic sizes take PyTorch long to trace, so only the cases above have them too.
FIXED = {
    "quantile": lambda x, i: holed(i).nanquantile(torch.tensor([0.1, 0.5]), 2),
    "solve": lambda x, i: (linalg.solve(definite(x), x.mT), linalg.slogdet(x[..., :4])),
    "factors": lambda x, i: (linalg.cholesky(definite(x)), linalg.qr(x), linalg.lu(x)),
    "histogram": lambda x, i: torch.histogram(x, 5, weight=x.abs(), density=True),
    "segments": lambda x, i: torch.segment_reduce(x, "max", lengths=torch.tensor([1, 0, 2])),
    "second resort": lambda x, i: (torch.addmv(x[0, :, 0], x[1], x[2, 0]), x.dist(x[0], 3)),
    "statistics": lambda x, i: torch.native_layer_norm(x, [7], None, None, 1e-5),
    "logsumexp": lambda x, i: torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        x[None], x[None], x[None], is_causal=True
    ),
}


def test_fixed_sizes():
    check(CASES | FIXED, inputs(7))


def test_symbolic_sizes():
    check(CASES, inputs(7), inputs(10), symbolic=2)


def test_special_functions_have_a_small_relative_error():
    names = ["gammaln", "digamma", "erfc", "erfcx", "erfinv", "ndtri", "i0", "i1e"]
    cases = {name: getattr(special, name) for name in names} | {
        "polygamma": lambda x: x.clamp(-99.5, 99).polygamma(2),
        "gammainc": lambda x: special.gammaincc(x[-9:, None].abs() * 9, x),
        "hypot": lambda x: x.hypot(x[:, None]),
        "nextafter": lambda x: x.nextafter(x[:, None]),
        "exponents": lambda x: (x.frexp(), x.repeat(2, 1).ldexp(torch.tensor([[-160], [140]]))),
    }
    x = torch.cat([torch.tensor(EDGES), noise(20) * 4, noise(21).tanh()])
    check(cases, (x,), tolerance=2e-5, floor=1e-37)


def test_detection():
    ops = pytest.importorskip("torchvision.ops")
    features, code = noise(1, 2, 9, 8), ops.batched_nms.__code__

    def detections(count):
        """Corners are integers, so some overlaps equal the threshold. Some boxes are flipped."""
        corners, sides = (noise(count, 2) * 9).round(), (noise(count, 3)[:, :2] * 3 + 6).round()
        return torch.cat([corners, corners + sides], 1), noise(count), torch.arange(count) % 3

    cases = {
        "nms": lambda boxes, scores, _: ops.nms(boxes, scores, 0.3),
        "none stay": lambda boxes, scores, _: ops.nms(boxes[scores > 9], scores[scores > 9], 0.3),
        "batched": lambda *given: ops.batched_nms(*given, 0.3),
        "align": lambda boxes, *_: ops.roi_align(features, [boxes], (3, 2), 0.3),
        "pool": lambda boxes, *_: ops.roi_pool(features, [boxes], 2, 0.3),
    }
    check(cases, detections(30), detections(1100), symbolic=0)
    assert ops.batched_nms.__code__ is code


def test_a_complex_tensor_is_pairs_of_reals_in_the_flat_form():
    z = torch.view_as_complex(noise(3, 2))
    model = tenon.compile(Family({"square": lambda z: z * z}), example_inputs=z)
    torch.testing.assert_close(model(z.conj())["square"], z.conj() ** 2)
    [flat] = model.run({"inputs_0": torch.view_as_real(z).numpy()})
    torch.testing.assert_close(torch.as_tensor(flat), torch.view_as_real(z * z))
    with pytest.raises(tenon.InputError, match="must be a complex tensor"):
        model(torch.view_as_real(z))


def test_distributions():
    # Each draw has this mean, and a standard deviation of at most 2.
    draws = {
        "uniform": (lambda x: x.clone().uniform_(1, 3), 2),
        "normal": (lambda x: torch.normal(x, 2), 1),
        "exponential": (lambda x: x.clone().exponential_(4), 0.25),
        "geometric": (lambda x: x.clone().geometric_(0.5), 2),
        "bernoulli": (lambda x: x.clone().bernoulli_(0.2), 0.2),
        "randint": (lambda x: torch.randint_like(x, -1, 3), 0.5),
        "replaced": (lambda x: torch.tensor([1.0, 0, 3]).multinomial(len(x), True), 1.5),
        "not replaced": (lambda x: (x[:, None] * torch.tensor([1, 0, 3])).multinomial(1), 1.5),
    }
    x = torch.ones(100_000)
    module = Family({name: draw for name, (draw, _) in draws.items()})
    means = {
        k: float(v.double().mean()) for k, v in tenon.compile(module, example_inputs=x)(x).items()
    }
    assert means == pytest.approx({name: mean for name, (_, mean) in draws.items()}, abs=0.05)


def test_gradients():
    cases = {
        "special": lambda x: x.erfc() + (x + 0.3).lgamma() + (x / 9).erfinv() + x.i0(),
        "hypot": lambda x: x.hypot(x.flip(0) + 0.1),
        "median": lambda x: x.median(1)[0] + x.relu().median() + x.cummax(1)[0].sum(1),
        "spectrum": lambda x: spectrum(x[None]).abs(),
        "detached": lambda x: (torch.fft.rfft(x).detach() * torch.fft.rfft(x)).imag,
        "antialiased": lambda x: resized(x[None], "bilinear", size=(2, 3)),
        "draw": lambda x: torch.normal(x, 0.0),
    }

    class Loss(Family):
        def forward(self, x):
            results = (each.flatten() for each in super().forward(x).values())
            return sum(each @ torch.arange(len(each)).cos() for each in results)

    x = noise(3, 6).index_fill(1, torch.tensor(2), 0).requires_grad_()
    model = tenon.compile(tenon.grad(Loss(cases), "x"), example_inputs=x.detach())
    [expected] = torch.autograd.grad(Loss(cases)(x), x)
    torch.testing.assert_close(
        torch.as_tensor(model(x.detach())[1]), expected, rtol=1e-4, atol=1e-4
    )


def test_a_matrix_with_no_factor_stops_the_run():
    model = tenon.compile(Family({"factor": linalg.cholesky}), example_inputs=torch.eye(2))
    with pytest.raises(tenon.InputError, match="not positive definite"):
        model(-torch.eye(2))


def test_refusals():
    cases = {
        "tanh.default: the operator on complex numbers": lambda x: torch.complex(x, x).tanh(),
        "dropout in training mode": lambda x: F.dropout1d(x),
        "linalg_inv_ex.default: its gradient": linalg.inv,
    }
    with pytest.raises(tenon.UnsupportedError) as caught:
        tenon.compile(tenon.grad(Family(cases), "inputs_0"), example_inputs=torch.eye(2))
    assert [words for words in cases if words not in str(caught.value)] == []
