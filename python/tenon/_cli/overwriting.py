"""Keeps a command from writing over a file that it needs."""

import os
from collections.abc import Sequence
from pathlib import Path

from tenon._errors import Error
from tenon._model_files import external_data


def refuse_overwriting(outputs: Sequence[Path], model: Path, sources: Sequence[Path]) -> None:
    """The command reads `sources`, the model, and the files that hold the model's weights."""
    read = {os.path.realpath(path) for path in (model, *sources)}
    if any(os.access(output, os.F_OK) for output in outputs):
        read.update(map(str, external_data(model).values()))
    written = set()
    for output in outputs:
        place = os.path.realpath(output)
        if place in read:
            raise Error(f"cannot write {output}: the command reads that file")
        if place in written:
            raise Error(f"cannot write {output}: two of the command's outputs have that name")
        written.add(place)
