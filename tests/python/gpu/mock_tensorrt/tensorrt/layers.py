"""TensorRT's layers in NumPy, with its defaults, and its rules on types and ranks.

A keyword is a property of the layer, and `inputN` is what `set_input(N, ...)` gives. Arithmetic is
in float64, and each layer rounds its result to the type of its operands.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

FLOATS = ("float32", "float16", "bfloat16")
erf = np.vectorize(math.erf, otypes=[float])

ACTIVATIONS = {
    "RELU": lambda x: np.maximum(x, 0),
    "SIGMOID": lambda x: 1 / (1 + np.exp(-x)),
    "TANH": np.tanh,
    "SOFTSIGN": lambda x: x / (1 + abs(x)),
    "GELU_ERF": lambda x: x / 2 * (1 + erf(x / 2**0.5)),
    "GELU_TANH": lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    "LEAKY_RELU": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "HARD_SIGMOID": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "SELU": lambda x, alpha, beta: beta * np.where(x > 0, x, alpha * np.expm1(x)),
    "SOFTPLUS": lambda x, alpha, beta: alpha * np.log1p(np.exp(beta * x, dtype=np.float32)),
}
UNARY = {
    **{x.upper(): getattr(np, x) for x in ("abs", "sqrt", "exp", "log", "sin", "cos", "isnan")},
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "NEG": np.negative,
    "RECIP": np.reciprocal,
    "ERF": erf,
}
BINARY = {
    "SUM": np.add,
    "SUB": np.subtract,
    "PROD": np.multiply,
    "DIV": np.divide,
    "POW": np.power,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "FLOOR_DIV": np.floor_divide,
    "EQUAL": np.equal,
    "LESS": np.less,
    "OR": np.bitwise_or,
}
REDUCERS = {"SUM": np.sum, "PROD": np.prod, "MIN": np.min, "MAX": np.max, "AVG": np.mean}


def _alike(*tensors):
    assert len({(x.dtype, x.ndim) for x in tensors}) == 1, "operands differ in type or in rank"


def _wide(x):
    assert x.dtype.name in FLOATS, "the layer takes floats"
    return x.astype(float)


def _rounded(result, like):
    return result if result.dtype == np.bool_ else result.astype(like.dtype)


def _axes(mask):
    assert mask > 0
    return tuple(axis for axis in range(8) if mask >> axis & 1)


def _sizes(fixed, tensor):
    assert tensor is None or (tensor.dtype, tensor.ndim) == (np.int64, 1)
    return fixed if tensor is None else tensor.tolist()


def add_constant(shape, weights):
    return weights.reshape(shape)


def add_identity(x):
    return x


def add_cast(x, dtype):
    return (_wide(x) if x.dtype.name in FLOATS else x).astype(dtype)


def add_shape(x):
    return np.array(x.shape, np.int64)


def add_activation(x, kind, **parameters):
    return _rounded(ACTIVATIONS[kind](_wide(x), **parameters), x)


def add_unary(x, operation):
    return _rounded(UNARY[operation](_wide(x)), x)


def add_elementwise(a, b, operation):
    _alike(a, b)
    operands = (_wide(a), _wide(b)) if a.dtype.name in FLOATS else (a, b)
    return _rounded(BINARY[operation](*operands), a)


def add_parametric_relu(x, slopes):
    _alike(x, slopes)
    return _rounded(np.where(_wide(x) < 0, _wide(x) * _wide(slopes), _wide(x)), x)


def add_select(condition, a, b):
    _alike(a, b)
    assert (condition.dtype, condition.ndim) == (np.bool_, a.ndim)
    return np.where(condition, a, b)


def add_matrix_multiply(a, a_operation, b, b_operation):
    _alike(a, b)
    assert a.ndim >= 2
    assert a_operation == b_operation == "NONE"
    return _rounded(_wide(a) @ _wide(b), a)


def add_reduce(x, operation, mask, keeps):
    return _rounded(REDUCERS[operation](_wide(x), _axes(mask), keepdims=keeps), x)


def add_softmax(x, *, axes):
    (axis,) = _axes(axes)
    powers = np.exp(_wide(x) - _wide(x).max(axis, keepdims=True))
    return _rounded(powers / powers.sum(axis, keepdims=True), x)


def add_normalization_v2(x, scale, bias, mask, *, epsilon=1e-5, num_groups=1):
    _alike(x, scale, bias)
    assert scale.shape == bias.shape
    values, axes = _wide(x), _axes(mask)
    if num_groups != 1:
        assert axes == tuple(range(2, x.ndim))
        assert scale.shape == (1, x.shape[1]) + (1,) * len(axes)
        values, axes = values.reshape(len(x), num_groups, -1), 2
    centred = values - values.mean(axes, keepdims=True)
    normal = centred / np.sqrt(values.var(axes, keepdims=True) + epsilon)
    return _rounded(normal.reshape(x.shape) * _wide(scale) + _wide(bias), x)


def add_concatenation(tensors, *, axis):
    _alike(*tensors)
    return np.concatenate(tensors, axis)


def add_shuffle(
    x, *, first_transpose=None, reshape_dims=None, zero_is_placeholder=True, input1=None
):
    x = x if first_transpose is None else x.transpose(first_transpose)
    if (shape := _sizes(reshape_dims, input1)) is None:
        return x
    return x.reshape(
        [x.shape[i] if size == 0 and zero_is_placeholder else size for i, size in enumerate(shape)]
    )


def add_slice(
    x, starts, shape, steps, *, mode="STRICT_BOUNDS", input1=None, input2=None, input4=None
):
    assert input4 is None or (mode, input4.dtype, input4.ndim) == ("FILL", x.dtype, 0)
    axes = zip(x.shape, _sizes(starts, input1), _sizes(shape, input2), steps, strict=True)
    for axis, (length, start, count, step) in enumerate(axes):
        at = start + step * np.arange(count)
        if mode == "REFLECT" and length > 1:
            at = length - 1 - abs(abs(at) % (2 * length - 2) - (length - 1))
        is_inside = (at >= 0) & (at < length)
        assert mode != "STRICT_BOUNDS" or is_inside.all(), "a slice is out of bounds"
        x = x.take(at.clip(0, length - 1), axis)
        if mode == "FILL":
            x[(slice(None),) * axis + (~is_inside,)] = 0 if input4 is None else input4
    return x


def add_resize(
    x, *, resize_mode, coordinate_transformation, nearest_rounding, shape=None, input1=None
):
    assert nearest_rounding == "FLOOR"
    values = _wide(x)
    for axis, (length, size) in enumerate(zip(x.shape, _sizes(shape, input1), strict=True)):
        assert length == size or axis >= x.ndim - 3
        index = np.arange(size)
        at = {
            "ASYMMETRIC": index * length / size,
            "HALF_PIXEL": (index + 0.5) * length / size - 0.5,
            "ALIGN_CORNERS": index * (length - 1) / max(size - 1, 1),
        }[coordinate_transformation].clip(0, length - 1)
        at = np.floor(at) if resize_mode == "NEAREST" else at
        shares = np.maximum(1 - abs(at[:, None] - np.arange(length)), 0)
        values = np.moveaxis(np.tensordot(shares, values, (1, axis)), 0, axis)
    return _rounded(values, x)


def _windows(x, window, *, stride_nd, pre_padding, post_padding, dilation_nd=None, fill=0):
    """The axes are batch, channel, those of the result, and those of the window."""
    assert len(window) == x.ndim - 2, "the window has the wrong rank"
    assert len(window) in (2, 3), "a window has two or three axes"
    dilations = dilation_nd or (1,) * len(window)
    pads = [(0, 0), (0, 0), *zip(pre_padding, post_padding, strict=True)]
    reach = [(size - 1) * step + 1 for size, step in zip(window, dilations, strict=True)]
    padded = np.pad(x, pads, constant_values=fill)
    views = sliding_window_view(padded, reach, tuple(range(2, x.ndim)))
    return views[(..., *(slice(None, None, step) for step in (*stride_nd, *dilations)))]


def add_convolution_nd(x, filters, window, weights, bias=None, *, num_groups, **geometry):
    assert all(own.dtype == x.dtype for own in (weights, bias) if own is not None)
    views = np.split(_windows(_wide(x), window, **geometry), num_groups, 1)
    kernels = np.split(_wide(weights).reshape(filters, -1, *window), num_groups)
    axes = (1, *range(-len(window), 0))
    parts = [np.tensordot(a, b, (axes, axes)) for a, b in zip(views, kernels, strict=True)]
    sums = np.concatenate(parts, -1) + (0 if bias is None else _wide(bias))
    return _rounded(np.moveaxis(sums, -1, 1), x)


def add_deconvolution_nd(
    x, filters, window, weights, *, num_groups, stride_nd, pre_padding, post_padding, dilation_nd
):
    assert weights.dtype == x.dtype
    assert min(*pre_padding, *post_padding) >= 0
    assert len(window) in (2, 3)
    kernels = _wide(weights).reshape(num_groups, -1, filters // num_groups, *window)
    grouped = _wide(x).reshape(len(x), num_groups, -1, *x.shape[2:])
    reach = (np.array(x.shape[2:]) - 1) * stride_nd + 1
    whole = np.zeros((len(x), filters, *(reach + (np.array(window) - 1) * dilation_nd)))
    for tap in np.ndindex(*window):
        part = np.einsum("ngc...,gcm->ngm...", grouped, kernels[(..., *tap)])
        starts = np.array(tap) * dilation_nd
        places = map(slice, starts, starts + reach, stride_nd)
        whole[(..., *places)] += part.reshape(len(x), filters, *x.shape[2:])
    kept = map(slice, pre_padding, np.array(whole.shape[2:]) - post_padding)
    return _rounded(whole[(..., *kept)], x)


def add_pooling_nd(x, kind, window, *, average_count_excludes_padding=True, **geometry):
    axes = tuple(range(-len(window), 0))
    if kind == "MAX":
        return _rounded(_windows(_wide(x), window, fill=-np.inf, **geometry).max(axes), x)
    fill = 0 if average_count_excludes_padding else 1
    counts = _windows(np.ones(x.shape), window, fill=fill, **geometry).sum(axes)
    return _rounded(_windows(_wide(x), window, **geometry).sum(axes) / counts, x)
