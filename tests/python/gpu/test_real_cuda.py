"""What only an NVIDIA GPU can show."""

import numpy as np
import pytest
import torch
from support.gpu_cases import CASES, layers_for_cutlass
from support.models import dense_model, noise
from support.oracle import assert_agrees, assert_same, reference
from support.random_graph import RandomGraph

import tenon

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


@pytest.mark.parametrize("case", CASES)
def test_each_template_and_its_replay(case):
    model, samples = case()
    assert_agrees(model, *samples * 3, target="cuda")


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs(seed):
    graph = RandomGraph(seed)
    assert_agrees(graph.model, *graph.samples, tolerance=1e-4, target="cuda")


@pytest.mark.parametrize("offload", [[], ["cutlass"]])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 5e-3)])
def test_tensor_cores_and_cutlass(dtype, tolerance, offload):
    model, samples = layers_for_cutlass(dtype)
    assert_agrees(model, *samples, tolerance=tolerance, target="cuda", offload=offload)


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


def test_a_module_answers_on_the_device_that_it_is_asked_on():
    module, x = torch.nn.Linear(8, 4).eval(), torch.randn(3, 8)
    model = tenon.compile(module, example_inputs=(x,), target="cuda")
    torch.testing.assert_close(model(x.cuda()), module(x).cuda())
    torch.testing.assert_close(model(x), module(x))
