"""Writes ResNet-50 with random weights, for measuring. Usage: python resnet50.py OUT.onnx."""

import sys
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))


class ResNet50:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []

    def _apply(self, op_type: str, *inputs: str | tuple[int, ...], **attributes: Any) -> str:
        """An input that is a shape becomes a weight."""
        names = [x if isinstance(x, str) else self._draw(x) for x in inputs]
        result = f"{op_type.lower()}{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, names, [result], **attributes))
        return result

    def _draw(self, shape: tuple[int, ...]) -> str:
        name = f"weight{len(self._weights)}"
        values = self._random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        self._weights.append(numpy_helper.from_array(values, name))
        return name

    def _conv(self, x: str, channels: tuple[int, int], size: int, stride: int = 1) -> str:
        window = {"pads": [size // 2] * 4, "strides": [stride] * 2}
        return self._apply("Conv", x, (*channels[::-1], size, size), channels[1:], **window)

    def build(self) -> onnx.ModelProto:
        x = self._apply("Relu", self._conv("pixels", (3, 64), 7, 2))
        x = self._apply("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        channels = 64
        for width, blocks in STAGES:
            for block in range(blocks):
                stride = 2 if block == 0 and width > 64 else 1
                y = self._apply("Relu", self._conv(x, (channels, width), 1))
                y = self._apply("Relu", self._conv(y, (width, width), 3, stride))
                y = self._conv(y, (width, 4 * width), 1)
                x = x if block else self._conv(x, (channels, 4 * width), 1, stride)
                x, channels = self._apply("Relu", self._apply("Add", x, y)), 4 * width
        x = self._apply("Flatten", self._apply("GlobalAveragePool", x))
        x = self._apply("Gemm", x, (1000, channels), (1000,), transB=1)
        pixels = helper.make_tensor_value_info("pixels", onnx.TensorProto.FLOAT, [1, 3, 224, 224])
        scores = helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [1, 1000])
        graph = helper.make_graph(self._nodes, "resnet50", [pixels], [scores], self._weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


if __name__ == "__main__":
    onnx.save(ResNet50().build(), sys.argv[1])
