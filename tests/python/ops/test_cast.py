import re

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.cases import Case, each, floats
from support.low_precision import results, stage
from support.models import Net, ints, noise

import tenon

X = 4 * noise(3, 19)
FLOAT_NAMES = """float16 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
float6_e2m3fn float6_e3m2fn float4_e2m1fn"""
FLOATS = [np.dtype(name) for name in FLOAT_NAMES.split()]
POWER, INT4 = np.dtype(ml_dtypes.float8_e8m0fnu), np.dtype(ml_dtypes.int4)
ENDS = floats(np.inf, -np.inf, 1e9, np.nan)
POWERS = floats(0, 1, 1.25, 1.5, 3e38, np.inf, np.nan)


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def narrowing(x, dtype, expect, opset=25, **attributes):
    expect = np.array(expect, np.float32).astype(dtype)
    return Case("Cast", x, to=code(dtype), opset=opset, expect=expect, **attributes)


CASES = [
    *(Case("Cast", X, to=to) for to in (TensorProto.INT8, TensorProto.INT64, TensorProto.DOUBLE)),
    Case("Cast", floats(0, -0.0, 0.1, np.nan), to=TensorProto.BOOL),
    Case("Cast", X > 0, to=TensorProto.FLOAT),
    Case("Cast", ints(-1, 256, 300), to=TensorProto.UINT8),
    Case("Cast", np.array([1, 2**64 - 1], np.uint64), to=TensorProto.FLOAT),
    Case("CastLike", X, ints(1)),
    narrowing(ints(-9, -8, 7, 8, 17), INT4, [7, -8, 7, -8, 1]),
    narrowing(floats(-9, -8, -1.5, 7.9, 8, np.nan), INT4, [0, -8, -1, 7, 0, 0]),
    narrowing(floats(-2, 1, 0).astype(ml_dtypes.int2), np.float16, [-2, 1, 0]),
    narrowing(floats(-7.5, 1, 0.125).astype(ml_dtypes.float6_e2m3fn), np.float32, [-7.5, 1, 0.125]),
    narrowing(ENDS, ml_dtypes.float8_e4m3fnuz, [240, -240, 240, np.nan]),
    narrowing(ENDS, ml_dtypes.float8_e4m3fnuz, [np.nan, np.nan, 240, np.nan], opset=23),
    narrowing(POWERS, POWER, [2**-127, 1, 2, 2, 2.0**127, 2.0**127, np.nan]),
    narrowing(POWERS, POWER, [2**-127, 1, 1, 1, 2.0**127, 2.0**127, np.nan], round_mode="down"),
    narrowing(POWERS, POWER, [np.nan, 1, 1, 2, *[np.nan] * 3], round_mode="nearest", saturate=0),
    Case("BitCast", X, to=TensorProto.INT32, opset=26, expect=X.view(np.int32)),
    Case(
        "BitCast",
        ints(-8, 7).astype(INT4),
        to=TensorProto.UINT4,
        opset=26,
        expect=ints(8, 7).astype(ml_dtypes.uint4),
    ),
]


@each(CASES)
def test_operator(case):
    case.check()


def run_cast(x, dtype, **options):
    net = Net(28)
    model = net.model(net.Cast(net.input("x", ["n"], x.dtype), to=code(dtype), saturate=0))
    return tenon.compile(model, **options)(x)


def every_value(dtype):
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)


def assert_identical(found, expected):
    """Tells the zeros apart, but not the NaNs."""
    assert found.dtype == expected.dtype
    with np.errstate(invalid="ignore"):
        ours, theirs = found.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(ours, theirs)
    assert (np.signbit(ours) == np.signbit(theirs))[~np.isnan(theirs)].all()


@pytest.mark.parametrize("wide", [np.float32, np.float64])
@pytest.mark.parametrize("dtype", [*FLOATS, POWER], ids=str)
def test_every_narrow_float_widens_exactly(dtype, wide):
    x = every_value(dtype)
    with np.errstate(invalid="ignore"):
        assert_identical(run_cast(x, wide), x.astype(wide))


@pytest.mark.parametrize(
    ("wide", "executor"), [("f4", "aot"), ("f8", "aot"), ("f4", "interpreter")]
)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_narrowing_rounds_once_and_halves_to_even(dtype, wide, executor):
    with np.errstate(invalid="ignore", over="ignore"):
        values = every_value(dtype).astype(wide)
        values = np.unique(abs(values[np.isfinite(values)]))
        low, high = values[:-1], values[1:]
        middle = low + (high - low) / 2
        even = np.where(np.arange(len(low)) % 2 == 0, low, high)
        beyond = np.array([values[-1] * 1.5, np.inf], wide)
        x = np.concatenate([np.nextafter(middle, low), middle, np.nextafter(middle, high), beyond])
        nearest = np.concatenate([low, even, high, beyond])
        expected = np.append(nearest, -nearest).astype(dtype)
    assert_identical(run_cast(np.append(x, -x), dtype, executor=executor), expected)


@pytest.mark.parametrize(
    ("target", "instructions"),
    [
        ("x86-64-v2", []),
        ("x86-64-v3", ["vcvtph2ps", "vcvtps2ph"]),
        ("aarch64", ["fcvtl", "fcvtn"]),
    ],
)
def test_float16_casts_take_the_targets_instructions_and_give_the_same_numbers(
    target, instructions
):
    net = Net()
    wide = net.Cast(net.input("x", ["n"], np.float16), to=TensorProto.FLOAT)
    model = net.model(wide, net.Cast(net.Mul(wide, np.float32(1.25)), to=TensorProto.FLOAT16))
    assembly = stage(model, "asm", target=target)
    assert sorted(set(re.findall("vcvtph2ps|vcvtps2ph|fcvt[ln]", assembly))) == instructions
    x = every_value(np.dtype(np.float16))[3:]
    ((widened, rounded),) = results(model, [{"x": x}], target)
    with np.errstate(invalid="ignore", over="ignore"):
        assert_identical(widened, x.astype(np.float32))
        assert_identical(rounded, (x.astype(np.float32) * 1.25).astype(np.float16))


def test_a_long_integer_rounds_once():
    tie = 2**60 + 2**52
    expected = np.array([2**60, 2**60 + 2**53, -(2**60) - 2**53], np.float64)
    found = run_cast(ints(tie, tie + 1, -tie - 1), ml_dtypes.bfloat16)
    assert_identical(found, expected.astype(ml_dtypes.bfloat16))


@pytest.mark.parametrize("name", ["int4", "uint2", "float6_e3m2fn", "float16"])
def test_weights_may_be_lists_of_integers(name):
    x = floats(1, 0, 3, 2, 1).astype(name)
    net = Net(28)
    net.weights.append(helper.make_tensor("w", code(name), x.shape, x))
    assert_identical(tenon.compile(net.model(net.Identity("w")))(), x)


def test_packed_weights_that_are_cut_short_are_an_error():
    net = Net(25)
    net.weights.append(numpy_helper.from_array(np.zeros(4, INT4), "w"))
    net.weights[0].dims[0] = 5
    with pytest.raises(tenon.ModelError, match="takes 3 bytes"):
        tenon.compile(net.model(net.Identity("w")))


def test_a_cast_within_a_reduction_still_saturates():
    net = Net(26)
    narrow = net.Cast(net.input("x", [2, 32]), to=TensorProto.FLOAT8E4M3FN, saturate=1)
    bits = net.BitCast(narrow, to=TensorProto.UINT8)
    model = net.model(net.ReduceMax(bits, ints(0), keepdims=0))
    largest = np.array(448, ml_dtypes.float8_e4m3fn).view(np.uint8)
    assert (tenon.compile(model)(np.full((2, 32), 1e9, np.float32)) == largest).all()


def test_a_bit_cast_keeps_the_width():
    model, _ = Case("BitCast", X, to=TensorProto.FLOAT16, opset=26).build()
    with pytest.raises(tenon.ModelError, match="differ in width"):
        tenon.compile(model)
