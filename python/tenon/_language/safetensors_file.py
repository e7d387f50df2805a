"""Lists the tensors of safetensors files. The `safetensors` package does not tell their offsets."""

import math
import os
from pathlib import Path
from typing import Any

from tenon._core.errors import ModelError, UnsupportedError, error_context
from tenon._core.files import open_for_reading, refuse_bad_download
from tenon._language.settings import Settings, is_count, parse_object, read_json
from tenon._language.tensors import Tensor, Tensors

SINGLE = "model.safetensors"
INDEX = "model.safetensors.index.json"
# The compiler's name for each type, and the bytes of an element.
FORMATS = {"F32": ("float32", 4), "F16": ("float16", 2), "BF16": ("bfloat16", 2)}
LENGTH_BYTES = 8
# The format's own limit.
LONGEST_HEADER = 100_000_000


def file_names(folder: Path) -> list[str]:
    """Returns the files that should hold the weights. They need not be there yet."""
    if (folder / SINGLE).exists() or not (folder / INDEX).exists():
        return [SINGLE]
    index = Settings(read_json(folder / INDEX))
    with error_context(INDEX):
        names = index.group("weight_map").values()
        for name in names:
            if not isinstance(name, str) or "/" in name or not name.isprintable():
                raise ModelError(f"{name!r} is not the name of a file in the folder")
        return sorted(set(names))


def read_tensors(folder: Path) -> Tensors:
    names = file_names(folder)
    if names == [SINGLE] and not (folder / SINGLE).exists():
        raise ModelError(f"it has neither {SINGLE} nor {INDEX}; Tenon reads no pickled weights")
    return Tensors(tensor for name in names for tensor in _tensors_of(folder / name))


def _tensors_of(path: Path) -> list[Tensor]:
    with error_context(path.name, ModelError), open_for_reading(path) as file:
        refuse_bad_download(file, ModelError)
        file_size = os.fstat(file.fileno()).st_size
        length = int.from_bytes(file.read(LENGTH_BYTES), "little")
        if not 0 < length <= min(LONGEST_HEADER, file_size - LENGTH_BYTES):
            raise ModelError("the file is truncated, or is not safetensors")
        header = parse_object(file.read(length))
        header.pop("__metadata__", None)
        tensors = [_tensor(name, x, path, LENGTH_BYTES + length) for name, x in header.items()]
        if (end := max((x.offset + x.size for x in tensors), default=0)) > file_size:
            raise ModelError(f"the file is truncated: it has {file_size:,} bytes of {end:,}")
        return tensors


def _tensor(name: str, entry: Any, path: Path, start: int) -> Tensor:
    match entry:
        case {"dtype": str(kind), "shape": [*shape], "data_offsets": [int(first), int(end)]}:
            if kind not in FORMATS:
                raise UnsupportedError(
                    f"tensor {name!r} has the type {kind!r}; Tenon reads {', '.join(FORMATS)}"
                )
            form, width = FORMATS[kind]
            if all(map(is_count, shape)) and first >= 0 and end - first == width * math.prod(shape):
                return Tensor(name, path, start + first, end - first, form, tuple(shape))
    raise ModelError(f"the entry of tensor {name!r} is damaged")
