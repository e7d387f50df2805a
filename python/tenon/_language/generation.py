"""The loop that writes text: for one prompt, or for several in the same steps."""

from collections import deque
from collections.abc import Collection, Generator, Iterable
from typing import Literal, Self, TypeAlias

from tenon._core.arrays import Array
from tenon._core.errors import InputError
from tenon._language.caches import Cache, Caches
from tenon._language.engine import Engine
from tenon._language.options import Options
from tenon._language.sampling import Sampler
from tenon._language.streaming import Detokenizer, StopStrings

Reason: TypeAlias = Literal["stop_token", "stop_string", "max_tokens"]


class Writer:
    """Continues one prompt, given the logits at each step."""

    def __init__(
        self,
        prompt: list[int],
        options: Options,
        detokenizer: Detokenizer,
        stop_tokens: Collection[int],
    ) -> None:
        self.prompt = prompt
        self.tokens: list[int] = []
        self.reused = 0
        self.reason: Reason | None = "max_tokens" if options.max_tokens == 0 else None
        self._max_tokens = options.max_tokens
        self._sampler = Sampler(options, prompt)
        self._detokenizer = detokenizer
        self._stop_strings = StopStrings(options.stop)
        self._stop_tokens = stop_tokens

    def write(self, logits: Array, *, is_full: bool) -> str:
        """Chooses a token, and returns the text that is now certain."""
        self.tokens.append(token := self._sampler.choose(logits))
        text = ""
        if token in self._stop_tokens:
            self.reason = "stop_token"
        else:
            text = self._detokenizer.add(token)
            if len(self.tokens) == self._max_tokens:
                self.reason = "max_tokens"
        if is_last := is_full or self.reason is not None:
            text += self._detokenizer.rest()
        text = self._stop_strings.add(text, is_last=is_last)
        if self._stop_strings.found:
            self.reason = "stop_string"
        return text


Pieces: TypeAlias = Generator[tuple[Writer, str], None, None]


def write(engine: Engine, caches: Caches, writers: Iterable[Writer], batch: int) -> Pieces:
    """Feeds up to `batch` writers in each step. As one finishes, the next takes its place."""
    waiting = deque(writer for writer in writers if not writer.reason)
    active: dict[Writer, Cache] = {}

    def advance(writer: Writer, logits: Array) -> Pieces:
        sequence = active[writer].sequence
        is_full = len(sequence) == sequence.context
        piece = writer.write(logits, is_full=is_full)
        if writer.reason:
            caches.give_back(active.pop(writer))
        if piece:
            yield writer, piece
        if is_full and not writer.reason:
            raise InputError(
                f"the context of {sequence.context} tokens is full, after a prompt of "
                f"{len(writer.prompt)}: give a larger context, a shorter prompt or fewer max_tokens"
            )

    try:
        while waiting or active:
            if waiting and len(active) < batch:
                writer = waiting.popleft()
                active[writer] = caches.take(writer.prompt)
                logits, writer.reused = active[writer].read(writer.prompt)
                yield from advance(writer, logits)
                continue
            for writer, cache in active.items():
                cache.tokens.append(writer.tokens[-1])
            sequences = [cache.sequence for cache in active.values()]
            step = engine.feed(sequences, [writer.tokens[-1:] for writer in active])
            for writer, (logits,) in zip([*active], step, strict=True):
                yield from advance(writer, logits)
    finally:
        for cache in active.values():
            caches.give_back(cache)


class Generation:
    """An iterator over pieces of text. The model runs only while the next piece is asked for."""

    __module__ = "tenon"

    def __init__(self, writer: Writer, pieces: Pieces) -> None:
        self._writer, self._pieces = writer, pieces

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        return next(self._pieces)[1]

    def close(self) -> None:
        """Ends it early, so that the next generation can have its cache. Dropping it does too."""
        self._pieces.close()

    @property
    def prompt(self) -> list[int]:
        """The prompt's tokens."""
        return list(self._writer.prompt)

    @property
    def reused(self) -> int:
        """How many of the prompt's tokens were in a cache already, once the first piece is out."""
        return self._writer.reused

    @property
    def tokens(self) -> list[int]:
        """The tokens that have been chosen so far, with the stop token if there was one."""
        return list(self._writer.tokens)

    @property
    def reason(self) -> Reason | None:
        """Why it finished: `stop_token`, `stop_string` or `max_tokens`. Until then, None."""
        return self._writer.reason
