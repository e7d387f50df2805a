"""What only an NVIDIA GPU can show. `scripts/test-gpu` runs these."""

import ctypes
import threading

import numpy as np
import pytest
import torch
from support.decoder import decoder, start, words
from support.gpu_cases import CASES, HALF_CASES, layers_for_cutlass
from support.models import dense_model, noise
from support.oracle import assert_agrees, assert_same, reference
from support.random_graph import RandomGraph

import tenon
from tenon._core.packaged import packaged_files


def has_driver():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


pytestmark = pytest.mark.skipif(not has_driver(), reason="needs an NVIDIA GPU")
with_torch = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")


@pytest.mark.parametrize("case", CASES)
def test_each_template_and_its_replay(case):
    model, samples = case()
    assert_agrees(model, *samples * 3, target="cuda")


@pytest.mark.parametrize("case", HALF_CASES)
def test_each_template_on_tensor_cores(case):
    model, samples = case()
    assert_agrees(model, *samples, tolerance=5e-3, target="cuda")


@pytest.mark.parametrize("case", HALF_CASES)
def test_the_ptx_for_turing(case):
    model, samples = case()
    assert_agrees(model, *samples, tolerance=5e-3, target="cuda+sm_75")


def test_a_session():
    (model, state), past = decoder(), start(2)
    session = tenon.compile(model, target="cuda", state=state).session(past)
    for inputs in (words(n, 2, seed=n) for n in (3, 1, 1, 1, 70, 1)):
        y, past["keys"], past["values"] = reference(model, past | inputs)
        assert_same(session.run(inputs), [y])
    assert_same([*session.state.values()], [*past.values()])


@pytest.mark.parametrize(("weights", "tolerance"), [(None, 1e-4), ("int4-g32", 0.05)])
def test_a_language_model(weights, tolerance, tmp_path):
    pytest.importorskip("gguf")
    from support.language_models import save_folder, small_model, some_tokens

    folder, tokens = save_folder(small_model("qwen3"), tmp_path), some_tokens(80)
    ours, on_cpu = (
        tenon.LanguageModel(folder, weights=weights, target=target).sequence()
        for target in ("cuda", "host")
    )
    for piece in np.split(tokens, range(76, 80)):
        assert_same([ours.feed(piece)], [on_cpu.feed(piece)], tolerance)


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed):
    graph = RandomGraph(seed)
    assert_agrees(graph.model, *graph.samples, tolerance=1e-4, target="cuda")


@pytest.mark.parametrize("offload", [[], ["cutlass"]])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 5e-3)])
def test_tensor_cores_and_cutlass(dtype, tolerance, offload):
    if offload and not packaged_files("nvidia-cutlass", "cutlass.h"):
        pytest.skip("needs the extra cutlass")
    model, samples = layers_for_cutlass(dtype)
    assert_agrees(model, *samples, tolerance=tolerance, target="cuda", offload=offload)


@with_torch
def test_a_tensor_that_a_busy_stream_has_yet_to_write():
    model, x = tenon.compile(dense_model(), target="cuda"), noise(500, 24)
    source = torch.from_numpy(x).cuda()
    late = torch.zeros_like(source)
    # The first run opens the device, which may wait for it.
    model.run({"x": late})
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        (y,) = model.run({"x": late.copy_(source)}, on_device=True)
    assert_same([torch.from_dlpack(y).cpu().numpy()], reference(dense_model(), {"x": x}))


@with_torch
def test_a_strided_tensor_while_another_thread_waits_for_the_device():
    model, x = tenon.compile(dense_model(), target="cuda"), noise(24, 500)
    source, is_over = torch.from_numpy(x).cuda().T, threading.Event()

    def wait_again_and_again():
        while not is_over.is_set():
            torch.cuda.synchronize()

    thread = threading.Thread(target=wait_again_and_again)
    thread.start()
    try:
        results = [model.run({"x": source[:rows]}) for rows in range(490, 500)]
    finally:
        is_over.set()
        thread.join()
    assert_same(results[-1], reference(dense_model(), {"x": x.T[:499].copy()}))


@with_torch
@pytest.mark.parametrize("freezing", [False, True])
def test_torch_compile(freezing):
    layers = torch.nn.Conv2d(8, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU()
    module, x = torch.nn.Sequential(*layers).eval().cuda(), torch.randn(2, 8, 9, 9).cuda()
    fast = torch.compile(module, backend="tenon", options={"freezing": freezing})
    with torch.no_grad():
        torch.testing.assert_close(fast(x), module(x), rtol=0, atol=5e-3)


@with_torch
def test_a_module_answers_on_the_device_that_it_is_asked_on():
    module, x = torch.nn.Linear(8, 4).eval(), torch.randn(3, 8)
    model = tenon.compile(module, example_inputs=(x,), target="cuda")
    torch.testing.assert_close(model(x.cuda()), module(x).cuda())
    torch.testing.assert_close(model(x), module(x))
