"""Turns what the user names as a model into a module."""

import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tenon import _compiler, _frontends
from tenon._core.arrays import as_array, to_raw
from tenon._core.errors import Error, InputError, ModelError, concerning
from tenon._core.files import open_for_reading, temporary_folder
from tenon._core.formats import naming_formats
from tenon._core.model_files import LANGUAGE, ONNX, is_text, reader_of
from tenon._driver.grad import Gradient
from tenon._frontends.translation import Tracing
from tenon._runtime.calling import Calling
from tenon._runtime.signature import Shapes
from tenon.ir import _module as text
from tenon.te._function import Function, Operator, definer


class Source:
    """Anything that `tenon.compile` takes."""

    def __init__(
        self,
        source: object,
        tracing: Tracing | None = None,
        operators: Mapping[str, Operator] | None = None,
    ) -> None:
        operators = operators or {}
        if not isinstance(operators, Mapping) or not all(
            isinstance(k, str) and callable(x) for k, x in operators.items()
        ):
            raise Error("operators must be a dict from names of operators to functions")
        self._definers = {name: definer(each) for name, each in operators.items()}
        self._tracing = tracing or Tracing()
        # Known once the source is read.
        self.calling: Calling | None = None
        self.state: dict[str, str] = {}
        self._gradients: list[Gradient] = []
        while isinstance(source, Gradient):
            self._gradients.insert(0, source)
            source = source.source
        self._source = source
        self._path = Path(source) if isinstance(source, str | os.PathLike) else None

    def __str__(self) -> str:
        return str(self._path or "the model")

    @property
    def path(self) -> Path | None:
        return self._path

    def default_name(self) -> str:
        """The file's stem, made into an identifier."""
        return _compiler.default_name(os.fsencode(self._path.stem if self._path else "model"))

    def read(self, shapes: Shapes, constants: Mapping[str, object]) -> _compiler.Module:
        if not isinstance(shapes, Mapping) or not isinstance(constants, Mapping):
            raise InputError("shapes and constants must be dicts, by the names of inputs")
        module = self._import(shapes, constants)
        with concerning(self):
            for gradient in self._gradients:
                module = _compiler.differentiate(
                    module, gradient.inputs, gradient.output, gradient.entry
                )
        return module

    @contextmanager
    def _named(self) -> Iterator[object]:
        """The source as a front end takes it. Keras, for one, knows no suffix in upper case."""
        path = self._path
        if path is None or path.suffix.islower() or reader_of(path) in (LANGUAGE, ONNX):
            yield path or self._source
            return
        with temporary_folder() as folder:
            link = folder / f"model{path.suffix.lower()}"
            link.symlink_to(path.absolute())
            yield link

    def _import(self, shapes: Shapes, constants: Mapping[str, object]) -> _compiler.Module:
        sizes = {name: _dimensions(name, shape) for name, shape in shapes.items()}
        bound = {name: to_raw(as_array(name, value)) for name, value in constants.items()}
        with concerning(self, ModelError), naming_formats(self._path), self._named() as source:
            if front_end := _frontends.front_end_of(source):
                tracing = replace(self._tracing, shapes=sizes, for_gradient=bool(self._gradients))
                translation = _frontends.translate(front_end, source, tracing)
                _keep_traced_sizes(translation.traced, sizes)
                # Bound inputs and gradients change what the model takes and gives.
                self.calling = None if bound or self._gradients else translation.calling
                self.state = {
                    old: new for old, new in translation.state.items() if old not in bound
                }
                weights = {name: to_raw(array) for name, array in translation.weights.items()}
                return _compiler.import_onnx(translation.graph, None, sizes, bound, weights)
            self._tracing.require_none()
            if isinstance(self._source, Function):
                return self._source._read(sizes, bound)
            if isinstance(self._source, text.Module):
                return self._source._program.elaborate(sizes, bound)
            if self._path is not None and is_text(self._path):
                return text.read(self._path)._program.elaborate(sizes, bound)
            if self._path is not None:
                with open_for_reading(self._path) as file:
                    path = os.fsencode(self._path)
                    return _compiler.import_onnx(
                        file.fileno(), path, sizes, bound, {}, self._definers
                    )
            serialize = getattr(self._source, "SerializeToString", None)
            if serialize is None:
                kind = type(self._source).__name__
                kinds = "an onnx.ModelProto, an ir.Module, a te.Function, or a framework's model"
                raise ModelError(f"expected a path, {kinds}, not a {kind}")
            return _compiler.import_onnx(serialize(), None, sizes, bound, {}, self._definers)


def _keep_traced_sizes(traced: Shapes, shapes: Shapes) -> None:
    for name, shape in shapes.items():
        for axis, (had, given) in enumerate(zip(traced.get(name, ()), shape, strict=False)):
            if isinstance(had, int) and isinstance(given, str):
                raise InputError(
                    f"axis {axis} of input {name!r} cannot be {given!r}, since tracing fixed it at "
                    f"{had}: export the module with dynamic_shapes"
                )


def _dimensions(name: str, shape: Sequence[int | str]) -> list[int | str]:
    try:
        sizes = [size if isinstance(size, str) else operator.index(size) for size in shape]
    except TypeError:
        raise InputError(f"the shape of {name!r} must list integers and names: {shape!r}") from None
    if any(isinstance(size, int) and abs(size) >= 2**63 for size in sizes):
        raise InputError(f"the shape of {name!r} is too large: {shape!r}")
    return sizes
