"""Matmul, bias and ReLU with a symbolic row count, as a share of one core's measured FMA peak."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tenon

SIZE = 768
ROUNDS = 61


def dense_layer() -> onnx.ModelProto:
    random = np.random.default_rng(0)
    weights = [
        numpy_helper.from_array(random.standard_normal(shape, np.float32), name)
        for name, shape in (("w", (SIZE, SIZE)), ("b", (SIZE,)))
    ]
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Add", ["product", "b"], ["sum"]),
        helper.make_node("Relu", ["sum"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["rows", SIZE]) for n in "xy")
    graph = helper.make_graph(nodes, "dense", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def speed(model: tenon.Model, rows: int) -> float:
    """GFLOP/s over about as long as the peak's own loop takes."""
    x = np.ones((rows, SIZE), np.float32)
    runs = 1024 // rows + 1
    model(x)
    start = time.perf_counter()
    for _ in range(runs):
        model(x)
    return runs * 2 * rows * SIZE * SIZE / (time.perf_counter() - start) / 1e9


def main() -> None:
    model = tenon.compile(dense_layer(), threads=1)
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "peak"
        source = Path(__file__).with_name("fma_peak.c")
        subprocess.run(["gcc", "-O2", "-march=native", source, "-o", program], check=True)
        print("rows  GFLOP/s  peak  share  median share")
        for rows in (16, 49, 128, 500):
            # The two measurements are interleaved, since the clock speed drifts.
            pairs = [
                (speed(model, rows), float(subprocess.check_output(program))) for _ in range(ROUNDS)
            ]
            # Whatever shares the core slows real code more than it does bare FMAs, so the best
            # rounds show the kernel, and the median shows the machine.
            ours, peak = (max(column) for column in zip(*pairs, strict=True))
            median = statistics.median(a / b for a, b in pairs)
            print(f"{rows:4}  {ours:7.1f} {peak:5.1f}  {ours / peak:5.0%}  {median:12.0%}")


if __name__ == "__main__":
    main()
