"""Special functions, by series and recurrences in float64.

The formulas have no kinks inside a function's domain, so their derivatives are the functions' own.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.polynomial import Polynomial

from tenon._frontends.pytorch.call import Call, Operand, Value, converts, fixed, refuse_if
from tenon._frontends.pytorch.terms import Term, iterate, term

# Bernoulli's numbers B(2), B(4) and so on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
# A recurrence raises the argument by this much, to where the asymptotic series has converged.
_SHIFT = 10
_ROOT_PI = math.sqrt(math.pi)
# The highest order of `polygamma` whose factorial a float64 holds.
_HIGHEST_ORDER = 170
# Above this shape, cancellation leaves the incomplete gamma function fewer digits than a float32.
_LARGEST_SHAPE = 1e7


def _in_float64(function: Callable[..., Term], call: Call, *operands: Operand) -> str:
    return function(*(term(call, each, torch.float64) for each in operands))


def _magnitude(x: Term) -> Term:
    """`abs(x)`, with the derivative 1 at 0."""
    return x.unless(x < 0, -x)


def _half_turns(x: Term) -> Term:
    """`pi * x`, less the nearest multiple of pi."""
    return (x - x.op("Round")) * math.pi


def _cotangent(angle: Term) -> Term:
    return angle.op("Cos") / angle.op("Sin")


def _log_gamma(x: Term) -> Term:
    """Stirling's series, and Euler's reflection for a negative argument."""
    y = x.unless(x < 0, 1 - x)
    is_small, product = y < _SHIFT, y
    for step in range(1, _SHIFT):
        product = product * (y + step)
    z = y.unless(is_small, y + _SHIFT)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    result = (z - 0.5) * z.op("Log") - z + (1 / (z * z)).polynomial(terms) / z
    result = result + math.log(2 * math.pi) / 2 - product.where(is_small, 1).op("Log")
    reflected = math.log(math.pi) - abs(_half_turns(x).op("Sin")).op("Log") - result
    result = result.unless(x < 0, reflected).unless(x.op("IsInf"), math.inf)
    return result.unless(x.equals(1) | x.equals(2), 0).with_gradient_of(result)


def _digamma(x: Term) -> Term:
    y = x.unless(x < 0, 1 - x)
    z = y + _SHIFT
    square = 1 / (z * z)
    terms = [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    result = z.op("Log") - 0.5 / z - square * square.polynomial(terms) - 1 / y
    for step in range(1, _SHIFT):
        result = result - 1 / (y + step)
    angle = _half_turns(x)
    reflected = (result - math.pi * _cotangent(angle)).unless(angle.equals(0), math.nan)
    return result.unless(x < 0, reflected)


def _hurwitz_zeta(power: int, x: Term) -> Term:
    """The Euler-Maclaurin formula, for a positive `x`."""
    z = x + _SHIFT
    terms = [
        b * math.comb(power + 2 * k - 2, 2 * k - 1) / (2 * k) for k, b in enumerate(_BERNOULLI, 1)
    ]
    result = z ** (1 - power) / (power - 1) + z**-power * (
        0.5 + (1 / (z * z)).polynomial(terms) / z
    )
    for step in reversed(range(_SHIFT)):
        result = result + (x + step) ** -power
    return result


@converts("polygamma")
def _polygamma(call: Call, order: int, operand: Value) -> str:
    [order], x = fixed(order), term(call, operand, torch.float64)
    refuse_if(order > _HIGHEST_ORDER, f"an order above {_HIGHEST_ORDER}")
    if order == 0:
        return _digamma(x)
    sign = 1 if order % 2 else -1
    result = _hurwitz_zeta(order + 1, x.unless(x < 0, 1 - x)) * float(sign * math.factorial(order))
    # Each derivative of the cotangent is a polynomial in the cotangent.
    derivative = Polynomial([0, math.pi])
    for _ in range(order):
        derivative = derivative.deriv() * Polynomial([-math.pi, 0, -math.pi])
    angle = _half_turns(x)
    reflected = result * -sign - _cotangent(angle).polynomial([*derivative.coef])
    return result.unless(x < 0, reflected).unless((x <= 0) & angle.equals(0), sign * math.inf)


def _far_tail(x: Term) -> tuple[Term, Term]:
    """Where `1 - erf(x)` has lost too many digits, and `erfcx(x)` there, by Laplace's fraction."""
    start, depth = (2.5, 40) if x.call.dtype == torch.float64 else (4, 8)
    is_far = x > start
    fraction = far = x.where(is_far, start)
    for level in range(depth, 0, -1):
        fraction = far + level / 2 / fraction
    return is_far, 1 / _ROOT_PI / fraction


def _erfc(x: Term) -> Term:
    is_far, scaled = _far_tail(x)
    return (scaled * (-x * x).op("Exp")).where(is_far, 1 - x.op("Erf"))


def _erfcx(x: Term) -> Term:
    is_far, scaled = _far_tail(x)
    return scaled.where(is_far, (1 - x.op("Erf")) * (x * x).op("Exp"))


def _solve_erf(value: Term, complement: Term) -> Term:
    """The root of `erf(x) = value = 1 - complement`: Winitzki's estimate, then Halley's method."""
    shape, is_central = 0.147, value < 0.5
    logarithm = (-value * value).op("Log1p").where(is_central, (complement * (1 + value)).op("Log"))
    middle = 2 / (math.pi * shape) + logarithm / 2
    x = ((middle * middle - logarithm / shape).op("Sqrt") - middle).at_least(0).op("Sqrt")
    x = x.with_gradient_of()
    for _ in range(3):
        # The logarithm of the tail is nearly a parabola, where the tail itself is far from one.
        scaled = _erfcx(x)
        slope = 2 / _ROOT_PI / scaled
        excess = scaled.op("Log") - x * x - complement.op("Log")
        excess = excess.unless(is_central, ((value - x.op("Erf")) / complement).op("Log1p"))
        x = x + excess / (slope + excess * (slope / 2 - x))
    return x.unless(complement.equals(0), math.inf)


def _erfinv(x: Term) -> Term:
    root = _solve_erf(_magnitude(x), 1 - _magnitude(x))
    return root.unless(x < 0, -root)


def _normal_quantile(p: Term) -> Term:
    root = _solve_erf(_magnitude(2 * p - 1), 2 * p.where(p < 0.5, 1 - p)) * math.sqrt(2)
    return root.unless(p < 0.5, -root)


def _bessel(order: int, is_scaled: bool, x: Term) -> Term:
    """The modified function of the first kind: its power series, or far out Hankel's expansion."""
    start, size = 18, abs(x)
    terms = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(40)]
    near = (x * x / 4).polynomial(terms)
    ratios = (((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, 24))
    far = (1 / size).polynomial([*itertools.accumulate(ratios, np.multiply, initial=1.0)])
    far = far / (2 * math.pi * size).op("Sqrt")
    if order:
        near, far = near * x / 2, far * x.op("Sign")
    if is_scaled:
        return far.where(size > start, near * (-size).op("Exp"))
    return (far * size.op("Exp")).where(size > start, near)


def _incomplete_gamma(is_upper: bool, a: Term, x: Term) -> Term:
    """The power series below `a + 1`, and above it Legendre's fraction by Lentz's method."""
    refuse_if(a.call.writer.for_gradient, "its gradient")
    is_regular = (a > 0) & (x > 0) & ~a.op("IsInf") & ~x.op("IsInf")
    a.call.writer.require(
        ~(is_regular & (a > _LARGEST_SHAPE)), f"a shape above {_LARGEST_SHAPE:g} is not supported"
    )
    shape, point = a.where(is_regular, 1), x.where(is_regular, 1)
    is_low = point < shape + 1
    low, high = point.where(is_low, 0), point.unless(is_low, 2 * shape + 1e3)

    def step(n: Term, addend: Term, total: Term, c: Term, d: Term, product: Term) -> list[Term]:
        addend = addend * low / (shape + n)
        above, below = n * (shape - n), high + 2 * n + 1 - shape
        c, d = below + above / c, 1 / (below + above * d)
        return [n + 1, addend, total + addend, c, d, product * c * d]

    def goes_on(_n: Term, addend: Term, total: Term, c: Term, d: Term, _product: Term) -> Term:
        return ((addend > total * 1e-16) | (abs(c * d - 1) > 4e-15)).any()

    first = 1 / (high + 1 - shape)
    state = [a.like(1), 1 / shape, 1 / shape, first * 1e300, first, first]
    _, _, total, _, _, product = iterate(state, goes_on, step)
    factor = (shape * point.op("Log") - point - _log_gamma(shape)).op("Exp")
    part = (factor * total.where(is_low, product)).at_most(1)
    result = part.unless(is_low, 1 - part) if is_upper else part.where(is_low, 1 - part)
    # The limits, from the lowest precedence to the highest.
    at_zero, at_infinity = (1, 0) if is_upper else (0, 1)
    result = result.where(is_regular, math.nan).unless(x.op("IsInf"), at_infinity)
    result = result.unless(a.op("IsInf"), x.like(at_zero).unless(x.op("IsInf"), math.nan))
    result = result.unless(x.equals(0), at_zero)
    result = result.unless(a.equals(0), x.like(at_infinity).where(x > 0, math.nan))
    return result.unless((a < 0) | (x < 0), math.nan)


_FUNCTIONS: dict[str, Callable[..., Term]] = {
    "digamma": _digamma,
    "erfc": _erfc,
    "erfinv": _erfinv,
    "i0": partial(_bessel, 0, False),
    "igamma": partial(_incomplete_gamma, False),
    "igammac": partial(_incomplete_gamma, True),
    "lgamma": _log_gamma,
    "special_erfcx": _erfcx,
    "special_i0e": partial(_bessel, 0, True),
    "special_i1": partial(_bessel, 1, False),
    "special_i1e": partial(_bessel, 1, True),
    "special_ndtri": _normal_quantile,
}
for name, function in _FUNCTIONS.items():
    converts(name)(partial(_in_float64, function))
