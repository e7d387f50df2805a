"""A compiled decoder, which turns tokens into logits, and the sequences that it reads."""

import contextlib
import json
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
import numpy.typing as npt

from tenon import _loader
from tenon._core.arrays import Array, as_array
from tenon._core.errors import Error, InputError, ModelError, error_context, lack_of_memory
from tenon._core.files import StrPath
from tenon._driver.options import Options
from tenon._runtime import cache
from tenon._runtime.artefact import Artefact
from tenon._runtime.machines import HERE
from tenon._runtime.model import open_artefact, thread_count

if TYPE_CHECKING:
    from tenon import _compiler
    from tenon._executors.foreign import Foreign

_sequences: "weakref.WeakSet[Sequence]" = weakref.WeakSet()


def _unlock_sequences() -> None:
    """A step that another thread had begun never ends in a forked child."""
    for sequence in _sequences:
        sequence._lock = threading.Lock()


os.register_at_fork(after_in_child=_unlock_sequences)


class Engine:
    def __init__(
        self, artefact: "Artefact | Foreign", build: Callable[[], Artefact] | None = None
    ) -> None:
        if artefact.language is None:
            raise Error("it is no language model: open it with tenon.load")
        self._artefact, self._build = artefact, build
        self.vocabulary: int = artefact.language["vocabulary"]
        self.context: int = artefact.language["context"]
        self.longest_context: int = artefact.language["longest_context"]
        self.assets: str = artefact.language["assets"]

    @staticmethod
    def compile(
        description: Mapping[str, object], *, source: Path, threads: int | None, **keywords: Any
    ) -> "Engine":
        """`src/import/decoder/` reads the description. `source` names the model and its symbols."""
        count, options = thread_count(threads), Options(**keywords)
        if options.calibration is not None or options.operators or options.example_inputs:
            raise Error("a language model takes no calibration, operators or example inputs")

        def read() -> "_compiler.Compilation":
            from tenon import _compiler

            settings = options.settings(source)
            with error_context(source, ModelError):
                text = json.dumps(description, ensure_ascii=False)
                return _compiler.Compilation(_compiler.import_decoder(text, settings), settings)

        def build() -> Artefact:
            from tenon._driver.compilation import artefact_of

            compilation = read()
            with error_context(source, ModelError):
                return artefact_of(compilation, count, HERE)

        if options.is_foreign:
            from tenon._executors.foreign import Foreign

            return Engine(Foreign(read()))
        if not cache.most_bytes():
            return Engine(build())
        files = cache.Files(sorted(set(_files_in(description))))
        key = options.cache_key(source.name, description, files.digests)
        return Engine(cache.artefact(key, count, lambda: files.unchanged_after(build)), build)

    @staticmethod
    def open(path: StrPath, threads: int | None) -> "Engine":
        artefact = open_artefact(path, thread_count(threads), HERE, may_be_language=True)
        with error_context(path):
            return Engine(artefact)

    @property
    def _loaded(self) -> Artefact:
        if not isinstance(self._artefact, Artefact):
            self._artefact.refuse()
        return self._artefact

    def save(self, path: StrPath) -> None:
        # The cache holds only shared libraries.
        if self._build and not self._loaded.is_fresh and Path(path).suffix.lower() == ".a":
            self._build().save(path)
        else:
            self._artefact.save(path)

    def sequence(self, context: int) -> "Sequence":
        return Sequence(self, self._loaded.start_sequence(context), context)

    def feed(self, sequences: list["Sequence"], tokens: npt.ArrayLike, rows: int = 1) -> Array:
        """Takes tokens `[sequences, length]`, and gives logits `[sequences, rows, vocabulary]`."""
        if not all(isinstance(one, Sequence) and one._engine is self for one in sequences):
            raise InputError("each sequence must come from this model")
        ids = self._checked(tokens, len(sequences))
        if not 0 <= _integer("rows", rows) <= ids.shape[1]:
            raise InputError(f"{ids.shape[1]} tokens cannot give {rows} rows of logits")
        try:
            logits = np.empty((len(sequences), rows, self.vocabulary), np.float32)
        except MemoryError as error:
            raise lack_of_memory("making room for the logits", error) from None
        with contextlib.ExitStack() as stack:
            # Threads that take their locks in one order cannot wait for each other.
            for one in sorted(set(sequences), key=id):
                stack.enter_context(one._lock)
            self._loaded.feed([one._native for one in sequences], ids, logits)
        return logits

    def _checked(self, tokens: npt.ArrayLike, count: int) -> Array:
        ids = as_array("tokens", tokens)
        if ids.size == 0:
            raise InputError("there are no tokens to feed")
        if ids.dtype.kind not in "iu" or ids.ndim != 2 or len(ids) != count:
            raise InputError("the tokens must be a list of integers for each sequence")
        for token in (ids.min(), ids.max()):
            if not 0 <= token < self.vocabulary:
                raise InputError(f"token {token} is not in the vocabulary of {self.vocabulary}")
        return np.ascontiguousarray(ids, np.int32)


class Sequence:
    """The tokens that a language model has read, held as its key/value cache.

    Made by `LanguageModel.sequence`. It takes one call at a time, and one that fails changes
    nothing.
    """

    __module__ = "tenon"

    def __init__(self, engine: Engine, native: _loader.TokenSequence, context: int) -> None:
        self._engine, self._native = engine, native
        self.context = context
        self._lock = threading.Lock()
        _sequences.add(self)

    def __len__(self) -> int:
        return self._native.length

    def feed(self, tokens: npt.ArrayLike, rows: int = 1) -> Array:
        """Reads tokens, and returns float32 logits `[rows, vocabulary]` for the last `rows`."""
        logits: Array = self._engine.feed([self], as_array("tokens", tokens)[None], rows)[0]
        return logits

    def rewind(self, position: int) -> None:
        """Forgets the tokens from `position` on."""
        with self._lock:
            if not 0 <= _integer("position", position) <= len(self):
                raise InputError(f"cannot rewind to {position}: there are {len(self)} tokens")
            self._native.rewind(position)


def _files_in(described: object) -> Iterator[Path]:
    """The file of each tensor in a description."""
    if isinstance(described, Mapping) and "file" in described:
        yield Path(described["file"])
    elif isinstance(described, Mapping | list):
        for part in described.values() if isinstance(described, Mapping) else described:
            yield from _files_in(part)


def _integer(name: str, value: object) -> int:
    if not isinstance(value, SupportsIndex):
        raise InputError(f"{name} must be an integer, not {value!r}")
    return operator.index(value)
