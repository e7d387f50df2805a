from importlib import import_module

from tenon import _compiler

FAMILIES = [
    "elementwise",
    "generator",
    "linear",
    "movement",
    "normalization",
    "reduction",
    "reshape",
]


def test_every_operator_has_a_case():
    covered = {case.op for name in FAMILIES for case in import_module(f"ops.test_{name}").CASES}
    assert covered == set(_compiler.onnx_operators())
