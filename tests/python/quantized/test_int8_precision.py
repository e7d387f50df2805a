"""`precision="int8"`, with and without `calibration`."""

import numpy as np
import pytest
from onnx import TensorProto
from support.low_precision import (
    INTEGER_TARGETS,
    codes,
    passed_types,
    results,
    saved_size,
    stage,
    sum_types,
)
from support.models import Net, cnn_model, dense_model, ints, noise
from support.oracle import reference

import tenon

F = np.float32
each_target = pytest.mark.parametrize("target", INTEGER_TARGETS)
pytestmark = pytest.mark.filterwarnings("ignore:.*int8.*may be slower")


def errors(model, samples, **options):
    """For each sample, the relative root mean square error of the first output."""
    found = results(model, samples, precision="int8", **options)
    expected = [reference(model, inputs)[0] for inputs in samples]
    assert [x[0].shape for x in found] == [x.shape for x in expected]
    pairs = zip(found, expected, strict=True)
    return [np.linalg.norm(x[0] - y) / (np.linalg.norm(y) or 1) for x, y in pairs]


def images(*batches, seed=0, shape=(3, 12, 12)):
    return [{"x": noise(n, *shape, seed=seed + i)} for i, n in enumerate(batches)]


def residual_network():
    net = Net()
    x = net.Relu(net.Conv(net.input("x", ["n", 3, 12, 12]), noise(32, 3, 3, 3), pads=[1] * 4))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = net.Relu(net.Conv(x, noise(32, 32, 3, 3) / 8, noise(32), pads=[1] * 4))
    y = net.Conv(y, noise(32, 8, 3, 3) / 4, pads=[1] * 4, group=4)
    x = net.Relu(net.Add(x, y))
    y = net.Clip(net.Conv(x, noise(64, 32, 1, 1) / 8), F(0), F(6))
    y = net.Clip(net.Conv(y, noise(64, 1, 3, 3), pads=[1] * 4, group=64), F(0), F(6))
    x = net.Conv(y, noise(16, 64, 1, 1) / 8, strides=[2, 2])
    return net.model(net.Gemm(net.Flatten(x), noise(10, 144), noise(10), transB=1))


@each_target
@pytest.mark.parametrize("calibrated", [True, False], ids=["calibrated", "dynamic"])
def test_a_convolutional_network(calibrated, target):
    batches = (2,) if target == "c" else (1, 3)
    calibration = images(*[2] * 8, seed=9) if calibrated else None
    found = errors(residual_network(), images(*batches), calibration=calibration, target=target)
    assert all(1e-4 < error < 0.04 for error in found)


@pytest.mark.parametrize(
    "options", [{"opt_level": 0}, {"executor": "interpreter"}, {"threads": 2}], ids=str
)
@pytest.mark.parametrize("calibrated", [True, False], ids=["calibrated", "dynamic"])
def test_other_ways_to_run(calibrated, options):
    calibration = images(4, 4, 4, seed=9) if calibrated else None
    (error,) = errors(residual_network(), images(2), calibration=calibration, **options)
    assert 1e-4 < error < 0.04


def test_calibrated_layers_sum_integers_and_pass_bytes():
    options = {"precision": "int8", "calibration": images(4), "target": "aarch64+dotprod"}
    assert sum_types(residual_network(), **options).count("int32") == 6
    net = Net()
    x = net.Relu(net.Conv(net.input("x", [4, 3, 12, 12]), noise(32, 3, 3, 3)))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.Relu(net.Add(x, net.Conv(x, noise(32, 32, 3, 3), pads=[1] * 4)))
    model = net.model(net.Transpose(net.Conv(x, noise(32, 32, 3, 3)), perm=[0, 2, 3, 1]))
    assert passed_types(model, **options | {"target": "x86-64-v3"}) == {"uint8"}


@each_target
@pytest.mark.parametrize("depth", [384, 100, 131, 24])
def test_rows_are_scaled_at_run_time(depth, target):
    """Each row has a magnitude of its own, and must be as exact as the others."""
    net = Net()
    model = net.model(net.MatMul(net.input("x", ["rows", depth]), noise(depth, 45)))
    x = (noise(21, depth) + 0.5) * np.logspace(-20, 20, 21, dtype=F)[:, None]
    x[3] = 0
    samples = [{"x": x}] if target == "c" else [{"x": x}, {"x": x[5:6]}, {"x": x[:0]}]
    for inputs, (found,) in zip(
        samples, results(model, samples, precision="int8", target=target), strict=True
    ):
        (expected,) = reference(model, inputs)
        limits = 0.02 * np.abs(expected).max(1, keepdims=True, initial=0)
        assert (np.abs(found - expected) <= limits).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_row_that_is_not_finite_shows_that_and_spoils_no_other(bad):
    net = Net()
    model = net.model(net.MatMul(net.input("x", [9, 256]), noise(256, 40)))
    compiled, x = tenon.compile(model, precision="int8"), noise(9, 256)
    clean = compiled(x)
    x[4, 130] = bad
    found = compiled(x)
    assert not np.isfinite(found[4]).any()
    np.testing.assert_array_equal(np.delete(found, 4, 0), np.delete(clean, 4, 0))


def test_an_outlier_coarsens_only_its_own_group():
    net, w = Net(), noise(512, 64)
    w[7] = 0
    model, x = net.model(net.MatMul(net.input("x", [16, 512]), w)), noise(16, 512)
    x[:, 7] = 20
    # With one scale for a row, the error would be 4%.
    assert errors(model, [{"x": x}])[0] < 0.025


def test_calibration_moves_a_channel_s_outliers_into_the_weights():
    gains = np.where(np.arange(128) % 32 == 0, F(60), F(1))
    net = Net()
    model = net.model(net.MatMul(net.input("x", [64, 128]), noise(128, 64) / gains[:, None]))
    *calibration, test = ({"x": noise(64, 128, seed=seed) * gains} for seed in range(5))
    assert errors(model, [test], calibration=calibration)[0] < 0.04 < errors(model, [test])[0]


def test_channels_of_very_different_sizes_are_equalised():
    gains, net = np.logspace(0, 2, 32, dtype=F), Net()
    x = net.Relu(
        net.Conv(net.input("x", [4, 3, 12, 12]), noise(32, 3, 3, 3) * gains[:, None, None, None])
    )
    model = net.model(net.Conv(x, noise(32, 32, 3, 3) / gains[:, None, None]))
    calibrated, dynamic = (
        errors(model, images(4), calibration=x)[0] for x in (images(4, 4, 4, seed=9), None)
    )
    assert calibrated < dynamic / 3


def test_rounding_looks_at_the_layer_s_results():
    """The channels have a large mean, and go together, so nearest rounding does poorly."""
    net, mixing = Net(), noise(2, 64)
    model = net.model(net.MatMul(net.input("x", [256, 64]), noise(64, 48)))
    *calibration, test = ({"x": noise(256, 2, seed=seed) @ mixing + 1} for seed in range(9))
    # On this target the weights alone are rounded.
    options = {"target": "x86-64-v3+amx", "executor": "interpreter", "precision": "int8"}
    (expected,) = reference(model, test)
    calibrated, nearest = (
        np.linalg.norm(tenon.compile(model, calibration=x, **options).run(test)[0] - expected)
        for x in (calibration, None)
    )
    assert calibrated < nearest / 3


def test_a_layer_that_would_lose_too_much_stays_in_floats():
    """One channel sets the range of all the others, and has no weight."""
    net, w, x = Net(), noise(16, 16, 3, 3), noise(1, 16, 20, 20)
    w[:, 0] = 0
    model = net.model(net.Conv(net.input("x", x.shape), w))
    assert sum_types(model, precision="int8", calibration=[x]) == ["int32"]
    x[0, 0] *= 1e4
    assert sum_types(model, precision="int8", calibration=[x]) == ["float32"]


def assert_near(model, x, limit=0.03):
    """With calibration on inputs like `x(seed)`, and without."""
    for calibration in ([{"x": x(seed)} for seed in range(1, 5)], None):
        assert errors(model, [{"x": x(0)}], calibration=calibration)[0] < limit


def test_a_part_of_a_tensor_is_not_scaled_by_the_rest():
    net = Net()
    x = net.Relu(net.input("x", [2, 4, 12, 12]))
    model = net.model(net.Conv(net.Slice(x, ints(1), ints(4), ints(1)), noise(16, 3, 3, 3)))
    assert_near(
        model, lambda seed: noise(2, 4, 12, 12, seed=seed) * F([1000, 1, 1, 1])[:, None, None]
    )


def test_an_offset_that_the_bias_cancels_costs_nothing():
    net, w = Net(), noise(16, 3, 3, 3)
    model = net.model(net.Conv(net.input("x", [2, 3, 12, 12]), w, -290 * w.sum((1, 2, 3))))
    options = {"target": "x86-64-v3"}
    samples = [{"x": 290 + 5 * noise(2, 3, 12, 12, seed=seed)} for seed in range(4)]
    for calibration in (samples[1:], None):
        assert errors(model, samples[:1], calibration=calibration, **options)[0] < 1e-3


def test_only_a_residual_connection_reads_a_layer_s_codes():
    net = Net()
    odds = net.Softmax(net.Mul(net.input("x", [2, 16, 8, 8]), F(6)), axis=1)
    model = net.model(net.Mul(net.Add(net.Conv(odds, noise(16, 16, 1, 1)), net.Log(odds)), F(2)))
    assert_near(model, lambda seed: noise(2, 16, 8, 8, seed=seed), 0.005)


def test_each_image_has_its_own_scale_wherever_the_batch_is():
    net, x = Net(), noise(16, 2, 30)
    signal = net.Transpose(net.Relu(net.input("x", x.shape)), perm=[1, 0, 2])
    model = net.model(net.Conv(signal, noise(16, 16, 3)))
    x[:, 0] *= 1e4
    found, (expected,) = tenon.compile(model, precision="int8")(x), reference(model, {"x": x})
    assert 0 < np.linalg.norm(found[1] - expected[1]) < 0.02 * np.linalg.norm(expected[1])


@pytest.mark.parametrize("precision", [None, "int8"])
def test_floats_are_subtracted_before_a_model_scales_and_quantises_them(precision):
    net = Net()
    difference = net.Sub(net.input("x", [64]), net.input("y", [64]))
    model = net.model(net.QuantizeLinear(net.Mul(difference, F(0.037)), F(1), np.uint8(0)))
    inputs = {"x": F(1.7e9) + np.arange(64, dtype=F) * 128, "y": np.full(64, 1.7e9, F)}
    (found,) = tenon.compile(model, precision=precision).run(inputs)
    np.testing.assert_array_equal(found, reference(model, inputs)[0])


def test_the_weights_suit_avx2_s_faster_instruction():
    assembly = stage(dense_model(96, 256, 192), "asm", precision="int8", target="x86-64-v3")
    assert "vpmaddubsw" in assembly


def test_weights_and_embeddings_take_a_quarter_of_the_room(tmp_path):
    net, table, w = Net(), noise(2000, 512), noise(512, 2048)
    model = net.model(net.MatMul(net.Gather(table, net.input("ids", ["n"], np.int64)), w))
    assert saved_size(model, tmp_path, precision="int8") < 0.3 * (table.nbytes + w.nbytes)
    assert errors(model, [{"ids": ints(3, 1999, 0)}])[0] < 0.02
    smaller = saved_size(model, tmp_path, precision="int8", weights="int4-g128")
    assert smaller < 0.23 * (table.nbytes + w.nbytes)


def test_a_float16_model():
    net, half = Net(), np.float16
    x = net.Cast(net.input("x", ["n", 3, 12, 12]), to=TensorProto.FLOAT16)
    x = net.Relu(net.Conv(x, noise(32, 3, 3, 3, dtype=half), strides=[4, 4]))
    x = net.MatMul(net.Flatten(x), noise(288, 40, dtype=half))
    model = net.model(net.Cast(x, to=TensorProto.FLOAT))
    for calibration in (None, images(8, 8, seed=9)):
        assert 2e-3 < errors(model, images(2), calibration=calibration)[0] < 0.03


def test_layers_in_a_loop_are_scaled_at_run_time():
    net = Net()
    w, r = (noise(1, 256, depth) / 8 for depth in (96, 64))
    model = net.model(net.LSTM(net.input("x", ["steps", 2, 96]), w, r, hidden_size=64))
    samples = [{"x": noise(5, 2, 96, seed=seed)} for seed in range(3)]
    assert 1e-3 < errors(model, samples[:1], calibration=samples[1:])[0] < 0.02


def test_a_quantised_layer_and_one_with_no_weights_stay_as_they_are():
    net = Net()
    x = net.QuantizeLinear(net.input("x", [8, 64]), F(0.01), np.uint8(128))
    w = net.DequantizeLinear(codes(np.int8, 64, 64), F(0.01))
    y = net.MatMul(net.DequantizeLinear(x, F(0.01), np.uint8(128)), w)
    model, inputs = net.model(net.MatMul(y, net.Transpose(y))), {"x": noise(8, 64)}
    assert errors(model, [inputs], calibration=[inputs], target="x86-64-v3")[0] < 1e-6


def test_weights_that_are_zero_or_not_finite():
    net, w = Net(), noise(64, 32)
    w[:, 3] = 0
    x, infinite = net.input("x", [4, 64]), np.where(w > 0.99, F(np.inf), w)
    model, inputs = net.model(net.MatMul(x, w), net.MatMul(net.Abs(x), infinite)), noise(4, 64)
    first, second = tenon.compile(model, precision="int8", target="x86-64-v3")(inputs)
    assert not first[:, 3].any()
    np.testing.assert_allclose(second, reference(model, {"x": inputs})[1], atol=1e-5)


def test_samples_are_read_once_in_any_form_that_a_model_takes():
    model, x = cnn_model(), [noise(2, 3, 20, 20, seed=seed) for seed in range(3)]
    forms = [[{"x": one} for one in x], (one for one in x), [(one,) for one in x], np.stack(x)]
    found = [tenon.compile(model, precision="int8", calibration=form)(x[0]) for form in forms]
    assert all(np.array_equal(one, found[0]) for one in found)


GOOD = noise(2, 24)


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        ([], "calibration has no samples"),
        ({"x": GOOD}, "an iterable of samples.*not a dict"),
        ("folder", "an iterable of samples.*not a str"),
        ([GOOD, {"y": GOOD}], "sample 1.*'y'"),
        ([GOOD, GOOD, noise(2, 25)], "sample 2.*'x'"),
        (["a.npz"], "sample 0: it is a path"),
        ([GOOD.astype(float)], "sample 0.*float32"),
        ([GOOD, GOOD[:0]], "sample 1: it is empty"),
        ([GOOD, (GOOD, GOOD)], "sample 1.*takes 1 inputs"),
        ([GOOD, GOOD * np.inf], "sample 1: input 'x' has a NaN or an infinity"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_bad_samples_are_named(calibration, message):
    with pytest.raises(tenon.InputError, match=message):
        tenon.compile(dense_model(), precision="int8", calibration=calibration)


def test_a_sample_that_overflows_inside_the_model_is_named():
    net = Net()
    model = net.model(net.MatMul(net.Exp(net.input("x", [2, 24])), noise(24, 8)))
    with pytest.raises(tenon.InputError, match="sample 1: it makes the model compute a NaN or an"):
        tenon.compile(model, precision="int8", calibration=[GOOD, GOOD + 100])


def test_calibration_needs_the_precision():
    with pytest.raises(tenon.Error, match="only for the precision int8"):
        tenon.compile(dense_model(), calibration=[GOOD])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "int8"}, "Winograd.*twice as long"),
        ({"precision": "int8", "target": "x86-64-v3"}, "with no calibration may be slower"),
        ({"precision": "int8", "target": "aarch64"}, "no faster than float32"),
        ({"precision": "int8", "target": "vulkan"}, "no faster than float32"),
    ],
    ids=["weights", "avx2", "arm", "gpu"],
)
def test_an_option_that_may_slow_a_model_says_so(options, message):
    with pytest.warns(UserWarning, match=message):
        stage(residual_network(), "host", **options)
