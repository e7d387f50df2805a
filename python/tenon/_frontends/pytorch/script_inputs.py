"""The arguments that a script is exported with: the user's examples, or synthetic ones."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tenon._core.errors import Error, InputError
from tenon._frontends.pytorch import calling
from tenon._frontends.translation import Tracing
from tenon._runtime.signature import Shapes

# The values that a symbolic size takes in trial runs: one for a first axis, and several to try for
# the others. Some scripts need a size that survives their strides, and some one that fits a table.
TRIAL_BATCH = 2
TRIAL_SIZES = (8, 64, 224)
_NUMBERS = {"int": 1, "float": 1.0, "bool": False}
# Operators whose second operand holds indices.
_LOOK_UPS = ("aten::embedding", "aten::embedding_bag")


def defaults_of(module: Any) -> dict[str, object]:
    listed = module.forward.schema.arguments[1:]
    return {each.name: each.default_value for each in listed if each.has_default_value()}


def candidates(module: Any, tracing: Tracing) -> Iterator[dict[str, object]]:
    """Arguments by name, in the order of `forward`'s, to try until the script accepts one set."""
    if tracing.example_inputs is not None:
        yield _bound(module, tracing.example_inputs)
        return
    is_open = any(isinstance(size, str) for shape in tracing.shapes.values() for size in shape)
    for size in TRIAL_SIZES if is_open else TRIAL_SIZES[:1]:
        yield _synthetic_arguments(module, tracing.shapes, size)


def _bound(module: Any, examples: object) -> dict[str, object]:
    types = {each.name: each.type for each in module.forward.schema.arguments[1:]}
    given = calling.by_name(list(types), *calling.split_examples(examples))
    bound = defaults_of(module) | given
    if bound.keys() != types.keys():
        raise InputError(f"the script takes ({', '.join(types)}), not ({', '.join(given)})")
    bound |= {n: float(x) for n, x in bound.items() if str(types[n]) == "float" and type(x) is int}
    return {name: bound[name] for name in types}


def _synthetic_arguments(module: Any, shapes: Shapes, open_size: int) -> dict[str, object]:
    batches = {shape[0] for shape in shapes.values() if shape}
    generator = torch.Generator().manual_seed(0)
    defaults = defaults_of(module)
    names: list[str] = []
    missing: list[str] = []

    def is_given(name: str) -> bool:
        return any(re.fullmatch(rf"{name}(_\d+)*", each) for each in shapes)

    def make(name: str, kind: Any, dtype: torch.dtype) -> object:
        if isinstance(kind, torch.TupleType):
            return tuple(make(f"{name}_{n}", item, dtype) for n, item in enumerate(kind.elements()))
        if isinstance(kind, torch.OptionalType):
            return make(name, kind.getElementType(), dtype) if is_given(name) else None
        if str(kind) in _NUMBERS:
            names.append(name)
            return _NUMBERS[str(kind)]
        if not isinstance(kind, torch.TensorType):
            raise Error(f"input {name!r} is a {kind}, so the script needs example_inputs")
        names.append(name)
        # A trace records its inputs.
        traced = kind.sizes()
        if (shape := shapes.get(name, traced)) is None:
            missing.append(name)
            return None
        if traced is None or len(traced) != len(shape):
            traced = [TRIAL_BATCH if size in batches else open_size for size in shape]
        sizes = [n if isinstance(n, int) else trial for n, trial in zip(shape, traced, strict=True)]
        try:
            return torch.rand(sizes, generator=generator).to(kind.dtype() or dtype)
        except RuntimeError:
            raise InputError(f"input {name!r} cannot have shape {list(shape)}") from None

    parameters = [each.name for each in module.forward.schema.arguments[1:]]
    # The values live only as long as their graph.
    graph = module.inlined_graph
    arguments = {}
    for name, value in zip(parameters, [*graph.inputs()][1:], strict=True):
        if name in defaults and not is_given(name):
            arguments[name] = defaults[name]
        else:
            arguments[name] = make(name, value.type(), _likely_dtype(module, value))
    if unknown := shapes.keys() - {*names}:
        listing = ", ".join(map(repr, names)) or "none"
        raise InputError(f"there is no input {min(unknown)!r} (the script takes {listing})")
    if missing:
        raise Error(
            f"the script does not hold the shape of {', '.join(map(repr, missing))}: give "
            f"--shape {missing[0]}=SIZES, or in Python shapes or example_inputs"
        )
    return arguments


def _likely_dtype(module: Any, value: Any) -> torch.dtype:
    if any(use.user.kind() in _LOOK_UPS and use.offset == 1 for use in value.uses()):
        return torch.int64
    dtypes = {each.dtype for each in module.parameters() if each.is_floating_point()}
    return dtypes.pop() if len(dtypes) == 1 else torch.float32


def symbolic_axes(
    arguments: Mapping[str, object], names: Sequence[str], tracing: Tracing
) -> dict[str, dict[int, str]]:
    """The exporter's `dynamic_axes`. `names` are those of the arguments' leaves."""
    shapes: Any = tracing.dynamic_shapes or {}
    if isinstance(shapes, tuple | list) and len(shapes) <= len(arguments):
        shapes = dict(zip(arguments, shapes, strict=False))
    if not isinstance(shapes, Mapping) or not shapes.keys() <= arguments.keys():
        raise Error(f"dynamic_shapes must match the inputs ({', '.join(arguments)}): {shapes!r}")
    pairs = [pair for name, x in arguments.items() for pair in _paired(x, shapes.get(name))]
    axes: dict[str, dict[int, str]] = {}
    for name, (value, shape) in zip(names, pairs, strict=True):
        sizes = dict(enumerate(shape)) if isinstance(shape, tuple | list) else shape or {}
        rank = getattr(value, "ndim", 0)
        if not isinstance(sizes, Mapping) or any(axis not in range(rank) for axis in sizes):
            raise Error(f"dynamic_shapes has {shape!r} for {name!r}, whose rank is {rank}")
        named = enumerate(tracing.shapes.get(name, ())[:rank])
        sizes = {**sizes, **{axis: size for axis, size in named if isinstance(size, str)}}
        axes[name] = {
            axis: size if isinstance(size, str) else getattr(size, "__name__", f"{name}_{axis}")
            for axis, size in sizes.items()
            if not isinstance(size, int | None) and size != torch.export.Dim.STATIC
        }
    return {name: sizes for name, sizes in axes.items() if sizes}


def _paired(value: Any, shape: Any) -> Iterator[tuple[object, Any]]:
    """Each leaf of an argument, with its part of `dynamic_shapes`."""
    if shape is None or not isinstance(value, tuple | list | dict):
        yield from ((leaf, shape) for leaf in pytree.tree_leaves(value))
        return
    items, parts = (
        dict(enumerate(x)) if isinstance(x, tuple | list) else x for x in (value, shape)
    )
    if not isinstance(parts, Mapping) or not parts.keys() <= items.keys():
        raise Error(f"dynamic_shapes is not nested as the inputs are: {shape!r}")
    for key, item in items.items():
        yield from _paired(item, parts.get(key))
