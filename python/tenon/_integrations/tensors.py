"""Prepares PyTorch's tensors for a compilation, and tells whether they have changed since."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch

from tenon._runtime import cache


def with_two_along(tensor: Any, axes: Collection[int]) -> Any:
    """An example in which none of those sizes is 1, since export would fix such a size."""
    counts = [2 if axis in axes and size == 1 else 1 for axis, size in enumerate(tensor.shape)]
    return tensor.detach().repeat(counts) if 2 in counts else tensor.detach()


def stamps_of(weights: Iterable[Any]) -> list[tuple[int, int]]:
    """These change with each write that PyTorch counts. In inference mode, it counts none."""
    return [(0 if x.is_inference() else x._version, x.data_ptr()) for x in weights]


def digest_of(weights: Mapping[Any, Any]) -> str:
    def own(tensor: Any) -> str:
        flat = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous().view(-1)
        return cache.digest(flat.view(torch.uint8).numpy())

    described = [(name, x.dtype, x.shape, own(x)) for name, x in weights.items()]
    return cache.digest(repr(described).encode())
