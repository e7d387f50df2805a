"""Scalar expressions, and the rules for their types."""

import struct
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeAlias

import numpy as np
import numpy.typing as npt

from tenon._core.errors import ModelError
from tenon.te._term import FLOATS, INDEX, INTEGERS, Term, computed, stored, type_named

Scalar: TypeAlias = "Expr | float | np.generic"

INTEGRAL = (INDEX, *INTEGERS)
NUMBERS = (*INTEGRAL, *FLOATS)
BITS = ("bool", *INTEGRAL)
COMPARISONS = ("equal", "less", "less_equal")
# The compiler's index type has these functions. Any other is computed in int64.
INDEX_FUNCTIONS = ("neg", "add", "sub", "mul", "floor_div", "floor_mod", "min", "max", *COMPARISONS)
# A larger literal is an int64, so that the compiler's arithmetic on indices cannot overflow.
LARGEST_INDEX = 2**48
DEEPEST = 500


def _operator(
    name: str, types: Sequence[str], *, swap: bool = False
) -> Callable[["Expr", Scalar], "Expr"]:
    return lambda a, b: call(name, types, *((b, a) if swap else (a, b)))


class Expr(Term):
    """One element, size or position. It has Python's operators, with `&`, `|` and `~` for logic."""

    __module__ = "tenon.te"
    # NumPy's scalars then leave arithmetic to this class.
    __array_ufunc__ = None
    __hash__ = Term.__hash__

    def __init__(
        self, kind: str, type: str, operands: Sequence[Term] = (), text: str = "", number: int = 0
    ) -> None:
        """Use the functions of `tenon.te`."""
        super().__init__(kind, type, operands, text, number)
        scalars = [each for each in operands if isinstance(each, Expr)]
        # The axes that the expression uses, by id, in the order of their first use.
        self._axes: dict[int, Expr] = {k: x for each in scalars for k, x in each._axes.items()}
        self._has_loads: bool = kind == "load" or any(each._has_loads for each in scalars)
        self._depth: int = 1 + max((each._depth for each in scalars), default=0)
        if kind == "axis":
            self._axes = {id(self): self}
        if self._depth > DEEPEST:
            raise ModelError(f"an expression is over {DEEPEST} operations deep: use a reduction")

    def astype(self, dtype: npt.DTypeLike) -> "Expr":
        """Floats are cut toward zero and saturate on the way to integers, and NaN becomes 0."""
        return cast(type_named(dtype), self)

    __add__, __radd__ = _operator("add", NUMBERS), _operator("add", NUMBERS, swap=True)
    __sub__, __rsub__ = _operator("sub", NUMBERS), _operator("sub", NUMBERS, swap=True)
    __mul__, __rmul__ = _operator("mul", NUMBERS), _operator("mul", NUMBERS, swap=True)
    __truediv__, __rtruediv__ = _operator("div", FLOATS), _operator("div", FLOATS, swap=True)
    __floordiv__ = _operator("floor_div", INTEGRAL)
    __rfloordiv__ = _operator("floor_div", INTEGRAL, swap=True)
    __mod__, __rmod__ = _operator("mod", NUMBERS), _operator("mod", NUMBERS, swap=True)
    __pow__, __rpow__ = _operator("pow", FLOATS), _operator("pow", FLOATS, swap=True)
    __and__ = __rand__ = _operator("and", BITS)
    __or__ = __ror__ = _operator("or", BITS)
    __xor__ = __rxor__ = _operator("xor", BITS)
    __lshift__ = _operator("shift_left", INTEGRAL)
    __rlshift__ = _operator("shift_left", INTEGRAL, swap=True)
    __rshift__ = _operator("shift_right", INTEGRAL)
    __rrshift__ = _operator("shift_right", INTEGRAL, swap=True)
    __lt__, __gt__ = _operator("less", NUMBERS), _operator("less", NUMBERS, swap=True)
    __le__, __ge__ = _operator("less_equal", NUMBERS), _operator("less_equal", NUMBERS, swap=True)

    def __eq__(self, other: Scalar) -> "Expr":  # type: ignore[override]
        return call("equal", ("bool", *NUMBERS), self, other)

    def __ne__(self, other: Scalar) -> "Expr":  # type: ignore[override]
        return ~(self == other)

    def __neg__(self) -> "Expr":
        return call("neg", NUMBERS, self)

    def __abs__(self) -> "Expr":
        return maximum(self, -self) if self._type == INDEX else call("abs", NUMBERS, self)

    def __invert__(self) -> "Expr":
        return call("not", BITS, self)

    def __bool__(self) -> NoReturn:
        raise ModelError("an expression has no truth until it runs: use te.where, &, | and ~")

    def __repr__(self) -> str:
        return self._text if self._kind == "symbol" else f"<te.Expr of {self.dtype}>"


def _is_literal(value: object) -> bool:
    """NumPy's float64 is a Python float too, so `np.sqrt(64)` adapts its type like a literal."""
    return isinstance(value, int | float | np.integer)


def _literal(type: str, value: float) -> Expr:
    if type in FLOATS:
        if isinstance(value, int) and abs(value) > sys.float_info.max:
            raise ModelError(f"an integer of {value.bit_length()} bits is no {type}")
        return Expr("literal", type, (), type, struct.unpack("q", struct.pack("d", value))[0])
    limits = np.iinfo("int8" if type == "bool" else stored(type))
    low, high = (0, 1) if type == "bool" else (limits.min, limits.max)
    if isinstance(value, float) or not low <= value <= high:
        raise ModelError(f"{value!r} is no {stored(type)}: use astype")
    if type == INDEX and abs(value) > LARGEST_INDEX:
        type = "int64"
    return Expr("literal", type, (), type, (value + 2**63) % 2**64 - 2**63)


def as_expr(value: object) -> Expr:
    """Converts a value to an `Expr`. By itself, a Python int is an index and a float a float32."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, np.integer):
        value = int(value)
    if isinstance(value, np.generic):
        return _literal(type_named(value.dtype), value.item())
    if isinstance(value, bool):
        return _literal("bool", value)
    if isinstance(value, int | float):
        return _literal(INDEX if isinstance(value, int) else "float32", value)
    hint = ": index it" if isinstance(value, Term) else ""
    raise ModelError(f"a {type(value).__name__} is no scalar{hint}")


def cast(type: str, value: Expr) -> Expr:
    return value if value._type == type else Expr("cast", type, [value], type)


def _common_type(values: Sequence[Scalar]) -> str:
    """Python's numbers, sizes and positions take the type of the data that they meet."""
    data = {as_expr(x)._type for x in values if not _is_literal(x)} - {INDEX}
    if len(data) > 1:
        raise ModelError(f"types {' and '.join(sorted(data))} do not match: use astype")
    own = data or {"float32" if isinstance(x, float) else as_expr(x)._type for x in values}
    type = next((each for each in ("float32", "int64", INDEX) if each in own), min(own))
    if type == "bool" and _has_position(values):
        raise ModelError("types bool and int64 do not match: use astype")
    return type


def _has_position(values: Sequence[Scalar]) -> bool:
    return any(isinstance(x, Expr) and x._type == INDEX for x in values)


def _converted(type: str, value: Scalar) -> Expr:
    plain = int(value) if isinstance(value, np.integer) else value
    return _literal(type, plain) if isinstance(plain, int | float) else cast(type, as_expr(plain))


def call(name: str, types: Sequence[str], *values: Scalar) -> Expr:
    type = _common_type(values)
    if type not in types:
        wanted = "floats" if types == FLOATS else "integers" if type in FLOATS else "numbers"
        raise ModelError(f"{name} takes {wanted}, not {stored(type)}: use astype")
    if name == "mod" and type in INTEGRAL:
        name = "floor_mod"
    if name not in INDEX_FUNCTIONS:
        type = stored(type)
    # An index is not narrowed to the other operand's type. Only the result is.
    widens = type in INTEGERS and type != "uint64" and _has_position(values)
    wide = "int64" if widens else computed(type)
    operands = [_converted(wide, each) for each in values]
    if name in COMPARISONS:
        return Expr("call", "bool", operands, name)
    return cast(type, Expr("call", wide, operands, name))


def where(condition: Scalar, then: Scalar, otherwise: Scalar) -> Expr:
    """An index within an arm needs to be in range only where that arm is taken."""
    test = as_expr(condition)
    if test._type != "bool":
        raise ModelError(f"a condition is a bool, not {test.dtype}")
    type = _common_type([then, otherwise])
    arms = [_converted(type, arm) for arm in (then, otherwise)]
    if arms[0]._type == INDEX and test._has_loads:
        arms = [cast("int64", arm) for arm in arms]
    return Expr("where", arms[0]._type, [test, *arms])


def minimum(a: Scalar, b: Scalar) -> Expr:
    """The smaller of two values, or NaN if either is NaN."""
    return call("min", NUMBERS, a, b)


def maximum(a: Scalar, b: Scalar) -> Expr:
    """The larger of two values, or NaN if either is NaN."""
    return call("max", NUMBERS, a, b)


def _function(name: str) -> Callable[[Scalar], Expr]:
    def function(x: Scalar) -> Expr:
        return call(name, FLOATS, _converted("float32", x) if _common_type([x]) == INDEX else x)

    return function


ceil = _function("ceil")
cos = _function("cos")
erf = _function("erf")
exp = _function("exp")
floor = _function("floor")
log = _function("log")
sigmoid = _function("sigmoid")
sin = _function("sin")
sqrt = _function("sqrt")
tanh = _function("tanh")
