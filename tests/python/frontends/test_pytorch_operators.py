"""A table of operators against eager PyTorch. Each family is exported as one module."""

import math

import pytest
import torch

import tenon
from tenon._driver.compilation import Compilation

F = torch.nn.functional


def positions(x, axis, limit):
    return (torch.arange(x.shape[axis]) * 2 + 1) % limit


def assigned(x, where, value):
    x = x.clone()
    x[where] = value
    return x


# Each case takes floats `x` of the shape [2, 4, 6, n], and integers `i` of the shape [6, n].
FAMILIES = {
    "elementwise": {
        "unary": lambda x, i: x.sin() + x.cos().exp() - x.erf() * x.tanh() + x.atan().expm1(),
        "logs": lambda x, i: x.abs().log2() + x.abs().log10() + x.abs().log1p() + x.exp2(),
        "rounding": lambda x, i: (x * 3).trunc() + x.ceil() + x.round() + x.round(decimals=1),
        "alpha": lambda x, i: torch.add(x, i, alpha=2) + torch.sub(3, x, alpha=0.5),
        "integers to floats": lambda x, i: i / 4 + i.sigmoid() + i * 0.5,
        "scalar tensor": lambda x, i: i.int() + torch.tensor(3) + (i > 0),
        "double": lambda x, i: x.double() * 0.1 + x,
        "half": lambda x, i: x.half() / 256 * 1e5,
        "bfloat16": lambda x, i: x.bfloat16() + 1,
        "booleans": lambda x, i: ((i > 0) + (i < -2)) * (i != 3) ^ ~(i >= 1.5),
        "bits": lambda x, i: (i & 5 | ~i ^ 3) + (i << 2) + (i >> 1),
        "floor division": lambda x, i: (
            i // 3 + i % -4 + i.fmod(3) + i.div(-2, rounding_mode="trunc")
        ),
        "float division": lambda x, i: x // 0.3 + x % -0.7 + x.fmod(0.4),
        "powers": lambda x, i: x**2 + x**3 + 2**x + x.abs() ** 0.5 + (x.abs() + 1).rsqrt() + i**2,
        "atan2": lambda x, i: torch.atan2(i.flip(0), i) + torch.atan2(x, i),
        "signs": lambda x, i: x.copysign(i) + x.signbit() + x.sign(),
        "clamp": lambda x, i: x.clamp(-0.5) + i.clamp(max=1.5) + x.clamp(i, i + 1) + F.relu6(x),
        "activations": lambda x, i: F.silu(x) + F.mish(x) + F.softplus(x) + F.leaky_relu(x),
        "gelu": lambda x, i: F.gelu(x) + F.gelu(x, approximate="tanh") + F.logsigmoid(x),
        "elu": lambda x, i: F.elu(x) + F.selu(x) + F.celu(x, 2) + F.prelu(x, x[0, :, 0, 0]),
        "nan": lambda x, i: x.log().nan_to_num(1.0) + torch.fmax(x.sqrt(), x) + i.isnan(),
        "where": lambda x, i: torch.where(i > 0, x, 2) + x.masked_fill(i < 0, -math.inf).exp(),
        "narrowing": lambda x, i: (i * 50.0).long().to(torch.uint8) + 200,
    },
    "movement": {
        "views": lambda x, i: (
            x.transpose(1, 3).reshape(2, -1, 4).unsqueeze(-1).expand(-1, -1, -1, 2)
        ),
        "slices": lambda x, i: x[1, ::2, -4:, 1:-1].flip(0, 2),
        "joins": lambda x, i: torch.stack([torch.cat([x[0, 0], i], 1), i.repeat(1, 2)], -1),
        "splits": lambda x, i: x.chunk(3, 2)[1] + x.split([2, 4], 2)[0] + x.unbind(0)[1][:, :2],
        "roll": lambda x, i: x.roll(2, 2).triu(1) + i.tril(-1),
        "constant padding": lambda x, i: F.pad(x, (1, 2, -1, 0), value=3),
        "other padding": lambda x, i: sum(
            F.pad(x, (1, 2, 0, 1), mode) for mode in ("reflect", "replicate", "circular")
        ),
        "diagonal": lambda x, i: x.diagonal(-1, 1, 2),
        "diagonal, written": lambda x, i: x.diagonal_scatter(x.diagonal(1, 3, 1) + 9, 1, 3, 1),
        "triangles": lambda x, i: (
            i[(*torch.tril_indices(6, 4, -1),)] + torch.triu_indices(2, 9, 2).sum()
        ),
        "strides": lambda x, i: torch.arange(12.0).view(3, 4).T.as_strided((2, 3), (4, 1), 1),
        "unfold": lambda x, i: x.unfold(3, 3, 2),
        "shuffle": lambda x, i: F.pixel_shuffle(x, 2),
        "sizes": lambda x, i: x.new_full((x.shape[3] // 2, x.shape[3] % 3 + 2), x.shape[3] ** 0.5),
        "range": lambda x, i: torch.arange(1, x.shape[3], 0.5).sum() + torch.eye(3) * x.numel(),
        "assignments": lambda x, i: assigned(
            assigned(x, (1, slice(1, 3)), i), (..., slice(1, None, 2)), 7
        ),
    },
    "indexing": {
        "one index": lambda x, i: x[:, :, i % 6 - 3],
        "adjacent": lambda x, i: x[:, i % 4, positions(x, 3, 6)],
        "apart": lambda x, i: x[i % 2, :, positions(x, 3, 6)],
        "mask": lambda x, i: x[:, :, i > 0],
        "nonzero": lambda x, i: i.nonzero(),
        "embedding": lambda x, i: F.embedding(i % 6, x[0, 0]),
        "gather": lambda x, i: x[0, 0].gather(0, i % 6) + i.index_select(0, positions(x, 2, 6)),
        "put": lambda x, i: assigned(x, (slice(None), torch.tensor([3, 1])), x[0, :2] + 1),
        "put by mask": lambda x, i: assigned(x, x > 0, 2.0),
        "accumulate": lambda x, i: x.index_add(2, positions(x, 2, 6), x),
        "scatter": lambda x, i: i.scatter(0, i[:1] % 6, 9).scatter_add(0, i[:3] % 6, i),
        "scatter_reduce": lambda x, i: sum(
            x[0, 0].scatter_reduce(0, i % 6, x[1, 1], reduce, include_self=own)
            for reduce, own in [("mean", True), ("mean", False), ("amax", False), ("prod", False)]
        ),
        "masked_scatter": lambda x, i: x[0].masked_scatter(i > 0, x),
        "masked_select": lambda x, i: x.masked_select(i > 0),
        "buckets": lambda x, i: torch.bucketize(i, torch.tensor([-2.0, 0.5, 3.0]), right=True),
        "search": lambda x, i: (
            torch.searchsorted(i.sort()[0], i, side="right") * 9
            + torch.searchsorted(x[0, 0, 0].sort()[0], x)
        ),
        "repeats": lambda x, i: x.repeat_interleave(i[:, 0].abs(), 2),
        "bags": lambda x, i: sum(
            F.embedding_bag(
                i[:, 0] % 4, x[0, :, :, 0], torch.tensor([0, 2, 2]), mode=mode, padding_idx=1
            )
            for mode in ("sum", "mean", "max")
        ),
        "one_hot": lambda x, i: F.one_hot(i % 3, 3),
    },
    "reduction": {
        "sums": lambda x, i: x.sum() + x.mean((0, -1), keepdim=True) + (i > 0).sum() + x.prod(0),
        "extremes": lambda x, i: x.amax((1, 2))[0] + x.min() + x.max(1).values + i.min(0)[0],
        "positions": lambda x, i: x.argmax() + i.argmin(0) + x.max(2, keepdim=True).indices,
        "truth": lambda x, i: (i > 3).any(0) ^ (i > -4).all(0) ^ i.any(),
        "variance": lambda x, i: x.var(0) + x.std((1, 2), correction=0)[0] + sum(torch.var_mean(x)),
        "norms": lambda x, i: sum(x.norm(p, 1) for p in (0, 1, 2, 3, math.inf)),
        "distances": lambda x, i: torch.cdist(x, x[:1], 1) + F.normalize(x)[..., :1],
        "scans": lambda x, i: x.cumsum(-1) + x.logcumsumexp(2) + x.cumprod(1) + (i > 0).cumsum(0),
        "pairs": lambda x, i: F.pdist(x[0, 0]),
        "rank 0": lambda x, i: x.sum().softmax(0) + x.sum().sort()[0] + x.sum().amax(0),
        "permutation": lambda x, i: torch.randperm(5).sort()[0] * (torch.rand(5) < 1),
        "softmax": lambda x, i: x.softmax(1) + x.log_softmax(-1) + x.logsumexp(0),
        "sorting": lambda x, i: x.sort(descending=True)[0] + i.argsort(dim=0, stable=True),
        "top": lambda x, i: sum(x.topk(2, 2, largest=False)),
    },
    "layers": {
        "products": lambda x, i: x @ x[0].mT + torch.einsum("abcd,abed->ce", x, x),
        "addmm": lambda x, i: torch.addmm(x[0, 0, :, 0], x[0, 0], x[1, 1].T, beta=2, alpha=3),
        "layer norm": lambda x, i: F.layer_norm(x.mT, [6]) + F.rms_norm(x.mT, [6], x[0, 0, :, 0]),
        "group norm": lambda x, i: F.group_norm(x, 2, x[0, :, 0, 0]) + F.instance_norm(x),
        "causal": lambda x, i: F.scaled_dot_product_attention(x.mT, x.mT, x.mT, is_causal=True),
        "grouped": lambda x, i: F.scaled_dot_product_attention(
            x.mT, x.mT[:, :2], x.mT[:, 2:], i.T[:, :1] > 0, scale=0.3, enable_gqa=True
        ),
        "three axes": lambda x, i: F.scaled_dot_product_attention(x[0], x[1], x[1], x[0] @ x[0].mT),
        "five axes": lambda x, i: F.scaled_dot_product_attention(*[torch.stack([x, -x])] * 3),
    },
    "spatial": {
        "convolution": lambda x, i: F.conv2d(x, x[:, :2, :3, :3], None, 2, (1, 2), groups=2),
        "transposed": lambda x, i: F.conv_transpose1d(
            x[0], x[0].mT[:3, :2].permute(2, 1, 0), None, 2, 1, 1
        ),
        "max pool": lambda x, i: sum(F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True)),
        "average pool": lambda x, i: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        "divisor": lambda x, i: F.avg_pool2d(x[0], 2, padding=1, divisor_override=3),
        "one axis": lambda x, i: (
            F.avg_pool1d(x[0], 3, 2, 1, False, False) + F.max_pool1d(x[0], 1, 2)
        ),
        "adaptive": lambda x, i: (
            F.adaptive_avg_pool2d(x, (4, 3)) + F.adaptive_max_pool2d(x, (4, 3))
        ),
        "channels last": lambda x, i: F.adaptive_avg_pool2d(
            x.permute(3, 2, 0, 1).contiguous().permute(0, 3, 1, 2), 1
        ),
        "nearest": lambda x, i: F.interpolate(x, scale_factor=2),
        "nearest, uneven": lambda x, i: (
            F.interpolate(x, (9, 5)) + F.interpolate(x, (9, 5), mode="nearest-exact")
        ),
        "bilinear": lambda x, i: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        "corners": lambda x, i: F.interpolate(x, (4, 11), mode="bicubic", align_corners=True),
        "grid": lambda x, i: F.grid_sample(x, x[..., :2], align_corners=False),
        "fold": lambda x, i: F.fold(F.unfold(x[..., :6], 2), (6, 6), 2),
    },
}


class Family(torch.nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.cases = cases

    def forward(self, x, i):
        return {name: case(x, i) for name, case in self.cases.items()}


def inputs(length):
    generator = torch.Generator().manual_seed(length)
    x = torch.randn(2, 4, 6, length, generator=generator)
    return x, torch.randint(-5, 6, (6, length), generator=generator)


def agrees(ours, theirs):
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return False
    if not theirs.is_floating_point():
        return torch.equal(ours, theirs)
    return (ours - theirs).abs().max() <= 1e-4 * theirs.abs().max()


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize("family", FAMILIES)
def test_operators(family, symbolic):
    module = Family(FAMILIES[family])
    length = torch.export.Dim.DYNAMIC
    shapes = ({3: length}, {1: length}) if symbolic else None
    # Exporting takes longest, so the executors share it.
    compilation = Compilation(module, example_inputs=inputs(7), dynamic_shapes=shapes)
    for executor in ("interpreter", "aot"):
        model = tenon.Model(compilation.executor(executor, 1), calling=compilation.calling)
        for length in (7, 10) if symbolic else (7,):
            actual, expected = model(*inputs(length)), module(*inputs(length))
            wrong = [name for name in expected if not agrees(actual[name], expected[name])]
            assert wrong == [], executor
