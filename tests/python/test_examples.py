import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from support.oracle import reference

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_c_example_prints_what_onnxruntime_computes(tmp_path):
    subprocess.run([sys.executable, EXAMPLES / "cnn.py", tmp_path], check=True)
    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I."]
    subprocess.run(["gcc", *flags, EXAMPLES / "classify.c", "./cnn.so"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["./a.out"], cwd=tmp_path, env={}, text=True)

    grey = np.full((1, 3, 64, 64), 0.5, np.float32)
    (expected,) = reference(onnx.load(tmp_path / "cnn.onnx"), {"images": grey})
    np.testing.assert_allclose([float(line) for line in printed.split()], expected[0], atol=1e-6)


def test_the_trained_cnn_learns():
    printed = subprocess.check_output([sys.executable, EXAMPLES / "train.py"], text=True)
    first, *_, last, accuracy = map(float, re.findall(r"\d\.\d+$", printed, re.MULTILINE))
    assert last < first / 4
    assert accuracy > 0.95
