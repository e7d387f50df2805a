"""The arrays that commands read, make up and write."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tenon._arrays import Array, is_float, is_foreign
from tenon._errors import InputError, UnsupportedError, concerning
from tenon._files import open_for_reading, written_whole
from tenon._signature import TensorInfo
from tenon._values import Value


def refuse_nested(kind: str, infos: Sequence[TensorInfo]) -> None:
    if names := [repr(info.name) for info in infos if info.data_type]:
        raise UnsupportedError(f"{kind} {names[0]} has a data type, so needs a .json file")
    if names := [repr(info.name) for info in infos if info.is_sequence]:
        raise UnsupportedError(
            f"a .npz file cannot hold a sequence, as {kind} {', '.join(names)} would need; "
            "use a .json file"
        )


@contextmanager
def reading(path: Path, kind: str) -> Iterator[BinaryIO]:
    with concerning(path, InputError), open_for_reading(path) as file:
        try:
            yield file
        except (EOFError, RecursionError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"not a valid {kind} file ({error})") from None


def read_array(path: Path) -> Array:
    with reading(path, ".npy") as file:
        return np.lib.format.read_array(file)


def read_inputs(path: Path, infos: Sequence[TensorInfo]) -> dict[str, Value]:
    """An optional that the file lacks is empty."""
    with reading(path, ".npz") as file, np.lib.npyio.NpzFile(file) as archive:
        inputs: dict[str, Value] = dict(archive)
    for info in infos:
        array = inputs.get(info.name)
        if array is None and info.is_optional:
            inputs[info.name] = None
        elif isinstance(array, np.ndarray) and is_foreign(info.dtype):
            inputs[info.name] = _narrowed(info, array)
    return inputs


def _narrowed(info: TensorInfo, array: Array) -> Array:
    """From the raw bytes that `np.savez` makes of such a type, or from numbers of a wider one."""
    if array.dtype == np.dtype((np.void, info.dtype.itemsize)):
        return array.view(info.dtype)
    if array.dtype.kind not in ("f" if is_float(info.dtype) else "iu"):
        return array
    with np.errstate(all="ignore"):
        narrow = array.astype(info.dtype)
    if not is_float(info.dtype) and not np.array_equal(narrow.astype(np.int8), array):
        raise InputError(f"input {info.name!r} holds numbers that do not fit {info.dtype}")
    return narrow


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Types that NumPy lacks are widened. `np.savez` cannot take names that are its keywords."""
    with written_whole(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _widened(array))


def _widened(array: Array) -> Array:
    if not is_foreign(array.dtype):
        return array
    if is_float(array.dtype):
        return array.astype(np.float32)
    return array.astype(np.uint8 if array.dtype.name.startswith("u") else np.int8)
