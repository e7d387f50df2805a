"""Random numbers. A draw has no gradient, as in PyTorch."""

import math
from functools import partial
from typing import Any

import torch

from tenon._frontends.pytorch.call import (
    END,
    Call,
    Operand,
    Size,
    Value,
    converts,
    fixed,
    refuse_if,
    widened,
)
from tenon._frontends.pytorch.terms import Term, term

Shape = Value | list[Size]


def _draw(kind: str, call: Call, shape: Shape, dtype: torch.dtype = torch.float64) -> Term:
    """Draws `Uniform` or `Normal` numbers. A tensor in place of the shape stands for its own."""
    zeros = term(call, 0, dtype).op(
        "Expand", call.sizes(shape) if isinstance(shape, Value) else shape
    )
    return zeros.op(f"Random{kind}Like")


def _exact(call: Call, operand: Operand) -> Term:
    return term(call, operand, torch.float64).with_gradient_of()


def _exponential(call: Call, shape: Shape) -> Term:
    """Draws with rate 1. No draw is 0."""
    return -_draw("Uniform", call, shape).at_least(2.0**-54).op("Log")


def _standard(kind: str, call: Call, shape: Shape, *_: object) -> str:
    refuse_if(call.dtype.itemsize < 4, "a random number of fewer than 32 bits")
    return _draw(kind, call, shape, call.dtype)


converts("rand rand_like")(partial(_standard, "Uniform"))
converts("randn randn_like")(partial(_standard, "Normal"))


@converts("uniform")
def _uniform(call: Call, x: Value, low: Operand, high: Operand, *_: object) -> str:
    start, end = _exact(call, low), _exact(call, high)
    result = (start + (end - start) * _draw("Uniform", call, x)).to(call.dtype)
    # Rounding may reach the upper bound, which is excluded.
    return result.where(result < end.to(call.dtype), start.to(call.dtype))


@converts("normal_functional")
def _normal(call: Call, shape: Shape, mean: Operand, deviation: Operand, *_: object) -> Term:
    centre, spread = (Term(call, call.wide(each)).with_gradient_of() for each in (mean, deviation))
    call.writer.require(spread >= 0, "a standard deviation is negative")
    return centre + spread * _draw("Normal", call, shape, widened(call.dtype))


@converts("normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor")
def _normal_of_tensors(call: Call, mean: Operand, deviation: Operand, *_: object) -> str:
    return _normal(call, Value(call.compute("Add", mean, deviation), call.result), mean, deviation)


def _integers(call: Call, shape: Shape, low: Size, high: Size, *_: object) -> str:
    if isinstance(low, int) and isinstance(high, int):
        refuse_if(high - low > END, "a range of 2**63 or more")
    upper, lower = ((_draw("Uniform", call, shape) * (1 << n)).to(torch.int64) for n in (31, 32))
    start, end = term(call, low, torch.int64), term(call, high, torch.int64)
    call.writer.require(start < end, "the range of random integers is empty")
    return start + (upper * 2**32 + lower).op("Mod", end - start)


@converts("bernoulli.p bernoulli.Tensor")
def _bernoulli(call: Call, x: Value, chance: Operand, *_: object) -> str:
    return _draw("Uniform", call, x) < _exact(call, chance)


@converts("randperm")
def _permutation(call: Call, count: Size, *_: object) -> str:
    return call.ops("TopK", 2, _draw("Uniform", call, [count]), [count])[1]


@converts("multinomial")
def _multinomial(call: Call, x: Value, count: Size, replaces: bool, *_: object) -> str:
    weights = _exact(call, x)
    is_valid = (weights >= 0) & (weights < math.inf) & (weights > 0).any(-1, keep=True)
    call.writer.require(is_valid, "probabilities must be finite, at least 0, and not all 0")
    if not replaces:
        # The first to finish in a race of exponential times are a sample without replacement.
        return call.ops("TopK", 2, weights / _exponential(call, x), [count], axis=-1)[1]
    batch = range(2 - x.rank)
    logits = weights.op("Log").unsqueeze(*batch)
    return call.squeeze(logits.op("Multinomial", sample_size=fixed(count)[0]), batch)


@converts("rrelu_with_noise_functional")
def _randomised_relu(call: Call, x: Value, noise: Value, *options: Any) -> list[str]:
    low, high, training, _generator = options
    values = Term(call, call.wide(x))
    slopes = call.wide(_uniform(call, x, low, high) if training else sum(fixed([low, high])) / 2)
    factors = Term(call, slopes).where(values <= 0, 1)
    return [values * factors, factors if training else noise.name]


_FORMULAS: dict[str, Any] = {
    "cauchy": lambda c, x, median, scale, _: (
        ((_draw("Uniform", c, x) - 0.5) * math.pi).op("Tan") * _exact(c, scale) + _exact(c, median)
    ),
    "exponential": lambda c, x, rate, _: _exponential(c, x) / _exact(c, rate),
    "geometric": lambda c, x, chance, _: (
        _exponential(c, x) / -(-_exact(c, chance)).op("Log1p")
    ).op("Ceil"),
    "log_normal": lambda *arguments: _normal(*arguments).op("Exp"),
    "normal.float_float": lambda c, mean, deviation, shape, *_: _normal(c, shape, mean, deviation),
    "randint": lambda c, high, shape, *_: _integers(c, shape, 0, high),
    "randint.low": lambda c, low, high, shape, *_: _integers(c, shape, low, high),
    "randint_like randint_like.Tensor": lambda c, x, high, *_: _integers(c, x, 0, high),
    "randint_like.low_dtype": _integers,
}
for names, formula in _FORMULAS.items():
    converts(names)(formula)
