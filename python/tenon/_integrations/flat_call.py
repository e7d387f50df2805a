"""The arguments and results of a model of `transformers`, as named tensors and the rest."""

import pkgutil
from collections.abc import Mapping
from typing import Any, TypeAlias

import torch
from transformers.cache_utils import Cache, EncoderDecoderCache
from transformers.utils import ModelOutput

from tenon._core.errors import UnsupportedError
from tenon._integrations import held_cache

# A value without its tensors, in JSON's types: a kind, and what that kind needs.
Form: TypeAlias = list[Any]


def flatten(value: object, name: str, tensors: dict[str, Any], *, with_held: bool = True) -> Form:
    """Adds the value's tensors to `tensors`."""

    def part(each: object, own: str) -> Form:
        return flatten(each, own, tensors, with_held=with_held)

    if isinstance(value, torch.Tensor):
        tensors[name] = value
        return ["tensor", name]
    if isinstance(value, Cache):
        tensors |= held_cache.tensors_of(value, with_held=with_held)
        return ["cache", isinstance(value, EncoderDecoderCache)]
    if isinstance(value, Mapping):
        fields = {key: part(x, f"{name}_{key}" if name else key) for key, x in value.items()}
        kind = type(value) if isinstance(value, ModelOutput) else dict
        return ["fields", f"{kind.__module__}:{kind.__qualname__}", fields]
    if isinstance(value, list | tuple):
        kind_name = "list" if isinstance(value, list) else "tuple"
        return [kind_name, [part(x, f"{name or 'output'}_{i}") for i, x in enumerate(value)]]
    if value is None or isinstance(value, bool | int | float | str):
        return ["constant", value]
    raise UnsupportedError(f"{name!r} is a {type(value).__name__}, which cannot be compiled")


def restore(form: Form, tensors: Mapping[str, Any], cache: Cache | None = None) -> Any:
    """The reverse of `flatten`. A cache's tensors go into `cache`, or else into a new one."""
    match form:
        case ["tensor", name]:
            return tensors[name]
        case ["cache", has_cross]:
            own = held_cache.empty_cache(has_cross) if cache is None else cache
            return held_cache.fill(own, tensors)
        case ["fields", kind, fields]:
            values = {key: restore(x, tensors, cache) for key, x in fields.items()}
            return pkgutil.resolve_name(kind)(**values)
        case ["list" | "tuple" as kind, parts]:
            items = [restore(x, tensors, cache) for x in parts]
            return items if kind == "list" else tuple(items)
    return form[1]
