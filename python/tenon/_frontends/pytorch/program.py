"""Writes a whole program: its weights, its inputs, its graph and its outputs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from tenon._frontends.onnx_writer import NOTHING, Writer
from tenon._frontends.pytorch import calling
from tenon._frontends.pytorch.buffers import ChangedBuffers
from tenon._frontends.pytorch.call import Value, dtype_of, refuse_if
from tenon._frontends.pytorch.calling import Leaf
from tenon._frontends.pytorch.complex_numbers import is_complex
from tenon._frontends.pytorch.exporting import Exported, decomposed
from tenon._frontends.pytorch.guards import Guards
from tenon._frontends.pytorch.tensors import as_stored, stored_dtype, to_array
from tenon._frontends.pytorch.walker import walk
from tenon._frontends.translation import Tracing, Translation
from tenon._runtime.calling import Stateful


def write_program(
    source: Exported, forward: Callable[..., object] | None, tracing: Tracing
) -> tuple[Translation, list[str]]:
    """`forward` is the function that was exported. Also returns the buffers that it changes."""
    original, program = source.program, decomposed(source.program, tracing.for_gradient)
    writer = Writer(tracing.for_gradient)
    arguments = calling.arguments_of(original)
    paths = calling.paths_of_arguments(arguments)
    guards = Guards(writer, original, program)
    weights = _Weights(writer, program)
    buffers = ChangedBuffers(writer, program)
    changed: dict[str, int] = {}
    taken: set[str] = set()
    inputs: list[Leaf] = []
    values: list[object] = []
    shapes: dict[str, list[int | str]] = {}
    placeholders = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        traced = node.meta.get("val")
        if spec.target in buffers.targets:
            changed[spec.target] = len(values)
            values.append(None)
            continue
        if spec.kind == InputKind.TOKEN:
            values.append(None)
            continue
        if spec.kind != InputKind.USER_INPUT:
            values.append(Value(weights.write(spec.target) if node.users else NOTHING, traced))
            continue
        name = calling.flat_name(path := next(paths), taken)
        if isinstance(spec.arg, ConstantArgument):
            inputs.append(Leaf(name, "constant", spec.arg.value))
            values.append(spec.arg.value)
            continue
        inputs.append(_leaf(name, traced))
        values.append(value := Value(name, traced))
        with writer.translating(f"input {name!r}"):
            shapes[name] = guards.declare(path, value)
            shapes[name] += [2] if is_complex(traced) else []
            writer.input(name, stored_dtype(dtype_of(traced)), shapes[name])
    for target, name in buffers.write_inputs(taken).items():
        values[changed[target]] = Value(name, placeholders[changed[target]].meta["val"])
    with writer.translating("guards"):
        guards.require_all(source.condition)
    outputs = _write_outputs(
        writer, program, walk(writer, program.graph_module, values), buffers, taken
    )
    positions = calling.positions_of(original, forward)
    results = program.call_spec.out_spec
    nested = calling.NestedCalling(arguments, positions, inputs, results, outputs)
    convention = Stateful(nested, buffers.initial_state) if buffers.targets else nested
    return replace(writer.finish(convention), traced=shapes, state=buffers.state), buffers.targets


def _leaf(name: str, traced: object) -> Leaf:
    if is_complex(traced):
        return Leaf(name, "complex")
    return Leaf(name, "tensor" if isinstance(traced, torch.Tensor) else "number")


def _write_outputs(
    writer: Writer,
    program: ExportedProgram,
    results: list[Any],
    buffers: ChangedBuffers,
    taken: set[str],
) -> list[Leaf]:
    paths = calling.paths_in(program.call_spec.out_spec)
    outputs = []
    changed = {}
    for spec, result in zip(program.graph_signature.output_specs, results, strict=True):
        if spec.kind == OutputKind.BUFFER_MUTATION and spec.target in buffers.targets:
            changed[spec.target] = result
            continue
        if spec.kind == OutputKind.TOKEN:
            continue
        if spec.kind != OutputKind.USER_OUTPUT:
            with writer.translating(spec.target or "forward"):
                what = "an input" if spec.kind == OutputKind.USER_INPUT_MUTATION else "a weight"
                refuse_if(True, f"changing {what} in place")
            continue
        name = calling.result_name(next(paths), taken)
        if isinstance(result, Value):
            writer.output(name, result.name)
            outputs.append(_leaf(name, result.meta))
        else:
            outputs.append(Leaf(name, "constant", result))
    for target, result in changed.items():
        buffers.write_output(target, result, taken)
    return outputs


class _Weights:
    """Writes the program's weights as constants. Tied weights are written once."""

    def __init__(self, writer: Writer, program: ExportedProgram) -> None:
        self._writer = writer
        self._tensors = {**program.constants, **program.state_dict}
        self._written: dict[object, str] = {}

    def write(self, target: str | None) -> str:
        with self._writer.translating(target or "forward"):
            tensor = self._tensors.get(target)
            plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
            refuse_if(not plain, f"a weight of the class {type(tensor).__name__}")
            assert tensor is not None
            refuse_if(tensor.is_meta, "a weight that has no data")
            refuse_if(tensor.layout != torch.strided, "a sparse weight")
            flags = tensor.is_neg(), tensor.is_conj()
            key = tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), flags
            if key not in self._written:
                self._written[key] = self._writer.constant(to_array(as_stored(tensor.cpu())))
            return self._written[key]
        return NOTHING
