"""The nonlinear functions of LiteRT's integer LSTM, bit for bit.

They are computed, since exact tables would take 64 kB of a microcontroller's flash for each.
Numbers of 16 bits are held in int32, so that their products fit.
"""

import math

import numpy as np

from tenon._frontends.tflite.fixed_point import (
    SIGNIFICAND_BITS,
    Integers,
    Multiplier,
    Term,
    high_product,
    shift_rounding,
    sign_mask,
)

# The bits of an int16 beside its sign, and the largest number in Q0.15, which stands in for 1.
BITS = 15
ONE = (1 << BITS) - 1
# A gate's function reads Q3.12.
GATE_BITS = 12
# Layer normalisation keeps this many fractional bits of the mean and of the normalised values.
NORM_BITS = 10


def sigmoid(x: Integers) -> Integers:
    """From Q3.12 to Q0.15."""
    upper = (_two_over_one_plus(_decay(x, GATE_BITS)) * 2).apply("Min", ONE)
    return x.if_below(0, ONE - upper, x.if_below(1, _fixed(0.5), upper))


def tanh(x: Integers, fraction_bits: int) -> Integers:
    """To Q0.15. For x > 0, it is 2 / (1 + exp(-2x)) - 1."""
    ratio = _two_over_one_plus(_decay(x, fraction_bits - 1))
    upper = ((ratio - _fixed(1, 2)) * 4).apply("Min", ONE)
    return upper * x.clip(-1, 1)


def _fixed(value: float, integer_bits: int = 0) -> int:
    return round(math.ldexp(value, BITS - integer_bits))


def _times(a: Integers, b: Term) -> Integers:
    return high_product(a, b, BITS)


def _decay(x: Integers, fraction_bits: int) -> Integers:
    """exp(-|x|) in Q0.15, for x other than 0.

    |x| is a count of quarters and a rest in (0, 1/4]. The rest takes a Taylor polynomial about
    1/8, and each bit of the count multiplies that by a constant.
    """
    integer_bits, below = BITS - fraction_bits, x.apply("Abs") - 1
    quarter_bits = fraction_bits - 2
    rest = (below & (1 << quarter_bits) - 1) + 1
    t = _fixed(1 / 8) - (rest << integer_bits)
    square = _times(t, t)
    cubic = shift_rounding(_times(square, square), 2) + _times(square, t)
    series = t + shift_rounding(_times(cubic, _fixed(1 / 3)) + square, 1)
    centre = _fixed(math.exp(-1 / 8))
    y = (_times(series, centre) + centre).apply("Min", ONE)
    for bit in range(quarter_bits, BITS):
        factor = _fixed(math.exp(-(2.0 ** (bit - fraction_bits))))
        y = _times(y, (below & 1 << bit).if_below(1, _fixed(1), factor))
    return y


def _two_over_one_plus(x: Integers) -> Integers:
    """From Q0.15 to Q2.13, by three steps of Newton-Raphson division."""
    divisor = (x + _fixed(1)) >> 1
    y = _times(divisor, _fixed(-32 / 17, 2)) + _fixed(48 / 17, 2)
    for _ in range(3):
        y += _times(y, _fixed(1, 2) - _times(divisor, y)) * 4
    return y


def layer_norm(x: Integers, size: int, weights: Integers, bias: Integers, scale: float) -> Integers:
    """Normalises rows of `size` numbers, to Q3.12. `scale` is that of the weights."""
    multiplier = Multiplier.nearest(scale, GATE_BITS)
    wide, unit = x.to("int64"), 1 << 2 * NORM_BITS
    mean = (wide.sum() << NORM_BITS).apply("Div", size)
    # Unless `size` is a power of 2, truncating its reciprocal makes this a little too small.
    variance = ((wide * wide).sum() * (unit // size) - mean * mean) >> 2 * NORM_BITS
    significand, bits = _inverse_root(variance.if_below(1, _stand_in_variance(scale), variance))
    high = high_product((wide << NORM_BITS) - mean, significand, SIGNIFICAND_BITS)
    # With a spare bit, ties round away from zero even if `bits` is 0.
    normal = (high * 2 + sign_mask(high) + (bits.constant(1) << bits)) >> bits + 1
    total = (normal.to("int32") * weights + bias).to("int64")
    y = shift_rounding(total, NORM_BITS).to("int32")
    return multiplier.times(y).saturate("int16")


def _stand_in_variance(scale: float) -> int:
    """What LiteRT uses for a variance that rounds to 0."""
    return min(max(int(np.float32(10_000) * np.float32(scale)), 1), np.iinfo(np.int32).max)


def _inverse_root(x: Integers) -> tuple[Integers, Integers]:
    """1 / sqrt(x) for 0 < x < 2**31, as a significand in Q0.31 and a shift to the right."""
    # Powers of 4 bring x into [2**27, 2**29). Each is one bit of the result.
    scaled, bits = x.if_below(1 << 29, x, x >> 2), x.if_below(1 << 29, 11, 12)
    for pairs in (8, 4, 2, 1):
        step = scaled.if_below(1 << 29 - 2 * pairs, pairs, 0)
        scaled, bits = scaled << step * 2, bits - step

    def times(a: Integers, b: Term) -> Integers:
        return high_product(a, b, SIGNIFICAND_BITS)

    # Newton's method in Q3.28, from 1: y becomes 3y/2 - xy**3/2.
    half, y = shift_rounding(scaled >> 1, 1), x.constant(1 << 28)
    for _ in range(5):
        cube = (times(times(y, y), y) << 6).saturate("int32")
        y = (times(y, 3 << 27) - times(half, cube)) << 3
    y = times(y, round(math.ldexp(math.sqrt(0.5), SIGNIFICAND_BITS)))
    significand = y << (-bits).apply("Max", 0)
    largest = np.iinfo(np.int32).max
    return x.if_below(2, largest, significand), x.if_below(2, 0, bits.apply("Max", 0))
