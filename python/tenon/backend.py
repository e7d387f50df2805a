"""ONNX's standard backend interface. Needs the `onnx` package."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import BackendRep, namedtupledict

import tenon
from tenon._core.arrays import Array, as_array
from tenon._core.errors import error_context
from tenon._driver.adaptive import AdaptiveModel, Declared
from tenon._runtime.signature import Shapes

__all__ = ["prepare", "run_model", "run_node", "supports_device"]


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(model: onnx.ModelProto, device: str = "CPU", **keywords: Any) -> BackendRep:
    """Takes the keywords of `tenon.compile`. The result's `run` takes a list or a dict of inputs.

    A model in which inputs decide axes or ranks is compiled when it is run, with those inputs as
    constants, and again whenever they change.
    """
    if not supports_device(device):
        raise tenon.UnsupportedError(f"there is no device {device!r}; the one device is 'CPU'")
    # ONNX's test runner passes its tolerances on.
    return _Prepared(model, {key: x for key, x in keywords.items() if key not in ("rtol", "atol")})


def run_model(
    model: onnx.ModelProto, inputs: object, device: str = "CPU", **keywords: Any
) -> tuple[Any, ...]:
    """Compiles the model and runs it once. The outputs are indexed by position or by name."""
    return prepare(model, device, **keywords).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: object,
    device: str = "CPU",
    outputs_info: object = None,
    *,
    opset_version: int | None = None,
    **keywords: Any,
) -> tuple[Any, ...]:
    """Runs one node, by default under the newest opset. Tenon has no need of `outputs_info`."""
    names = [name for name in node.input if name]
    values = _by_name(names, inputs)
    graph = onnx.helper.make_graph(
        [node],
        node.op_type,
        [onnx.helper.make_value_info(name, _type_of(name, x)) for name, x in values.items()],
        [onnx.ValueInfoProto(name=name) for name in node.output if name],
    )
    opset = onnx.helper.make_opsetid("", opset_version or onnx.defs.onnx_opset_version())
    model = onnx.helper.make_model(graph, opset_imports=[opset])
    return run_model(model, values, device, **keywords)


class _Prepared(BackendRep):
    def __init__(self, model: onnx.ModelProto, keywords: dict[str, Any]) -> None:
        from tenon import _compiler

        contents = model.SerializeToString()
        own_shapes = dict(keywords.pop("shapes", None) or {})
        own_constants = dict(keywords.pop("constants", None) or {})

        def compile(shapes: Shapes, constants: Mapping[str, Array]) -> tenon.Model:
            bound: dict[str, Any] = {
                "shapes": {**own_shapes, **shapes},
                "constants": {**own_constants, **constants},
            }
            return tenon.compile(contents, **bound, **keywords)

        with error_context("the model"):
            declared = json.loads(_compiler.onnx_interface(contents))["inputs"]
        inputs = [
            Declared(**each | {"shape": own_shapes.get(each["name"], each["shape"])})
            for each in declared
            if each["name"] not in own_constants
        ]
        self._names = [each.name for each in inputs]
        self._outputs = namedtupledict("Outputs", [info.name for info in model.graph.output])
        self._model = AdaptiveModel(inputs, (), compile)

    def run(self, inputs: Any, **keywords: Any) -> tuple[Any, ...]:
        if keywords:
            raise tenon.Error(f"run takes no options; give {', '.join(keywords)} to prepare")
        return self._outputs(*self._model.run(_by_name(self._names, inputs)))


def _by_name(names: Sequence[str], inputs: object) -> dict[str, object]:
    if isinstance(inputs, Mapping):
        if inputs.keys() != set(names):
            raise tenon.InputError(f"the inputs are {list(inputs)}, but must be {list(names)}")
        return dict(inputs)
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise tenon.InputError(f"there are {len(values)} inputs, but they must be {list(names)}")
    return dict(zip(names, values, strict=True))


def _type_of(name: str, value: object) -> onnx.TypeProto:
    if value is None or (isinstance(value, list | tuple) and not value):
        raise tenon.InputError(f"input {name!r} is empty, so it has no type; use run_model")
    if isinstance(value, list | tuple):
        first = as_array(name, value[0])
        return onnx.helper.make_sequence_type_proto(_tensor_type(name, first, [None] * first.ndim))
    array = as_array(name, value)
    return _tensor_type(name, array, array.shape)


def _tensor_type(name: str, array: Array, shape: Sequence[int | None]) -> onnx.TypeProto:
    try:
        element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(array.dtype))
    except (KeyError, ValueError):
        raise tenon.InputError(f"input {name!r} has type {array.dtype}, which ONNX lacks") from None
    return onnx.helper.make_tensor_type_proto(element, shape)
