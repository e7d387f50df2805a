"""How an artefact for CUDA uses its driver, for which a mock stands in."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from support.driver_log import steps_in
from support.gpu_cases import products
from support.models import Net, dense_model, ints, noise
from support.oracle import assert_same, reference

import tenon
from tenon.offload import Backend, operator, wildcard
from tenon.offload._building import nvcc


def test_the_order_of_calls_and_the_replay_of_each_shape(mocked):
    model = dense_model()
    samples = [{"x": noise(n, 24, seed=i)} for i, n in enumerate([9, 9, 9, 5])]
    results, log = mocked(model, samples)
    for inputs, found in zip(samples, results, strict=True):
        assert_same(found, reference(model, inputs))
    assert ", ".join(log) == (
        "init, retain 0, stream, pin, load sm_90, allocate, upload, "
        "allocate, upload, launch, download, wait, "
        "upload, graph, replay, download, wait, "
        "upload, replay, download, wait, "
        "upload, update, replay, download, wait, "
        "free, free, end graph, unload, unpin, end stream, release"
    )


def test_compiling_does_not_start_the_driver(mock_user):
    assert mock_user("compiled", dense_model()) == ("x", [])


def test_a_process_that_has_used_the_gpu_can_tune(mock_user, mock_compiler):
    trials, log = mock_user("tuned_after_a_run", dense_model(2), mock_compiler)
    assert trials == 1
    assert log.count("init") > 1


def test_the_default_artefact_serves_each_common_gpu(mocked, mock_user):
    """The mock's drivers are older than NVRTC, as most are."""
    model, samples = dense_model(), [{"x": noise(3, 24)}]
    mocked(model, samples, target="cuda")
    images = {75: "compute_75", 86: "sm_80", 87: "compute_80", 89: "sm_80", 90: "sm_90"}
    for architecture, image in (images | {100: "compute_80", 120: "compute_80"}).items():
        settings = {"MOCK_ARCHITECTURE": str(architecture), "MOCK_VERSION": "12080"}
        (found,), log = mock_user("on_host", samples, settings)
        assert_same(found, reference(model, samples[0]))
        assert log[log.index("allocate") - 1] == f"load {image}"


def test_the_ptx_holds_nothing_that_an_older_driver_lacks(tmp_path):
    """CUDA's assembler, like a driver, refuses what is newer than the version that PTX claims."""
    net = Net()
    product = net.MatMul(net.input("x", [64, 64], np.float16), noise(64, 64, dtype=np.float16))
    tenon.compile(net.model(net.Softmax(product)), target="cuda").save(tmp_path / "m.so")
    found = re.findall(rb"\n\.version [\d.]+(\n[^\0]*)", (tmp_path / "m.so").read_bytes())
    assert [b"cp.async" in ptx for ptx in found] == [True, False]
    for ptx, architecture in zip(found, ["sm_120", "sm_75"], strict=True):
        (tmp_path / "m.ptx").write_bytes(b".version 8.0" + ptx)
        command = [Path(nvcc()).with_name("ptxas"), f"-arch={architecture}", "m.ptx"]
        subprocess.run(command, cwd=tmp_path, check=True)


@pytest.mark.parametrize("part", [np.s_[1:, :], np.s_[::-2, ::-1], np.s_[:0, :]])
def test_an_input_on_the_device_follows_the_default_stream(part, mocked):
    model, whole = dense_model(), noise(9, 24)
    (found,), log = mocked(model, [{"x": (whole, part)}], use="views_in")
    assert_same(found, reference(model, {"x": whole[part].copy()}))
    assert log[log.index("mark 1") + 1] == "follow"
    assert (log.count("upload"), log.count("download")) == (1, min(len(whole[part]), 1))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2, 3, 9, 7), np.float32), ((2, 3, 2, 1, 3, 2, 2), np.int8), ((5, 3, 2), np.int64)],
)
def test_an_input_on_the_device_is_read_in_place_or_reordered_there(shape, dtype, mocked):
    net, x = Net(), (100 * noise(*shape)).astype(dtype)
    model, rank = net.model(net.Neg(net.input("x", shape, dtype))), len(shape)
    samples = [(x, [*range(rank)]), (x, [0, *range(2, rank), 1])]
    results, log = mocked(model, samples, use="laid_out")
    assert_same([y for (y,) in results], [-x, -x])
    _, channels_last = steps_in(log)
    assert not {"copy", "upload"} & {*log[log.index("mark 1") :]}
    assert (channels_last["download"], channels_last["wait"]) == (1, 1)
    assert channels_last["launch"] > 1


def test_outputs_stay_on_the_device_and_outlive_their_model(mocked):
    model, inputs = dense_model(columns=24), {"x": noise(3, 24)}
    results, log = mocked(model, [inputs], use="fed_back")
    for found in results:
        assert_same(found, reference(model, inputs))
        inputs = {"x": found[0]}
    assert not {"copy", "download"} & {*log}
    assert log.index("wait for all") < log.index("free")
    assert (log.count("free"), log[-1]) == (log.count("allocate"), "release")


def layers(width):
    net = Net()
    y = net.input("x", [9, width])
    for seed in range(4):
        y = net.Tanh(net.MatMul(y, noise(width, width, seed=seed) / 4))
    return net.model(y), [{"x": noise(9, width, seed=seed)} for seed in range(4)]


def test_a_graph_is_given_the_address_of_each_kept_output(mocked):
    model, samples = layers(8)
    results, log = mocked(model, samples, use="kept")
    for inputs, found in zip(samples, results, strict=True):
        assert_same(found, reference(model, inputs))
    assert [log.count(call) for call in ("launch", "graph", "replay", "update")] == [4, 1, 3, 2]


def test_large_outputs_come_from_a_pool_and_releasing_one_does_not_wait(mocked):
    net = Net()
    model = net.model(net.Expand(net.input("x", [4]), ints(80_000, 4)))
    samples = [{"x": noise(4, seed=seed)} for seed in range(3)]
    results, log = mocked(model, samples, use="released_in_turn")
    for inputs, found in zip(samples, results, strict=True):
        assert_same(found, reference(model, inputs))
    first, *later = steps_in(log)
    assert first["wait for all"] == first["free"] == 0
    # The memory is written again only once the streams that may be reading it are done.
    assert [(x["allocate"], x["free"], x["wait for all"]) for x in later] == [(0, 0, 1)] * 2


def test_weights_that_no_one_allocation_holds_take_several(mocked):
    net = Net()
    ids = net.input("ids", [3], np.int64)
    model = net.model(*(net.Gather(noise(2**19, seed=seed), ids) for seed in range(5)))
    inputs = {"ids": ints(0, 77, -1)}
    (found,), log = mocked(model, [inputs], {"MOCK_MEMORY": "4500000"})
    assert_same(found, reference(model, inputs))
    assert log.count("allocate") == log.count("free") > 3


def test_all_the_checks_of_indices_share_the_runs_one_wait(mocked):
    net = Net()
    y = net.input("x", [2, 8])
    for name in "abc":
        rows = net.Gather(noise(5, 8), net.input(name, [2], np.int64), name=f"lookup_{name}")
        y = net.MatMul(net.Add(y, rows), noise(8, 8))
    model, good = net.model(y), {"x": noise(2, 8), **dict.fromkeys("abc", ints(4, 0))}
    bad = good | {"b": ints(0, 2**40), "c": ints(-6, 0)}
    results, log = mocked(model, [good, bad, good], use="step_by_step")
    assert re.search(r"'lookup_b'.*out of range", results[1])
    assert_same(results[2], reference(model, good))
    assert [(x["replay"], x["wait"]) for x in steps_in(log)] == [(0, 1), (1, 1), (1, 1)]


def test_a_check_comes_before_data_decides_a_size(mocked):
    net = Net()
    sizes = net.Gather(ints(2, 2**45), net.input("which", [1], np.int64), name="lookup")
    found, _ = mocked(net.model(net.ConstantOfShape(sizes)), [{"which": ints(2)}])
    assert re.search(r"'lookup'.*out of range", found)


def test_a_region_frees_its_memory_while_the_device_is_open(mocked, tmp_path):
    compiler = tmp_path / "bin" / "nvcc"
    compiler.parent.mkdir()
    compiler.write_text('#!/bin/bash\nexec clang++-22 -fPIC -xc++ "${@: -4}"')
    compiler.chmod(0o755)
    (tmp_path / "lib").symlink_to(Path(nvcc()).parent.parent / "lib")
    preamble = """
        #include <dlfcn.h>
        template <typename... Arguments>
        static void driver(const char* name, Arguments... arguments) {
          ((int (*)(Arguments...))dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))(arguments...);
        }"""
    body = """
        driver("cuMemAlloc_v2", &call->state, 8L);
        call->release = [](void* state) { driver("cuMemFree_v2", state); };
        driver("cuMemcpyDtoDAsync_v2", call->tensors[1], call->tensors[0], 8L, call->stream);
        return nullptr;"""
    backend = Backend(
        "own",
        {"abs": operator("abs", wildcard())},
        lambda region: f'extern "C" const char* {region.symbol}(TenonCall* call) {{ {body} }}',
        preamble=preamble,
        compiler=[str(compiler)],
        cuda=True,
    )
    net, x = Net(), np.float32([1, 2])
    (found,), log = mocked(net.model(net.Abs(net.input("x", [2]))), [{"x": x}], offload=[backend])
    assert_same(found, [x])
    assert (log.count("free"), log[-1]) == (log.count("allocate"), "release")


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
    assert log[:5] == ["init", "retain 2", "stream", "pin", "load compute_90"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"MOCK_DEVICES": "0"}, "there is no CUDA device"),
        (
            {"MOCK_ARCHITECTURE": "86", "MOCK_VERSION": "12040"},
            "on Mock 0, which is sm_86 with a driver for CUDA 12.4: CUDA_ERROR_MOCK; "
            "compile for the target cuda+sm_86",
        ),
        ({"MOCK_ARCHITECTURE": "70"}, "Tenon needs sm_75 or later"),
        ({"MOCK_MEMORY": "99"}, "no room for"),
        ({"MOCK_MEMORY": "999999"}, "out of memory"),
    ],
)
def test_what_is_missing_is_named(settings, message, mocked):
    found, log = mocked(products()[0], [{"x": noise(2, 300)}], settings)
    assert message in found
    assert log.count("allocate") == log.count("free")


@pytest.mark.parametrize(
    "target", ["cuda+sm_70", "cuda+vnni", "cuda+sm_", "cuda+sm_999", "cuda,vulkan"]
)
def test_a_bad_architecture_is_refused(target):
    with pytest.raises(tenon.Error, match=r"no option|cannot compile for|cannot share"):
        tenon.compile(dense_model(), target=target)
