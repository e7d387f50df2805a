"""Turns text into tokens and back, through the `tokenizers` package."""

import secrets
from collections.abc import Sequence

import tokenizers
from tokenizers import AddedToken, normalizers

from tenon._core.errors import InputError, ModelError

# Unicode keeps these for a program's own use.
NONCHARACTERS = [chr(code) for code in range(0xFDD0, 0xFDF0)]
# Put inside the spelling of a special token, it keeps that from being recognised. The tokeniser
# then drops it, and treats the rest as any other text. It is random so that no text holds it.
SEPARATOR = "".join(secrets.choice(NONCHARACTERS) for _ in range(16))


class Tokenizer:
    def __init__(self, definition: str) -> None:
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(definition)
        except Exception as error:  # The package has no class of its own.
            raise ModelError(f"the tokeniser is damaged: {str(error)!r}") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        added = self._tokenizer.get_added_tokens_decoder()
        special = {index: token for index, token in added.items() if token.special}
        # The spelling of each special token, by its id.
        self.special: dict[int, str] = {index: token.content for index, token in special.items()}
        # What stands for a character that the vocabulary lacks.
        self.unknown: str | None = getattr(self._tokenizer.model, "unk_token", None)

        # Special tokens must be found before the normaliser drops the separators.
        self._tokenizer.add_special_tokens(
            [
                AddedToken(x.content, lstrip=x.lstrip, rstrip=x.rstrip, normalized=False)
                for x in special.values()
                if x.normalized
            ]
        )
        own = self._tokenizer.normalizer
        dropping = normalizers.Replace(SEPARATOR, "")
        self._tokenizer.normalizer = normalizers.Sequence([dropping, own]) if own else dropping

    def encode(self, text: str, *, framed: bool) -> list[int]:
        """`framed` adds what the model has around every text, such as a start token."""
        if not isinstance(text, str):
            raise InputError(f"the text must be a string, not a {type(text).__name__}")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"the text is not Unicode: it holds {text[error.start]!r}") from None
        return list(self._tokenizer.encode(text, add_special_tokens=framed).ids)

    def decode(self, tokens: Sequence[int], *, special: bool = False) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=not special))
