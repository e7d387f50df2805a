"""Keras 3, through its PyTorch back end and `torch.export`.

Keras fixes its back end when it is imported. So this process imports it only if that choice is
already PyTorch. Otherwise a child process runs the translation.
"""

import importlib.util
import os
import pickle
import re
import subprocess
import sys
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import torch

from tenon._core.arrays import Array, as_array
from tenon._core.errors import Error, InputError, InternalError, ModelError, UnsupportedError
from tenon._core.files import open_for_reading, temporary_folder
from tenon._frontends import pytorch
from tenon._frontends.keras.layers import exportable, reason_of
from tenon._frontends.keras.recurrent import GIVE_SIZE
from tenon._frontends.onnx_writer import refuse_all
from tenon._frontends.translation import Tracing, Translation

if importlib.util.find_spec("keras") is None:
    raise ModuleNotFoundError(name="keras")

USE_TORCH = "set KERAS_BACKEND=torch before importing Keras, and give tenon.compile the model"
# Symbolic sizes are traced at these values, so that strides leave over 1, which PyTorch would fix.
OPEN_BATCH, OPEN_SIZE = 3, 128


def translate(source: object, tracing: Tracing) -> Translation:
    if tracing.dynamic_shapes is not None:
        raise Error("a Keras model takes no dynamic_shapes: its sizes that are None are symbolic")
    if isinstance(source, Path):
        if source.suffix == ".h5":
            raise UnsupportedError("it has Keras's older format: load it, and save it as .keras")
        with open_for_reading(source) as file:
            if not zipfile.is_zipfile(file):
                raise ModelError("it is cut short, or not a .keras file, which is a zip archive")
    given: Any = tracing.example_inputs
    examples = None if given is None else torch.utils._pytree.tree_map(_example, given)
    keras = sys.modules.get("keras")
    if keras is not None and not isinstance(source, Path | keras.Model):
        raise ModelError(f"expected a keras.Model, not a {type(source).__name__}")
    if (keras.backend.backend() if keras else os.environ.get("KERAS_BACKEND")) == "torch":
        return _translate_here(source, replace(tracing, example_inputs=examples))
    return _translate_apart(source, replace(tracing, example_inputs=examples))


def _example(value: Any) -> Any:
    return as_array("example_inputs", value.detach() if torch.is_tensor(value) else value)


def _translate_apart(source: Any, tracing: Tracing) -> Translation:
    with temporary_folder() as folder:
        path, message = folder / "model.keras", folder / "message"
        if not isinstance(source, Path):
            try:
                with warnings.catch_warnings(action="ignore"):
                    source.save(path)
            except Exception as error:
                raise UnsupportedError(f"it cannot be saved ({error}): {USE_TORCH}") from None
        saved = source if isinstance(source, Path) else path
        message.write_bytes(pickle.dumps((saved, tracing)))
        settings = {"KERAS_BACKEND": "torch", "KERAS_TORCH_DEVICE": "cpu"}
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__, message],
            env=os.environ | settings | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            capture_output=True,
            text=True,
        )
        if child.returncode != 0:
            raise InternalError(f"reading Keras ended with {child.returncode}:\n{child.stderr}")
        answer: Translation | Error = pickle.loads(message.read_bytes())
    if isinstance(answer, Error):
        raise answer
    return answer


def answer_parent(message: Path) -> None:
    try:
        answer: object = _translate_here(*pickle.loads(message.read_bytes()))
    except Error as error:
        answer = error
    message.write_bytes(pickle.dumps(answer))


def _translate_here(source: Any, tracing: Tracing) -> Translation:
    examples, shapes = tracing.example_inputs, tracing.shapes
    with warnings.catch_warnings(action="ignore"):
        model = _load(source) if isinstance(source, Path) else source
        if not model.built:
            raise ModelError("the Keras model is not built, so it has no weights")
        structure, inputs = _declared_inputs(model, examples)
        wanted = _example_shapes(inputs, examples)
        inputs = {name: _narrowed(name, x, shapes.get(name, x.shape)) for name, x in inputs.items()}
        outputs: list[str] = []
        module = _as_module(model, structure, outputs)
        refusals: dict[str, None] = {}
        try:
            with exportable(model._flatten_layers(), examples is not None, refusals):
                proto, weights = _trace(module, inputs, wanted, tracing.for_gradient)
        except UnsupportedError as error:
            # A message with several refusals starts with a heading.
            refusals |= dict.fromkeys(str(error).split("\n  ")[1:] or [str(error)])
    refuse_all(refusals)
    _rename(proto.graph, list(inputs), outputs)
    return Translation(proto.SerializeToString(), weights)


def _trace(
    module: Any,
    inputs: Mapping[str, Any],
    wanted: Mapping[str, Sequence[int]],
    for_gradient: bool,
    least: int = 2,
) -> tuple[onnx.ModelProto, Mapping[str, Array]]:
    """A symbolic size is traced at `least` or more, since PyTorch would fix a size of 1. A layer
    may fix a size too, but only at its `wanted` value."""
    tensors, open_axes = [], []
    for name, x in inputs.items():
        sizes = wanted.get(name) or [OPEN_BATCH, *[OPEN_SIZE] * x.ndim]
        shape = [fixed or max(size, least) for fixed, size in zip(x.shape, sizes, strict=False)]
        tensors.append(torch.zeros(shape, dtype=getattr(torch, x.dtype)))
        open_axes.append({n: torch.export.Dim.AUTO for n, size in enumerate(x.shape) if not size})
    tracing = Tracing(tuple(tensors), (tuple(open_axes),), for_gradient=for_gradient)
    try:
        translation = pytorch.translate(module, tracing)
    except ModelError as error:
        raise UnsupportedError(reason_of(error)) from None
    if translation.state:
        raise UnsupportedError("a layer writes to a variable, but no weight may change")
    proto = onnx.load_from_string(translation.graph)
    for name, axes, port in zip(inputs, open_axes, proto.graph.input, strict=True):
        for axis in axes:
            size = port.type.tensor_type.shape.dim[axis]
            if not size.dim_param and not wanted:
                raise UnsupportedError(f"a layer fixes axis {axis} of input {name!r}: {GIVE_SIZE}")
            if not size.dim_param and size.dim_value != wanted[name][axis] and least > 0:
                return _trace(module, inputs, wanted, for_gradient, least=0)
    return proto, translation.weights


def _load(path: Path) -> Any:
    import keras

    try:
        return keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)
    except Exception as error:
        # Keras wraps the reason once for each level of nesting, with all of the configuration.
        reason = str(error).rpartition("Exception encountered: ")[2].partition(". ")[0]
        if "Could not locate" in reason or "Lambda" in reason or "lambda" in reason:
            raise UnsupportedError(f"it needs Python code ({reason}): {USE_TORCH}") from None
        raise ModelError(f"Keras cannot load it: {reason}") from None


def _declared_inputs(model: Any, examples: object) -> tuple[object, dict[str, Any]]:
    """Returns the nesting of the inputs, and each one's `KerasTensor` by name."""
    import keras

    functional = model._functional if isinstance(model, keras.Sequential) else model
    structure = getattr(functional, "_inputs_struct", None)
    if structure is not None:
        tensors = keras.tree.flatten(structure)
        return structure, dict(
            zip(_names(structure, [x.name for x in tensors]), tensors, strict=True)
        )
    if examples is None:
        raise Error("the model has no keras.Input, so it needs example_inputs")
    structure = examples[0] if isinstance(examples, tuple) and len(examples) == 1 else examples
    arrays = keras.tree.flatten(structure)
    tensors = [keras.KerasTensor((None, *x.shape[1:])[: x.ndim], x.dtype.name) for x in arrays]
    return structure, dict(zip(_names(structure, _numbered("input", arrays)), tensors, strict=True))


def _names(structure: object, others: Sequence[str]) -> list[str]:
    """A plain dict's keys, in the order in which Keras flattens it, or else `others`."""
    import keras

    if isinstance(structure, Mapping) and not any(map(keras.tree.is_nested, structure.values())):
        return [str(key) for (key,), _ in keras.tree.flatten_with_path(structure)]
    return list(others)


def _numbered(stem: str, items: Sequence[object]) -> list[str]:
    return [stem] if len(items) == 1 else [f"{stem}_{n}" for n in range(len(items))]


def _example_shapes(inputs: Mapping[str, Any], examples: object) -> dict[str, Sequence[int]]:
    import keras

    for name, x in inputs.items():
        if not hasattr(torch, x.dtype) or x.sparse or x.ragged:
            raise UnsupportedError(f"input {name!r} is not a dense tensor of numbers: {x}")
    if examples is None:
        return {}
    shapes = [example.shape for example in keras.tree.flatten(examples)]
    declared = [x.shape for x in inputs.values()]
    if [*map(len, shapes)] != [*map(len, declared)] or any(
        fixed not in (None, size)
        for fixed, size in zip(sum(declared, ()), sum(shapes, ()), strict=True)
    ):
        raise InputError(f"example_inputs have the shapes {shapes}, but the model takes {declared}")
    return dict(zip(inputs, shapes, strict=True))


def _narrowed(name: str, x: Any, shape: Sequence[int | str | None]) -> Any:
    """The input with the sizes that `shapes=` fixes. Tracing builds a fixed size into the graph."""
    import keras

    if len(shape) != x.ndim or any(
        fixed not in (None, size) or (isinstance(size, int) and size < 0)
        for fixed, size in zip(x.shape, shape, strict=True)
    ):
        raise InputError(f"input {name!r} cannot be {tuple(shape)}: the model takes {x.shape}")
    return keras.KerasTensor([size if isinstance(size, int) else None for size in shape], x.dtype)


def _as_module(model: Any, structure: object, outputs: list[str]) -> Any:
    """The model as a function between flat tuples. A run fills `outputs` with their names."""
    import keras

    def forward(*inputs: Any) -> tuple[Any, ...]:
        values = [(x, getattr(module, f"variable_{n}")) for n, x in enumerate(model.variables)]
        with keras.StatelessScope(values) as scope:
            before = [*map(scope.get_current_value, model.weights)]
            results = model(keras.tree.pack_sequence_as(structure, inputs), training=False)
        for weight, value in zip(model.weights, before, strict=True):
            if scope.get_current_value(weight) is not value:
                raise UnsupportedError(f"a layer assigns {weight.path!r}, but no weight may change")
        flat = keras.tree.flatten(results)
        if not all(map(torch.is_tensor, flat)):
            raise UnsupportedError("an output is not a tensor")
        own = getattr(getattr(model, "_functional", model), "output_names", ())
        outputs[:] = _names(results, own if len(own) == len(flat) else _numbered("output", flat))
        # For an output that is a view, PyTorch would require sizes that differ from its base's.
        return tuple(y.clone() for y in flat)

    module = torch.nn.Module()
    module.forward = forward
    # The model is no submodule, but the search for state in attributes must reach it.
    vars(module)["model"] = model
    for number, variable in enumerate(model.variables):
        module.register_buffer(f"variable_{number}", variable.value.detach())
    return module.eval()


def _rename(graph: onnx.GraphProto, inputs: list[str], outputs: list[str]) -> None:
    """Gives the inputs and outputs Keras's names, and calls the first open size `batch`."""
    taken = list(inputs)
    for name in outputs:
        while name in taken:
            name += "_"
        taken.append(name)
    ports = [*graph.input, *graph.output]
    names = {port.name: name for port, name in zip(ports, taken, strict=True)}

    def visit(body: onnx.GraphProto) -> None:
        for port in (*body.input, *body.output):
            port.name = names.get(port.name, port.name)
        for node in body.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    visit(attribute.g)

    visit(graph)
    symbols: dict[str, str] = {}
    for number, port in enumerate(graph.input):
        for axis, size in enumerate(port.type.tensor_type.shape.dim):
            if size.dim_param:
                name = "batch" if axis == 0 else f"size{axis}"
                name += f"_{number}" * (name in symbols.values())
                size.dim_param = symbols.setdefault(size.dim_param, name)
    for node in graph.node:
        if node.op_type == "Require":
            (message,) = node.attribute
            words = re.split(r"(\w+)", message.s.decode())
            message.s = "".join(symbols.get(word, word) for word in words).encode()
