"""A back end that writes C for dense layers. docs/offload.md walks through it.

PYTHONPATH=examples tenon show model.onnx --offload backend:DENSE
"""

from tenon.offload import Backend, Composite, Match, Region, Value, constant, operator, wildcard

KERNELS = """
#include <stdlib.h>

static void dense(const float* x, const float* w, const float* bias, float* y,
                  int64_t rows, int64_t depth, int64_t columns, int has_relu) {
  for (int64_t i = 0; i < rows; ++i, x += depth, y += columns) {
    for (int64_t j = 0; j < columns; ++j) y[j] = bias ? bias[j] : 0;
    for (int64_t k = 0; k < depth; ++k)
      for (int64_t j = 0; j < columns; ++j) y[j] += x[k] * w[k * columns + j];
    for (int64_t j = 0; j < columns; ++j) y[j] = has_relu && y[j] < 0 ? 0 : y[j];
  }
}
"""


def has_float_matrix(match: Match) -> bool:
    return match["w"].dtype == "float32" and len(match["w"].shape) == 2


def has_bias_for_each_column(match: Match) -> bool:
    return match["bias"].shape == match["w"].shape[-1:]


MATMUL = operator("matmul", wildcard("x"), constant("w"))
LAYER = (
    MATMUL.where(has_float_matrix, "the weights are no float32 matrix")
    .optional(
        lambda y: (
            operator("add", y, constant("bias")) | operator("add", constant("bias"), y)
        ).where(has_bias_for_each_column, "the bias is not one for each column")
    )
    .optional(lambda y: operator("relu", y))
)


def product(sizes: tuple[object, ...]) -> str:
    """A symbolic size is written as the C that gives it."""
    return " * ".join(["(int64_t)1", *map(str, sizes)])


def allocation(value: Value) -> str:
    return f"float* {value.name} = malloc({product(value.shape)} * sizeof(float) + 1);"


def call(layer: Composite) -> str:
    x, w, y = layer["x"], layer["w"], layer.value
    bias = layer["bias"].name if "bias" in layer.captures else "NULL"
    sizes = f"{product(x.shape[:-1])}, {w.shape[0]}, {w.shape[1]}"
    has_relu = layer.nodes[-1].operator == "relu"
    return f"dense({x.name}, {w.name}, {bias}, {y.name}, {sizes}, {has_relu:d});"


def emit(region: Region) -> str:
    tensors = [*region.inputs, *region.outputs]
    inner = [layer.value for layer in region.composites if layer.value not in tensors]
    lines = [
        f"const char* {region.symbol}(TenonCall* call) {{",
        *(f"float* {value.name} = call->tensors[{i}];" for i, value in enumerate(tensors)),
        *map(allocation, inner),
        f"const int has_memory = {' && '.join(['1', *(value.name for value in inner)])};",
        *(f"if (has_memory) {call(layer)}" for layer in region.composites),
        *(f"free({value.name});" for value in inner),
        'return has_memory ? NULL : "out of memory";',
        "}",
    ]
    return "\n".join(lines)


DENSE = Backend("dense", {"layer": LAYER}, emit, preamble=KERNELS)
