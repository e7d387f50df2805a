"""CUTLASS as a back end. `cutlass.cuh` has the functions that its regions call."""

from dataclasses import dataclass
from functools import reduce
from importlib import resources
from operator import or_
from typing import NamedTuple

import numpy as np

from tenon._core.arrays import Array
from tenon._core.errors import Error
from tenon._core.packaged import packaged_files
from tenon.offload._backend import Backend
from tenon.offload._building import nvcc
from tenon.offload._patterns import Pattern, operator, wildcard
from tenon.offload._views import Composite, Match, Node, Region, Size, Value

TYPES = {"float32": "float", "float16": "Half"}
ACTIVATIONS = {"relu": "Relu", "gelu": "Gelu", "sigmoid": "Sigmoid", "tanh": "Tanh"}
# The number of float16 elements in one load for the tensor cores, which sizes must divide by.
ALIGNMENT = 8
LARGEST_WINDOW = 32


def _has_types(match: Match, operands: str, result: str) -> bool:
    """A float16 model's constants may have been widened. The bias has the result's type."""
    return (
        (_operand_type(match), _result_type(match)) == (operands, result)
        and all(x.dtype.name in TYPES for node in match.nodes for x in (*node.inputs, match.value))
        and _narrows(match["w"], operands)
        and _has_bias_of(match, result)
    )


def _operand_type(match: Match) -> str:
    return "float16" if _rounds(match, match["x"]) else match["x"].dtype.name


def _result_type(match: Match) -> str:
    return "float16" if _rounds(match, _steps(match)[-1].outputs[0]) else match.value.dtype.name


def _rounds(match: Match, value: Value) -> bool:
    return any(
        node.operator == "cast" and node.inputs[0] == value and node.outputs[0].dtype == np.float16
        for node in match.nodes
    )


def _has_bias_of(match: Match, dtype: str) -> bool:
    return "bias" not in match.captures or _narrows(match["bias"], dtype)


def _narrows(value: Value, dtype: str) -> bool:
    if value.dtype == dtype:
        return True
    with np.errstate(over="ignore"):
        return value.constant is not None and np.array_equal(
            value.constant, value.constant.astype(dtype)
        )


def _are_aligned(match: Match, *sizes: int | Size) -> bool:
    step = ALIGNMENT if _operand_type(match) == "float16" else 1
    return all(isinstance(size, int) and size > 0 and size % step == 0 for size in sizes)


def _has_matrix(match: Match) -> bool:
    return len(match["w"].shape) == 2 and _are_aligned(match, *match["w"].shape)


def _has_bias_by_column(match: Match) -> bool:
    *leading, last = match["bias"].shape or (0,)
    is_row = {*leading} <= {1} and last == match["w"].shape[-1]
    return is_row and len(leading) < len(match["x"].shape)


def _steps(match: Match) -> list[Node]:
    return [node for node in match.nodes if node.operator != "cast"]


def _is_plain_convolution(match: Match) -> bool:
    window, attributes = match["w"].shape[2:], _steps(match)[0].attributes
    pads = (*attributes["before"], *attributes["after"])
    return (
        len(window) == 2
        and attributes["groups"] == 1
        and all(isinstance(size, int) and 0 < size <= LARGEST_WINDOW for size in window)
        and all(isinstance(pad, Size) or pad >= 0 for pad in pads)
    )


def _has_whole_residual(match: Match) -> bool:
    residual, (result,) = match["residual"], _steps(match)[0].outputs
    # A size that is symbolic in one and not the same in the other might broadcast.
    return residual.shape == result.shape and not residual.is_constant


def _with_residual(head: Pattern) -> Pattern:
    residual = wildcard("residual")
    return (
        (operator("add", head, residual) | operator("add", residual, head))
        .where(_has_whole_residual, "a residual must have the result's shape, and not be constant")
        .where(lambda m: m["w"].is_constant, "the weights must be constant")
    )


def _activated(head: Pattern) -> Pattern:
    return reduce(or_, [*(operator(each, head) for each in ACTIVATIONS), head])


def _operand(name: str, dtype: str) -> Pattern:
    """Operators compute in float32, so a float16 operand comes through a cast."""
    own = wildcard(name)
    return operator("cast", own) | own if dtype == "float16" else own


def _patterns(operands: str, result: str) -> dict[str, Pattern]:
    x, w, bias = _operand("x", operands), _operand("w", operands), _operand("bias", result)
    sizes = f"sizes that are known, and for float16 multiples of {ALIGNMENT}"
    matmul = operator("matmul", x, w).where(
        _has_matrix, f"the right operand must be a matrix of {sizes}"
    )
    layer = matmul.optional(
        lambda y: (operator("add", y, bias) | operator("add", bias, y)).where(
            _has_bias_by_column, "the bias is not one for each column"
        )
    )
    # An image that a residual reads too is rounded by its convolution, so that the region goes on.
    image = operator("cast", operator("cast", wildcard("x"))) | x if operands == "float16" else x
    convolution = (
        (operator("conv", image, w, bias) | operator("conv", image, w))
        .where(
            _is_plain_convolution,
            f"it takes one group, two axes, windows up to {LARGEST_WINDOW}, and no negative pad",
        )
        .where(lambda m: m["w"].is_constant, "the weights must be constant")
        .where(lambda m: _are_aligned(m, *m["w"].shape[:2]), f"the channels must have {sizes}")
    )
    patterns = {}
    for name, head in (("conv", convolution), ("matmul", layer)):
        block = _activated(_with_residual(head))
        fused = block | _activated(head)
        if result == "float16":
            fused = operator("cast", fused)
        if result == "float16" and name == "conv":
            # Two convolutions may follow a block, and neither can take a cast that they share.
            fused = operator("cast", operator("cast", block)) | fused
        suffix = operands if operands == result else f"{operands}_to_{result}"
        patterns[f"{name}_{suffix}"] = fused.where(
            lambda m: _has_types(m, operands, result),
            f"its operands must be {operands}, and its bias and result {result}",
        )
    return patterns


PATTERNS = (
    _patterns("float16", "float16")
    | _patterns("float16", "float32")
    | _patterns("float32", "float32")
)


def _product(sizes: tuple[object, ...]) -> str:
    return " * ".join(["int64_t{1}", *map(str, sizes)])


def _listed(*items: object) -> str:
    return ", ".join(map(str, items))


def _kernel_types(region: Region) -> dict[Value, tuple[str, str]]:
    """By each composite's result, the type of its kernel's operands, and the type that it stores.

    A float32 that is already rounded is a float16 operand. And one that a convolution is going to
    round is stored only as float16, also for the residuals that read it.
    """
    rounded = {one.value for one in region.composites if _result_type(one) == "float16"}
    types: dict[Value, tuple[str, str]] = {}
    for one in reversed(region.composites):
        y, weights = one.value, one["w"]
        is_half = _operand_type(one) == "float16" or (
            one["x"] in rounded
            and all(isinstance(size, int) and size % ALIGNMENT == 0 for size in weights.shape[:2])
            and _narrows(weights, "float16")
        )
        readers = [other for other in region.composites if y in other.inputs]
        rounding = [other for other in readers if _rounds(other, y)]
        adding = [other for other in readers if y not in (other["x"], other["w"])]
        may_round = (
            y not in region.outputs
            and len(rounding) + len(adding) == len(readers)
            and (bool(rounding) or all(types[other.value][1] == "float16" for other in adding))
        )
        stores_half = is_half and _has_bias_of(one, "float16") and (y in rounded or may_round)
        types[y] = "float16" if is_half else "float32", "float16" if stores_half else "float32"
    return types


@dataclass
class _Buffer:
    """A part of the workspace, which is needed from one step to another."""

    size: str
    first: int
    last: int
    slot: int = 0

    def __str__(self) -> str:
        return f"buffers[{self.slot}]"


def _share_slots(buffers: list[_Buffer]) -> list[str]:
    """Gives the size of each slot. Sizes may be symbolic, so only equal ones share."""
    holders: list[_Buffer] = []
    for buffer in buffers:
        free = (x.slot for x in holders if x.size == buffer.size and x.last < buffer.first)
        buffer.slot = next(free, len(holders))
        holders[buffer.slot : buffer.slot + 1] = [buffer]
    return [holder.size for holder in holders]


class _Form(NamedTuple):
    dtype: str
    is_channels_last: bool = False


class _Writer:
    """Images stay channels-last from one convolution to the next, in the workspace."""

    def __init__(self, region: Region) -> None:
        self._region = region
        self._ports = [*region.inputs, *region.outputs]
        self._types = _kernel_types(region)
        self._tables: dict[tuple[str, _Form], Array] = {}
        self._buffers: list[_Buffer] = []
        self._steps: list[tuple[str, tuple[object, ...]]] = []
        # Where each tensor lies, in each of its forms. The first is the one that was computed.
        self._places: dict[Value, dict[_Form, str | _Buffer]] = {
            x: {_Form(x.dtype.name): self._port(x)} for x in region.inputs
        }

    def write(self) -> tuple[str, list[Array]]:
        for composite in self._region.composites:
            self._compute(composite)
            if composite.value in self._region.outputs:
                self._read(composite.value, _Form(composite.value.dtype.name))
        sizes = _share_slots(self._buffers)
        calls = (f"{name}({_listed('call', *arguments)})" for name, arguments in self._steps)
        lines = [
            f'extern "C" const char* {self._region.symbol}(TenonCall* call) {{',
            f"  [[maybe_unused]] void* const* ports = call->tensors + {len(self._tables)};",
            f"  std::array<void*, {len(sizes)}> buffers{{}};",
            f"  const char* failure = share_workspace(call, {{{_listed(*sizes)}}}, buffers);",
            *(f"  if (failure == nullptr) failure = {call};" for call in calls),
            "  return failure;",
            "}",
        ]
        return "\n".join(lines), [*self._tables.values()]

    def _compute(self, composite: Composite) -> None:
        x, w, y = composite["x"], composite["w"], composite.value
        head, last = _steps(composite)[0], _steps(composite)[-1]
        is_conv, adds = head.operator == "conv", "residual" in composite.captures
        dtype, result = self._types[y]
        tensors = [
            self._read(x, _Form(dtype, is_conv)),
            self._read(w, _Form(dtype, is_conv or adds)),
            self._read(composite.captures.get("bias"), _Form(result)),
            *([self._read(composite["residual"], _Form(result, is_conv))] if adds else []),
            self._new_place(y, _Form(result, is_conv)),
        ]
        activation = ACTIVATIONS.get(last.operator, "Identity")
        kinds = f"<{TYPES[dtype]}, {TYPES[result]}, {activation}>"
        if is_conv:
            attributes = head.attributes
            steps = (*attributes["before"], *attributes["strides"], *attributes["dilations"])
            sizes = f"{{{_listed(*x.shape, *y.shape[1:], *w.shape[2:], *steps)}}}"
            self._add_step(f"convolve{'_and_add' if adds else ''}{kinds}", *tensors, sizes)
        elif adds:
            sizes = f"pointwise({_listed(_product(x.shape[:-1]), *w.shape)})"
            self._add_step(f"convolve_and_add{kinds}", *tensors, sizes)
        else:
            self._add_step(f"multiply{kinds}", *tensors, _product(x.shape[:-1]), *w.shape)

    def _add_step(self, name: str, *arguments: object) -> None:
        for argument in arguments:
            if isinstance(argument, _Buffer):
                argument.last = len(self._steps)
        self._steps.append((name, arguments))

    def _port(self, value: Value) -> str:
        return f"ports[{self._ports.index(value)}]"

    def _new_place(self, value: Value, form: _Form) -> str | _Buffer:
        place: str | _Buffer
        if value in self._region.outputs and form == _Form(value.dtype.name):
            place = self._port(value)
        else:
            size = _product((*value.shape, np.dtype(form.dtype).itemsize))
            self._buffers.append(place := _Buffer(size, len(self._steps), len(self._steps)))
        return self._places.setdefault(value, {}).setdefault(form, place)

    def _read(self, value: Value | None, form: _Form) -> str | _Buffer:
        if value is None:
            return "nullptr"
        if value.constant is None:
            return self._place(value, form)
        key = value.name, form
        if key not in self._tables:
            table = value.constant
            # The axis that is summed over comes last.
            axis = 1 if table.ndim == 4 else 0
            table = np.moveaxis(table, axis, -1) if form.is_channels_last else table
            self._tables[key] = table.astype(form.dtype)
        return f"call->tensors[{[*self._tables].index(key)}]"

    def _place(self, value: Value, form: _Form) -> str | _Buffer:
        """Where the tensor lies in a form. If need be, it is converted from its first."""
        places = self._places[value]
        if form in places:
            return places[form]
        first = next(iter(places))
        kinds = f"<{TYPES[first.dtype]}, {TYPES[form.dtype]}>"
        tensors = places[first], self._new_place(value, form)
        if first.is_channels_last == form.is_channels_last:
            self._add_step(f"convert{kinds}", *tensors, _product(value.shape))
        else:
            batch, channels, *image = value.shape
            sides = (channels, _product((*image,)))[:: 1 if form.is_channels_last else -1]
            self._add_step(f"transpose{kinds}", *tensors, batch, *sides)
        return places[form]


def emit(region: Region) -> tuple[str, list[Array]]:
    return _Writer(region).write()


def backend() -> Backend:
    headers = packaged_files("nvidia-cutlass", "source/include/cutlass/cutlass.h")
    if not headers:
        raise Error(
            "the back end 'cutlass' needs its headers: pip install 'tenon-compiler[cutlass]'"
        )
    flags = ["-O2", "-std=c++17", "--expt-relaxed-constexpr", f"-I{headers[0].parent.parent}"]
    preamble = "".join(
        (resources.files("tenon.offload") / name).read_text("utf-8")
        for name in ("cutlass_support.h", "cutlass.cuh")
    )
    return Backend(
        "cutlass",
        PATTERNS,
        emit,
        preamble=preamble,
        binds_constants=True,
        compiler=[nvcc(), *flags],
        cuda=True,
    )
