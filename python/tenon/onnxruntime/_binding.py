"""I/O binding: inputs and outputs that are named once, for many runs."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon._core.arrays import Array
from tenon.onnxruntime._values import OrtValue, dtype_of, require_cpu
from tenon.onnxruntime.capi import onnxruntime_pybind11_state as errors


class IOBinding:
    """Inputs are read in place. An output that has a buffer is copied to it after the run."""

    def __init__(self, session: object = None) -> None:
        self._inputs: dict[str, OrtValue] = {}
        self._buffers: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = OrtValue(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self._inputs[name] = _at_address(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._buffers[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            self._buffers[name] = None
        elif element_type is None or shape is None:
            raise ValueError("a buffer_ptr needs an element_type and a shape")
        else:
            self._buffers[name] = _at_address(buffer_ptr, element_type, shape)

    def get_outputs(self) -> list[OrtValue]:
        return [*self._results]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [x.numpy().copy() if x.is_tensor() else x._value for x in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._buffers.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """A run reads the CPU's memory, so there is nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """A run has written all its outputs when it returns."""

    def _receive(self, results: Sequence[Any]) -> None:
        pairs = [*zip(self._buffers.items(), results, strict=True)]
        for (name, buffer), result in pairs:
            if buffer is not None and _layout(buffer._value) != _layout(result):
                raise errors.InvalidArgument(
                    f"output {name!r} is {_layout(result)}, but its buffer {_layout(buffer._value)}"
                )
        for (_, buffer), result in pairs:
            if buffer is not None:
                buffer.update_inplace(result)
        self._results = [buffer or OrtValue(result) for (_, buffer), result in pairs]


def _layout(value: object) -> str:
    return f"{value.dtype}{[*value.shape]}" if isinstance(value, np.ndarray) else "no tensor"


def _at_address(address: int, element_type: Any, shape: Sequence[int]) -> OrtValue:
    dtype, count = dtype_of(element_type), math.prod(shape)
    if dtype.hasobject or min(shape, default=0) < 0 or (count and not address):
        raise errors.InvalidArgument(f"cannot bind {dtype}{[*shape]} at the address {address}")
    if not count:
        return OrtValue(np.empty(shape, dtype))
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(shape))
