"""Ways to run code that is for another machine, and to read it."""

import os
import re
from pathlib import Path
from unittest import mock

import numpy as np

import tenon

QEMU_ARM = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu"]
ARM_RUNNER = f"exec:{' '.join(QEMU_ARM)} max"
ALL_LEVELS = "x86-64-v2,x86-64-v3,x86-64-v4"
# What an instruction that spills has, on either architecture.
ON_THE_STACK = r"\(%rsp|\[sp"
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
# Undefined behaviour ends the tests.
STRICT_C = os.environ.get("TENON_CC", "gcc -O2 -fsanitize=undefined -fno-sanitize-recover")


def strictly():
    """Within it, models of the target c must build with no warning."""
    return mock.patch.dict(os.environ, CC=" ".join([STRICT_C, *STRICT]))


def run_as_c(model, inputs, **options):
    shapes = {name: np.shape(x) for name, x in inputs.items()}
    with strictly():
        return tenon.compile(model, target="c", shapes=shapes, **options).run(inputs)


def on_runner(compiled, folder, runner, **options):
    compiled.save(Path(folder, "m.so"))
    return tenon.load(Path(folder, "m.so"), runner=runner, **options)


def innermost_loops(assembly):
    """The stretches from a label to a branch back to it, with no other loop within."""
    labels, spans = {}, []
    for found in re.finditer(r"^(\.LBB\w+):|\s(\.LBB\w+)$|^\.Lfunc_end", assembly, re.MULTILINE):
        if found[1]:
            labels[found[1]] = found.start()
        elif found[2] in labels:
            spans.append((labels[found[2]], found.end()))
        elif not found[2]:
            labels = {}
    inner = (x for x in spans if not any(x[0] < start and end < x[1] for start, end in spans))
    return [assembly[start:end] for start, end in inner]
