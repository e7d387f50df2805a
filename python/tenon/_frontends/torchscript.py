"""TorchScript, through PyTorch's older ONNX exporter, which alone keeps a script's loops."""

import copy
import io
import itertools
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import torch
from torch.jit import _serialization
from torch.onnx._internal.torchscript_exporter import utils as exporter
from torch.utils import _pytree as pytree

from tenon._errors import Error, InputError, ModelError, UnsupportedError
from tenon._files import open_for_reading
from tenon._frontends import Tracing, Translation
from tenon._frontends.pytorch.tensors import to_array, to_tensor
from tenon._values import Result

# The newest that the exporter writes.
OPSET = 20
_READ_NO_DATA = ("aten::size", "aten::dim", "prim::dtype", "prim::device")


def translate(source: object, tracing: Tracing) -> Translation:
    # PyTorch warns at every step that TorchScript is deprecated.
    with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.no_grad():
        # The exporter changes the module's mode, and running it may change more.
        module: Any = _load(source) if isinstance(source, Path) else copy.deepcopy(source)
        if not module._c._has_method("forward"):
            raise ModelError("the TorchScript module has no `forward` method")
        module.eval()
        parameters = _Parameters.of(module)
        arguments = parameters.examples(tracing.example_inputs)
        inputs = dict(_tensors(arguments))
        axes = _symbolic_axes(arguments, tracing.dynamic_shapes)
        results, structure = _results(_trial_run(module, arguments))
        _refuse_writes_to_views(module.inlined_graph)
        outputs = ["output"] if len(results) == 1 else [f"output_{n}" for n in range(len(results))]
        outputs = [f"{name}_" if name in inputs else name for name in outputs]
        graph = _export(module, tuple(arguments.values()), list(inputs), outputs, axes)
    used = {port.name for port in onnx.load_from_string(graph).graph.input}
    return Translation(graph, calling=_Calling(parameters, used, structure))


@dataclass(frozen=True)
class _Parameters:
    """Those of `forward`."""

    names: list[str]
    defaults: dict[str, object]
    floats: set[str]

    @staticmethod
    def of(module: Any) -> "_Parameters":
        listed = module.forward.schema.arguments[1:]
        defaults = {x.name: x.default_value for x in listed if x.has_default_value()}
        floats = {x.name for x in listed if isinstance(x.type, torch.FloatType)}
        return _Parameters([x.name for x in listed], defaults, floats)

    def bind(self, positional: Sequence[object], named: Mapping[str, object]) -> dict[str, object]:
        given = dict(zip(self.names, positional, strict=False))
        bound = {**self.defaults, **given, **named}
        if len(positional) > len(given) or given.keys() & named or bound.keys() != {*self.names}:
            found = ", ".join([f"{len(positional)} by position", *named])
            raise InputError(f"the script takes ({', '.join(self.names)}), but is given {found}")
        bound |= {n: float(x) for n, x in bound.items() if n in self.floats and isinstance(x, int)}
        return {name: bound[name] for name in self.names}

    def examples(self, examples: object) -> dict[str, object]:
        if examples is None and self.defaults.keys() != {*self.names}:
            raise Error(
                "TorchScript does not hold the shapes of inputs: "
                f"call tenon.compile with example_inputs=({', '.join(self.names)},)"
            )
        if isinstance(examples, Mapping | None):
            return self.bind((), examples or {})
        return self.bind(examples if isinstance(examples, tuple | list) else (examples,), {})


@dataclass(frozen=True)
class _Calling:
    parameters: _Parameters
    # The exporter drops the inputs that a script does not read.
    used: set[str]
    structure: Any

    def flatten(
        self, positional: Sequence[object], named: Mapping[str, object]
    ) -> Mapping[str, object]:
        return {
            name: to_array(_as_tensor(value)) if isinstance(value, _TENSORS) else value
            for name, value in _leaves(self.parameters.bind(positional, named))
            if name in self.used
        }

    def nest(self, outputs: Sequence[Result]) -> object:
        return self.structure.unflatten(pytree.tree_map(to_tensor, outputs))


# A Python number is an input of rank 0.
_TENSORS = torch.Tensor | int | float


def _as_tensor(value: Any) -> Any:
    return torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def _leaves(arguments: Mapping[str, object]) -> Iterator[tuple[str, Any]]:
    """Item 1 of the tuple `state` is `state_1`."""
    for name, value in arguments.items():
        if isinstance(value, tuple):
            yield from _leaves({f"{name}_{n}": item for n, item in enumerate(value)})
        else:
            yield name, value


def _tensors(arguments: Mapping[str, object]) -> list[tuple[str, Any]]:
    leaves = list(_leaves(arguments))
    if others := [
        f"{n!r} is a {type(x).__name__}" for n, x in leaves if not isinstance(x, _TENSORS)
    ]:
        raise UnsupportedError(
            "PyTorch's older ONNX exporter takes tensors, numbers and tuples of them, "
            f"but input {', '.join(others)}"
        )
    if len(dict(leaves)) < len(leaves):
        raise UnsupportedError(f"two inputs would share a name: {[name for name, _ in leaves]}")
    return leaves


def _load(path: Path) -> Any:
    with open_for_reading(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                members = {name.partition("/")[2] for name in archive.namelist()}
        except zipfile.BadZipFile:
            members = set()
        if "constants.pkl" not in members:
            raise ModelError(
                "it is not TorchScript. If torch.save wrote it, it holds pickled objects, which "
                "Tenon does not load: load it yourself, and give the module to tenon.compile"
            )
        file.seek(0)
        try:
            return _serialization.load(file, map_location="cpu")
        except Exception as error:
            raise ModelError(f"PyTorch cannot load it: {_reason(error)}") from None


def _symbolic_axes(arguments: Mapping[str, object], shapes: Any) -> dict[str, dict[int, str]]:
    """`torch.export`'s `dynamic_shapes`, as the exporter's `dynamic_axes`."""
    if shapes is None:
        return {}
    if isinstance(shapes, tuple | list) and len(shapes) <= len(arguments):
        shapes = dict(zip(arguments, shapes, strict=False))
    if not isinstance(shapes, Mapping) or not shapes.keys() <= arguments.keys():
        raise Error(f"dynamic_shapes must match the inputs ({', '.join(arguments)}): {shapes!r}")
    axes: dict[str, dict[int, str]] = {}
    for name, shape in shapes.items():
        value: Any = arguments[name]
        if isinstance(value, tuple):
            axes |= _symbolic_axes({f"{name}_{n}": item for n, item in enumerate(value)}, shape)
        elif shape is not None:
            sizes = dict(enumerate(shape)) if isinstance(shape, tuple | list) else shape
            rank = _as_tensor(value).ndim
            if not isinstance(sizes, Mapping) or any(axis not in range(rank) for axis in sizes):
                raise Error(f"dynamic_shapes has {shape!r} for {name!r}, whose rank is {rank}")
            axes[name] = {
                axis: size if isinstance(size, str) else getattr(size, "__name__", f"{name}_{axis}")
                for axis, size in sizes.items()
                if not isinstance(size, int | None) and size != torch.export.Dim.STATIC
            }
    return axes


def _trial_run(module: Any, arguments: Mapping[str, object]) -> object:
    """Refuses a script with effects, which the exporter would silently drop."""
    copies = pytree.tree_map_only(torch.Tensor, torch.clone, dict(arguments))
    watched = {**module.state_dict(keep_vars=True), **dict(_leaves(copies))}
    versions = {n: x._version for n, x in watched.items() if isinstance(x, torch.Tensor)}
    try:
        results = module(*copies.values())
    except Exception as error:
        raise InputError(f"the script fails on example_inputs: {_reason(error)}") from None
    written = [name for name, version in versions.items() if watched[name]._version != version]
    graph = module.inlined_graph
    written += [node.s("name") for node in graph.findAllNodes("prim::SetAttr")]
    if written:
        listing = ", ".join(map(repr, dict.fromkeys(written)))
        raise UnsupportedError(f"the script writes to {listing}, but a model only returns values")
    return results


def _refuse_writes_to_views(graph: Any) -> None:
    """The exporter shows a write only to its target, and to what that is a subscript of."""
    # For each value, by its number: itself, what it is a view of, and so on.
    bases: dict[int, list[Any]] = {}
    for node in _nodes(graph):
        schema = None if node.schema() == "(no schema)" else torch._C.parse_schema(node.schema())
        alias = schema.returns[0].alias_info if schema and schema.returns else None
        if not (alias or node.kind() == "prim::ListUnpack") or node.kind() == "aten::append":
            continue
        first = node.inputsAt(0)
        if node.kind() in ("prim::ListUnpack", "aten::__getitem__") and first.unique() not in bases:
            continue
        chain = bases.setdefault(first.unique(), [first])
        if alias and alias.is_write and isinstance(first.type(), torch.TensorType):
            shown = 1 + len([*itertools.takewhile(_is_subscript, chain)])
            for other in bases.values():
                # The pieces of a split do not overlap.
                apart = any(a.node() is b.node() and a is not b for a in chain for b in other[:-1])
                hidden = other[-1] is chain[-1] and other[0] not in chain[:shown] and not apart
                if hidden and _is_read_after(other[0], node):
                    raise UnsupportedError(
                        f"{node.kind()} writes to a tensor that is later read through another "
                        "view, which PyTorch's older ONNX exporter would miss"
                    )
        bases |= {value.unique(): [value, *chain] for value in node.outputs()}


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _is_subscript(value: Any) -> bool:
    """The result of a write in place counts, being all of its target."""
    kind: str = value.node().kind()
    return kind in ("aten::select", "aten::slice") or (kind[-1] == "_" and kind[-2] != "_")


def _is_read_after(value: Any, write: Any) -> bool:
    """A loop's next turn reads again what was made outside it."""
    start = outer = write
    while (outer := outer.owningBlock().owningNode()) is not None:
        if outer.kind() == "prim::Loop" and value.node().isBefore(outer):
            start = next(outer.blocks()).paramNode()
    readers = [use.user for use in value.uses() if use.user.kind() not in _READ_NO_DATA]
    return any(reader.isAfter(start) for reader in readers)


def _results(nested: object) -> tuple[list[object], Any]:
    """The outputs and their structure. A list is one output, since its length may vary."""
    results, structure = pytree.tree_flatten(nested, lambda x: not isinstance(x, tuple))
    items = [item for x in results for item in (x if isinstance(x, list) else [x])]
    if others := sorted({type(x).__name__ for x in items if not isinstance(x, torch.Tensor)}):
        raise UnsupportedError(
            "PyTorch's older ONNX exporter returns tensors, lists of tensors and tuples of those, "
            f"but the result holds: {', '.join(others)}"
        )
    return results, structure


def _export(
    module: Any,
    arguments: tuple[object, ...],
    inputs: list[str],
    outputs: list[str],
    axes: Mapping[str, Mapping[int, str]],
) -> bytes:
    file = io.BytesIO()
    try:
        torch.onnx.export(
            module,
            arguments,
            file,
            dynamo=False,
            opset_version=OPSET,
            input_names=inputs,
            output_names=outputs,
            dynamic_axes=axes,
        )
    except Exception as error:
        reason = _reason(error)
        if isinstance(error, torch.onnx.errors.UnsupportedOperatorError):
            with suppress(Exception):
                _, lacking = exporter.unconvertible_ops(module, arguments, opset_version=OPSET)
                reason = f"it lacks {', '.join(sorted({*lacking}))}" if lacking else reason
        raise UnsupportedError(
            f"PyTorch's older ONNX exporter cannot hold the script: {reason}"
        ) from None
    return file.getvalue()


def _reason(error: Exception) -> str:
    """TorchScript's interpreter puts the reason after a traceback, and all else before a dump."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1 if "TorchScript interpreter" in lines[0] else 0].strip()
