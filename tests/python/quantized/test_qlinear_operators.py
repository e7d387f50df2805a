"""ONNX Runtime is the oracle. Its products saturate on AVX2, so signed weights lie within 64."""

import numpy as np
import pytest
from support.cases import Case, each
from support.low_precision import MICROSOFT, assert_nearly, assert_right, codes, sum_types
from support.models import Net, noise
from support.oracle import reference

import tenon

F, U8, S8 = np.float32, np.uint8, np.int8


def contrib(op, *inputs, **attributes):
    return Case(op, *inputs, domain=MICROSOFT, **attributes)


def operand(dtype, *shape, scale=0.0213, seed=0):
    return codes(dtype, *shape, seed=seed), *grid(dtype, scale, 110 + seed)


def grid(dtype, scale, zero=121):
    return F(scale), dtype(np.iinfo(dtype).min + zero)


def pool(dtype, **attributes):
    inputs = *operand(dtype, 2, 9, 8, 7), *grid(dtype, 0.0171)
    return contrib("QLinearAveragePool", *inputs, kernel_shape=[3, 2], **attributes)


def global_pool(dtype, channels_last):
    inputs = *operand(dtype, 2, 9, 5, 7), *grid(dtype, 0.0071)
    return contrib("QLinearGlobalAveragePool", *inputs, channels_last=channels_last)


def softmax(dtype, version, axis):
    """`Case` takes `opset` for the model's, so the attribute of that name is added afterward."""
    inputs = *operand(dtype, 3, 4, 9), *grid(dtype, 1 / 256, 0)
    case = contrib("QLinearSoftmax", *inputs, axis=axis)
    case.attributes["opset"] = version
    return case


LEFT, WEIGHTS = operand(U8, 7, 37), codes(S8, 37, 19, limit=64)
SCALES, ZEROS = (noise(19) + 2) / 100, codes(S8, 19, limit=9)
BIAS = codes(np.int32, 19, limit=30000)
OTHER = operand(U8, 2, 3, 19, scale=0.0337, seed=1)

CASES = [
    contrib("QuantizeLinear", 3 * noise(3, 19), *grid(S8, 0.02)),
    contrib("QuantizeLinear", 3 * noise(19, 3), SCALES, codes(U8, 19), axis=0),
    contrib("QuantizeLinear", 900 * noise(3, 19), F(0.02), np.uint16(30000)),
    contrib("DequantizeLinear", *operand(U8, 3, 19)),
    contrib("DequantizeLinear", codes(S8, 3, 19), SCALES, ZEROS, axis=1),
    contrib("DequantizeLinear", codes(np.int16, 3, 19), F(0.02)),
    contrib("QLinearAdd", *operand(U8, 2, 3, 19), *OTHER, *grid(U8, 0.0411)),
    contrib("QLinearAdd", *operand(S8, 3, 1), *operand(S8, 2, 1, 19, seed=1), *grid(S8, 0.0311)),
    contrib("QLinearMul", *operand(U8, 19), *OTHER, *grid(U8, 0.0511)),
    contrib("QLinearMul", *operand(S8, 5, 19), *operand(S8, seed=1), *grid(S8, 0.0311)),
    contrib("QLinearWhere", noise(2, 3, 19) > 0, *operand(U8, 2, 3, 19), *OTHER, *grid(U8, 0.0411)),
    contrib("QLinearSigmoid", *operand(U8, 9, 33), *grid(U8, 1 / 256, 0)),
    contrib("QLinearSigmoid", *operand(S8, 9, 33), *grid(S8, 0.01)),
    contrib("QLinearLeakyRelu", *operand(U8, 9, 33), *grid(U8, 0.0137, 20)),
    contrib("QLinearLeakyRelu", *operand(S8, 9, 33), *grid(S8, 0.0137, 60), alpha=0.3),
    softmax(U8, 13, -1),
    softmax(S8, 13, 1),
    softmax(U8, 11, 1),
    contrib("QLinearConcat", *grid(U8, 0.0213, 110), *operand(U8, 2, 5, 19), *OTHER, axis=-2),
    pool(U8, pads=[1, 0, 1, 1], strides=[2, 1]),
    pool(S8, pads=[1, 1, 1, 0], count_include_pad=1),
    pool(U8, strides=[2, 3], ceil_mode=1, channels_last=1),
    pool(S8, strides=[2, 2], auto_pad="SAME_UPPER"),
    global_pool(U8, channels_last=0),
    global_pool(S8, channels_last=1),
    contrib("QGemm", *LEFT, WEIGHTS, F(0.01), S8(0)),
    contrib("QGemm", *LEFT, WEIGHTS.T.copy(), SCALES, ZEROS, BIAS, *grid(U8, 0.3), transB=1),
    contrib("QGemm", *operand(U8, 37, 7), *operand(U8, 37, 19), BIAS, transA=1, alpha=0.3),
    contrib("QGemm", *operand(S8, 7, 37), WEIGHTS, SCALES, 0 * ZEROS, "", *grid(S8, 0.3)),
    contrib("MatMulIntegerToFloat", LEFT[0], WEIGHTS, F(0.02), F(0.01)),
    contrib(
        "MatMulIntegerToFloat",
        codes(U8, 2, 7, 37),
        WEIGHTS,
        F(0.02),
        SCALES,
        U8(99),
        ZEROS,
        noise(19),
    ),
    contrib("DynamicQuantizeMatMul", noise(7, 37), WEIGHTS, F(0.01)),
    contrib("DynamicQuantizeMatMul", noise(2, 7, 37) + 0.5, WEIGHTS, SCALES, ZEROS, noise(19)),
    contrib(
        "DynamicQuantizeMatMul", 0 * noise(1, 37), codes(U8, 37, 19), F(0.01), U8(9), noise(19)
    ),
]


@each(CASES)
def test_operator(case):
    plain = case.build()
    expected = reference(*plain)
    constant_from = 3 if case.op == "QLinearConcat" else 1
    ways = {
        "interpreted": (plain, {"executor": "interpreter", "opt_level": 0}),
        "weights": (case.build(run_time=constant_from), {}),
    }
    for way, ((model, feed), options) in ways.items():
        assert_nearly(tenon.compile(model, **options).run(feed), expected, context=way)


@each(
    [
        contrib("QLinearAdd", codes(U8, 19), F(0.0213), "", *OTHER, F(0.0411), ""),
        contrib("QLinearSigmoid", codes(S8, 9, 33), F(0.05), "", F(0.01), ""),
    ]
)
def test_a_zero_point_that_is_left_out_is_zero(case):
    zero = case.inputs[0].dtype.type(0)
    whole = contrib(case.op, *(zero if isinstance(x, str) else x for x in case.inputs))
    expected = reference(*whole.build())
    assert_right(*case.build(run_time=1), oracle=lambda *_: expected)


def test_products_sum_integers_and_never_saturate():
    weights = np.tile(S8([127, -128]), (64, 8))
    net = Net()
    x, floats = net.input("x", ["rows", 64], U8), net.input("floats", ["rows", 64])
    model = net.model(
        net.QGemm(x, F(1), U8(0), weights, F(1), S8(0), domain=MICROSOFT),
        net.MatMulIntegerToFloat(x, weights, F(1), F(1), domain=MICROSOFT),
        net.DynamicQuantizeMatMul(floats, weights, F(1), domain=MICROSOFT),
    )
    assert set(sum_types(model)) == {"int32"}
    samples = ({"x": np.full((n, 64), 255, U8), "floats": np.full((n, 64), 255, F)} for n in (1, 5))
    assert_right(model, *samples, oracle=lambda _, inputs: [inputs["floats"] @ weights] * 3)


def test_scales_and_zero_points_may_come_at_run_time():
    case = contrib("QLinearAdd", *operand(U8, 2, 3, 19), *OTHER, *grid(U8, 0.0411))
    assert_right(*case.build(symbolic=True), oracle=reference)
    case = contrib("QGemm", *LEFT, WEIGHTS, SCALES, ZEROS, BIAS, *grid(U8, 0.3))
    assert_right(*case.build(symbolic=True), oracle=reference)


def test_the_contributed_pair_around_a_product_sums_integers():
    net = Net()
    pair = grid(U8, 1 / 128)
    x = net.QuantizeLinear(net.input("x", [7, 37]), *pair, domain=MICROSOFT)
    x = net.DequantizeLinear(x, *pair, domain=MICROSOFT)
    w = net.DequantizeLinear(codes(S8, 37, 19), SCALES, ZEROS, axis=1, domain=MICROSOFT)
    model = net.model(net.MatMul(x, w))
    assert set(sum_types(model)) == {"int32"}
    assert_right(model, {"x": noise(7, 37)})


@each(
    [
        contrib("QLinearAdd", *operand(U8, 4), *operand(U8, 5), *grid(U8, 1)),
        contrib("QLinearAdd", *operand(U8, 4)),
        contrib("QLinearConcat", *grid(U8, 1), *operand(U8, 4), codes(U8, 4), axis=0),
        contrib("QLinearConcat", *grid(U8, 1), axis=0),
        contrib("QLinearGlobalAveragePool", *operand(U8, 4), *grid(U8, 1), channels_last=1),
        contrib("QGemm", *LEFT, WEIGHTS, SCALES, ZEROS, transB=1),
        contrib("QGemm", *LEFT, WEIGHTS, SCALES[:5], ZEROS[:5]),
        contrib("MatMulIntegerToFloat", LEFT[0], WEIGHTS[1:], F(1), F(1)),
        contrib("DynamicQuantizeMatMul", noise(7, 37), WEIGHTS, SCALES[:5]),
    ]
)
def test_an_invalid_node_is_a_model_error(case):
    with pytest.raises(tenon.ModelError, match=case.op):
        tenon.compile(case.build()[0])


def test_a_pool_that_engines_disagree_on_is_refused():
    case = pool(U8, strides=[2, 3], ceil_mode=1, count_include_pad=1)
    with pytest.raises(tenon.UnsupportedError, match="ceil_mode with count_include_pad"):
        tenon.compile(case.build()[0])
