"""What the back end knows of one operator: when TensorRT takes it, and the layers for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenon._core.arrays import Array
from tenon.offload._tensorrt.network import Network, Tensor
from tenon.offload._views import Node


@dataclass(frozen=True)
class Step:
    """A node that is being added to a network, to compute in `dtype`."""

    network: Network
    node: Node
    dtype: str

    def __getitem__(self, attribute: str) -> Any:
        return self.node.attributes[attribute]

    @property
    def rank(self) -> int:
        return len(self.node.outputs[0].shape)

    def operand(self, position: int = 0) -> Tensor:
        value = self.node.inputs[position]
        return self.network.read(value, "bool" if value.dtype == np.bool_ else self.dtype)

    def broadcast(self) -> list[Tensor]:
        """All the operands, at the result's rank."""
        return [
            self.network.read(x, "bool" if x.dtype == np.bool_ else self.dtype, self.rank)
            for x in self.node.inputs
        ]

    def array(self, position: int) -> Array:
        return np.asarray(self.node.inputs[position].constant)

    def constant(self, elements: object, shape: tuple[int, ...] | None = None) -> Tensor:
        """By default, one number at the result's rank."""
        whole = np.broadcast_to(np.asarray(elements), (1,) * self.rank if shape is None else shape)
        return self.network.constant(whole.astype(self.dtype))

    def enum(self, kind: str, name: str) -> Any:
        return getattr(getattr(self.network.trt, kind), name)


@dataclass(frozen=True)
class Rule:
    translate: Callable[[Step], Tensor]
    # What must hold of a node, by the reason that is given if it does not. They are tried in order.
    conditions: Mapping[str, Callable[[Node], bool]] = field(default_factory=dict)


def has_constant_parameters(node: Node) -> bool:
    return all(value.is_constant for value in node.inputs[1:])
