"""The arrays that commands read, make up and write."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tenon._errors import InputError, concerning
from tenon._files import open_for_reading, written_whole
from tenon._signature import Array, TensorInfo

MADE_UP_SIZE = 64


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[BinaryIO]:
    with concerning(path, InputError), open_for_reading(path) as file:
        try:
            yield file
        except (EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"not a valid {kind} file ({error})") from None


def read_array(path: Path) -> Array:
    with _reading(path, ".npy") as file:
        return np.lib.format.read_array(file)


def read_arrays(path: Path) -> dict[str, Array]:
    with _reading(path, ".npz") as file, np.lib.npyio.NpzFile(file) as archive:
        return dict(archive)


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """`np.savez` cannot take every name, since they are its keywords."""
    with written_whole(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)


def made_up_inputs(
    infos: Sequence[TensorInfo], shapes: Mapping[str, Sequence[int | str]]
) -> dict[str, Array]:
    """Seeded. Integers are 0 or 1, which suits indices and masks alike.

    A symbol that `shapes` does not fix is 1 if it looks like a batch, and otherwise 64.
    """
    if unknown := shapes.keys() - {info.name for info in infos}:
        raise InputError(f"there is no input {', '.join(map(repr, sorted(unknown)))}")
    sizes: dict[int | str, int] = {}
    for info in infos:
        for symbol, size in zip(info.shape, shapes.get(info.name, ()), strict=False):
            if isinstance(size, int):
                sizes[symbol] = size

    random = np.random.default_rng(0)
    arrays = {}
    for info in infos:
        declared = shapes.get(info.name, info.shape)
        shape = [
            size
            if isinstance(size, int)
            else sizes.setdefault(size, 1 if axis == 0 and len(declared) > 1 else MADE_UP_SIZE)
            for axis, size in enumerate(declared)
        ]
        is_float = np.issubdtype(info.dtype, np.floating)
        try:
            values = random.standard_normal(shape) if is_float else random.integers(0, 2, shape)
        except ValueError:
            raise InputError(f"input {info.name!r} cannot have shape {shape}") from None
        arrays[info.name] = np.asarray(values, info.dtype)
    return arrays
