"""`InferenceSession`."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tenon._core.arrays import Array, dtype_named
from tenon._core.errors import Error, InputError, InternalError, ModelError, UnsupportedError
from tenon._driver.adaptive import AdaptiveModel, Declared
from tenon._runtime.model import Model
from tenon._runtime.signature import Shapes
from tenon.onnxruntime._binding import IOBinding
from tenon.onnxruntime._file import OnnxFile
from tenon.onnxruntime._options import RunOptions, SessionOptions
from tenon.onnxruntime._values import OrtValue, type_name
from tenon.onnxruntime.capi import onnxruntime_pybind11_state as errors

CPU = "CPUExecutionProvider"


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    # A symbolic size is its name, or None if it has none.
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    description: str
    domain: str
    graph_description: str
    graph_name: str
    producer_name: str
    version: int


class InferenceSession:
    """Compiles the model, or takes it from the cache. Many threads may run one session."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **keywords: Any,
    ) -> None:
        self.set_providers(providers, provider_options)
        self._options = sess_options or SessionOptions()
        try:
            self._open(OnnxFile(path_or_bytes))
        except Error as error:
            raise _translated(error) from None

    def _open(self, file: OnnxFile) -> None:
        self._metadata = file.interface["metadata"]
        self._inputs, self._defaults, self._outputs = (
            [self._with_fixed_sizes(Declared(**each)) for each in file.interface[kind]]
            for kind in ("inputs", "defaults", "outputs")
        )
        self._taken = {each.name: each for each in (*self._inputs, *self._defaults)}
        self._required = {each.name for each in self._inputs if not each.is_optional}
        self._positions = {each.name: i for i, each in enumerate(self._outputs)}
        keywords = self._options._keywords()
        tensors = (x for x in self._inputs if x.is_tensor and self._options._sizes)
        fixed = {each.name: each.shape for each in tensors if each.shape is not None}

        def compile(shapes: Shapes, constants: Mapping[str, Array]) -> Model:
            return file.compile(keywords, {**fixed, **shapes}, constants)

        self._model = AdaptiveModel(self._inputs, self._defaults, compile)

    def _with_fixed_sizes(self, declared: Declared) -> Declared:
        sizes = self._options._sizes
        return replace(declared, shape=declared.shape and [sizes.get(n, n) for n in declared.shape])

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Gives the named outputs, or all. An input is an array, a list or an `OrtValue`."""
        if not self._required <= input_feed.keys():
            missing = [x.name for x in self._inputs if x.name in self._required - input_feed.keys()]
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({[*input_feed]})."
            )
        if run_options is not None and run_options.terminate:
            raise errors.Fail("the run's options say to terminate")
        for name in output_names or ():
            if name not in self._positions:
                raise errors.InvalidArgument(
                    f"there is no output {name!r}; the outputs are {[*self._positions]}"
                )
        values = {
            name: x if type(x) is np.ndarray else self._converted(name, x)
            for name, x in input_feed.items()
        }
        try:
            results = self._model.run(values)
        except Error as error:
            raise _translated(error) from None
        return (
            [results[self._positions[name]] for name in output_names] if output_names else results
        )

    def _converted(self, name: str, value: Any) -> object:
        """A list takes the input's type."""
        if isinstance(value, OrtValue):
            return value._value
        declared = self._taken.get(name)
        if declared is None or not isinstance(value, list):
            return value
        if declared.is_sequence:
            return [x._value if isinstance(x, OrtValue) else x for x in value]
        try:
            return np.array(
                value, object if declared.dtype == "string" else dtype_named(declared.dtype)
            )
        except (OverflowError, TypeError, ValueError) as error:
            raise errors.InvalidArgument(
                f"input {name!r} is no {declared.dtype} tensor: {error}"
            ) from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [*map(OrtValue, self.run(output_names, input_dict_ort_values, run_options))]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, and calls back with the results, `user_data` and any error."""

        def work() -> None:
            results, message = [], ""
            try:
                results = self.run(output_names, input_feed, run_options)
            except (Error, ValueError) as error:
                message = str(error)
            callback(results, user_data, message)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if not iobinding._buffers:
            raise errors.InvalidArgument("no output is bound")
        iobinding._receive(self.run([*iobinding._buffers], iobinding._inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        return [*map(_described, self._inputs)]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [*map(_described, self._defaults)]

    def get_outputs(self) -> list[NodeArg]:
        """What the model leaves undeclared is taken from the compiled one."""
        if self._model.general is None:
            return [*map(_described, self._outputs)]
        outputs = []
        for declared, info in zip(self._outputs, self._model.general.outputs, strict=True):
            own = declared.shape or [""] * len(info.shape)
            if declared.is_tensor and len(own) == len(info.shape):
                shape = [
                    n if isinstance(n, int) else m for n, m in zip(info.shape, own, strict=True)
                ]
                declared = replace(declared, shape=shape, dtype=info.dtype.name)
            outputs.append(_described(declared))
        return outputs

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._metadata)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """As in ONNX Runtime, a provider that is not available gives way to the CPU's."""
        if isinstance(providers, str):
            raise ValueError("'providers' should be a sequence of names")
        for provider in providers or ():
            if (name := provider if isinstance(provider, str) else provider[0]) != CPU:
                warnings.warn(f"the provider {name!r} is not available, only {CPU!r}", stacklevel=3)

    def disable_fallback(self) -> None:
        """There is only one provider."""

    def enable_fallback(self) -> None:
        """There is only one provider."""


def _described(declared: Declared) -> NodeArg:
    element = type_name(declared.dtype)
    text = f"tensor({element})"
    text = f"map({type_name(declared.key_dtype)},{text})" if declared.key_dtype else text
    text = f"seq({text})" if declared.is_sequence else text
    text = f"optional({text})" if declared.is_optional else text
    sizes = () if declared.is_sequence else declared.shape or ()
    return NodeArg(declared.name, text, [None if n == "" else n for n in sizes])


def _translated(error: Error) -> Error:
    """Gives the error the class that ONNX Runtime would."""
    if type(error).__module__ == errors.__name__ or isinstance(error, InternalError):
        return error
    kinds: dict[type[Error], type[Error]] = {
        InputError: errors.InvalidArgument,
        ModelError: errors.InvalidGraph,
        UnsupportedError: errors.NotImplemented,
    }
    return kinds.get(type(error), errors.Fail)(str(error))
