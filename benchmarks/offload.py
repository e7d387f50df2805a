"""An ONNX model with oneDNN as a back end, against Tenon's own kernels and ONNX Runtime."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tenon
from tenon._tools.baseline import onnxruntime_run
from tenon._tools.benchmark import median_times

SECONDS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="as `benchmarks/run --build` prints it")
    parser.add_argument("sample", nargs="?", default="inputs", help="an .npz file beside it")
    arguments = parser.parse_args()
    path = arguments.model
    inputs = dict(np.load(path.with_name(f"{arguments.sample}.npz")))
    print("threads  Tenon, ms  with oneDNN, ms  ONNX Runtime, ms    error")
    for threads in (1, 2):
        runs: dict[str, Any] = {
            "own": partial(tenon.compile(path, threads=threads).run, inputs),
            "dnnl": partial(tenon.compile(path, threads=threads, offload=["dnnl"]).run, inputs),
            "baseline": onnxruntime_run(path, inputs, threads),
        }
        found, expected = np.asarray(runs["dnnl"]()[0]), np.asarray(runs["baseline"]()[0])
        error = np.abs(found - expected).max() / np.ptp(expected)
        own, dnnl, baseline = (1000 * time for time in median_times(runs, SECONDS).values())
        print(f"{threads:7}  {own:9.1f}  {dnnl:15.1f}  {baseline:16.1f}  {error:7.0e}")


if __name__ == "__main__":
    main()
