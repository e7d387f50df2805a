"""How an artefact for CUDA uses its driver, for which a mock stands in."""

import numpy as np
import pytest
from onnx import TensorProto
from support.gpu_cases import products
from support.models import Net, dense_model, noise
from support.oracle import assert_same, reference

import tenon


def test_the_order_of_calls_and_the_replay_of_each_shape(mocked):
    model = dense_model()
    samples = [{"x": noise(n, 24, seed=i)} for i, n in enumerate([9, 9, 5, 9])]
    results, log = mocked(model, samples, target="cuda")
    for inputs, found in zip(samples, results, strict=True):
        assert_same(found, reference(model, inputs))
    assert ", ".join(log) == (
        "init, retain 0, stream, load sm_80, load sm_90, allocate, upload, "
        "allocate, upload, launch, download, wait, "
        "upload, capture, launch, replay, download, wait, "
        "upload, launch, download, wait, "
        "upload, replay, download, wait, "
        "free, free, end graph, unload, end stream, release"
    )


@pytest.mark.parametrize("part", [np.s_[1:, :], np.s_[::-2, ::-1], np.s_[:0, :]])
def test_an_input_on_the_device_follows_the_default_stream(part, mocked):
    model, whole = dense_model(), noise(9, 24)
    (found,), log = mocked(model, [{"x": (whole, part)}], use="views_in")
    assert_same(found, reference(model, {"x": whole[part].copy()}))
    assert log[4:8] == ["allocate", "upload", "mark 1", "follow"]
    assert log.count("download") == {8: 1, 5: 2, 0: 0}[len(whole[part])]


def test_outputs_stay_on_the_device_and_outlive_their_model(mocked):
    model, inputs = dense_model(columns=24), {"x": noise(3, 24)}
    results, log = mocked(model, [inputs], use="fed_back")
    for found in results:
        assert_same(found, reference(model, inputs))
        inputs = {"x": found[0]}
    assert not {"copy", "download"} & {*log}
    assert log.index("wait for all") < log.index("free")
    assert (log.count("free"), log[-1]) == (log.count("allocate"), "release")


def test_a_graph_ends_where_a_kept_output_is_written(mocked):
    net = Net()
    y = net.input("x", [9, 8])
    for seed in range(4):
        y = net.Tanh(net.MatMul(y, noise(8, 8, seed=seed)))
    model, samples = net.model(y), [{"x": noise(9, 8, seed=seed)} for seed in range(4)]
    results, log = mocked(model, samples, use="kept")
    for inputs, found in zip(samples, results, strict=True):
        assert_same(found, reference(model, inputs))
    assert [log.count(call) for call in ("capture", "replay", "launch")] == [1, 3, 4 + 3 + 3]


def test_a_failed_run_takes_back_its_outputs(mocked):
    net = Net()
    y = net.Neg(net.input("x", [4]))
    picked = net.Gather(y, net.Cast(net.Mul(y, y), to=TensorProto.INT64))
    inputs = {"x": np.float32([0, 1, 1, 2])}
    found, log = mocked(net.model(y, picked), [inputs], use="fed_back")
    assert "out of range" in found
    assert ("wait for all" in log, log[-1]) == (True, "release")


def test_a_tensor_on_the_wrong_device_is_refused(mocked):
    samples = [{"x": (noise(2, 24), ...)}]
    found, _ = mocked(dense_model(), samples, use="from_another_device")
    assert found == "input 'x' is on CUDA device 1, but the model runs on device 0"
    found, _ = mocked(dense_model(), samples, target="vulkan", use="views_in")
    assert "only a plain input of a model for cuda may be on a GPU" in found
    with pytest.raises(tenon.Error, match="on_device needs a model for the target cuda"):
        tenon.compile(dense_model()).run({"x": noise(2, 24)}, on_device=True)


@pytest.mark.parametrize("name", ["Mock 2", "#2"])
def test_a_later_gpu_takes_the_ptx_and_a_device_can_be_named(name, mocked):
    settings = {"MOCK_ARCHITECTURE": "120", "MOCK_DEVICES": "3", "TENON_DEVICE": name}
    _, log = mocked(dense_model(), [{"x": noise(1, 24)}], settings)
    assert log[:5] == ["init", "retain 2", "stream", "load sm_90", "load ptx"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"MOCK_DEVICES": "0"}, "there is no CUDA device"),
        ({"MOCK_ARCHITECTURE": "75"}, "cannot load the kernels; compile for this GPU"),
        ({"MOCK_MEMORY": "99"}, "no room for"),
        ({"MOCK_MEMORY": "999999"}, "out of memory"),
    ],
)
def test_what_is_missing_is_named(settings, message, mocked):
    found, log = mocked(products()[0], [{"x": noise(2, 300)}], settings)
    assert message in found
    assert log.count("allocate") == log.count("free")


@pytest.mark.parametrize(
    "target", ["cuda+sm_75", "cuda+vnni", "cuda+sm_", "cuda+sm_999", "cuda,vulkan"]
)
def test_a_bad_architecture_is_refused(target):
    with pytest.raises(tenon.Error, match=r"no option|cannot compile for|cannot share"):
        tenon.compile(dense_model(), target=target)
