"""The cost in size and time of holding several ISA variants in one artefact."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import tenon
from tuning import compare

VARIANTS = ["x86-64-v2", "x86-64-v3", "x86-64-v4"]


def megabytes(model: Path, target: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        tenon.compile(model, target=target).save(f"{folder}/m.so")
        return Path(folder, "m.so").stat().st_size / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="as `benchmarks/run --build` prints it")
    parser.add_argument("sample", nargs="?", default="inputs", help="an .npz file beside it")
    options = parser.parse_args()
    inputs = dict(np.load(options.model.with_name(f"{options.sample}.npz")))
    print("variant    alone, MB  with those below, MB  time, as a share of that alone")
    for count in range(2, len(VARIANTS) + 1):
        targets = VARIANTS[count - 1], ",".join(VARIANTS[:count])
        times = compare(inputs, 1, *({"source": options.model, "target": x} for x in targets))
        alone, together = (megabytes(options.model, target) for target in targets)
        print(f"{targets[0]}  {alone:9.1f}  {together:20.1f}  {times[1] / times[0]:30.2f}")


if __name__ == "__main__":
    main()
