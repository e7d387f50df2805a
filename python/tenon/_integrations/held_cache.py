"""A key/value cache of `transformers` whose tensors stay in a session between steps."""

from collections.abc import Mapping
from typing import Any

from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, EncoderDecoderCache

from tenon._core.errors import UnsupportedError
from tenon._frontends.pytorch.tensors import to_tensor
from tenon._runtime.model import Model
from tenon._runtime.session import Session

# The start of the names of the tensors of a cache that grows, and of one for an encoder's result.
PAST, CROSS = "past", "cross_past"
PARTS = ("keys", "values")


class Held:
    """A session that has the tensors of all of a cache's layers."""

    def __init__(self, model: Model, session: Session, cache: Cache, length: int) -> None:
        self.model, self.session, self.length = model, session, length
        self._layers = [_HeldLayer(self, layer) for layer in cache.layers]
        cache.layers[:] = self._layers

    def release(self) -> None:
        """Copies the tensors to the layers, which are ordinary ones from then on."""
        state = self.session.state
        for number, layer in enumerate(self._layers):
            layer.__class__ = DynamicLayer
            del layer.held
            for part in PARTS:
                setattr(layer, part, to_tensor(state[f"{PAST}_{number}_{part}"]))
        self._layers = []


class _HeldLayer(DynamicLayer):  # type: ignore[misc]
    """Whatever touches its tensors, as beam search does, takes them out of the session."""

    def __init__(self, held: Held, layer: Any) -> None:
        own = {name: x for name, x in vars(layer).items() if name not in PARTS}
        self.__dict__.update(own, held=held)

    def get_seq_length(self) -> int:
        held: Held = self.held
        return held.length

    def __getattr__(self, name: str) -> Any:
        if name not in PARTS:
            raise AttributeError(name)
        self.held.release()
        return getattr(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in PARTS:
            self.held.release()
        object.__setattr__(self, name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        self.held.release()
        return self.__reduce_ex__(protocol)


def parts_of(cache: Cache) -> dict[str, Cache]:
    parts = {PAST: cache}
    if isinstance(cache, EncoderDecoderCache):
        parts = {PAST: cache.self_attention_cache, CROSS: cache.cross_attention_cache}
    for part in parts.values():
        kinds = {type(part), *map(type, part.layers)} - {DynamicCache, DynamicLayer, _HeldLayer}
        if kinds:
            raise UnsupportedError(
                f"a cache with a {kinds.pop().__name__} is not supported; pass use_cache=False, or "
                "use tenon.LanguageModel"
            )
    return parts


def held_by(cache: Cache) -> Held | None:
    layers = parts_of(cache)[PAST].layers
    return vars(layers[0]).get("held") if layers else None


def tensors_of(cache: Cache, *, with_held: bool = True) -> dict[str, Any]:
    """The tensors of the layers that have any, by name."""
    return {
        f"{prefix}_{number}_{part}": getattr(layer, part)
        for prefix, own in parts_of(cache).items()
        for number, layer in enumerate(own.layers)
        if layer.get_seq_length() > 0 and (with_held or not isinstance(layer, _HeldLayer))
        for part in PARTS
    }


def empty_cache(has_cross: bool) -> Cache:
    return EncoderDecoderCache(DynamicCache(), DynamicCache()) if has_cross else DynamicCache()


def fill(cache: Cache, tensors: Mapping[str, Any]) -> Cache:
    """Gives the cache's layers those of `tensors` that have their names."""
    for prefix, own in parts_of(cache).items():
        for name, keys in tensors.items():
            if name.startswith(f"{prefix}_") and name.endswith("_keys"):
                number = int(name.split("_")[-2])
                own.layers += [DynamicLayer() for _ in range(len(own.layers), number + 1)]
                layer, values = own.layers[number], tensors[f"{prefix}_{number}_values"]
                layer.lazy_initialization(keys, values)
                layer.keys, layer.values = keys, values
                if prefix == CROSS:
                    cache.is_updated[number] = True
    return cache
