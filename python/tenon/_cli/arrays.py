"""Reads and writes the NumPy files of the commands' inputs and outputs."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tenon._core.arrays import Array, is_float, is_foreign
from tenon._core.errors import InputError, UnsupportedError, error_context
from tenon._core.files import open_for_reading, written_whole
from tenon._runtime.signature import TensorInfo
from tenon._runtime.values import Value

NPY_START = b"\x93NUMPY"


def refuse_nested(kind: str, infos: Sequence[TensorInfo]) -> None:
    if names := [repr(info.name) for info in infos if info.data_type]:
        raise UnsupportedError(f"{kind} {names[0]} has a data type, so needs a .json file")
    if names := [repr(info.name) for info in infos if info.is_sequence]:
        raise UnsupportedError(
            f"a NumPy file cannot hold a sequence, as {kind} {', '.join(names)} would need; "
            "use a .json file"
        )


@contextmanager
def reading(path: Path, kind: str) -> Iterator[BinaryIO]:
    with error_context(path, InputError), open_for_reading(path) as file:
        try:
            yield file
        except (EOFError, RecursionError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"not a valid {kind} file ({error})") from None


def read_array(path: Path) -> Array:
    with reading(path, ".npy") as file:
        return np.lib.format.read_array(file)


def read_inputs(path: Path, infos: Sequence[TensorInfo]) -> dict[str, Value]:
    """Reads a .npz or .npy file, whatever its suffix. A missing optional input is empty."""
    with reading(path, ".npz or .npy") as file:
        is_single = file.read(len(NPY_START)) == NPY_START
        file.seek(0)
        if is_single:
            given = {_only_input(infos): np.lib.format.read_array(file)}
        else:
            with np.lib.npyio.NpzFile(file) as archive:
                given = _named(dict(archive), infos)
    inputs: dict[str, Value] = {**given}
    for info in infos:
        array = given.get(info.name)
        if array is None and info.is_optional:
            inputs[info.name] = None
        elif isinstance(array, np.ndarray):
            inputs[info.name] = converted(f"input {info.name!r}", array, info.dtype)
    return inputs


def _only_input(infos: Sequence[TensorInfo]) -> str:
    needed = [info for info in infos if not info.is_optional] or infos[:1]
    if len(needed) != 1:
        raise InputError(f"a .npy file holds one array, but the model takes {listing(infos)}")
    return needed[0].name


def _named(saved: dict[str, Array], infos: Sequence[TensorInfo]) -> dict[str, Array]:
    """`np.savez` calls its positional arguments arr_0, arr_1 and so on. They go, in that order, to
    the inputs that the file does not name."""
    names = [info.name for info in infos]
    positional: list[Array] = []
    while (key := f"arr_{len(positional)}") in saved and key not in names:
        positional.append(saved.pop(key))
    unnamed = [name for name in names if name not in saved]
    if len(positional) > len(unnamed):
        count = len(saved) + len(positional)
        raise InputError(f"it holds {count} arrays, but the model takes {listing(infos)}")
    return saved | dict(zip(unnamed, positional, strict=False))


def listing(infos: Sequence[TensorInfo]) -> str:
    return ", ".join(repr(info.name) for info in infos) or "none"


def write_array(path: Path, array: Array) -> None:
    """A type that NumPy lacks is widened."""
    with written_whole(path) as file:
        np.lib.format.write_array(file, _widened(array))


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Types that NumPy lacks are widened. `np.savez` cannot take names that are its keywords."""
    with written_whole(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _widened(array))


def _widened(array: Array) -> Array:
    if array.dtype.kind == "O":
        return array.astype(str)
    if not is_foreign(array.dtype):
        return array
    if is_float(array.dtype):
        return array.astype(np.float32)
    return array.astype(np.uint8 if array.dtype.name.startswith("u") else np.int8)


def converted(label: str, array: Array, dtype: np.dtype[Any]) -> Array:
    """Gives an array the type that a model takes, if that loses nothing but rounding.

    The result is row-major, in native byte order. `label` names the array in errors.
    """
    if is_foreign(dtype) and array.dtype == np.dtype((np.void, dtype.itemsize)):
        # NumPy saves the types of `ml_dtypes` as raw bytes.
        array = array.view(dtype)
    if array.dtype == dtype:
        return np.asarray(array, order="C")
    if dtype.kind == "O" and (array.dtype.kind == "U" or not array.size):
        return array.astype(object, order="C")
    if array.dtype.kind not in "biuf" or dtype.kind == "O":
        wanted = "strings" if dtype.kind == "O" else dtype
        raise InputError(f"{label} holds {array.dtype}, but the model takes {wanted}")
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
        kept = _is_rounded(array, result) if is_float(dtype) else _is_exact(array, result)
    if not kept.all():
        raise InputError(
            f"{label} holds {array.dtype.name} numbers that do not fit {dtype}, which the model "
            f"takes, such as {array[~kept][0]}"
        )
    return result


def _is_exact(array: Array, result: Array) -> Array:
    """Which integers or booleans were kept. A round trip alone would miss a sign that wraps."""
    wide = result.astype(np.int8) if is_foreign(result.dtype) else result
    same: Array = (wide.astype(array.dtype) == array) & ((wide < 0) == (array < 0))
    if array.dtype.kind == "f" and wide.dtype.kind != "b":
        # A float may saturate to the largest integer, which converts back to the same float.
        same &= array.astype(np.float64) < float(np.iinfo(wide.dtype).max + 1)
    return same


def _is_rounded(array: Array, result: Array) -> Array:
    """Which floats were only rounded. The narrowest types lack infinity and NaN, and saturate."""
    if not is_foreign(result.dtype):
        return np.asarray(np.isfinite(result) == np.isfinite(array))
    import ml_dtypes

    limits = ml_dtypes.finfo(result.dtype)  # type: ignore[no-untyped-call]
    given, found = array.astype(np.float64), result.astype(np.float64)
    half_step = 2.0 ** np.floor(np.log2(float(limits.max))) * float(limits.eps) / 2
    in_range = np.isfinite(found) & (np.abs(given) <= float(limits.max) + half_step)
    return np.asarray(in_range | (given == found) | (np.isnan(given) & np.isnan(found)))
