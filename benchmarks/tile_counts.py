"""Counts what networks do on AMX's tiles, in one run on one thread under the tests' emulator.

Float networks are compiled with `precision="bfloat16"`, and quantised ones as they are. Padding is
the share of the tiles' multiply-adds that the model's own do not explain, so a product that stays
on the vector units lowers it. Each kernel call that uses tiles ends with one release. The error is
the relative RMS error of the worst output, against ONNX Runtime's run of the same file in float32.
"""

import argparse
import math
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnxruntime

from networks.cases import ALL_CASES

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests" / "python"))

from support import low_precision, tile_unit  # type: ignore[import-not-found]  # noqa: E402

Arrays: TypeAlias = dict[str, Any]
Shapes: TypeAlias = Mapping[str, Sequence[int]]

# The position of the filters among each convolution's inputs.
FILTERS = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "QLinearConv": 3}
MATMULS = {"Gemm", "MatMul", "MatMulInteger", "MatMulNBits", "QLinearMatMul"}
INT8_OPERATORS = {"QuantizeLinear", "DynamicQuantizeLinear", "ConvInteger", "MatMulInteger"}
INT8_OPERATORS |= {"QLinearConv", "QLinearMatMul"}
# Made-up inputs have a batch of 1, and this for any other symbolic size.
SYMBOLIC_SIZE = 128
COLUMNS = (
    "Network",
    "Model's GMAC",
    "Tiles' GMAC",
    "Padding",
    "Loads a product",
    "Straddling rows",
    "Configurations",
    "Releases",
    "Error",
)


def made_up_inputs(graph: onnx.GraphProto) -> Arrays:
    """Floats are noise. Integers are 1, which is both a valid token and a mask that keeps it."""
    random = np.random.default_rng(0)
    weights = {tensor.name for tensor in graph.initializer}
    inputs = {}
    for info in (x for x in graph.input if x.name not in weights):
        sizes = enumerate(info.type.tensor_type.shape.dim)
        shape = [size.dim_value or (SYMBOLIC_SIZE if axis else 1) for axis, size in sizes]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        values = random.standard_normal(shape) if dtype.kind == "f" else np.ones(shape)
        inputs[info.name] = values.astype(dtype)
    return inputs


def locate(network: str) -> tuple[str, Path, Path]:
    """The title, the model and the sample of a name or a file. A file may lack its sample."""
    if network not in ALL_CASES:
        return Path(network).stem, Path(network), Path(network).with_name("inputs.npz")
    case = ALL_CASES[network]
    environment = os.environ | {"TENON_PYTHON": sys.executable}
    command = [str(HERE / "run"), "--build", network]
    model = Path(subprocess.check_output(command, env=environment, text=True).strip())
    return case.title, model, model.with_name(f"{case.sample}.npz")


def factors_and_result(node: onnx.NodeProto) -> tuple[str, str, str]:
    return node.input[0], node.input[FILTERS.get(node.op_type, 0)], node.output[0]


def multiply_adds(node: onnx.NodeProto, shapes: Shapes) -> int:
    left, filters, result = (shapes[name] for name in factors_and_result(node))
    if node.op_type in FILTERS:
        positions = left if node.op_type == "ConvTranspose" else result
        return math.prod(positions) * math.prod(filters[1:])
    is_transposed = any(x.name == "transA" and x.i for x in node.attribute)
    return math.prod(result) * left[0 if is_transposed else -1]


def run_reference(path: Path, inputs: Arrays, tensors: Iterable[str]) -> tuple[list[Any], Shapes]:
    """Gives ONNX Runtime's outputs, and the shapes that the named tensors have in that run."""
    model = onnx.load(path, load_external_data=False)
    output_count = len(model.graph.output)
    names = sorted(set(tensors))
    for name in names:
        shape = onnx.helper.make_tensor_value_info(f"{name} shape", onnx.TensorProto.INT64, None)
        model.graph.node.append(onnx.helper.make_node("Shape", [name], [shape.name]))
        model.graph.output.append(shape)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Unfused, the products between quantisers stay in float32, where AVX2's int8 would saturate.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    folder_of_weights = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(folder_of_weights, str(path.resolve().parent))
    providers = ["CPUExecutionProvider"]
    results = onnxruntime.InferenceSession(model.SerializeToString(), options, providers).run(
        None, inputs
    )
    shapes = (shape.tolist() for shape in results[output_count:])
    return results[:output_count], dict(zip(names, shapes, strict=True))


def relative_error(found: Any, expected: Any) -> float:
    expected = expected.astype(float)
    return float(np.linalg.norm(found - expected) / (np.linalg.norm(expected) or 1))


def measure(network: str, target: str) -> list[str]:
    """Gives a cell for each of `COLUMNS`."""
    title, path, sample = locate(network)
    graph = onnx.load(path, load_external_data=False).graph
    inputs = dict(np.load(sample)) if sample.exists() else made_up_inputs(graph)
    products = [node for node in graph.node if node.op_type in {*FILTERS, *MATMULS}]
    tensors = (name for node in products for name in factors_and_result(node))
    expected, shapes = run_reference(path, inputs, tensors)
    needed = sum(multiply_adds(node, shapes) for node in products)
    is_int8 = any(node.op_type in INT8_OPERATORS for node in graph.node)
    precision = None if is_int8 else "bfloat16"
    found, counts = low_precision.run_counted(path, inputs, target=target, precision=precision)
    error = np.max([relative_error(*pair) for pair in zip(found, expected, strict=True)])
    return [
        title,
        f"{needed / 1e9:.3f}",
        f"{counts.multiply_adds / 1e9:.3f}",
        f"{1 - needed / counts.multiply_adds:.1%}" if counts.products else "-",
        f"{counts.loads / counts.products:.3f}" if counts.products else "-",
        str(counts.straddling_rows),
        str(counts.configurations),
        str(counts.releases),
        f"{error:.1e}",
    ]


def print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "networks",
        nargs="*",
        default=["resnet50", "bert"],
        metavar="NETWORK",
        help=f"an .onnx file, which runs on any inputs.npz beside it, or {', '.join(ALL_CASES)}",
    )
    parser.add_argument("--target", default=tile_unit.TARGET)
    options = parser.parse_args()
    for network in options.networks:
        if network not in ALL_CASES and not Path(network).is_file():
            parser.error(f"{network} is neither a file nor one of {', '.join(ALL_CASES)}")
    if tile_unit.HAS_HARDWARE:
        sys.exit("This CPU has AMX, so no instruction traps to be counted. Try benchmarks/run.")
    print_row(COLUMNS)
    print_row("---" for _ in COLUMNS)
    for network in options.networks:
        print_row(measure(network, options.target))


if __name__ == "__main__":
    main()
