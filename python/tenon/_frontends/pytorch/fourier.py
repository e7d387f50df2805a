"""Fourier transforms, and the windows that go with them."""

import math
from functools import partial
from typing import Any

import torch

from tenon._frontends.pytorch.call import Call, Operand, Size, Value, converts, fixed, refuse_if
from tenon._frontends.pytorch.complex_numbers import converts_complex, is_complex, with_parts_axis
from tenon._frontends.pytorch.movement import take_slice
from tenon._frontends.pytorch.terms import Term, positions, term


def _transform(x: Term, axis: int, length: Term, power: float, **attributes: int) -> Term:
    """Transforms one axis, and divides the sums by `length ** power`."""
    result = x.op("DFT", length, axis, **attributes)
    # ONNX's inverse transform has already divided by the length.
    power -= attributes.get("inverse", 0)
    return result * (length.to(torch.float64) ** -power).op("CastLike", x) if power else result


def _along_axes(x: Term, axes: list[int], normalisation: int, inverse: bool) -> Term:
    for axis in axes:
        x = _transform(x, axis, x.size(axis), normalisation / 2, inverse=int(inverse))
    return x


@converts_complex("_fft_c2c")
def _complex(call: Call, x: Value, dims: list[int], normalisation: int, forward: bool) -> str:
    return _along_axes(term(call, x), [*map(x.axis, fixed(dims))], normalisation, not forward)


@converts_complex("_fft_r2c")
def _from_real(call: Call, x: Value, dims: list[int], normalisation: int, one_sided: bool) -> str:
    *others, last = map(x.axis, dims)
    signal = with_parts_axis(call, x)
    half = _transform(signal, last, signal.size(last), normalisation / 2, onesided=int(one_sided))
    return _along_axes(half, others, normalisation, False)


@converts_complex("_fft_c2r")
def _to_real(call: Call, x: Value, dims: list[int], normalisation: int, length: Size) -> str:
    *others, last = map(x.axis, dims)
    half = _along_axes(term(call, x), others, normalisation, True)
    result = _transform(half, last, term(call, length), normalisation / 2, inverse=1, onesided=1)
    return call.squeeze(result, [-1])


def _centred_window(call: Call, window: Value | None, width: Size | None, length: Size) -> Term:
    """The window, which is all ones if none is given, padded on both sides to `length`."""
    refuse_if(is_complex(window), "a complex window")
    dtype = call.dtype.to_real()
    taps = term(call, window or 1, dtype).op("Expand", [width or length])
    spare = term(call, length) - taps.size(0)
    return taps.op("Pad", [spare / 2, spare - spare / 2])


def _hop(call: Call, hop: Size | None, length: Size) -> Term:
    return term(call, length) / 4 if hop is None else term(call, hop)


@converts("stft")
@converts_complex("stft")
def _short_time(call: Call, x: Value, length: Size, hop: Size | None, *options: Any) -> str:
    """PyTorch's decomposition makes the frames with `as_strided`, which needs fixed sizes."""
    width, window, normalised, one_sided, _returns_complex, aligns_to_window = options
    refuse_if(aligns_to_window, "align_to_window")
    one_sided = not is_complex(x) if one_sided is None else one_sided
    batch = range(2 - x.rank)
    taps = _centred_window(call, window, width, length).op("CastLike", x)
    if normalised:
        taps = taps / term(call, length).op("CastLike", x).op("Sqrt")
    signal = with_parts_axis(call, x).unsqueeze(*batch)
    spectra = signal.op("STFT", _hop(call, hop, length), taps, length, onesided=int(one_sided))
    return call.squeeze(call.permute(spectra, [0, 2, 1, 3]), batch)


@converts_complex("istft")
def _overlap_add(call: Call, x: Value, length: Size, hop: Size | None, *options: Any) -> str:
    width, window, centred, normalised, _one_sided, wanted, returns_complex = options
    refuse_if(returns_complex, "return_complex")
    batch, size, step = range(3 - x.rank), term(call, length), _hop(call, hop, length)
    spectra = term(call, x).unsqueeze(*batch).op("Transpose", perm=[0, 2, 1, 3])
    frames = _transform(spectra, 2, size, 0.5 if normalised else 1, inverse=1, onesided=1)
    taps, count = _centred_window(call, window, width, length), spectra.size(1)
    places = (positions(call, count, 1) * step + positions(call, size)).reshape([1, -1])
    total = (count - 1) * step + size
    start = size / 2 if centred else term(call, 0)
    end = total - start if wanted is None else start + term(call, wanted)

    def overlapped(terms: Term, rows: Size) -> Term:
        flat = terms.op("Expand", [rows, count, size]).reshape([rows, count * size])
        zeros = taps.like(0).op("Expand", [rows, total])
        targets = places.op("Expand", flat.op("Shape"))
        sums = zeros.op("ScatterElements", targets, flat, axis=1, reduction="add")
        return Term(call, take_slice(call, sums, 1, start, end))

    envelope = overlapped(taps * taps, 1)
    call.writer.require(envelope >= 1e-11, "the windows leave gaps, so the STFT has no inverse")
    result = overlapped(frames.op("Squeeze", [-1]) * taps, spectra.size(0)) / envelope
    return call.squeeze(result.op("Pad", [0, 0, 0, end - start - result.size(1)]), batch)


def _phase(call: Call, length: Size, periodic: bool) -> Term:
    """Runs from 0 to 1 across a window. A window of one element holds just its peak."""
    size = term(call, length)
    period = (size if periodic else size - 1).to(torch.float64)
    return (positions(call, length).to(torch.float64) / period).where(size > 1, 0.5)


def _raised_cosine(call: Call, length: Size, periodic: bool, *factors: Operand) -> Term:
    """The sum of `factors[k] * cos(k * angle)`, with alternating signs."""
    angle = _phase(call, length, periodic) * (2 * math.pi)
    total = angle.like(0)
    for k, factor in enumerate(factors):
        total = total + (angle * k).op("Cos") * term(call, factor, torch.float64) * (-1) ** k
    return total.where(term(call, length) > 1, 1)


_WINDOWS: dict[str, Any] = {
    "bartlett": lambda call, length, periodic: 1 - abs(2 * _phase(call, length, periodic) - 1),
    "blackman": lambda *arguments: _raised_cosine(*arguments, 0.42, 0.5, 0.08),
    "hamming": lambda *arguments: _raised_cosine(*arguments, 0.54, 0.46),
    "hann": lambda *arguments: _raised_cosine(*arguments, 0.5, 0.5),
}


def _window(shape: Any, call: Call, length: Size, periodic: object, *_: object) -> Any:
    """In the overload that has no `periodic`, that argument is the type."""
    return shape(call, length, periodic is not False)


for name, shape in _WINDOWS.items():
    converts(f"{name}_window {name}_window.periodic")(partial(_window, shape))
converts("hamming_window.periodic_alpha")(
    lambda call, length, periodic, alpha, *_: _raised_cosine(call, length, periodic, alpha, 0.46)
)
converts("hamming_window.periodic_alpha_beta")(lambda *arguments: _raised_cosine(*arguments[:5]))
