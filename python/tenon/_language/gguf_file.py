"""Reads the metadata of a GGUF file, and lists its tensors."""

import re
import struct
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from tenon._core.arrays import Array
from tenon._core.errors import ModelError, UnsupportedError, error_context
from tenon._language.settings import Settings
from tenon._language.tensors import Tensor, Tensors

FLOATS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
ARRAY_HEADER = struct.Struct("<IQ")  # The elements' type, and their number.
STRING_HEADER = struct.Struct("<Q")


class _Reader(gguf.GGUFReader):
    """Reads an array as one part. The base class makes NumPy views of every element, which takes
    seconds for a vocabulary.
    """

    def _get_field_parts(
        self, orig_offs: int, raw_type: int
    ) -> tuple[int, list[Array], list[int], list[gguf.GGUFValueType]]:
        if self.endianess != gguf.GGUFEndian.LITTLE:
            raise UnsupportedError("big-endian GGUF files are not supported")
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        code, count = ARRAY_HEADER.unpack_from(self.data.data, orig_offs)
        kind, start = gguf.GGUFValueType(code), orig_offs + ARRAY_HEADER.size
        if kind == gguf.GGUFValueType.ARRAY:
            raise UnsupportedError("arrays of arrays in the metadata are not supported")
        if kind == gguf.GGUFValueType.STRING:
            values, end = self._strings(start, count)
        else:
            values = np.frombuffer(self.data, self.gguf_scalar_to_np[kind], count, start)
            end = start + values.nbytes
        return end - orig_offs, [values], [0], [gguf.GGUFValueType.ARRAY, kind]

    def _strings(self, offset: int, count: int) -> tuple[Array, int]:
        contents, strings = self.data.data, []
        for _ in range(count):
            (length,) = STRING_HEADER.unpack_from(contents, offset)
            start = offset + STRING_HEADER.size
            offset = start + length
            strings.append(str(contents[start:offset], "utf-8"))
        return np.array(strings, object), offset

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        for field in fields:
            *_, (code,), _ = field.parts
            if code not in gguf.GGML_QUANT_SIZES:
                raise UnsupportedError(f"tensor {field.name!r} has the unknown type {code}")
        super()._build_tensors(start_offs, fields)


def read(path: Path) -> tuple[dict[str, Any], Tensors]:
    """The first file of a split model stands for all of them."""
    metadata, tensors = _read_one(path)
    settings = Settings(metadata)
    if (count := settings.count("split.count", 1)) > 1:
        named = re.fullmatch(r"(.*)-00001(-of-\d{5}\.gguf)", path.name)
        if settings.count("split.no") or not named:
            raise ModelError(
                f"it is one of {count} parts: give the first, named NAME-00001-of-{count:05}.gguf"
            )
        for number in range(2, count + 1):
            part = path.with_name(f"{named[1]}-{number:05}{named[2]}")
            with error_context(part.name, ModelError):
                tensors += _read_one(part)[1]
    return metadata, Tensors(tensors)


def _read_one(path: Path) -> tuple[dict[str, Any], list[Tensor]]:
    try:
        with np.errstate(all="raise"):
            reader = _Reader(path)
        metadata = {name: _value(field) for name, field in reader.fields.items()}
    except (ArithmeticError, LookupError, ValueError, struct.error) as error:
        raise ModelError(f"the GGUF file is truncated or damaged ({error})") from None
    tensors = [_tensor(path, tensor) for tensor in reader.tensors]
    if any(x.offset + x.size > len(reader.data) for x in tensors):
        raise ModelError("the GGUF file is truncated")
    return metadata, tensors


def _value(field: gguf.ReaderField) -> Any:
    is_array = field.types[0] == gguf.GGUFValueType.ARRAY
    return field.parts[-1].tolist() if is_array else field.contents()


def _tensor(path: Path, tensor: gguf.ReaderTensor) -> Tensor:
    kind = tensor.tensor_type.name
    form = FLOATS.get(kind, f"gguf:{kind.lower()}")
    # GGUF lists the innermost axis first.
    shape = tuple(reversed(tensor.shape.tolist()))
    return Tensor(tensor.name, path, tensor.data_offset, tensor.n_bytes, form, shape)
