"""Turns tokens into pieces of text as they come."""

from collections.abc import Callable, Sequence

# What the bytes of an incomplete character decode to.
INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class Detokenizer:
    """Gives only whole characters.

    A token's text may depend on those before it, as SentencePiece drops the space at a text's
    start. So new tokens are decoded after those of the last piece, whose text is then cut off.
    """

    def __init__(self, decode: Callable[[Sequence[int]], str], before: Sequence[int]) -> None:
        self._decode = decode
        self._before, self._pending = list(before), list[int]()

    def add(self, token: int) -> str:
        self._pending.append(token)
        text = self.rest()
        if not text or text.endswith(INCOMPLETE):
            return ""
        self._before, self._pending = self._pending, []
        return text

    def rest(self) -> str:
        """What is held back, which may end in an incomplete character."""
        known = self._decode(self._before)
        text = self._decode(self._before + self._pending)
        # A bad byte makes SentencePiece's decoder replace the good ones next to it too.
        return text[len(known) :] if text.startswith(known) else self._decode(self._pending)


class StopStrings:
    """Passes on text up to the first stop string, and holds back what may be the start of one."""

    def __init__(self, strings: Sequence[str]) -> None:
        self._strings = strings
        self._held = ""
        self.found = False

    def add(self, piece: str, *, is_last: bool) -> str:
        text = self._held + piece
        if starts := [at for x in self._strings if (at := text.find(x)) >= 0]:
            self.found = True
            return text[: min(starts)]
        end = len(text) if is_last else self._start_of_partial(text)
        self._held = text[end:]
        return text[:end]

    def _start_of_partial(self, text: str) -> int:
        starts = (at for at in range(len(text)) for x in self._strings if x.startswith(text[at:]))
        return next(starts, len(text))
