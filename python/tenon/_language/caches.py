"""Keeps the caches of finished generations, so that the next turn reads only what is new."""

from contextlib import suppress

from tenon._core.arrays import Array
from tenon._language.engine import Engine

MOST_IDLE = 4


class Cache:
    """A sequence, and the tokens that it has read."""

    def __init__(self, engine: Engine, context: int) -> None:
        self.sequence = engine.sequence(context)
        # A token is listed before it is fed, so after an interrupt there may be more here.
        self.tokens: list[int] = []
        # The last prompt and its logits. Feeding its last token again, alone, would round in
        # another way, and the same seed might then give another text.
        self._last: tuple[list[int], Array] | None = None

    def read(self, prompt: list[int]) -> tuple[Array, int]:
        """Returns the logits that follow the prompt, and how many of its tokens were reused."""
        kept = min(_common_length(self.tokens, prompt), len(self.sequence))
        if kept == len(prompt) and self._last and self._last[0] == prompt:
            self._hold(prompt, kept)
            return self._last[1], kept
        kept = min(kept, len(prompt) - 1)
        self._hold(prompt, kept)
        (logits,) = self.sequence.feed(prompt[kept:])
        self._last = prompt, logits
        return logits, kept

    def _hold(self, prompt: list[int], kept: int) -> None:
        self.sequence.rewind(kept)
        self.tokens = list(prompt)


class Caches:
    """Lends each cache to one generation at a time.

    It has no lock, since the garbage collector may finish a generation at any point of any thread.
    Each operation on the list is atomic.
    """

    def __init__(self, engine: Engine, context: int) -> None:
        self._engine, self._context = engine, context
        self._idle: list[Cache] = []

    def take(self, prompt: list[int]) -> Cache:
        # Another thread may be changing one of these, which only spoils the order.
        shared = {cache: _common_length(cache.tokens[:], prompt) for cache in self._idle[:]}
        for cache in sorted(shared, key=shared.__getitem__, reverse=True):
            with suppress(ValueError):
                self._idle.remove(cache)
                return cache
        return Cache(self._engine, self._context)

    def give_back(self, cache: Cache) -> None:
        self._idle.append(cache)
        del self._idle[:-MOST_IDLE]


def _common_length(first: list[int], second: list[int]) -> int:
    most = min(len(first), len(second))
    return next((at for at in range(most) if first[at] != second[at]), most)
