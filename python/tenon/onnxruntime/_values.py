"""`OrtValue`, and ONNX Runtime's names for types."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenon._core.arrays import Array, as_array, dtype_named
from tenon.onnxruntime.capi import onnxruntime_pybind11_state as errors

# NumPy's name for each of the first values of ONNX's `TensorProto.DataType`.
DTYPES = (
    *("undefined", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "object"),
    *("bool", "float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
)


def type_name(dtype: str) -> str:
    """Takes NumPy's name."""
    return {"float32": "float", "float64": "double", "object": "string"}.get(
        dtype, dtype.replace("_", "")
    )


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """Takes one of NumPy's types, or ONNX's number for one."""
    if not isinstance(element_type, int):
        dtype: np.dtype[Any] = np.dtype(element_type)
        return dtype
    if not 0 < element_type < len(DTYPES):
        raise errors.InvalidArgument(f"element type {element_type} is not supported here")
    return dtype_named(DTYPES[element_type])


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise errors.NotImplemented(
            f"tensors on {device_type!r} are not supported here; use tenon.compile with target="
        )


class OrtValue:
    """Holds an array, and shares its memory."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> "OrtValue":
        return cls(np.asarray(data, order="C").view(dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        require_cpu(device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: object) -> "OrtValue":
        return cls(as_array("data", data))

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.numpy().__dlpack__(**keywords)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()

    def numpy(self) -> Array:
        if not isinstance(self._value, np.ndarray):
            raise errors.Fail("this OrtValue is no tensor; take it from `run`")
        return self._value

    def shape(self) -> list[int]:
        return [*self.numpy().shape]

    def data_type(self) -> str:
        return f"tensor({type_name(self.numpy().dtype.name)})"

    def element_type(self) -> int:
        return DTYPES.index(self.numpy().dtype.name)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: "Array | OrtValue") -> None:
        own, new = self.numpy(), data.numpy() if isinstance(data, OrtValue) else data
        if (own.dtype, own.size) != (new.dtype, new.size):
            raise errors.InvalidArgument(
                f"{new.dtype}{[*new.shape]} does not fit {own.dtype}{[*own.shape]}"
            )
        own[...] = new.reshape(own.shape)
