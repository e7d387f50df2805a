"""Operators written as tensor expressions. docs/tensor-expressions.md explains them."""

import numpy as np

import tenon
from tenon import te


def matmul(a: te.Tensor, b: te.Tensor) -> te.Tensor:
    k = te.reduce_axis(a.shape[1])
    return te.compute((a.shape[0], b.shape[1]), lambda i, j: te.sum(a[i, k] * b[k, j], k), name="c")


def conv(x: te.Tensor, w: te.Tensor, *, stride: int = 1, pad: int = 0) -> te.Tensor:
    """As ONNX's, of an image `[batch, channels, height, width]`."""
    batch, _, height, width = x.shape
    filters, channels, rows, columns = w.shape
    c, dy, dx = te.reduce_axis(channels), te.reduce_axis(rows), te.reduce_axis(columns)

    def element(n: te.Expr, f: te.Expr, i: te.Expr, j: te.Expr) -> te.Expr:
        row, column = i * stride + dy - pad, j * stride + dx - pad
        is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        return te.sum(te.where(is_inside, x[n, c, row, column], 0) * w[f, c, dy, dx], (c, dy, dx))

    sizes = (height + 2 * pad - rows) // stride + 1, (width + 2 * pad - columns) // stride + 1
    return te.compute((batch, filters, *sizes), element, name="conv")


def distances(a: te.Tensor, b: te.Tensor, *, power: float = 2.0) -> te.Tensor:
    """From each row of `a` to each of `b`. ONNX has no such operator."""
    k = te.reduce_axis(a.shape[1])
    return te.compute(
        (a.shape[0], b.shape[0]),
        lambda i, j: te.sum(abs(a[i, k] - b[j, k]) ** power, k) ** (1 / power),
        name="distances",
    )


if __name__ == "__main__":
    points, centres = te.placeholder(("n", 2), name="points"), te.constant(np.eye(2, dtype="f"))
    model = tenon.compile(te.Function([points], distances(points, centres)))
    print(model(np.array([[1, 0], [3, 5]], np.float32)))
