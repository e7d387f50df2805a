"""ONNX's standard backend interface. Needs the `onnx` package."""

import re
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import BackendRep, namedtupledict

import tenon
from tenon._core.arrays import Array, as_array
from tenon._tools.dataflow import upstream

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
    """Learns from the compiler's refusals what it must know of the inputs, and fixes only that."""

    def __init__(self, model: onnx.ModelProto, keywords: dict[str, Any]) -> None:
        self._source = model
        self._shapes = dict(keywords.pop("shapes", None) or {})
        self._constants = dict(keywords.pop("constants", None) or {})
        self._keywords = keywords
        taken = {tensor.name for tensor in model.graph.initializer} | self._constants.keys()
        inputs = [info for info in model.graph.input if info.name not in taken]
        self._names = [info.name for info in inputs]
        self._tensors = {info.name for info in inputs if info.type.HasField("tensor_type")}
        self._outputs = namedtupledict("Outputs", [info.name for info in model.graph.output])
        self._fixed_values: set[str] = set()
        self._fixed_shapes: set[str] = set()
        self._turn = threading.Lock()
        self._compiled: tuple[object, tenon.Model] | None = None
        self._attempt({})

    def run(self, inputs: Any, **keywords: Any) -> tuple[Any, ...]:
        if keywords:
            raise tenon.Error(f"run takes no options; give {', '.join(keywords)} to prepare")
        values = _by_name(self._names, inputs)
        with self._turn:
            while (model := self._attempt(values)) is None:
                pass
            rest = {name: x for name, x in values.items() if name not in self._fixed_values}
        return self._outputs(*model.run(rest))

    def _attempt(self, values: Mapping[str, object]) -> tenon.Model | None:
        """The model for these inputs, or None on learning that more of them must be fixed."""
        constants = {name: as_array(name, values[name]) for name in sorted(self._fixed_values)}
        shapes = {name: as_array(name, values[name]).shape for name in self._fixed_shapes}
        key = (shapes, [(name, x.dtype, x.shape, x.tobytes()) for name, x in constants.items()])
        if self._compiled is None or self._compiled[0] != key:
            try:
                model = tenon.compile(
                    self._source,
                    shapes=self._shapes | shapes,
                    constants=self._constants | constants,
                    **self._keywords,
                )
            except tenon.UnsupportedError as refusal:
                if self._learn(str(refusal)):
                    return None
                raise
            self._compiled = key, model
        return self._compiled[1]

    def _learn(self, refusal: str) -> bool:
        """Whether fixing more of the inputs may cure the refusal."""
        deciding = re.findall(r"input '(.*?)'.*constants=", refusal)
        feeding = upstream(self._source, deciding, stop=("Shape", "Size")) & self._tensors
        if feeding - self._fixed_values:
            self._fixed_values |= feeding
            return True
        if "shapes=" in refusal and self._tensors - self._fixed_shapes:
            self._fixed_shapes |= self._tensors
            return True
        return False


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
