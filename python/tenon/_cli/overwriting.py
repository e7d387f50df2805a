"""Refuses, before any work, the outputs that a command must not or cannot write."""

import os
from collections.abc import Sequence
from pathlib import Path

from tenon._core.errors import Error
from tenon._core.files import choose_suffix, require_writable
from tenon._core.model_files import Sources


def refuse_overwriting(outputs: Sequence[Path], sources: Sources) -> None:
    written = set()
    for output in outputs:
        if sources.include(output):
            raise Error(f"cannot write {output}: the command reads that file")
        if (place := os.path.realpath(output)) in written:
            raise Error(f"cannot write {output}: two of the command's outputs have that name")
        written.add(place)


def output_suffix(output: Path | None, *suffixes: str) -> str | None:
    """Checks that an output, if given, is writable and has one of the suffixes. Returns that."""
    if output is None:
        return None
    suffix = choose_suffix(output, *suffixes)
    require_writable(output)
    return suffix
