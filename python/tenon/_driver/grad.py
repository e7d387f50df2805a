"""`tenon.grad`."""

from collections.abc import Sequence
from dataclasses import dataclass

from tenon._core.errors import InputError


@dataclass(frozen=True)
class Gradient:
    """A source that is differentiated when it is read, and so with its shapes and constants."""

    source: object
    inputs: tuple[str, ...]
    output: str | None
    entry: str | None


def grad(
    source: object, wrt: str | Sequence[str], *, of: str | None = None, entry: str | None = None
) -> object:
    """A model for `compile` that gives the outputs of `source`, and then their gradients.

    Args:
        source: Anything that `compile` takes.
        wrt: The inputs to differentiate by. The gradient for `x` is an output named `d_x`.
        of: The output to differentiate, a float with one element. By default, the only output.
        entry: Which of a module's entries to differentiate. By default, the first.
    """
    names = (wrt,) if isinstance(wrt, str) else wrt
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise InputError("wrt must be the name of an input, or a list of such names")
    if of is not None and not isinstance(of, str):
        raise InputError("of must be the name of an output")
    if entry is not None and not isinstance(entry, str):
        raise InputError("entry must be the name of an entry")
    return Gradient(source, tuple(names), of, entry)
