"""Tenon beside TVM's default build with no tuning, on one thread. Needs `apache-tvm`."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

import tenon

ROUNDS = 5
Inputs = dict[str, npt.NDArray[Any]]


def with_tvm(path: Path, inputs: Inputs) -> Callable[[], Any]:
    os.environ["TVM_NUM_THREADS"] = "1"
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    module = from_onnx(onnx.load(path), {name: list(x.shape) for name, x in inputs.items()})
    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
    fused = tvm.relax.get_pipeline("zero")(tvm.relax.transform.DecomposeOpsForInference()(module))
    machine = tvm.relax.VirtualMachine(tvm.compile(fused, target), tvm.cpu())
    tensors = [tvm.runtime.tensor(x) for x in inputs.values()]
    return lambda: machine["main"](*tensors).numpy()


def with_tenon(path: Path, inputs: Inputs) -> Callable[[], Any]:
    model = tenon.compile(path, shapes={name: x.shape for name, x in inputs.items()}, threads=1)
    return lambda: model.run(inputs)[0]


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="as `benchmarks/run --build` prints it")
    parser.add_argument("sample", nargs="?", default="inputs", help="an .npz file beside it")
    options = parser.parse_args()
    sample = np.load(options.model.with_name(f"{options.sample}.npz"))
    inputs = {x.name: sample[x.name] for x in onnx.load(options.model).graph.input}
    built = [timed(build, options.model, inputs) for build in (with_tenon, with_tvm)]
    ours, theirs = (run() for _, run in built)
    np.testing.assert_allclose(ours, theirs, atol=1e-3 * np.abs(ours).max())
    rounds = [[timed(run)[0] for _, run in built] for _ in range(ROUNDS)]
    for name, (seconds, _), *times in zip(("Tenon", "TVM"), built, *rounds, strict=True):
        milliseconds = 1e3 * statistics.median(times)
        print(f"{name:6} compiles in {seconds:5.1f} s, runs in {milliseconds:7.1f} ms")


if __name__ == "__main__":
    main()
