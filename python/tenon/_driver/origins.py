"""Reads the compiler's words for where a kernel comes from, such as `node 'stem' (Conv)`."""

import re
from collections.abc import Sequence

QUOTED = r"'((?:[^'\\]|\\.)*)'"


def names_in(origins: Sequence[str]) -> list[str]:
    """Of the nodes or tensors, each once."""
    names = (name for origin in origins for name in re.findall(QUOTED, origin))
    return [*dict.fromkeys(map(_unescaped, names))]


def label_of(origin: str) -> str:
    """The short form, as in `stem (Conv)`."""
    return re.sub(rf"\bnode {QUOTED}", lambda node: _unescaped(node[1]), origin)


def _unescaped(name: str) -> str:
    return re.sub(r"\\(['\\])", r"\1", name)
