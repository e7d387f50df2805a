"""Each operator that the importer accepts is in a model that some test runs."""

import re
from importlib import import_module
from pathlib import Path

from support.cases import Case
from support.text_models import parse

from tenon import _compiler

ROOT = Path(__file__).parents[1]


def parameters_of_tests(path):
    module = import_module(f"{path.parent.name}.{path.stem}")
    tests = [test for name, test in vars(module).items() if name.startswith("test_")]
    marks = [mark for test in tests for mark in getattr(test, "pytestmark", [])]
    return [value for mark in marks if mark.name == "parametrize" for value in mark.args[1]]


def operators_in(graph):
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from operators_in(attribute.g)


def test_every_operator_has_a_case():
    accepted = {name.rpartition(".")[2] for name in _compiler.onnx_operators()}
    paths = [*ROOT.glob("ops/test_*.py"), *ROOT.glob("quantized/test_*.py")]
    covered = {x.op for path in paths for x in parameters_of_tests(path) if isinstance(x, Case)}
    # Control flow and sequences need more than one node.
    for name in ("ops.test_control", "ops.test_sequence"):
        for text, _ in import_module(name).MODELS.values():
            covered.update(operators_in(parse(text).graph))
    # These tests build or convert whole models, and name the operators that they then run.
    for name in ("test_ml.py", "test_files_in_use.py"):
        named = set(re.findall(r'(?:"|net\.)([A-Z]\w+)', (ROOT / "ops" / name).read_text()))
        covered |= named & accepted
    assert covered == accepted
