"""Scores a data set on Ray Data, with a compiled model in each actor.

Usage: python score.py MODEL.onnx IN.parquet OUT_FOLDER [--actors N]. The data has a column for each
of the model's inputs, and gains one for each output. It needs the package ray[data].
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import ray

import tenon


class Scorer:
    def __init__(self, model: Any) -> None:
        # A pickled model holds its code and weights, so an actor compiles nothing.
        self.model: tenon.Model = ray.get(model)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        # A column of lists comes as an array of arrays.
        inputs = {x.name: np.stack(batch[x.name]).astype(x.dtype) for x in self.model.inputs}
        names = (x.name for x in self.model.outputs)
        return batch | dict(zip(names, self.model.run(inputs), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data")
    parser.add_argument("output")
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--target", default="host", help="such as x86-64-v3,x86-64-v4")
    flags = parser.parse_args()

    # Ray gives each actor one CPU.
    model = tenon.compile(flags.model, target=flags.target, threads=1)
    scored = ray.data.read_parquet(flags.data).map_batches(
        Scorer,
        fn_constructor_args=(ray.put(model),),
        batch_size=256,
        compute=ray.data.ActorPoolStrategy(size=flags.actors),
        num_cpus=1,
    )
    scored.write_parquet(flags.output)


if __name__ == "__main__":
    main()
