import re
from pathlib import Path

import numpy as np
import onnx
from support.models import dense_model, noise
from support.oracle import assert_same, reference

PAGE = Path(__file__).parents[3] / "docs/from-tvm.md"


def test_the_commands_of_the_page_run_in_their_order(command):
    inputs = {"x": noise(1, 24)}
    onnx.save(dense_model(), "m.onnx")
    np.savez("in.npz", **inputs)
    lines = re.findall(r"\| `tenon (.*)` \|", PAGE.read_text())
    assert len(lines) > 10
    for line in lines:
        command(line)
    with np.load("out.npz") as outputs:
        assert_same([*outputs.values()], reference(dense_model(), inputs))
