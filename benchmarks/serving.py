"""Races Tenon and ONNX Runtime as a server runs them: several Python threads call one model."""

import argparse
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser

import tenon

ROUNDS = 5
SECONDS = 0.3
# The rows and the width of a network of two layers.
SIZES = {"tiny": (1, 32), "small": (8, 256), "large": (128, 1024)}


def two_layers(width: int) -> onnx.ModelProto:
    model = parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20]> g (float[n, {width}] x) => (float[n, {width}] y)'
        "{ a = MatMul(x, v) b = Relu(a) y = MatMul(b, w) }"
    )
    random = np.random.default_rng(0)
    for name in "vw":
        weights = random.standard_normal((width, width), np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    return model


def runs_a_second(run: Callable[[], object], callers: int) -> float:
    # The other engine's threads stop spinning meanwhile.
    time.sleep(SECONDS / 3)
    end = time.perf_counter() + SECONDS

    def call(_: int) -> int:
        count = 0
        while time.perf_counter() < end:
            run()
            count += 1
        return count

    with ThreadPoolExecutor(callers) as pool:
        return sum(pool.map(call, range(callers))) / SECONDS


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--callers", type=int, default=8)
    callers = arguments.parse_args().callers
    print("runs a second     Tenon  ONNX Runtime  ratio")
    for name, (rows, width) in SIZES.items():
        model, feed = two_layers(width), {"x": np.ones((rows, width), np.float32)}
        session = onnxruntime.InferenceSession(model.SerializeToString())
        engines = partial(tenon.compile(model).run, feed), partial(session.run, None, feed)
        rounds = [[runs_a_second(run, callers) for run in engines] for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:13}  {ours:8.0f}  {theirs:12.0f}  {ours / theirs:5.2f}")


if __name__ == "__main__":
    main()
