"""Builds a small residual CNN, compiles it, and checks it against ONNX Runtime.

Usage: python cnn.py FOLDER. It writes cnn.onnx, cnn.so and cnn.h there.
"""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import tenon


def build_cnn() -> onnx.ModelProto:
    """Gives 10 probabilities for each of any number of 64 x 64 images. Its weights are random."""
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def weight(*shape: int) -> str:
        values = random.standard_normal(shape) / np.sqrt(np.prod(shape[1:] or [100]))
        weights.append(numpy_helper.from_array(values.astype(np.float32), f"w{len(weights)}"))
        return weights[-1].name

    def node(op_type: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op_type, inputs, [f"v{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def conv(x: str, before: int, after: int, stride: int = 1) -> str:
        filters, bias = weight(after, before, 3, 3), weight(after)
        return node("Conv", x, filters, bias, pads=[1] * 4, strides=[stride] * 2)

    x, channels = "images", 3
    for width in (32, 64, 128):
        x, channels = node("Relu", conv(x, channels, width, stride=2)), width
        branch = conv(node("Relu", conv(x, width, width)), width, width)
        x = node("Relu", node("Add", x, branch))
    x = node("Flatten", node("GlobalAveragePool", x))
    scores = node("Gemm", x, weight(10, channels), weight(10), transB=1)
    nodes.append(helper.make_node("Softmax", [scores], ["probabilities"]))

    images = helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, ["batch", 3, 64, 64])
    result = helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, ["batch", 10])
    graph = helper.make_graph(nodes, "cnn", [images], [result], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main(folder: Path) -> None:
    onnx.save(build_cnn(), folder / "cnn.onnx")

    start = time.perf_counter()
    tenon.compile(folder / "cnn.onnx").save(folder / "cnn.so")
    print(f"Compiled {folder / 'cnn.so'} in {time.perf_counter() - start:.1f} s.")

    model = tenon.load(folder / "cnn.so")
    reference = onnxruntime.InferenceSession(folder / "cnn.onnx")
    for batch in (1, 5):
        inputs = {"images": np.random.default_rng(batch).random((batch, 3, 64, 64), np.float32)}
        np.testing.assert_allclose(model.run(inputs)[0], reference.run(None, inputs)[0], rtol=1e-4)
        print(f"A batch of {batch} agrees with ONNX Runtime.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
