"""Builds a binarised network like QuickNet, and runs it with XOR and popcount, and in float32.

Usage: python quicknet.py [SIZE], where the image is SIZE x SIZE. The weights are random.
"""

import sys
import timeit
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

import tenon

WIDTHS = (64, 128, 256, 512)
BLOCKS = 4
CLASSES = 1000


class Network:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def constant(self, values: npt.ArrayLike, dtype: npt.DTypeLike = np.float32) -> str:
        name = f"w{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def weight(self, *shape: int) -> str:
        return self.constant(self._random.standard_normal(shape) / np.sqrt(np.prod(shape[1:])))

    def batch_norm(self, x: str, width: int, mean: float = 0, variance: float = 1) -> str:
        scale, bias = self._random.uniform(0.5, 1.5, width), self._random.normal(0, 0.1, width)
        parameters = (scale, bias, np.full(width, mean), np.full(width, variance))
        return self.node("BatchNormalization", x, *map(self.constant, parameters))

    def binary_conv(self, x: str, width: int, *, pad_with_ones: bool = True) -> str:
        """A sign, and a 3 x 3 convolution with weights of 1 and -1."""
        zero, one, minus_one = map(self.constant, (0, 1, -1))
        signs = self.node("Where", self.node("GreaterOrEqual", x, zero), one, minus_one)
        filters = self.constant(self._random.choice([-1, 1], (width, width, 3, 3)))
        if not pad_with_ones:
            return self.node("Conv", signs, filters, pads=[1] * 4)
        padded = self.node("Pad", signs, self.constant([0, 0, 1, 1] * 2, np.int64), one)
        return self.node("Conv", padded, filters)

    def model(self, shape: tuple[int, ...], result: str) -> onnx.ModelProto:
        """Its input is `x`."""
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        outputs = [onnx.ValueInfoProto(name=result)]
        graph = helper.make_graph(self._nodes, "network", [x], outputs, self._weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def stem(net: Network, x: str, width: int) -> str:
    narrow = width // 4
    halving = {"strides": [2, 2], "pads": [1] * 4}
    x = net.node("Conv", x, net.weight(narrow, 3, 3, 3), **halving)
    x = net.node("Relu", net.batch_norm(x, narrow))
    x = net.node("Conv", x, net.weight(narrow, 1, 3, 3), group=narrow, **halving)
    x = net.node("Conv", net.batch_norm(x, narrow), net.weight(width, narrow, 1, 1))
    return net.batch_norm(x, width)


def residual_block(net: Network, x: str, width: int) -> str:
    branch = net.node("Relu", net.binary_conv(x, width))
    # The moments of ReLU, for a sum of that many random signs.
    terms = 9 * width
    return net.node("Add", x, net.batch_norm(branch, width, 0.4 * terms**0.5, 0.34 * terms))


def transition(net: Network, x: str, before: int, after: int) -> str:
    """Halves the image by a maximum and a blur, and widens it."""
    x = net.node("MaxPool", net.node("Relu", x), kernel_shape=[2, 2], pads=[0, 0, 1, 1])
    blur = net.constant(np.tile(np.outer([1, 2, 1], [1, 2, 1]) / 16, (before, 1, 1, 1)))
    x = net.node("Conv", x, blur, group=before, strides=[2, 2], pads=[1] * 4)
    x = net.node("Relu", net.node("Conv", x, net.weight(after, before, 1, 1)))
    return net.batch_norm(x, after, mean=1, variance=2)


def quicknet(size: int) -> onnx.ModelProto:
    net = Network()
    x, channels = stem(net, "x", WIDTHS[0]), WIDTHS[0]
    for width in WIDTHS:
        if width != channels:
            x, channels = transition(net, x, channels, width), width
        for _ in range(BLOCKS):
            x = residual_block(net, x, width)
    x = net.node("Flatten", net.node("GlobalAveragePool", net.node("Relu", x)))
    scores = net.node("Gemm", x, net.weight(CLASSES, channels), transB=1)
    return net.model((1, 3, size, size), scores)


def milliseconds(model: tenon.Model, x: npt.NDArray[np.float32]) -> float:
    return 1000 * min(timeit.repeat(lambda: model(x), number=1, repeat=20))


def main(size: int = 224) -> None:
    network = quicknet(size)
    binary = tenon.compile(network, threads=1)
    floating = tenon.compile(network, threads=1, disable_passes=["binary"])
    # Winograd's rounding can flip a sign, so the comparison is with direct sums.
    direct = tenon.compile(network, disable_passes=["binary"], opt_level=1)

    image = np.random.default_rng(1).standard_normal((1, 3, size, size), np.float32)
    found, expected = np.asarray(binary(image)), np.asarray(direct(image))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    print(f"The scores agree, to {np.abs(found - expected).max():.1e}.")
    print(f"XOR and popcount: {milliseconds(binary, image):.2f} ms")
    print(f"float32:          {milliseconds(floating, image):.2f} ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
