"""Front ends for frameworks that only Python can reach.

Each translates its model into ONNX's operators, in memory, so that one importer builds every graph.
Each is imported on first use, since it needs its framework.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from tenon._core.errors import Error
from tenon._core.model_files import front_end_for, is_checkpoint
from tenon._frontends.translation import Tracing, Translation

# The front end for an object, by the package of a class that it derives from.
PACKAGES = {"keras": "keras", "torch": "pytorch"}
# The extra that installs each front end's framework.
EXTRAS = {
    "pytorch": "torch",
    "torchscript": "torch",
    "tflite": "tflite",
    "keras": "keras",
    "pretrained": "transformers",
}


def front_end_of(source: object) -> str | None:
    if is_checkpoint(source):
        return "pretrained"
    if isinstance(source, str | os.PathLike):
        return front_end_for(Path(source))
    packages = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    return next((name for package, name in PACKAGES.items() if package in packages), None)


@contextmanager
def importing(front_end: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        extra = EXTRAS[front_end]
        raise Error(f"{error.name} is missing: pip install 'tenon-compiler[{extra}]'") from None


def translate(front_end: str, source: object, tracing: Tracing) -> Translation:
    name = "pytorch.torchscript" if front_end == "torchscript" else front_end
    with importing(front_end):
        module = import_module(f"{__name__}.{name}")
    function: Callable[[object, Tracing], Translation] = module.translate
    return function(source, tracing)
