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
    """The blocks that branch to their own label."""
    blocks = re.findall(r"^(\.LBB\w+):(.*?)(?=^\.L|\Z)", assembly, re.MULTILINE | re.DOTALL)
    loops = (re.match(rf".*\s{re.escape(label)}\b", body, re.DOTALL) for label, body in blocks)
    return [loop[0] for loop in loops if loop]
