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

    def or_zero(n: te.Expr, c: te.Expr, i: te.Expr, j: te.Expr) -> te.Expr:
        is_inside = (i >= pad) & (i < height + pad) & (j >= pad) & (j < width + pad)
        return te.where(is_inside, x[n, c, i - pad, j - pad], 0)

    padded = te.compute((batch, channels, height + 2 * pad, width + 2 * pad), or_zero, name="pad")
    c, dy, dx = te.reduce_axis(channels), te.reduce_axis(rows), te.reduce_axis(columns)

    def element(n: te.Expr, f: te.Expr, i: te.Expr, j: te.Expr) -> te.Expr:
        term = padded[n, c, i * stride + dy, j * stride + dx] * w[f, c, dy, dx]
        return te.sum(term, (c, dy, dx))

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
