"""Tensors, and the reductions that make them."""

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from tenon._core.arrays import Array
from tenon._core.errors import ModelError
from tenon.te._scalars import INTEGRAL, Expr, Scalar, as_expr, cast
from tenon.te._term import INDEX, Term, computed, stored, type_named

Size: TypeAlias = int | str | Expr

_SERIALS = itertools.count()


class Tensor(Term):
    """A tensor, whose `shape` has integers, and an `Expr` for each symbolic size."""

    __module__ = "tenon.te"
    # Python would otherwise iterate by subscripts, without end.
    __iter__ = None

    def __init__(
        self, kind: str, type: str, sizes: Sequence[Expr], name: str, operands: Sequence[Term] = ()
    ) -> None:
        """Use `placeholder`, `constant` or `compute`."""
        if not isinstance(name, str):
            raise ModelError(f"a tensor's name is a string, not {name!r}")
        super().__init__(kind, type, operands, name, len(sizes))
        self.shape = tuple(size._number if size._kind == "literal" else size for size in sizes)
        self._array: Array | None = None

    @property
    def name(self) -> str:
        return self._text

    def __getitem__(self, indices: "Scalar | tuple[Scalar, ...]") -> Expr:
        """A negative index is out of range, as a large one is."""
        at = [*map(as_expr, indices if isinstance(indices, tuple) else [indices])]
        if len(at) != len(self.shape):
            raise ModelError(f"{self!r} takes {len(self.shape)} indices, not {len(at)}")
        if wrong := [index for index in at if index._type not in INTEGRAL]:
            raise ModelError(f"an index of {self!r} is an integer, not {wrong[0].dtype}")
        return Expr("load", self._type, [self, *(cast(INDEX, index) for index in at)])

    def __repr__(self) -> str:
        return f"<te.Tensor {self.name!r}: {self._type}[{','.join(map(repr, self.shape))}]>"


def _size(size: Size) -> Expr:
    result = Expr("symbol", INDEX, (), size) if isinstance(size, str) else as_expr(size)
    is_negative = result._kind == "literal" and result._number < 0
    if result._type != INDEX or result._axes or result._has_loads or is_negative:
        raise ModelError(f"{size!r} is no size: give 0 to 2**48, a name, or arithmetic on sizes")
    return result


def _sizes(shape: Sequence[Size]) -> list[Expr]:
    if not isinstance(shape, tuple | list):
        raise ModelError(f"a shape is a tuple, not {shape!r}")
    return [*map(_size, shape)]


def placeholder(shape: Sequence[Size], dtype: npt.DTypeLike = "float32", *, name: str) -> Tensor:
    """An input. A string in its shape is a symbolic size, the same wherever it has that name."""
    return Tensor("input", type_named(dtype), _sizes(shape), name)


def constant(array: npt.ArrayLike) -> Tensor:
    """A copy of the array, which is known at compile time."""
    copy = np.array(array)
    tensor = Tensor("constant", type_named(copy.dtype), _sizes(copy.shape), "constant")
    tensor._array = copy
    return tensor


def reduce_axis(extent: Size) -> Expr:
    """A position from 0 up to `extent`, for a reduction to run over."""
    return Expr("axis", INDEX, [_size(extent)], number=next(_SERIALS))


def _formula(
    reducer: str, body: Expr, axes: Sequence[Expr], over: Sequence[Expr], name: str
) -> Tensor:
    sizes = [as_expr(axis._operands[0]) for axis in axes]
    return Tensor(reducer, body._type, sizes, name, [body, *axes, *over])


def compute(shape: Sequence[Size], element: Callable[..., Scalar], *, name: str = "y") -> Tensor:
    """The tensor that has `element(i, j, ...)` at each position."""
    axes = [*map(reduce_axis, _sizes(shape))]
    try:
        inspect.signature(element).bind(*axes)
    except TypeError:
        raise ModelError(f"tensor {name!r} needs a function of {len(axes)} indices") from None
    body = as_expr(element(*axes))
    if body._axes.keys() - map(id, axes):
        raise ModelError(f"tensor {name!r} uses an axis that is neither its own nor reduced")
    source = body._operands[0] if body._kind == "load" else None
    if isinstance(source, Tensor) and not source.name and source._operands:
        # The body is just a reduction. If it is indexed by its own axes, it becomes this tensor.
        own = source._operands[1 : 1 + len(source.shape)]
        if [*map(id, own)] == [*map(id, body._operands[1:])]:
            term, *over = map(as_expr, (source._operands[0], *source._operands[1 + len(own) :]))
            return _formula(source._kind, term, axes, over, name)
    return _formula("sum", cast(stored(body._type), body), axes, (), name)


def _reduce(reducer: str, value: Scalar, axis: Expr | Sequence[Expr]) -> Expr:
    """Makes the reduction an unnamed tensor over the value's other axes, and indexes that."""
    over = [*axis] if isinstance(axis, tuple | list) else [axis]
    reduced = {id(x): x for x in over if isinstance(x, Expr) and x._kind == "axis"}
    if len(reduced) != len(over):
        raise ModelError("a reduction runs over distinct axes from te.reduce_axis")
    term = as_expr(value)
    type = stored(term._type)
    if type == "bool" and reducer not in ("min", "max"):
        raise ModelError(f"a {reducer} takes numbers, not bool: use astype")
    free = sorted(
        (x for key, x in term._axes.items() if key not in reduced), key=lambda x: x._number
    )
    tensor = _formula(reducer, cast(computed(type), term), free, [*reduced.values()], "")
    return cast(type, tensor[tuple(free)])


def sum(value: Scalar, axis: Expr | Sequence[Expr]) -> Expr:
    """The sum over one axis or several. The compiler chooses the order of the additions."""
    return _reduce("sum", value, axis)


def prod(value: Scalar, axis: Expr | Sequence[Expr]) -> Expr:
    return _reduce("product", value, axis)


def min(value: Scalar, axis: Expr | Sequence[Expr]) -> Expr:
    """The minimum: the type's greatest value if empty, and for booleans, whether all hold."""
    return _reduce("min", value, axis)


def max(value: Scalar, axis: Expr | Sequence[Expr]) -> Expr:
    """The maximum: the type's least value if empty, and for booleans, whether any holds."""
    return _reduce("max", value, axis)
