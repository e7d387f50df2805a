"""Turns what the user names as a model into a module."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tenon import _compiler, _frontends
from tenon._core.arrays import to_raw
from tenon._core.errors import Error, InputError, ModelError, error_context
from tenon._core.files import temporary_folder
from tenon._core.model_files import is_checkpoint
from tenon._driver.grad import Gradient
from tenon._driver.options import Options
from tenon._frontends.translation import Tracing
from tenon._runtime.calling import Calling
from tenon._runtime.signature import Shapes
from tenon.ir import _module as text
from tenon.te._function import Function, definer


class Source:
    """Anything that `tenon.compile` takes."""

    def __init__(self, source: object, options: Options) -> None:
        self._options = options
        operators = options.operators or {}
        if not isinstance(operators, Mapping) or not all(
            isinstance(k, str) and callable(x) for k, x in operators.items()
        ):
            raise Error("operators must be a dict from names of operators to functions")
        self._definers = {name: definer(each) for name, each in operators.items()}
        # These two are known once the source is read.
        self.calling: Calling | None = None
        self.state: dict[str, str] = {}
        self._gradients: list[Gradient] = []
        while isinstance(source, Gradient):
            self._gradients.insert(0, source)
            source = source.source
        self._source = source
        self.path = Path(source) if isinstance(source, str | os.PathLike) else None
        if "\0" in str(self):
            raise ModelError(f"{str(self)!r} is not the name of a file")

    def __str__(self) -> str:
        return str(self.path or "the model")

    def read(self, settings: _compiler.Settings) -> _compiler.Module:
        with error_context(self, ModelError):
            module = self._import(settings)
            for gradient in self._gradients:
                module = _compiler.differentiate(
                    module, gradient.inputs, gradient.output, gradient.entry
                )
        return module

    def _import(self, settings: _compiler.Settings) -> _compiler.Module:
        source, options = self._source, self._options
        tracing = Tracing(
            options.example_inputs, options.dynamic_shapes, options.sizes(), bool(self._gradients)
        )
        if front_end := _frontends.front_end_of(source):
            return self._translate(front_end, tracing, settings)
        tracing.require_none()
        if self.path is not None:
            return _compiler.read_model(os.fsencode(self.path), settings, self._definers)
        if isinstance(source, Function):
            return source._read(settings)
        if isinstance(source, text.Module):
            return source._program.elaborate(settings)
        if isinstance(source, bytes | bytearray | memoryview):
            return _compiler.import_onnx(bytes(source), settings, self._definers, {})
        if serialize := getattr(source, "SerializeToString", None):
            return _compiler.import_onnx(serialize(), settings, self._definers, {})
        kinds = "an onnx.ModelProto, an ir.Module, a te.Function, or a framework's model"
        raise ModelError(f"expected a path, {kinds}, not a {type(source).__name__}")

    def _translate(
        self, front_end: str, tracing: Tracing, settings: _compiler.Settings
    ) -> _compiler.Module:
        try:
            with self._with_lower_case_suffix() as source:
                translation = _frontends.translate(front_end, source, tracing)
        except ModelError:
            if self.path and (cause := _compiler.wrong_file(os.fsencode(self.path))):
                raise ModelError(cause) from None
            raise
        _keep_traced_sizes(translation.traced, tracing.shapes)
        # Bound inputs and gradients change what the model takes and gives.
        bound = self._options.constants or {}
        self.calling = None if bound or self._gradients else translation.calling
        self.state = {old: new for old, new in translation.state.items() if old not in bound}
        weights = {name: to_raw(array) for name, array in translation.weights.items()}
        return _compiler.import_onnx(translation.graph, settings, {}, weights)

    @contextmanager
    def _with_lower_case_suffix(self) -> Iterator[object]:
        """Gives the source as a front end takes it. Keras knows no suffix in upper case."""
        if is_checkpoint(self._source):
            yield self._source
            return
        if self.path is None or self.path.suffix.islower():
            yield self.path or self._source
            return
        with temporary_folder() as folder:
            link = folder / f"model{self.path.suffix.lower()}"
            link.symlink_to(self.path.absolute())
            yield link


def _keep_traced_sizes(traced: Shapes, shapes: Shapes) -> None:
    for name, shape in shapes.items():
        for axis, (had, given) in enumerate(zip(traced.get(name, ()), shape, strict=False)):
            if isinstance(had, int) and isinstance(given, str):
                raise InputError(
                    f"axis {axis} of input {name!r} cannot be {given!r}, since tracing fixed it at "
                    f"{had}: export the module with dynamic_shapes"
                )
