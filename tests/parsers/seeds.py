"""Writes a fuzzer's first corpus. Usage: seeds.py onnx|text FOLDER"""

import re
import sys
import warnings
from pathlib import Path

ROOT = Path(__file__).parents[2]
LONGEST = 8192


def onnx_seeds():
    from onnx.backend.test.loader import load_model_tests
    from support.random_graph import RandomGraph

    with warnings.catch_warnings(action="ignore"):
        models = [test.model for test in load_model_tests(kind="node")]
    models += [RandomGraph(seed).model for seed in range(200)]
    return [model.SerializeToString() for model in models]


def text_seeds():
    from fuzz.generator import generate

    from tenon import _compiler

    texts = [str(generate(seed)) for seed in range(300)]
    texts += [file.read_text() for file in ROOT.glob("examples/**/*.tenon")]
    for file in ROOT.glob("tests/python/**/test_*.py"):
        found = re.findall(r'"""(.*?)"""|"(export def .*?)"', file.read_text(), re.DOTALL)
        texts += [f"tenon 1\n{text}" for text in map("".join, found) if "export def" in text]
    # Every built-in name, with awkward arguments.
    numbers = ["0", "-1", "2147483648", "9223372036854775807", "[]", "[0, -1]", "nan", "true"]
    texts += [
        f"tenon 1\nexport def main(x: float32[2, n], i: int64[2]) {{ {name}({arguments}) }}"
        for name in _compiler.builtin_names()
        for arguments in ["x", "x, x", "x, i", *(f"x, {number}" for number in numbers), *numbers]
    ]
    return [text.encode() for text in texts]


if __name__ == "__main__":
    for number, seed in enumerate({"onnx": onnx_seeds, "text": text_seeds}[sys.argv[1]]()):
        if len(seed) <= LONGEST:
            Path(sys.argv[2], f"seed-{number}").write_bytes(seed)
