"""Tells whether a module's weights are those that a model was compiled with."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from tenon._runtime import cache


def stamps_of(weights: Iterable[Any]) -> list[tuple[int, int]]:
    """These change with each write that PyTorch counts. In inference mode, it counts none."""
    return [(0 if x.is_inference() else x._version, x.data_ptr()) for x in weights]


def digest_of(weights: Mapping[Any, Any]) -> str:
    def own(tensor: Any) -> str:
        flat = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous().view(-1)
        return cache.digest(flat.view(torch.uint8).numpy())

    described = [(name, x.dtype, x.shape, own(x)) for name, x in weights.items()]
    return cache.digest(repr(described).encode())
