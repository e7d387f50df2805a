"""An oracle in float64 and int64, and a way to run a model on any target."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

import tenon
from support import tile_unit
from support.oracle import assert_same, compile_guarded
from support.systems import Linux, Node, drive
from support.targets import ALL_LEVELS, QEMU_ARM, run_as_c
from tenon._driver.compilation import Compilation

MICROSOFT = "com.microsoft"
CPU_FEATURES = set(Path("/proc/cpuinfo").read_text().split())


def native(target, *features):
    reason = f"this CPU is not {target}"
    return pytest.param(
        target, marks=pytest.mark.skipif(not set(features) <= CPU_FEATURES, reason=reason)
    )


INTEGER_TARGETS = [
    "host",
    "x86-64-v2",
    "aarch64",
    "aarch64+dotprod",
    "aarch64+i8mm",
    "c",
    ALL_LEVELS,
    tile_unit.TARGET,
    native("x86-64-v3+vnni", "avx_vnni"),
    native("x86-64-v4", "avx512bw", "avx512vl"),
    native("x86-64-v4+vnni", "avx512_vnni"),
]
BFLOAT16_TARGETS = ["aarch64+bf16", tile_unit.TARGET, native("x86-64-v4+bf16", "avx512_bf16")]


def codes(dtype, *shape, seed=0, limit=None):
    """Random integers over the whole of the type, or of at most `limit` in magnitude."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if limit is not None:
        low, high = max(low, -limit), min(high, limit)
    random = np.random.default_rng([seed, *shape])
    return np.asarray(random.integers(low, high, shape, endpoint=True), dtype)


def eighths(*shape, seed=0):
    """Multiples of 1/8 within 1. Sixteen bits hold them, and small sums of their products."""
    return codes(np.int8, *shape, seed=seed, limit=8).astype(np.float32) / 8


def _along(parameter, axis, x):
    return (
        parameter.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)) if parameter.ndim else parameter
    )


def _windows(x, fill, kernel_shape, pads=None, strides=None, dilations=None):
    """Its axes are the image, the channel, the positions and the taps."""
    rank = len(kernel_shape)
    pads, strides, dilations = (
        pads or [0] * 2 * rank,
        strides or [1] * rank,
        dilations or [1] * rank,
    )
    x = np.pad(
        x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)], constant_values=fill
    )
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel_shape, dilations, strict=True)]
    view = sliding_window_view(x, spans, range(2, 2 + rank))
    return view[..., *(slice(None, None, step) for step in (*strides, *dilations))]


def _conv(x, w, bias=None, group=1, **window):
    view, rank = _windows(x, 0, w.shape[2:], **window), w.ndim - 2
    summed = [1, *range(-rank, 0)], range(1, w.ndim)
    pairs = zip(np.split(view, group, 1), np.split(w, group), strict=True)
    y = np.concatenate([np.tensordot(part, filters, summed) for part, filters in pairs], -1)
    return np.moveaxis(y if bias is None else y + bias, -1, 1)


def _conv_transpose(x, w, bias, strides, pads):
    spread = np.zeros((*x.shape[:2], *((np.array(x.shape[2:]) - 1) * strides + 1)))
    spread[..., :: strides[0], :: strides[1]] = x
    margins = [taps - 1 - pad for taps, pad in zip(w.shape[2:] * 2, pads, strict=True)]
    return _conv(spread, w.swapaxes(0, 1)[..., ::-1, ::-1], bias, pads=margins)


def _quantize(x, scale, zero, axis=1):
    limits = np.iinfo(zero.dtype)
    steps = np.rint(x / _along(scale, axis, x)) + _along(zero, axis, x)
    return np.clip(steps, limits.min, limits.max).astype(zero.dtype)


def _centred(x, zero, axis):
    return x.astype(float) if zero is None else x.astype(float) - _along(zero, axis, x)


def _dequantize(x, scale, zero=None, axis=1):
    return _centred(x, zero, axis) * _along(scale, axis, x)


def _quantize_dynamically(x):
    x = x.astype(np.float32)
    scale = (x.max(initial=0) - x.min(initial=0)) / np.float32(255)
    zero = np.rint(-x.min(initial=0) / scale).astype(np.uint8)
    return _quantize(x, scale, zero), np.float64(scale), zero


def _matmul_integer(a, b, a_zero=None, b_zero=None):
    return (_centred(a, a_zero, -2) @ _centred(b, b_zero, -1)).astype(np.int64).astype(np.int32)


def _conv_integer(x, w, x_zero=None, w_zero=None, **window):
    return _conv(_centred(x, x_zero, 0), _centred(w, w_zero, 0), **window).astype(np.int32)


def _qlinear_matmul(*operands):
    left, right = _dequantize(*operands[:3], axis=-2), _dequantize(*operands[3:6], axis=-1)
    return _quantize(left @ right, *operands[6:])


def _qlinear_conv(*operands, **window):
    bias = operands[8] * operands[1] * operands[4] if len(operands) > 8 else None
    y = _conv(_dequantize(*operands[:3]), _dequantize(*operands[3:6], axis=0), bias, **window)
    return _quantize(y, *operands[6:8])


def _batch_norm(x, *parameters, epsilon=1e-5):
    gain, bias, mean, variance = (_along(parameter, 1, x) for parameter in parameters)
    return (x - mean) / np.sqrt(variance + epsilon) * gain + bias


def _pad(x, pads, value):
    return np.pad(x, pads.reshape(2, -1).T, constant_values=value)


_OPERATORS = {
    "Add": np.add,
    "AveragePool": lambda x, **window: np.nanmean(_windows(x, np.nan, **window), (-2, -1)),
    "BatchNormalization": _batch_norm,
    "Cast": lambda x, to: x.astype(helper.tensor_dtype_to_np_dtype(to)),
    "Clip": np.clip,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Conv": _conv,
    "ConvInteger": _conv_integer,
    "ConvTranspose": _conv_transpose,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _quantize_dynamically,
    "Flatten": lambda x: x.reshape(len(x), -1),
    "Gemm": lambda a, b, c=0, transB=0, alpha=1: alpha * a @ (b.T if transB else b) + c,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdims=True),
    "GreaterOrEqual": np.greater_equal,
    "MatMul": np.matmul,
    "MatMulInteger": _matmul_integer,
    "MatMulInteger16": _matmul_integer,
    "MaxPool": lambda x, **window: _windows(x, -np.inf, **window).max((-2, -1)),
    "Mul": np.multiply,
    "Pad": _pad,
    "QLinearConv": _qlinear_conv,
    "QLinearMatMul": _qlinear_matmul,
    "QuantizeLinear": _quantize,
    "Relu": lambda x: np.maximum(x, 0),
    "Sign": np.sign,
    "Transpose": lambda x, perm: x.transpose(perm),
    "Where": np.where,
}


def exact(model, inputs):
    """Computes in float64, which holds any sum of 8- or 16-bit products, and rounds last."""
    values = {w.name: numpy_helper.to_array(w) for w in model.graph.initializer} | inputs
    values = {name: x.astype(float) if x.dtype.kind == "f" else x for name, x in values.items()}
    for node in model.graph.node:
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        operands = (values[name] if name else None for name in node.input)
        results = _OPERATORS[node.op_type](*operands, **attributes)
        values |= zip(node.output, results if len(node.output) > 1 else [results], strict=True)
    outputs = (np.asarray(values[output.name]) for output in model.graph.output)
    return [y.astype(np.float32) if y.dtype == float else y for y in outputs]


def results(model, samples, target="host", **options):
    """The outputs for each sample. AArch64 with no options runs on a CPU that has none."""
    if target == "c":
        return [run_as_c(model, inputs, **options) for inputs in samples]
    compiled = compile_guarded(model, target=target, **options)
    if target.startswith("aarch64"):
        emulator = [*QEMU_ARM, "max" if "+" in target else "cortex-a53"]
        return drive(compiled, samples, Linux("aarch64", emulator))
    if target.startswith("wasm"):
        return drive(compiled, samples, Node(target))
    if tile_unit.is_emulated(target):
        return drive(compiled, samples, Linux(emulator=tile_unit.emulator()))
    return [compiled.run(inputs) for inputs in samples]


def run_counted(model, inputs, target=tile_unit.TARGET, threads=1, refuse=False, **options):
    """The outputs of one run under the tile emulator, and its `tile_unit.Counts`.

    The run is not guarded, since guards move buffers off the starts of cache lines.
    """
    compiled = tenon.compile(model, target=target, name="model", **options)
    with tile_unit.counting(refuse) as (emulator, read_counts):
        (outputs,) = drive(compiled, [inputs], Linux(emulator=emulator), threads)
        return outputs, read_counts()


def assert_nearly(found, expected, tolerance=2e-5, context=""):
    """As `assert_same`, but one in a hundred 8-bit codes may be a step away."""
    for position, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        where = f"output {position} {context}"
        if theirs.dtype in (np.uint8, np.int8):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
            steps = np.abs(ours.astype(int) - theirs)
            assert steps.max(initial=0) <= 1, where
            assert np.count_nonzero(steps) <= 1 + steps.size // 100, where
        else:
            assert_same([ours], [theirs], tolerance, where)


def assert_right(model, *samples, oracle=exact, tolerance=2e-5, **options):
    """One compiled model must serve every sample."""
    for inputs, found in zip(samples, results(model, samples, **options), strict=True):
        shapes = [x.shape for x in inputs.values()]
        assert_nearly(found, oracle(model, inputs), tolerance, f"for {shapes} {options}")


def stage(model, name, **options):
    return Compilation(model, **options).listing(name)


def sum_types(model, **options):
    """The element type of each formula that sums products."""
    formulas = stage(model, "formulas", **options)
    return re.findall(r"^\s*%\d+: (\w+)\[.* sum \(.*\) contract\(", formulas, re.MULTILINE)


def passed_types(model, **options):
    """The element types of what kernels read from other kernels."""
    calls = json.loads(Compilation(model, **options).call_graph())["calls"]
    return {x["type"].split("[")[0] for call in calls for x in call["reads"] if x["calls"]}


def saved_size(model, folder, **options):
    tenon.compile(model, **options).save(folder / "sized.so")
    return (folder / "sized.so").stat().st_size
