"""Runs an ONNX model that may compile only for particular inputs."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import TypeAlias

from tenon._core.arrays import Array, as_array
from tenon._core.errors import InputError, ModelError, Remedy, UnsupportedError
from tenon._runtime.model import Model
from tenon._runtime.signature import ANY_SIZE, Shapes
from tenon._runtime.values import Result

MOST_MODELS = 32

# Takes the keywords `shapes` and `constants` of `tenon.compile`.
Compile: TypeAlias = Callable[[Shapes, Mapping[str, Array]], Model]


@dataclass(frozen=True)
class Declared:
    """An input or output, as `_compiler.onnx_interface` describes it."""

    name: str
    dtype: str
    # A size that has no name is an empty string.
    shape: Sequence[int | str] | None
    is_sequence: bool
    is_optional: bool
    key_dtype: str | None

    @property
    def is_tensor(self) -> bool:
        return not (self.is_sequence or self.is_optional or self.key_dtype)


class AdaptiveModel:
    """Learns from the compiler's refusals what it must know of the inputs, and fixes only that.

    Args:
        inputs: Those that a run must give.
        defaults: Inputs that have an initializer, which a run may override.
    """

    def __init__(
        self, inputs: Sequence[Declared], defaults: Sequence[Declared], compile: Compile
    ) -> None:
        self._tensors = {each.name: each for each in (*inputs, *defaults) if each.is_tensor}
        self._defaults = frozenset(each.name for each in defaults)
        self._compile = compile
        self._fixed_values: frozenset[str] = frozenset()
        self._fixes_shapes = False
        # The names of sizes that runs have shown not to be one size.
        self._unshared: frozenset[int | str] = frozenset()
        self._lock = threading.RLock()
        self._models: OrderedDict[Hashable, Model] = OrderedDict()
        # The model for all runs that override nothing, if there is one.
        self.general: Model | None = None
        if all(each.shape is not None for each in inputs if each.is_tensor):
            self.general = self._general_model()

    def run(self, values: Mapping[str, object]) -> list[Result]:
        model, exact = self.general, False
        if model is None or not self._defaults.isdisjoint(values):
            model = self._model_for(values, exact)
        while True:
            try:
                return model.run(self._not_fixed(model, values))
            except InputError as error:
                # A model names this keyword when a run breaks what it assumed of symbolic sizes.
                needs_shapes = "shapes=" in str(error) and not exact
                exact |= needs_shapes
                if not needs_shapes and not self._unshare(values):
                    raise
                failed, model = model, self._model_for(values, exact)
                if model is failed:
                    raise

    def _not_fixed(self, model: Model, values: Mapping[str, object]) -> Mapping[str, object]:
        if not self._fixed_values:
            return values
        bound = self._fixed_values - {info.name for info in model.inputs}
        return {name: x for name, x in values.items() if name not in bound}

    def _general_model(self) -> Model | None:
        try:
            return self._compiled({}, exact=False)
        except UnsupportedError as refusal:
            if self._learn(refusal._remedy, self._tensors.keys() - self._defaults):
                return None
            raise
        except ModelError:
            # Sizes that only share a name may make the model seem invalid.
            names = [n for each in self._tensors.values() for n in each.shape or () if n]
            repeated = frozenset(n for n in names if isinstance(n, str) and names.count(n) > 1)
            if repeated <= self._unshared:
                raise
            self._unshared = repeated
            return self._general_model()

    def _model_for(self, values: Mapping[str, object], exact: bool) -> Model:
        with self._lock:
            while True:
                try:
                    return self._compiled(values, exact or self._fixes_shapes)
                except UnsupportedError as refusal:
                    if not self._learn(refusal._remedy, values.keys()):
                        raise

    def _compiled(self, values: Mapping[str, object], exact: bool) -> Model:
        arrays = self._arrays(values)
        constants = {n: x for n, x in arrays.items() if n in self._fixed_values}
        shapes: dict[str, Sequence[int | str]] = {}
        for name, declared in self._tensors.items():
            if name in constants or (name in self._defaults and name not in arrays):
                continue
            if exact and name in arrays:
                shapes[name] = arrays[name].shape
            elif declared.shape is None and name in arrays:
                shapes[name] = (ANY_SIZE,) * arrays[name].ndim
            elif declared.shape is not None and (self._unshared or name in self._defaults):
                shapes[name] = tuple(ANY_SIZE if n in self._unshared else n for n in declared.shape)
        key = (*shapes.items(), *((n, x.dtype, x.shape, x.tobytes()) for n, x in constants.items()))
        if key not in self._models:
            self._models[key] = self._compile(shapes, constants)
            if len(self._models) > MOST_MODELS:
                self._models.popitem(last=False)
        self._models.move_to_end(key)
        return self._models[key]

    def _arrays(self, values: Mapping[str, object]) -> dict[str, Array]:
        return {name: as_array(name, values[name]) for name in self._tensors if name in values}

    def _learn(self, remedy: Remedy, given: Set[str]) -> bool:
        """Fixes more of the inputs if that may cure the refusal, and says whether it has."""
        if more := (given & {*remedy.constant_values}) - self._fixed_values:
            self._fixed_values = self._fixed_values.union(more)
            return True
        if remedy.fix_shapes and self._tensors and not self._fixes_shapes:
            self._fixes_shapes = True
            return True
        return False

    def _unshare(self, values: Mapping[str, object]) -> bool:
        """Tells apart the sizes that have one name but differ here, and says whether any do."""
        sizes: dict[int | str, set[int]] = defaultdict(set)
        for name, array in self._arrays(values).items():
            for declared, size in zip(self._tensors[name].shape or (), array.shape, strict=False):
                sizes[declared].add(size)
        names = {n for n, own in sizes.items() if n and isinstance(n, str) and len(own) > 1}
        with self._lock:
            if names - self._unshared:
                self._unshared |= names
                self.general = self.general and self._general_model()
        return bool(names)
