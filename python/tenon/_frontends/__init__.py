"""Front ends for frameworks that only Python can reach.

Each translates its model into ONNX's operators, in memory, so that one importer builds every graph.
Each is imported on first use, since it needs its framework.
"""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from tenon._core.errors import Error
from tenon._core.model_files import SUFFIXES
from tenon._frontends.translation import Tracing, Translation

# The front end for an object, by the package of a class that it derives from.
PACKAGES = {"keras": "keras", "torch": "pytorch"}
# The extra that installs each front end's framework.
EXTRAS = {"pytorch": "torch", "torchscript": "torch", "tflite": "tflite", "keras": "keras"}


def front_end_of(source: object) -> str | None:
    if isinstance(source, Path):
        return SUFFIXES.get(source.suffix)
    packages = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    return next((name for package, name in PACKAGES.items() if package in packages), None)


def translate(front_end: str, source: object, tracing: Tracing) -> Translation:
    name = "pytorch.torchscript" if front_end == "torchscript" else front_end
    try:
        module = import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        extra = EXTRAS[front_end]
        raise Error(f"{error.name} is missing: pip install 'tenon-compiler[{extra}]'") from None
    function: Callable[[object, Tracing], Translation] = module.translate
    return function(source, tracing)
