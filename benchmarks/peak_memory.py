"""The peak memory of a C program that runs a classifier of 224 x 224 images, such as ResNet-50.

Usage: python peak_memory.py MODEL.onnx. It fails if the peak exceeds the packed weights, plus twice
the largest set of live tensors, plus 20 MB.
"""

import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

import tenon

MB = 1e6
ALLOWANCE = 20 * MB


def largest_live_set(path: Path) -> int:
    """In bytes, if the ONNX graph ran node by node and freed each tensor after its last use."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False)).graph
    weights = {tensor.name for tensor in graph.initializer}
    sizes = {
        info.name: math.prod(size.dim_value or 1 for size in info.type.tensor_type.shape.dim)
        * onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type).itemsize
        for info in (*graph.input, *graph.value_info, *graph.output)
        if info.name not in weights
    }
    last_use = {name: step for step, node in enumerate(graph.node) for name in node.input}
    live, largest = {info.name for info in graph.input}, 0
    for step, node in enumerate(graph.node):
        live |= set(node.output)
        largest = max(largest, sum(sizes.get(name, 0) for name in live))
        live = {name for name in live if last_use.get(name, math.inf) > step}
    return largest


def number_after(pattern: str, command: list[str], folder: str, base: int = 10) -> int:
    found = re.search(pattern, subprocess.check_output(command, cwd=folder, text=True))
    assert found is not None
    return int(found[1], base)


def main(path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        tenon.compile(path, name="m").save(Path(folder) / "m.so")
        source = Path(__file__).resolve().with_suffix(".c")
        subprocess.run(["gcc", "-O2", "-I.", source, "./m.so"], cwd=folder, check=True)
        weights = number_after(r"\.tenon\.weights +(\w+)", ["objdump", "-h", "m.so"], folder, 16)
        peak = 1024 * number_after(r"VmHWM:\s*(\d+)", ["./a.out"], folder)
    live = largest_live_set(path)
    limit = weights + 2 * live + ALLOWANCE
    print(f"packed weights {weights / MB:.1f} MB, largest live set {live / MB:.1f} MB")
    print(f"peak {peak / MB:.1f} MB, limit {limit / MB:.1f} MB")
    sys.exit(peak > limit)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
