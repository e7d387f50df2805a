"""WebAssembly under Node beside native code for x86-64-v2, whose vectors are as wide."""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

import tenon

ROUNDS = 9
RUNS = 5
# For each line of input, it runs the model and prints the milliseconds. It first saves one output.
TIMER = """
import { readFileSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { load } from "./m.mjs";
const ARRAYS = { float32: Float32Array, int64: BigInt64Array, int32: Int32Array };
const { threads, shapes } = JSON.parse(process.argv[2]);
const model = await load({ threads });
const read = (i) => new Uint8Array(readFileSync(`${i}.bin`)).buffer;
const tensor = (type, i) => ({ data: new ARRAYS[type](read(i)), dims: shapes[i] });
const inputs = Object.fromEntries(model.inputs.map(({ name, type }, i) => [name, tensor(type, i)]));
writeFileSync("output.bin", (await model.run(inputs))[model.outputs[0].name].data);
for await (const _ of createInterface({ input: process.stdin })) {
  const start = performance.now();
  await model.run(inputs);
  console.log(performance.now() - start);
}
"""


@contextmanager
def node_timer(
    folder: Path, inputs: list[npt.NDArray[Any]], threads: int
) -> Iterator[Callable[[], float]]:
    (folder / "timer.mjs").write_text(TIMER)
    for number, array in enumerate(inputs):
        array.tofile(folder / f"{number}.bin")
    settings = json.dumps({"threads": threads, "shapes": [array.shape for array in inputs]})
    pipe = subprocess.PIPE
    command = ["node", "timer.mjs", settings]
    with subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, text=True) as node:

        def run() -> float:
            assert node.stdin
            assert node.stdout
            print(file=node.stdin, flush=True)
            return float(node.stdout.readline())

        yield run


def code_bytes(module: Path) -> int:
    """The size of a module, less its weights."""
    found = re.search(rb"\x0dtenon\.weights", module.read_bytes())
    assert found
    return found.end()


def race(model: Path, inputs: Mapping[str, npt.NDArray[Any]], threads: int, **options: Any) -> str:
    native = tenon.compile(model, target="x86-64-v2", threads=threads, **options)

    def run_natively() -> float:
        start = time.perf_counter()
        native.run(inputs)
        return 1e3 * (time.perf_counter() - start)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        target = "wasm+threads" if threads > 1 else "wasm"
        tenon.compile(model, target=target, **options).save(folder / "m.wasm")
        times: tuple[list[float], list[float]] = [], []
        with node_timer(folder, [inputs[x.name] for x in native.inputs], threads) as run_in_node:
            for _ in range(ROUNDS):
                for own, run in zip(times, (run_natively, run_in_node), strict=True):
                    own.append(min(run() for _ in range(RUNS)))
        expected = np.asarray(native.run(inputs)[0]).ravel()
        found = np.fromfile(folder / "output.bin", expected.dtype)
        error = np.abs(found - expected).max() / np.abs(expected).max()
        own_ms, node_ms = map(statistics.median, times)
        return (
            f"{threads:7}  {own_ms:10.1f}  {node_ms:8.1f}  {own_ms / node_ms:5.2f}"
            f"  {code_bytes(folder / 'm.wasm') / 1e3:8.0f}  {error:10.0e}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="as `benchmarks/run --build` prints it")
    parser.add_argument("sample", nargs="?", default="inputs", help="an .npz file beside it")
    parser.add_argument("--precision")
    parser.add_argument("--weights")
    options = parser.parse_args()
    inputs = dict(np.load(options.model.with_name(f"{options.sample}.npz")))
    keywords = {"precision": options.precision, "weights": options.weights}
    print("threads  native, ms  Node, ms  ratio  code, kB  difference")
    for threads in (1, 2):
        print(race(options.model, inputs, threads, **keywords), flush=True)


if __name__ == "__main__":
    main()
