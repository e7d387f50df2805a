"""What `tenon.kernels` returns."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class KernelInfo:
    """A kernel with its parameters, and for each the choices that those before it leave."""

    __module__ = "tenon"

    key: str
    template: str
    nodes: tuple[str, ...]
    parameters: Mapping[str, int]
    choices: Mapping[str, tuple[int, ...]]
