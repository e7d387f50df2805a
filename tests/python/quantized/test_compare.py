"""`tenon.compare`."""

import numpy as np
import onnx
import pytest
from support.models import Net, dense_model, noise

import tenon

F = np.float32


def giving(*arrays):
    """A model that takes a scalar, and adds it to each of the arrays."""
    net = Net()
    x = net.input("x", [])
    outputs = [
        net.Add(net.Cast(x, to=onnx.helper.np_dtype_to_tensor_dtype(a.dtype)), a) for a in arrays
    ]
    return tenon.compile(net.model(*outputs))


def compared(found, expected):
    return tenon.compare(giving(found), giving(expected), {"x": np.zeros((), F)}).outputs[0]


def test_the_figures_for_logits():
    output = compared(F([[3, 4], [0, 1]]), F([[3, 4], [1, 0]]))
    assert output.error == pytest.approx((2 / 26) ** 0.5)
    assert (output.mean_cosine, output.worst_cosine) == pytest.approx((0.5, 0))
    assert output.top_agreement == 0.5
    assert output.kl_divergence == pytest.approx((np.e - 1) / (np.e + 1) / 2)


def test_probabilities_are_not_taken_as_logits():
    output = compared(F([[0.25, 0.25, 0.5]]), F([[0.5, 0.5, 0]]))
    assert output.kl_divergence == pytest.approx(np.log(2))


def test_images_integers_masks_and_nans():
    image = compared(2 * noise(2, 3, 4, 5), noise(2, 3, 4, 5))
    assert (image.error, image.worst_cosine) == pytest.approx((1, 1))
    assert image.top_agreement is image.kl_divergence is None
    labels = compared(np.int64([1, 2, 3, 4]), np.int64([1, 2, 3, 0]))
    assert (labels.top_agreement, labels.error) == (0.75, None)
    masked = compared(F([[1, -np.inf, 2]]), F([[1, -np.inf, 2]]))
    assert (masked.error, masked.kl_divergence) == (0, 0)
    broken = compared(F([[1, np.nan]]), F([[1, 2]]))
    assert np.isnan([broken.error, broken.worst_cosine]).all()
    assert compared(noise(3), noise(4)).mismatches == 1


def test_the_layer_that_loses_most_comes_first(tmp_path):
    """A few large weights, whose inputs are 0, leave the second layer's others few codes."""
    net, first, second = Net(), noise(256, 256) / 8, noise(256, 256) / 8
    first[:, 0], second[0] = 0, 3
    x = net.MatMul(net.input("x", ["rows", 256]), first, name="first")
    x = net.MatMul(net.Tanh(x), second, name="second")
    model = net.model(net.MatMul(net.Tanh(x), noise(256, 256), name="third"))
    onnx.save(model, tmp_path / "m.onnx")
    samples = [noise(8, 256, seed=seed) for seed in range(6)]
    for source, reference in [(tmp_path / "m.onnx", tenon.compile(model)), (model, model)]:
        report = tenon.compare(tenon.compile(source, precision="int8"), reference, iter(samples))
        assert report.samples == 6
        assert report.layers[0].node == "node 'second' (MatMul)"
        assert all("MatMul" in layer.node for layer in report.layers)
        assert report.size < report.reference_size / 2
        assert f"{'#' * 24} node 'second'" in str(report)


def test_a_model_whose_file_has_gone_still_has_a_report(tmp_path):
    onnx.save(dense_model(depth=256), tmp_path / "m.onnx")
    model, reference = (tenon.compile(tmp_path / "m.onnx", precision=x) for x in ("int8", None))
    (tmp_path / "m.onnx").unlink()
    report = tenon.compare(model, reference, noise(4, 256))
    assert report.outputs[0].error > 0
    assert not report.layers


def test_loaded_models_have_a_report_with_no_layers(tmp_path):
    model = dense_model(depth=256, columns=64)
    tenon.compile(model, precision="int8").save(tmp_path / "m.so")
    report = tenon.compare(tenon.load(tmp_path / "m.so"), model, noise(4, 256))
    assert 0 < report.outputs[0].error < 0.02
    assert not report.layers


def test_bad_arguments_are_named():
    model = tenon.compile(dense_model())
    with pytest.raises(tenon.Error, match=r"takes a tenon\.Model first"):
        tenon.compare("m.onnx", model, [])
    with pytest.raises(tenon.InputError, match="inputs has no samples"):
        tenon.compare(model, model, [])
    with pytest.raises(tenon.InputError, match=r"sample 1.*'x'"):
        tenon.compare(model, model, [noise(2, 24), noise(2, 3)])
    with pytest.raises(tenon.InputError, match="but the reference gives"):
        tenon.compare(model, giving(noise(2)), noise(2, 24))
