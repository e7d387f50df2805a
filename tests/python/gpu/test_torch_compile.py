"""`torch.compile` with CUDA tensors, for which tensors on the mock driver stand in."""

import pytest
import torch
from support.driver_log import steps_in
from support.oracle import assert_same

import tenon
from tenon._integrations import dynamo_cuda


def test_tensors_stay_on_the_device_that_they_belong_on(mock_user, mock_compiler):
    results, log = mock_user("with_torch", {}, mock_compiler)
    assert len(results) == 3
    for found, expected in results:
        assert_same(found, expected)
    # Only the second result is the CPU's.
    last = steps_in(log)[-1]
    assert (last["upload"], last["download"], last["follow"], last["replay"]) == (0, 1, 1, 1)


def test_a_graph_is_exported_for_the_cpu():
    def function(x):
        return x.cuda() + x.to("cuda:0", torch.float64) + x.new_ones(2, device=torch.device("cuda"))

    graph = torch.fx.symbolic_trace(function)
    assert dynamo_cuda.moved_to_cpu(graph)(torch.ones(2)).tolist() == [3, 3]
    assert "cuda" in graph.code


def test_what_cannot_run_on_cuda_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 6))
    assert dynamo_cuda.options_for(0, {}) == {"target": "cuda+sm_86"}
    with pytest.raises(tenon.UnsupportedError, match="CUDA tensors need the target cuda"):
        dynamo_cuda.options_for(0, {"target": "vulkan"})
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device: device == "cuda")
    with pytest.raises(tenon.UnsupportedError, match="autocast is not supported on CUDA"):
        dynamo_cuda.moved_to_cpu(torch.fx.symbolic_trace(torch.nn.ReLU()))
