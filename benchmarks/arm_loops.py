"""Holds Arm's main loops to a share of peak, in llvm-mca's models of Neoverse V2 and N1.

A loop's peak is the rate at which the model issues its multiplications alone. The models assume
that every load hits the first-level cache, so these figures bound the speed, and do not measure it.
"""

import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "python"))

from support import low_precision, models, targets  # type: ignore[import-not-found]

LEAST_SHARE = 0.85
ITERATIONS = 200
ROWS, DEPTH, COLUMNS = 96, 768, 768
V2, N1 = "neoverse-v2", "neoverse-n1"


def float_product() -> Any:
    return models.dense_model(ROWS, DEPTH, COLUMNS)


def float_convolution() -> Any:
    net = models.Net()
    x = net.Relu(net.Conv(net.input("x", [1, 2, 28, 28]), models.noise(128, 2, 1, 1)))
    y = net.Conv(x, models.noise(128, 128, 3, 3), pads=[1] * 4, strides=[2, 2])
    return net.model(net.GlobalAveragePool(y))


def bytes_product(dtype: type) -> Any:
    net = models.Net()
    weights = low_precision.codes(np.int8, DEPTH, COLUMNS)
    return net.model(net.MatMulInteger(net.input("x", [ROWS, DEPTH], dtype), weights))


@dataclass(frozen=True)
class Case:
    name: str
    model: Any
    target: str
    mnemonic: str
    cpus: tuple[str, ...] = (V2, N1)
    options: dict[str, str] = field(default_factory=dict)


def cases() -> list[Case]:
    bfloat16, float16 = {"precision": "bfloat16"}, {"precision": "float16"}
    return [
        Case("float32", float_product(), "aarch64", "fmla"),
        Case("float32 convolution", float_convolution(), "aarch64", "fmla"),
        Case("float16", float_product(), "aarch64+fp16", "fmla", options=float16),
        Case("bfloat16", float_product(), "aarch64+bf16", "bfmmla", (V2,), bfloat16),
        Case("int8", bytes_product(np.int8), "aarch64", "smlal2?"),
        Case("int8", bytes_product(np.int8), "aarch64+dotprod", "sdot"),
        Case("int8", bytes_product(np.int8), "aarch64+dotprod+i8mm", "(?:us|s)mmla", (V2,)),
    ]


def cycles(lines: list[str], cpu: str) -> float:
    """Returns the cycles of one iteration."""
    command = ["llvm-mca-22", "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={ITERATIONS}"]
    report = subprocess.run(
        command, input="\n".join(lines), capture_output=True, text=True, check=True
    ).stdout
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / ITERATIONS


def main() -> int:
    print("| Product | Target | Instruction | In a loop | Neoverse V2 | Neoverse N1 |")
    print("|---|---|---|---:|---:|---:|")
    least = 1.0
    for case in cases():
        assembly = low_precision.stage(case.model, "asm", target=case.target, **case.options)
        pattern = re.compile(rf"^\s+({case.mnemonic})\s.*$", re.MULTILINE)
        loop = max(targets.innermost_loops(assembly), key=lambda one: len(pattern.findall(one)))
        products = [found[0] for found in pattern.finditer(loop)]
        shares = {cpu: cycles(products, cpu) / cycles([loop], cpu) for cpu in case.cpus}
        least = min(least, *shares.values())
        cells = [case.name, f"`{case.target}`", f"`{products[0].split()[0]}`", str(len(products))]
        cells += [f"{shares[cpu]:.0%}" if cpu in shares else "" for cpu in (V2, N1)]
        print(f"| {' | '.join(cells)} |")
    return int(least < LEAST_SHARE)


if __name__ == "__main__":
    sys.exit(main())
