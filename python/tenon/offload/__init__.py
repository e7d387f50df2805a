"""Back ends that take parts of a graph, and leave the rest to Tenon. See docs/offload.md."""

from tenon.offload._backend import Backend
from tenon.offload._patterns import Pattern, constant, operator, wildcard
from tenon.offload._views import Composite, Match, Node, Region, Size, Value

__all__ = [
    "Backend",
    "Composite",
    "Match",
    "Node",
    "Pattern",
    "Region",
    "Size",
    "Value",
    "constant",
    "operator",
    "wildcard",
]
