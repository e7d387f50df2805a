"""How long an H100 would take merely to issue a network's instructions, with no stall.

That is a lower bound on the network's time, and needs no GPU. It sums, over the launches, the warps
times the instructions that one of them runs. The networks are in float16, at a batch of 32.
"""

import argparse
import re
from collections import Counter
from typing import Any

import torch

import sass
from pytorch import CASES, TOKENS
from tenon._driver.compilation import Compilation

BATCH = 32
# Multiprocessors, their schedulers, and the clock.
INSTRUCTIONS_A_SECOND = 132 * 4 * 1.98e9
# Data decides the length of one loop: attention's, over blocks of this many keys.
KEYS_OF_A_BLOCK = 64


def count_instructions(source: object, **options: Any) -> dict[str, Counter[str]]:
    """For each kernel of a model with fixed sizes, what all its launches issue, by opcode."""
    compilation = Compilation(source, target="cuda+sm_90", **options)
    launches = Counter(re.findall(r"^call (\w+)", compilation.listing("host"), re.MULTILINE))
    sizes = re.findall(
        r"^function (\w+).*?parallel \w+ < (\d+), \w+ < (\d+)",
        compilation.listing("loops"),
        re.MULTILINE | re.DOTALL,
    )
    kernels, counts = sass.disassemble(source, **options), {}
    for name, groups, threads in sizes:
        warps = launches[name] * int(groups) * -(-int(threads) // 32)
        own = sass.count_issued(kernels[name], TOKENS // KEYS_OF_A_BLOCK)
        counts[name] = Counter({opcode: warps * count for opcode, count in own.items()})
    return counts


def report(name: str, counts: dict[str, Counter[str]], most_kernels: int) -> None:
    total = sum(counts.values(), Counter[str]())
    rows = sorted(counts.items(), key=lambda row: -row[1].total())[:most_kernels]
    for label, own in [(name, total), *((f"  {kernel}", own) for kernel, own in rows)]:
        ratio = f", {own.total() / own['HMMA']:.1f} for each HMMA" if own["HMMA"] else ""
        print(f"{label}: {1000 * own.total() / INSTRUCTIONS_A_SECOND:.3f} ms{ratio}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["resnet50", "bert"])
    parser.add_argument("--kernels", type=int, default=0, help="list this many of the slowest")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    for name in arguments.names:
        case = CASES[name]()
        x = torch.cat([case.example] * BATCH)
        x = x.half() if x.is_floating_point() else x
        program = torch.export.export(case.module.eval().half(), (x,))
        report(name, count_instructions(program), arguments.kernels)


if __name__ == "__main__":
    main()
