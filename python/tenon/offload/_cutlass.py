"""CUTLASS as a back end. `cutlass.cuh` has the functions that its regions call."""

from functools import reduce
from importlib import resources
from operator import or_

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
    others = {"w": operands, "bias": result}
    return (
        (match["x"].dtype.name, match.value.dtype.name) == (operands, result)
        and all(node.outputs[0].dtype.name in TYPES for node in match.nodes)
        and all(
            match[name].dtype == dtype or _narrows(match[name], dtype)
            for name, dtype in others.items()
            if name in match.captures
        )
    )


def _narrows(value: Value, dtype: str) -> bool:
    with np.errstate(over="ignore"):
        return value.constant is not None and np.array_equal(
            value.constant, value.constant.astype(dtype)
        )


def _are_aligned(match: Match, *sizes: int | Size) -> bool:
    step = ALIGNMENT if match["x"].dtype == np.float16 else 1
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
    convolution = (
        (operator("conv", x, w, bias) | operator("conv", x, w))
        .where(
            _is_plain_convolution,
            f"it takes one group, two axes, windows up to {LARGEST_WINDOW}, and no negative pad",
        )
        .where(lambda m: m["w"].is_constant, "the weights must be constant")
        .where(lambda m: _are_aligned(m, *m["w"].shape[:2]), f"the channels must have {sizes}")
    )
    patterns = {}
    for name, head in (("conv", convolution), ("matmul", layer)):
        fused = reduce(or_, [*(operator(each, head) for each in ACTIVATIONS), head])
        fused = operator("cast", fused) if result == "float16" else fused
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


class _Writer:
    """Images stay channels-last from one convolution to the next, in the workspace."""

    def __init__(self, region: Region) -> None:
        self._region = region
        self._ports = [*region.inputs, *region.outputs]
        self._tables: dict[tuple[str, str, bool], Array] = {}
        self._buffers: list[str] = []
        self._steps: list[str] = []
        # The C for each tensor, by its name and by whether it is channels-last.
        self._places = {(x.name, False): self._port(x) for x in region.inputs}

    def write(self) -> tuple[str, list[Array]]:
        for composite in self._region.composites:
            self._compute(composite)
        for output in self._region.outputs:
            self._place(output)
        sizes = _listed(*self._buffers)
        lines = [
            f'extern "C" const char* {self._region.symbol}(TenonCall* call) {{',
            f"  [[maybe_unused]] void* const* ports = call->tensors + {len(self._tables)};",
            f"  std::array<void*, {len(self._buffers)}> buffers{{}};",
            f"  const char* failure = share_workspace(call, {{{sizes}}}, buffers);",
            *(f"  if (failure == nullptr) failure = {step};" for step in self._steps),
            "  return failure;",
            "}",
        ]
        return "\n".join(lines), [*self._tables.values()]

    def _compute(self, composite: Composite) -> None:
        x, w, y = composite["x"], composite["w"], composite.value
        head, last = _steps(composite)[0], _steps(composite)[-1]
        is_conv = head.operator == "conv"
        dtype, result = x.dtype.name, y.dtype.name
        operands = self._read(x, dtype, is_conv), self._read(w, dtype, is_conv)
        bias = self._read(composite["bias"], result) if "bias" in composite.captures else "nullptr"
        tensors = _listed("call", *operands, bias, self._new_place(y, is_conv))
        activation = ACTIVATIONS.get(last.operator, "Identity")
        kinds = f"<{TYPES[dtype]}, {TYPES[result]}, {activation}>"
        if is_conv:
            attributes = head.attributes
            steps = (*attributes["before"], *attributes["strides"], *attributes["dilations"])
            sizes = _listed(*x.shape, *y.shape[1:], *w.shape[2:], *steps)
            self._steps.append(f"convolve{kinds}({tensors}, {{{sizes}}})")
        else:
            sizes = _listed(_product(x.shape[:-1]), *w.shape)
            self._steps.append(f"multiply{kinds}({tensors}, {sizes})")

    def _port(self, value: Value) -> str:
        return f"ports[{self._ports.index(value)}]"

    def _new_place(self, value: Value, is_last: bool) -> str:
        if value in self._region.outputs and not is_last:
            place = self._port(value)
        else:
            place = f"buffers[{len(self._buffers)}]"
            self._buffers.append(_product((*value.shape, value.dtype.itemsize)))
        return self._places.setdefault((value.name, is_last), place)

    def _read(self, value: Value, dtype: str, is_last: bool = False) -> str:
        if value.constant is None:
            return self._place(value, is_last)
        key = value.name, dtype, is_last
        if key not in self._tables:
            table = value.constant.transpose(0, 2, 3, 1) if is_last else value.constant
            self._tables[key] = table.astype(dtype)
        return f"call->tensors[{[*self._tables].index(key)}]"

    def _place(self, value: Value, is_last: bool = False) -> str:
        """The C for the tensor in a layout. If need be, it is transposed from the other layout."""
        key = value.name, is_last
        if key in self._places:
            return self._places[key]
        batch, channels, *image = value.shape
        sides = (channels, _product((*image,)))[:: 1 if is_last else -1]
        tensors = self._places[value.name, not is_last], self._new_place(value, is_last)
        arguments = _listed("call", *tensors, batch, *sides)
        self._steps.append(f"transpose<{TYPES[value.dtype.name]}>({arguments})")
        return self._places[key]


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
