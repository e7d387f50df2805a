"""`tenon.LanguageModel`."""

from collections import abc
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import numpy.typing as npt

from tenon._core.arrays import Array
from tenon._core.errors import Error, InputError, error_context
from tenon._core.files import StrPath
from tenon._language.assets import Assets
from tenon._language.caches import Caches
from tenon._language.engine import Engine, Sequence
from tenon._language.generation import Generation, Writer, write
from tenon._language.options import Keywords, Options, integer
from tenon._language.sources import Source
from tenon._language.streaming import Detokenizer
from tenon._language.text import Text

Messages: TypeAlias = abc.Sequence[abc.Mapping[str, object]]
Variables: TypeAlias = abc.Mapping[str, object] | None
Prompt: TypeAlias = str | abc.Iterable[int]

DEFAULT_CONTEXT = 8192
DEFAULT_BATCH = 8


class LanguageModel:
    """A compiled decoder, with its tokeniser and chat template. Threads may share one.

    Args:
        source: A hub name, a folder, a GGUF file, or an artefact that `save` wrote. An artefact is
            native code, so open only those that you trust.
        weights: Rounds the weights to this format. By default they stay as the source has them.
        context: The most tokens that a sequence holds. By default, what the artefact was saved
            with, or else as many as the model is right for, up to 8,192.
        threads: As for `tenon.load`.
        **options: Other keywords of `tenon.compile`, such as `target`.
    """

    __module__ = "tenon"

    def __init__(
        self,
        source: StrPath,
        *,
        weights: str | None = None,
        context: int | None = None,
        threads: int | None = None,
        **options: Any,
    ) -> None:
        if weights is not None:
            options["weights"] = weights
        found = Source.find(source)
        if not found.is_artefact():
            self._engine, self._text = _compile(found, context, threads, options)
        elif options:
            raise Error(f"{found.name} is compiled already: drop {', '.join(options)}")
        else:
            self._engine = engine = Engine.open(found.path, threads)
            self._text = Text(lambda: Assets.unpacked(engine.assets))
        self._name = found.name
        self._context = _context(context, self._engine.context, self._engine.longest_context)
        self._caches = Caches(self._engine, self._context)

    @property
    def context(self) -> int:
        """The most tokens that a sequence holds."""
        return self._context

    @property
    def vocabulary(self) -> int:
        """The number of logits. It may be more than the tokeniser has tokens."""
        return self._engine.vocabulary

    def save(self, path: StrPath) -> None:
        """Writes one library with the code, the weights, the tokeniser and the chat template."""
        self._engine.save(path)

    def sequence(self) -> Sequence:
        """Starts an empty sequence, which owns its cache."""
        return self._engine.sequence(self._context)

    def feed(
        self, sequences: abc.Sequence[Sequence], tokens: npt.ArrayLike, rows: int = 1
    ) -> Array:
        """Feeds each sequence its row of `tokens`, in one step that reads the weights once.

        Returns the logits of the last `rows` tokens, as float32 `[sequences, rows, vocabulary]`.
        """
        return self._engine.feed(_listed("sequences", sequences), tokens, rows)

    def encode(self, text: str) -> list[int]:
        """Returns the tokens that `generate` would read. The text may spell special tokens."""
        return self._text.tokenizer.encode(text, framed=True)

    def encode_chat(self, messages: Messages, *, variables: Variables = None) -> list[int]:
        """Returns the tokens that `chat` would read."""
        return self._text.chat_template.encode(messages, {} if variables is None else variables)

    def decode(self, tokens: abc.Iterable[int], *, special: bool = False) -> str:
        """Returns the tokens' text. `special` keeps the spellings of special tokens."""
        return self._text.tokenizer.decode(self._checked(tokens), special=special)

    def generate(self, prompt: Prompt, **options: Unpack[Keywords]) -> Generation:
        """Continues a text or a list of tokens, and gives what follows it in pieces.

        Args:
            max_tokens: By default it goes on until a stop. A full context is an `InputError`.
            temperature: Divides the logits. 0 always takes the likeliest token. Default: 0.7.
            top_k: Keeps only this many of the likeliest tokens.
            top_p: Keeps the fewest tokens that together have this probability.
            min_p: Keeps the tokens with at least this share of the likeliest one's probability.
            repetition_penalty: Above 1, makes the tokens of the prompt and the text less likely.
            seed: Makes the text repeatable.
            stop: Strings that end the text, and are not part of it.
        """
        return self._stream(self._continuation(prompt, Options.checked(options)))

    def chat(
        self, messages: Messages, *, variables: Variables = None, **options: Unpack[Keywords]
    ) -> Generation:
        """Answers a conversation, in pieces. The options are those of `generate`.

        Args:
            messages: Dicts with a `role` and a `content`. They cannot forge special tokens.
            variables: More for the chat template, such as `tools` or `enable_thinking`.
        """
        return self._stream(self._answer(messages, variables, Options.checked(options)))

    def generate_many(
        self,
        prompts: abc.Iterable[Prompt],
        *,
        batch: int = DEFAULT_BATCH,
        **options: Unpack[Keywords],
    ) -> list[str]:
        """Continues each prompt, `batch` of them in each step. Prompt `i` has `seed + i`."""
        return self._write_all(self._continuation, _listed("prompts", prompts), batch, options)

    def chat_many(
        self,
        conversations: abc.Iterable[Messages],
        *,
        batch: int = DEFAULT_BATCH,
        variables: Variables = None,
        **options: Unpack[Keywords],
    ) -> list[str]:
        """Answers each conversation, as `generate_many` continues each prompt."""

        def answer(messages: Messages, own: Options) -> Writer:
            return self._answer(messages, variables, own)

        return self._write_all(answer, _listed("conversations", conversations), batch, options)

    def __repr__(self) -> str:
        return f"<tenon.LanguageModel {self._name!r}, with a context of {self._context}>"

    def _checked(self, tokens: abc.Iterable[int]) -> list[int]:
        return [integer("a token", x, 0, self.vocabulary - 1) for x in _listed("tokens", tokens)]

    def _continuation(self, prompt: Prompt, options: Options) -> Writer:
        tokens = self._checked(self.encode(prompt) if isinstance(prompt, str) else prompt)
        return self._writer(tokens, options, text_before=tokens)

    def _answer(self, messages: Messages, variables: Variables, options: Options) -> Writer:
        tokens = self._checked(self.encode_chat(messages, variables=variables))
        return self._writer(tokens, options, text_before=[])

    def _writer(self, prompt: list[int], options: Options, text_before: list[int]) -> Writer:
        if not prompt:
            raise InputError("the prompt is empty, and the model has no start token")
        if len(prompt) > self._context:
            raise InputError(
                f"the prompt has {len(prompt)} tokens, but the context holds {self._context}"
            )
        detokenizer = Detokenizer(self._text.tokenizer.decode, text_before)
        return Writer(prompt, options, detokenizer, self._text.assets.stop_tokens)

    def _stream(self, writer: Writer) -> Generation:
        return Generation(writer, write(self._engine, self._caches, [writer], batch=1))

    def _write_all(
        self,
        start: abc.Callable[[Any, Options], Writer],
        prompts: list[Any],
        batch: int,
        keywords: Keywords,
    ) -> list[str]:
        options, batch = Options.checked(keywords), integer("batch", batch, 1)
        texts: dict[Writer, list[str]] = {}
        for index, prompt in enumerate(prompts):
            seed = None if options.seed is None else options.seed + index
            with error_context(f"prompt {index}"):
                texts[start(prompt, replace(options, seed=seed))] = []
        for writer, piece in write(self._engine, self._caches, texts, batch):
            texts[writer].append(piece)
        return ["".join(pieces) for pieces in texts.values()]


def _compile(
    source: Source, context: int | None, threads: int | None, options: abc.Mapping[str, Any]
) -> tuple[Engine, Text]:
    description, assets = source.describe()
    longest = description["longest_context"]
    description["context"] = _context(context, min(longest, DEFAULT_CONTEXT), longest)
    description["assets"] = assets.packed()
    text = Text(lambda: assets)
    if assets.tokenizer is not None:
        # A damaged one is refused now, and not by whoever opens the artefact.
        with error_context(source.name):
            _ = text.tokenizer
    return Engine.compile(description, source=Path(source.name), threads=threads, **options), text


def _context(given: int | None, default: int, longest: int) -> int:
    return default if given is None else integer("for this model, context", given, 1, longest)


def _listed(name: str, values: abc.Iterable[Any]) -> list[Any]:
    if isinstance(values, str | bytes | abc.Mapping) or not isinstance(values, abc.Iterable):
        raise InputError(f"{name} must be a list, not a {type(values).__name__}")
    return list(values)
