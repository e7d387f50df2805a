from importlib import import_module
from pathlib import Path

from tenon import _compiler


def test_every_operator_has_a_case():
    """A file lists its operators in CASES, or in OPERATORS if they need more than one node."""
    root = Path(__file__).parents[1]
    paths = [*root.glob("ops/test_*.py"), *root.glob("quantized/test_*.py")]
    modules = [import_module(f"{path.parent.name}.{path.stem}") for path in paths]
    covered = {case.op for module in modules for case in getattr(module, "CASES", [])}
    covered |= {name for module in modules for name in getattr(module, "OPERATORS", [])}
    assert covered == {name.rpartition(".")[2] for name in _compiler.onnx_operators()}
