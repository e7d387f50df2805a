"""Dynamo's graphs whose tensors are on a CUDA device.

Such a graph is exported as if it were on the CPU, so that PyTorch chooses none of its operators for
cuDNN. The model then reads the GPU's tensors where they lie, and leaves its results there.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import torch
from torch.utils import dlpack

from tenon._core.cuda_tensors import LEGACY_STREAM
from tenon._core.errors import UnsupportedError
from tenon._frontends.pytorch.tensors import to_array, to_tensor
from tenon._runtime.artefact import Artefact
from tenon._runtime.model import Model


def gpu_of(values: Iterable[object]) -> Any:
    """The CUDA device that some of the tensors are on, or None if all are on the CPU."""
    devices = {x.device for x in values if isinstance(x, torch.Tensor) and x.device.type != "cpu"}
    if len(devices) > 1 or any(device.type != "cuda" for device in devices):
        listing = ", ".join(sorted(map(str, devices)))
        raise UnsupportedError(f"tensors must be on the CPU or on one CUDA device, not {listing}")
    return next(iter(devices), None)


def options_for(gpu: Any, options: Mapping[str, Any]) -> Mapping[str, Any]:
    """By default, the kernels are compiled for just this GPU."""
    major, minor = torch.cuda.get_device_capability(gpu)
    chosen = {"target": f"cuda+sm_{major}{minor}", **options}
    if not chosen["target"].startswith("cuda") or chosen.get("executor") == "interpreter":
        raise UnsupportedError("CUDA tensors need the target cuda, and the executor aot or vm")
    return chosen


def moved_to_cpu(module: Any) -> Any:
    """A copy of the graph that names the CPU wherever it named the GPU."""
    module = copy.deepcopy(module).cpu()
    graphs = [each for each in module.modules() if isinstance(each, torch.fx.GraphModule)]
    nodes = [node for each in graphs for node in each.graph.nodes]
    # The CPU's autocast rounds other operators, and the GPU's would not apply.
    if torch.is_autocast_enabled("cuda") or any(
        node.target is torch.amp._enter_autocast for node in nodes
    ):
        raise UnsupportedError("autocast is not supported on CUDA: use half(), or 'precision'")
    for node in nodes:
        if node.op == "call_method" and node.target == "cuda":
            node.target, node.args, node.kwargs = "cpu", node.args[:1], {}
        elif node.op == "call_method" and node.target == "to":
            node.args = tuple(map(_as_cpu, node.args))
        if "device" in node.kwargs:
            node.update_kwarg("device", _as_cpu(node.kwargs["device"]))
    for each in graphs:
        each.recompile()
    return module


def _as_cpu(argument: object) -> object:
    is_device = isinstance(argument, str | torch.device) and str(argument).startswith("cuda")
    return "cpu" if is_device else argument


def run(model: Model, inputs: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """Gives each output on the device of its example in `results`."""
    arrays: list[Any] = []
    is_ordered = False
    for tensor in (x.detach().resolve_neg() for x in inputs):
        if not tensor.is_cuda:
            arrays.append(to_array(tensor))
        elif is_ordered:
            arrays.append(dlpack.to_dlpack(tensor))
        else:
            # One handshake orders the run after all the work on PyTorch's current stream.
            arrays.append(tensor.__dlpack__(stream=LEGACY_STREAM))
            is_ordered = True
    kept = [position for position, result in enumerate(results) if result.is_cuda]
    outputs = cast(Artefact, model._executor).run(0, arrays, kept)
    return [
        torch.from_dlpack(output) if position in kept else to_tensor(output)
        for position, output in enumerate(outputs)
    ]
