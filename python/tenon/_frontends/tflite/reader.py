"""Reads all of a flatbuffer at once, so that damage shows here and nowhere later."""

import functools
import math
import struct
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import tflite
from flatbuffers import flexbuffers  # type: ignore[import-untyped]

from tenon._core.arrays import Array
from tenon._core.errors import ModelError
from tenon._frontends.tflite.model import (
    DETECTION,
    KEEPS_STATE,
    Model,
    Operator,
    Quantization,
    Signature,
    Subgraph,
    Tensor,
)

T = TypeVar("T")

IDENTIFIER = b"TFL3"
VERSION = 3
LEFT_OUT = -1
MOST_AXES = 32
# Tables may share parts, so a small file can describe a vast model. Reading stops after this many
# elements for each byte.
WORK_PER_BYTE = 4
# An option under this name stands for those that the installed schema lacks.
NEWER_OPTION = "of a newer schema"
PLAIN_TYPES = {"BOOL", "FLOAT16", "FLOAT32", "FLOAT64"} | {
    f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)
}


def read_model(content: bytes) -> Model:
    if content[4:8] != IDENTIFIER:
        raise ModelError("it is not a TFLite file")
    try:
        return _Reader(content).model()
    # The flatbuffers package raises these for an offset that leads outside the file.
    except (struct.error, TypeError, ValueError, OverflowError, LookupError):
        raise ModelError("the file is damaged or cut short") from None


@functools.cache
def _names(enumeration: str) -> dict[int, str]:
    members = vars(getattr(tflite, enumeration))
    return {value: name for name, value in members.items() if not name.startswith("_")}


@functools.cache
def _field_count(kind: str) -> int:
    """The number of fields in a table, which the generated code reveals only to a builder."""
    counts: list[int] = []
    getattr(tflite, f"{kind}Start")(type("Builder", (), {"StartObject": counts.append}))
    return counts[0]


def _has_newer_fields(table: Any) -> bool:
    # A table's directory starts with two sizes, and has two bytes for each field.
    known = _field_count(type(table).__name__)
    return any(table._tab.Offset(4 + 2 * field) for field in range(known, known + 8))


def _pick(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise ModelError(f"the file is damaged: there is no {what} {index}")
    return items[index]


def _unpack_nibbles(packed: Array, count: int) -> Array:
    signed = packed.view(np.int8)
    return np.stack([(signed << 4) >> 4, signed >> 4], axis=1).ravel()[:count]


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._work_left = WORK_PER_BYTE * len(content)

    def model(self) -> Model:
        root = tflite.Model.GetRootAs(self._content)
        if root.Version() != VERSION:
            raise ModelError(f"its schema has version {root.Version()}, not {VERSION}")
        buffers = [self._buffer(table) for table in self._tables(root, "Buffers")]
        kinds = [self._kind(table) for table in self._tables(root, "OperatorCodes")]
        subgraphs = [self._subgraph(x, buffers, kinds) for x in self._tables(root, "Subgraphs")]
        signatures = {
            self._text(table.SignatureKey()): self._signature(table, subgraphs)
            for table in self._tables(root, "SignatureDefs")
        }
        return Model(subgraphs, signatures)

    def _spend(self, work: int) -> None:
        self._work_left -= work
        if self._work_left < 0:
            raise ModelError("the file is damaged: it describes more than it can hold")

    def _tables(self, table: Any, field: str) -> list[Any]:
        count = getattr(table, f"{field}Length")()
        self._spend(8 * count)
        return [getattr(table, field)(index) for index in range(count)]

    def _numbers(self, table: Any, field: str) -> list[Any]:
        count = getattr(table, f"{field}Length")()
        self._spend(count)
        return getattr(table, f"{field}AsNumpy")().tolist() if count else []

    def _text(self, text: bytes | None) -> str:
        self._spend(len(text or b""))
        return (text or b"").decode(errors="replace").replace("\0", "\ufffd")

    def _buffer(self, table: Any) -> Array:
        # An offset of 1 is the converter's placeholder.
        if table.Offset() > 1:
            return np.frombuffer(self._content, np.uint8, table.Size(), table.Offset())
        return table.DataAsNumpy() if table.DataLength() else np.empty(0, np.uint8)

    def _kind(self, table: Any) -> str:
        code = max(table.BuiltinCode(), table.DeprecatedBuiltinCode())
        kind = _names("BuiltinOperator").get(code, f"builtin operator {code}")
        return f"custom operator {self._text(table.CustomCode())!r}" if kind == "CUSTOM" else kind

    def _subgraph(self, table: Any, buffers: Sequence[Array], kinds: Sequence[str]) -> Subgraph:
        tables = self._tables(table, "Tensors")
        # Older converters never set the flag.
        flags_ranks = any(x.HasRank() for x in tables)
        tensors = [self._tensor(x, buffers, flags_ranks) for x in tables]

        def listed(owner: Any, field: str) -> list[Tensor]:
            return [_pick(tensors, index, "tensor") for index in self._numbers(owner, field)]

        def optional(owner: Any, field: str) -> list[Tensor | None]:
            indices = self._numbers(owner, field)
            return [None if i == LEFT_OUT else _pick(tensors, i, "tensor") for i in indices]

        operators = [
            Operator(
                kind := _pick(kinds, operator.OpcodeIndex(), "operator code"),
                optional(operator, "Inputs"),
                listed(operator, "Outputs"),
                self._options(operator, "BuiltinOptions")
                | self._options(operator, "BuiltinOptions2")
                | (self._custom_options(operator) if kind == DETECTION else {}),
                optional(operator, "Intermediates"),
            )
            for operator in self._tables(table, "Operators")
        ]
        return Subgraph(tensors, listed(table, "Inputs"), listed(table, "Outputs"), operators)

    def _options(self, operator: Any, union: str) -> dict[str, Any]:
        code, place = getattr(operator, f"{union}Type")(), getattr(operator, union)()
        if code == 0 or place is None:
            return {}
        if code not in _names(union):
            return {NEWER_OPTION: True}
        kind = getattr(tflite, _names(union)[code])
        table = kind()
        table.Init(place.Bytes, place.Pos)
        options: dict[str, Any] = {NEWER_OPTION: _has_newer_fields(table)}
        for name, member in vars(kind).items():
            if hasattr(kind, f"{name}AsNumpy"):
                options[name] = self._numbers(table, name)
            elif (
                callable(member)
                and member.__code__.co_argcount == 1
                and not name.endswith(("AsNumpy", "Length", "IsNone"))
            ):
                options[name] = member(table)
        return options

    def _custom_options(self, operator: Any) -> dict[str, Any]:
        """The numbers in a flexbuffer's map. Names with a leading `_` are the converter's notes."""
        table = flexbuffers.GetRoot(bytes(self._numbers(operator, "CustomOptions"))).AsMap
        self._spend(len(table))
        names, options = table.Keys, {}
        for index in range(len(table)):
            name, value = self._text(bytes(names[index].AsKeyBytes)), table[index]
            if not name.startswith("_") and (value.IsNumeric or value.IsBool):
                options[name] = value.Value
        return options

    def _tensor(self, table: Any, buffers: Sequence[Array], flags_ranks: bool) -> Tensor:
        name, shape = self._text(table.Name()), tuple(self._numbers(table, "Shape"))
        signature = self._numbers(table, "ShapeSignature") or shape
        if len(signature) != len(shape) or len(shape) > MOST_AXES or min(shape, default=0) < -1:
            raise ModelError(f"tensor {name!r} has an invalid shape")
        free_axes = frozenset(i for i, size in enumerate(shape) if min(size, signature[i]) < 0)
        stored = _pick(buffers, table.Buffer(), "buffer") if table.Buffer() else np.empty(0)
        type_name = _names("TensorType").get(table.Type(), f"number {table.Type()}")
        is_packed = type_name == "INT4" and stored.size > 0
        if refusal := self._refusal(table, "INT8" if is_packed else type_name):
            return Tensor(name, np.dtype(np.float32), shape, refusal=refusal)

        dtype = np.dtype(np.int8 if is_packed else type_name.lower())
        count, data = math.prod(shape), None
        if stored.size > 0 or (count == 0 and not free_axes):
            needed = (count + 1) // 2 if is_packed else count * dtype.itemsize
            if stored.size != needed:
                raise ModelError(f"tensor {name!r} has {stored.size} bytes, but needs {needed}")
            data = _unpack_nibbles(stored, count) if is_packed else stored.view(dtype)
            data = (data.view(np.uint8) != 0 if dtype.kind == "b" else data).reshape(shape)
        quantization = self._quantization(table.Quantization(), name, dtype)
        if table.IsVariable():
            refusal = "is a variable with an initial value" if stored.any() else KEEPS_STATE
            return Tensor(name, dtype, shape, free_axes, quantization, None, True, refusal, True)
        has_rank = bool(shape) or data is not None or table.HasRank() or not flags_ranks
        return Tensor(name, dtype, shape, free_axes, quantization, data, has_rank)

    def _refusal(self, table: Any, type_name: str) -> str | None:
        quantization = table.Quantization()
        refusals = {
            f"has type {type_name}": type_name not in PLAIN_TYPES,
            "is sparse": table.Sparsity() is not None,
            "is quantised by blocks, or in a custom way": quantization is not None
            and quantization.DetailsType() != 0,
            "lies in another file, or has a field of a newer schema": _has_newer_fields(table),
        }
        return next((refusal for refusal, applies in refusals.items() if applies), None)

    def _quantization(self, table: Any, name: str, dtype: np.dtype[Any]) -> Quantization | None:
        if table is None or dtype.kind not in "iu":
            return None
        scales, zeros = self._numbers(table, "Scale"), self._numbers(table, "ZeroPoint") or [0]
        if scales in ([], [0]):
            return None
        limits = np.iinfo(dtype)
        if (
            len(zeros) not in (1, len(scales))
            or not all(0 <= scale < math.inf for scale in scales)
            or not limits.min <= min(zeros) <= max(zeros) <= limits.max
        ):
            raise ModelError(f"tensor {name!r} has invalid scales or zero points")
        shape = (len(scales),) if len(scales) > 1 else ()
        scale, zero = np.array(scales, np.float32), np.array(zeros, dtype)
        return Quantization(
            scale.reshape(shape), np.resize(zero, shape), table.QuantizedDimension()
        )

    def _signature(self, table: Any, subgraphs: Sequence[Subgraph]) -> Signature:
        tensors = _pick(subgraphs, table.SubgraphIndex(), "subgraph").tensors
        inputs, outputs = (
            [
                (self._text(entry.Name()), _pick(tensors, entry.TensorIndex(), "tensor"))
                for entry in self._tables(table, field)
            ]
            for field in ("Inputs", "Outputs")
        )
        return Signature(table.SubgraphIndex(), inputs, outputs)
