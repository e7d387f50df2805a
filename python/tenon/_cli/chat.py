"""`tenon chat`."""

import re
import sys
import time
from collections.abc import Mapping
from contextlib import closing, nullcontext
from io import TextIOWrapper
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from tenon._cli import flags
from tenon._cli.interrupts import survivable_interrupts
from tenon._core.errors import InputError
from tenon._core.progress import progress_bar
from tenon._language.options import Keywords, Options

if TYPE_CHECKING:
    from tenon import Generation, LanguageModel

# Control characters but for tabs and newlines, and those that reverse the direction of text.
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
CLEAR = "/clear"
GREETING = f"Ctrl-C stops an answer, {CLEAR} starts a new conversation, and Ctrl-D leaves."


def _sampling(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="Sampling")


def chat(
    source: Annotated[
        str, typer.Argument(metavar="NAME|FOLDER|FILE.gguf|ARTEFACT", help="A language model.")
    ],
    prompt: Annotated[str | None, typer.Option(help="Print the answer to this, and end.")] = None,
    system: Annotated[str | None, typer.Option(help="The system message.")] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Continue the text, with no chat template.")
    ] = False,
    max_tokens: Annotated[int | None, _sampling("The most tokens of an answer.")] = None,
    temperature: Annotated[float, _sampling("0 takes the likeliest token.")] = Options.temperature,
    top_k: Annotated[int | None, _sampling("Keep this many tokens.")] = None,
    top_p: Annotated[float, _sampling("Keep tokens up to this probability.")] = Options.top_p,
    min_p: Annotated[float, _sampling("Keep those this near the likeliest.")] = Options.min_p,
    repetition_penalty: Annotated[float, _sampling("Above 1, repeat less.")] = 1,
    seed: Annotated[int | None, _sampling("Make the answers repeatable.")] = None,
    stop: Annotated[list[str] | None, _sampling("End an answer at this text.")] = None,
    weights: flags.Weights = None,
    context: flags.Context = None,
    threads: flags.Threads = None,
) -> None:
    """Talk to a language model."""
    options = Keywords(
        max_tokens=max_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        repetition_penalty=repetition_penalty,
        seed=seed,
        stop=stop,
    )
    try:
        Options.checked(options)
    except InputError as error:
        raise typer.BadParameter(str(error)) from None
    if raw and system is not None:
        raise typer.BadParameter("--raw has no system message")
    model = open_model(source, {"weights": weights, "context": context, "threads": threads})
    for stream in (sys.stdin, sys.stdout):
        # A model may write any character, whatever the locale's encoding has.
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(errors="replace")
    conversation = _Conversation(model, system, raw, options)
    if prompt is not None:
        conversation.answer(prompt)
    elif sys.stdin.isatty():
        _converse(conversation)
    else:
        for line in filter(str.strip, sys.stdin):
            conversation.answer(line.rstrip("\r\n"))


def open_model(name: str, keywords: Mapping[str, Any]) -> "LanguageModel":
    from tenon._language.model import LanguageModel
    from tenon._language.sources import Source

    # A download shows a bar of its own.
    source = Source.find(name)
    with nullcontext() if source.is_artefact() else progress_bar():
        return LanguageModel(source, **keywords)


class _Conversation:
    def __init__(
        self, model: "LanguageModel", system: str | None, is_raw: bool, options: Keywords
    ) -> None:
        self._model, self._is_raw, self._options = model, is_raw, options
        self._opening = [] if system is None else [{"role": "system", "content": system}]
        self.clear()

    def clear(self) -> None:
        self._messages = self._opening

    def start(self, text: str) -> "Generation":
        if self._is_raw:
            return self._model.generate(text, **self._options)
        messages = [*self._messages, {"role": "user", "content": text}]
        return self._model.chat(messages, **self._options)

    def answer(self, text: str) -> None:
        """Prints the answer as it comes. The conversation keeps as much as was printed."""
        generation, pieces, began = self.start(text), [], time.perf_counter()
        first: tuple[float, int] | None = None
        try:
            with closing(generation):
                for piece in generation:
                    first = first or (time.perf_counter(), len(generation.tokens))
                    pieces.append(piece)
                    print(_harmless(piece) if sys.stdout.isatty() else piece, end="", flush=True)
        finally:
            print(flush=True)
            if pieces or generation.reason:
                turn = {"user": text, "assistant": "".join(pieces)}
                self._messages = self._messages + [
                    {"role": k, "content": x} for k, x in turn.items()
                ]
            if first:
                _note(self._figures(generation, began, *first))

    def _figures(self, generation: "Generation", began: float, first: float, early: int) -> str:
        """The first piece came at the time `first`, and took `early` tokens."""
        count = len(generation.tokens)
        parts = [f"{count} token{'s' * (count != 1)}"]
        if count > early:
            parts.append(f"{(count - early) / (time.perf_counter() - first):.1f} tokens a second")
        parts.append(f"the first after {first - began:.2f} s")
        used = min(len(generation.prompt) + count, self._model.context)
        return f"{', '.join(parts)}; context {used:,} of {self._model.context:,}"


def _converse(conversation: _Conversation) -> None:
    # Importing it gives `input` line editing and a history.
    import readline

    # A text of several lines that is pasted is then one message.
    readline.parse_and_bind("set enable-bracketed-paste on")
    # A model that cannot chat is refused before the user has typed a question.
    conversation.start("Hello").close()
    _note(GREETING)
    with survivable_interrupts():
        while True:
            try:
                _take_turn(conversation)
            except KeyboardInterrupt:
                pass
            except InputError as error:
                print(f"tenon: {error}; {CLEAR} starts afresh", file=sys.stderr)
            except EOFError:
                print()
                return
            print()


def _take_turn(conversation: _Conversation) -> None:
    text = input("> ")
    if text.strip() == CLEAR:
        conversation.clear()
        _note("The conversation is forgotten.")
    elif text.strip():
        conversation.answer(text)


def _harmless(text: str) -> str:
    return CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _note(text: str) -> None:
    """Shows it on standard error, if that is a terminal."""
    if sys.stderr.isatty():
        Console(stderr=True).print(text, style="dim", highlight=False, markup=False)
