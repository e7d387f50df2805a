"""A session's ONNX model, which the cache knows by its content."""

import json
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tenon._core.arrays import Array
from tenon._core.errors import Error, ModelError, Remedy, UnsupportedError, error_context
from tenon._core.files import open_for_reading, refuse_bad_download
from tenon._driver import api
from tenon._driver.options import Options
from tenon._runtime import cache
from tenon._runtime.model import Model
from tenon._runtime.signature import Shapes
from tenon.onnxruntime.capi import onnxruntime_pybind11_state as errors


class OnnxFile:
    """A session may compile again much later. So the file stays open, in case it is removed."""

    def __init__(self, source: object) -> None:
        self._path: Path | None = None
        self._contents = b""
        if isinstance(source, bytes):
            self._contents = source
        elif isinstance(source, str | os.PathLike):
            self._path = Path(source).absolute()
            with error_context(source, errors.NoSuchFile), open_for_reading(source) as file:
                refuse_bad_download(file, errors.InvalidProtobuf)
                self._descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._descriptor)
        else:
            raise TypeError(f"expected a path or bytes, not a {type(source).__name__}")
        contents = self._read()
        self._digest = cache.digest(contents)
        self.interface = self._interface(contents)
        self._data = cache.Files(
            [*map(self._data_file, self.interface["data_files"])] if self._path else []
        )

    def __str__(self) -> str:
        return str(self._path or "the model")

    def compile(
        self, keywords: Mapping[str, Any], shapes: Shapes, constants: Mapping[str, Array]
    ) -> Model:
        keywords = {**keywords, "shapes": shapes, "constants": constants, "name": "model"}
        key = Options(**keywords).cache_key(self._digest, self._data.digests)
        # A refusal that has a cure is remembered too, so that a later session needs no compiler.
        if refusal := cache.read_note(key):
            error = UnsupportedError(refusal["message"])
            error._remedy = Remedy(tuple(refusal["constants"]), refusal["shapes"])
            raise error
        try:
            return api.compile_cached(key, keywords.get("threads"), lambda: self._build(keywords))
        except UnsupportedError as error:
            values, fix_shapes, *_ = error._remedy
            if values or fix_shapes:
                cache.write_note(
                    key, {"message": str(error), "constants": values, "shapes": fix_shapes}
                )
            raise

    def _build(self, keywords: Mapping[str, Any]) -> Model:
        def build() -> Model:
            model = api.compile(self._path if self._data.digests else self._checked(), **keywords)
            if self._data.digests and self._path:
                self._require_same(cache.digest_of_file(self._path))
            return model

        return self._data.unchanged_after(build)

    def _read(self) -> bytes:
        if self._path is None:
            return self._contents
        with error_context(self, errors.NoSuchFile):
            return os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0)

    def _checked(self) -> bytes:
        contents = self._read()
        self._require_same(cache.digest(contents))
        return contents

    def _require_same(self, digest: str | None) -> None:
        if digest != self._digest:
            raise Error(f"{self} has changed since the model was opened; open it again")

    def _interface(self, contents: bytes) -> dict[str, Any]:
        key = cache.key_of("interface", self._digest)
        interface: dict[str, Any] | None = cache.read_note(key)
        if interface is None:
            from tenon import _compiler

            try:
                interface = dict(json.loads(_compiler.onnx_interface(contents)))
            except ModelError as error:
                raise errors.InvalidProtobuf(f"{self}: {error}") from None
            cache.write_note(key, interface)
        return interface

    def _data_file(self, name: str) -> Path:
        """Where the compiler looks for it: beside the model, or else beside its link's target."""
        assert self._path is not None
        beside = self._path.parent / name
        return beside if os.path.exists(beside) else self._path.resolve().parent / name  # noqa: PTH110
