"""Inputs that lie on a CUDA device."""

from typing import Any

from tenon import _loader
from tenon._core.errors import InputError

# DLPack's numbers for the CUDA device type and for CUDA's legacy default stream.
CUDA, LEGACY_STREAM = 2, 1


def is_on_cuda(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == CUDA


def with_signs_applied(tensor: Any) -> Any:
    """PyTorch may negate a tensor by setting a flag, which DLPack drops."""
    return tensor.resolve_neg() if hasattr(tensor, "resolve_neg") else tensor


class CudaInput:
    """A GPU tensor. Its framework orders pending work before the stream that the runtime awaits."""

    def __init__(self, name: str, tensor: Any) -> None:
        self._tensor = with_signs_applied(tensor)
        try:
            self.shape = tuple(_loader.shape_of(self.__dlpack__()))
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"input {name!r} cannot be read as an array: {error}") from None

    def __dlpack__(self, **options: object) -> object:
        return self._tensor.__dlpack__(**options | {"stream": LEGACY_STREAM})
