"""Nested arguments and results, and the flat names that they have in a model."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils._pytree import TreeSpec

from tenon._core.cuda_tensors import is_on_cuda
from tenon._core.errors import InputError, UnsupportedError
from tenon._frontends.pytorch.tensors import COMPLEX, as_stored, to_array, to_tensor
from tenon._runtime.values import Result


@dataclass(frozen=True)
class Leaf:
    """One flat argument or result. A constant was fixed at export. A sequence lists tensors."""

    name: str
    kind: Literal["tensor", "complex", "number", "sequence", "constant"]
    example: object = None


@dataclass(frozen=True)
class NestedCalling:
    arguments: Mapping[str, TreeSpec]
    # The names that positional arguments take, in order.
    positions: Sequence[str]
    inputs: Sequence[Leaf]
    results: TreeSpec
    outputs: Sequence[Leaf]
    defaults: Mapping[str, object] = field(default_factory=dict)

    def flatten(
        self, positional: Sequence[object], named: Mapping[str, object]
    ) -> Mapping[str, object]:
        flat: dict[str, object] = {}
        for leaf, value in zip(self.inputs, self._leaves(positional, named), strict=True):
            if leaf.kind == "number" and isinstance(leaf.example, float) and type(value) is int:
                flat[leaf.name] = float(value)
            elif leaf.kind == "complex":
                if not (isinstance(value, torch.Tensor) and value.dtype in COMPLEX):
                    raise InputError(f"argument {leaf.name!r} must be a complex tensor")
                flat[leaf.name] = _as_input(leaf.name, as_stored(value))
            elif leaf.kind != "constant":
                flat[leaf.name] = _as_input(leaf.name, value)
            elif repr(value) != repr(leaf.example):
                expected = f"{leaf.example!r}, which the model was exported with"
                raise InputError(f"argument {leaf.name!r} must be {expected}, not {value!r}")
        return flat

    def _leaves(self, positional: Sequence[object], named: Mapping[str, object]) -> list[object]:
        given = {**self.defaults, **by_name(self.positions, positional, named)}
        if given.keys() != self.arguments.keys():
            listings = f"({', '.join(self.arguments)}), not ({', '.join(given)})"
            raise InputError(f"the model was exported with the arguments {listings}")
        leaves = []
        for name, spec in self.arguments.items():
            try:
                leaves += spec.flatten_up_to(given[name])
            except ValueError as error:
                raise InputError(f"argument {name!r} is not nested as exported: {error}") from None
        return leaves

    def nest(self, outputs: Sequence[Result]) -> object:
        rest = iter(outputs)
        leaves = [
            leaf.example if leaf.kind == "constant" else _as_result(leaf, next(rest))
            for leaf in self.outputs
        ]
        return self.results.unflatten(leaves)


def by_name(
    positions: Sequence[str], positional: Sequence[object], named: Mapping[str, object]
) -> dict[str, object]:
    if len(positional) > len(positions):
        counts = f"{len(positions)} positional arguments, not {len(positional)}"
        raise InputError(f"the model takes {counts}")
    given = dict(zip(positions, positional, strict=False))
    if twice := given.keys() & named.keys():
        raise InputError(f"argument {min(twice)!r} is given twice")
    return {**given, **named}


def split_examples(examples: object) -> tuple[tuple[object, ...], dict[str, object]]:
    """`example_inputs`, as positional and named arguments."""
    if isinstance(examples, Mapping):
        return (), dict(examples)
    return tuple(examples) if isinstance(examples, tuple | list) else (examples,), {}


def _as_result(leaf: Leaf, output: Any) -> object:
    if leaf.kind == "sequence":
        return [to_tensor(array) for array in output]
    tensor = torch.from_dlpack(output) if is_on_cuda(output) else to_tensor(np.asarray(output))
    if leaf.kind == "complex":
        return torch.view_as_complex(tensor)
    return tensor if leaf.kind == "tensor" else tensor.item()


def _as_input(name: str, value: Any) -> object:
    if isinstance(value, torch.Tensor) and value.is_cuda:
        return value.detach().resolve_neg().contiguous()
    try:
        return to_array(value) if isinstance(value, torch.Tensor) else value
    except (RuntimeError, TypeError, UnsupportedError) as error:
        raise InputError(f"input {name!r} cannot be read as an array: {error}") from None


def arguments_of(program: ExportedProgram) -> dict[str, TreeSpec]:
    positional, named = program.call_spec.in_spec.children()
    count = positional.num_children
    names = program.module_call_graph[0].signature.forward_arg_names or []
    if len(names) < count:
        names = [f"input_{index}" for index in range(count)]
    specs = [*positional.children(), *named.children()]
    return dict(zip([*names[:count], *named.context], specs, strict=True))


def positions_of(program: ExportedProgram, forward: Callable[..., object] | None) -> list[str]:
    """The names of positional arguments. Without `forward`, keywords have no known position."""
    count = program.call_spec.in_spec.child(0).num_children
    parameters = inspect.signature(forward).parameters.values() if forward else ()
    declared = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [*[*arguments_of(program)][:count], *declared[count:]]


def paths_in(spec: TreeSpec) -> Iterator[tuple[object, ...]]:
    """The keys, fields or positions that lead to each leaf."""
    if spec.is_leaf():
        yield ()
        return
    keys = getattr(spec.context, "_fields", spec.context)
    if isinstance(keys, list) and keys and isinstance(keys[0], list):
        # A dataclass lists the fields that it has, and then those that are None.
        keys = keys[0]
    if not isinstance(keys, list | tuple) or len(keys) != spec.num_children:
        keys = range(spec.num_children)
    for key, child in zip(keys, spec.children(), strict=True):
        yield from ((key, *path) for path in paths_in(child))


def paths_of_arguments(arguments: Mapping[str, TreeSpec]) -> Iterator[tuple[object, ...]]:
    return ((name, *path) for name, spec in arguments.items() for path in paths_in(spec))


def result_name(path: Sequence[object], taken: set[str]) -> str:
    return flat_name(path if path and isinstance(path[0], str) else ("output", *path), taken)


def flat_name(path: Sequence[object], taken: set[str]) -> str:
    """Makes a unique identifier from `path`, and adds it to `taken`."""
    name = re.sub(r"\W", "_", "_".join(map(str, path))) or "_"
    while name in taken:
        name += "_"
    taken.add(name)
    return name
