"""Hands tensor expressions to the compiler, alone or as the definition of a node."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tenon._core.arrays import Raw, from_raw, to_raw
from tenon._core.errors import ModelError
from tenon._runtime.signature import Shapes
from tenon.te._scalars import Expr, as_expr
from tenon.te._tensors import Tensor, placeholder
from tenon.te._term import Term, in_order

if TYPE_CHECKING:
    from tenon import _compiler

Operator: TypeAlias = Callable[..., "Tensor | Sequence[Tensor]"]


class Function:
    """A source for `tenon.compile`. Its inputs and outputs have the names of their tensors."""

    __module__ = "tenon.te"

    def __init__(self, inputs: Sequence[Tensor], outputs: Tensor | Sequence[Tensor]) -> None:
        given, results = _tensors(inputs, "inputs"), _tensors(outputs, "outputs")
        if others := [tensor for tensor in given if tensor._kind != "input"]:
            raise ModelError(f"{others[0]!r} cannot be an input, since it is no placeholder")
        if not results:
            raise ModelError("a function needs an output")
        for tensors in (given, results):
            names = [tensor.name for tensor in tensors]
            if twice := [name for name in names if names.count(name) > 1]:
                raise ModelError(f"two tensors are named {twice[0]!r}")
        self._inputs = [(x.name, x._type, [*map(_dimension, x.shape)]) for x in given]
        self._outputs = [tensor.name for tensor in results]
        self._flattened = _Flattener(given).run(results)

    def _read(self, shapes: Shapes, constants: Mapping[str, Raw]) -> "_compiler.Module":
        from tenon import _compiler

        return _compiler.import_expressions(
            self._flattened, self._inputs, self._outputs, shapes, constants
        )


def _dimension(size: int | Expr) -> int | str:
    return size if isinstance(size, int) else size._text if size._kind == "symbol" else ""


def _tensors(given: object, role: str) -> list[Tensor]:
    tensors: list[Any] = [*given] if isinstance(given, tuple | list) else [given]
    if wrong := [each for each in tensors if not isinstance(each, Tensor)]:
        raise ModelError(f"the {role} must be tensors of tenon.te, not {wrong[0]!r}")
    return tensors


def definer(operator: Operator) -> "_compiler.Definer":
    def define(
        types: Sequence[tuple[str, Sequence[int | str]] | None], attributes: Mapping[str, object]
    ) -> "_compiler.Flattened":
        inputs = [
            each and placeholder(each[1], each[0], name=f"input {position}")
            for position, each in enumerate(types)
        ]
        named = {
            name: from_raw(*x) if isinstance(x, tuple) else x for name, x in attributes.items()
        }
        try:
            inspect.signature(operator).bind(*inputs, **named)
        except TypeError as error:
            raise ModelError(f"it does not fit its definition: {error}") from None
        outputs = _tensors(operator(*inputs, **named), "results of a definition")
        return _Flattener([each for each in inputs if each is not None]).run(outputs)

    return define


class _Flattener:
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self._terms: list[tuple[str, list[int], str, int]] = []
        self._constants: list[Raw] = []
        self._seen = {id(tensor) for tensor in inputs}
        # Each term's position, by its id, or for a symbol by its name.
        self._positions: dict[int | str, int] = {}
        sizes = []
        for number, tensor in enumerate(inputs):
            position = self._positions[id(tensor)] = self._emit("input", [], "", number)
            for axis, size in enumerate(map(as_expr, tensor.shape)):
                actual = self._emit("size", [position], "", axis)
                sizes.append((f"axis {axis} of {tensor.name!r}", actual, size))
                if size._kind == "symbol":
                    self._positions.setdefault(size._text, actual)
        for description, actual, size in sizes:
            self._emit("same", [actual, self._add(size)], description, 0)
        # Keeping these terms alive stops Python from reusing their ids.
        self._sizes = sizes

    def run(self, outputs: Sequence[Tensor]) -> "_compiler.Flattened":
        return self._terms, self._constants, [*map(self._add, outputs)]

    def _emit(self, kind: str, operands: list[int], text: str, number: int) -> int:
        self._terms.append((kind, operands, text, number))
        return len(self._terms) - 1

    def _add(self, root: Term) -> int:
        """Adds a term after its operands. A reduction is named after the tensor that holds it."""
        terms = [*in_order(root, self._seen)]
        names, name = [], ""
        for term in reversed(terms):
            if isinstance(term, Tensor) and term._operands:
                name = term.name or name
            names.append(name)
        for term, name in zip(terms, reversed(names), strict=True):
            self._positions[id(term)] = self._add_one(term, name)
        return self._positions[id(root)]

    def _add_one(self, term: Term, name: str) -> int:
        if term._kind == "input":
            raise ModelError(f"{term!r} is used, but is not among the inputs")
        if term._kind == "symbol":
            if term._text not in self._positions:
                raise ModelError(f"no input has the size {term._text!r} as one of its own")
            return self._positions[term._text]
        if isinstance(term, Tensor) and term._array is not None:
            self._constants.append(to_raw(term._array))
            return self._emit("constant", [], "", len(self._constants) - 1)
        operands = [self._positions[id(each)] for each in term._operands]
        text = name if isinstance(term, Tensor) else term._text
        return self._emit(term._kind, operands, text, term._number)
