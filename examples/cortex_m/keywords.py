"""Runs an int8 keyword-spotting network on an emulated Cortex-M4, with no operating system.

Usage: python keywords.py FOLDER. It needs gcc-arm-none-eabi, newlib and qemu-system-arm.

The network is a DS-CNN, which gives 12 scores for a second of sound as 49 x 10 MFCC features. Its
weights are random. Any static model can take its place.
"""

import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

import tenon

HERE = Path(__file__).parent.resolve()
FEATURES, CHANNELS, KEYWORDS = (1, 1, 49, 10), 64, 12
COMPILER = "arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -std=c99 -Wall -Wextra -pedantic -O2"
BOARD = "qemu-system-arm -machine mps2-an386 -nographic -semihosting -kernel"


def build_network() -> onnx.ModelProto:
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []

    def weight(*shape: int) -> str:
        values = random.standard_normal(shape) * np.sqrt(2 / np.prod(shape[1:] or [200]))
        weights.append(numpy_helper.from_array(values.astype(np.float32), f"w{len(weights)}"))
        return weights[-1].name

    def node(op_type: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op_type, inputs, [f"v{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def layer(x: str, *window: int, **attributes: Any) -> str:
        filters, bias = weight(CHANNELS, *window), weight(CHANNELS)
        return node("Relu", node("Conv", x, filters, bias, **attributes))

    x = layer("features", 1, 10, 4, strides=[2, 2], pads=[4, 1, 5, 1])
    for _ in range(4):
        x = layer(layer(x, 1, 3, 3, group=CHANNELS, pads=[1] * 4), CHANNELS, 1, 1)
    x = node("Flatten", node("GlobalAveragePool", x))
    scores = node("Gemm", x, weight(KEYWORDS, CHANNELS), weight(KEYWORDS), transB=1)
    given = helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, FEATURES)
    result = helper.make_tensor_value_info(scores, onnx.TensorProto.FLOAT, [1, KEYWORDS])
    graph = helper.make_graph(nodes, "keywords", [given], [result], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def features(seed: int) -> dict[str, Any]:
    return {"features": np.random.default_rng(seed).standard_normal(FEATURES, np.float32)}


class Calibration:
    def __init__(self) -> None:
        self._samples = map(features, range(1, 9))

    def get_next(self) -> dict[str, Any] | None:
        return next(self._samples, None)


def main(folder: Path) -> None:
    model = folder / "keywords.onnx"
    quantization.quantize_static(build_network(), model, Calibration(), per_channel=True)

    def run(*command: str | Path) -> str:
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
        return str(subprocess.check_output(command, cwd=folder, text=True, timeout=300, **pipes))

    command = Path(sys.executable).with_name("tenon")
    print(run(command, "compile", model.name, "--target", "c", "-o", "keywords.c"), end="")
    inputs = features(0)
    numbers = ", ".join(f"{float(x).hex()}F" for x in inputs["features"].flat)
    (folder / "features.h").write_text(f"static const float features[] = {{{numbers}}};\n")
    sources: list[str | Path] = ["keywords.c", HERE / "main.c", HERE / "board.c", "-lm"]
    run(*COMPILER.split(), "-Werror", "-I.", "-nostartfiles", "-T", HERE / "board.ld", *sources)
    print(run("arm-none-eabi-size", "-A", "a.out").split("\n.comment")[0])

    found = np.array([int(word, 16) for word in run(*BOARD.split(), "a.out").split()], np.uint32)
    (expected,) = tenon.compile(model).run(inputs)
    np.testing.assert_array_equal(found.view(np.float32), expected[0])
    print(f"The board's scores equal this machine's, and keyword {expected.argmax()} wins.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
