"""Lets stored pickles of models open. They name these modules by the paths of Tenon 0.1."""

import sys

from tenon._core import model_files
from tenon._runtime import artefact, machines, signature

sys.modules.update(
    {
        "tenon._artefact": artefact,
        "tenon._machines": machines,
        "tenon._model_files": model_files,
        "tenon._signature": signature,
    }
)
