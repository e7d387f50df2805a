"""Turns a conversation into tokens, by the model's own Jinja template in a sandbox."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar, NoReturn

from jinja2 import TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tenon._core.errors import InputError, ModelError
from tenon._language.tokenizer import SEPARATOR, Tokenizer


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def _refuse(message: object) -> NoReturn:
    raise InputError(f"the chat template refuses the messages: {str(message)!r}")


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter escapes for HTML, and sorts the keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _environment() -> ImmutableSandboxedEnvironment:
    """It has what templates that are written for `transformers` expect."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda layout: datetime.now().strftime(layout)
    return environment


def _any_of(texts: Iterable[str]) -> str:
    """A pattern that prefers the longest, as the tokeniser does."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


def _separated(value: Any, pattern: re.Pattern[str]) -> Any:
    """Puts a separator after the first character of each match, in all the strings of a value."""
    if isinstance(value, str):
        return pattern.sub(lambda found: found[0][0] + SEPARATOR + found[0][1:], value)
    if isinstance(value, Mapping):
        return {_separated(key, pattern): _separated(x, pattern) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return [_separated(x, pattern) for x in value]
    return value


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str], tokenizer: Tokenizer):
        try:
            self._template = _environment().from_string(source)
        except TemplateSyntaxError as error:
            raise ModelError(f"line {error.lineno} of the chat template: {str(error)!r}") from None
        self._defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
        self._special_tokens = special_tokens
        self._tokenizer = tokenizer
        spellings = tokenizer.special.values()
        self._spelling = re.compile(_any_of(spellings))
        self._opening = re.compile(_any_of({x[0] for x in spellings}))

    def encode(
        self, messages: Sequence[Mapping[str, object]], variables: Mapping[str, object]
    ) -> list[int]:
        """Special tokens come only from the template. What spells one in the input is text."""
        _check(messages, variables)
        given = {**variables, "messages": messages}
        text = self._render(_separated(given, self._spelling))
        # A template may join or cut the caller's strings, and so complete a spelling. None can
        # start in strings where every opening character is separated. But those are the last
        # resort, since a template may look in them for plain tags such as `</think>`.
        guarded = self._render(_separated(given, self._opening))
        intended = self._spelling.findall(guarded)
        if self._spelling.findall(text) != intended:
            text = guarded
        tokens = self._tokenizer.encode(text, framed=False)

        # A vocabulary may also have merges that make a special token out of plain text.
        special = [self._tokenizer.special[x] for x in tokens if x in self._tokenizer.special]
        for spelling in set(special) - {self._tokenizer.unknown}:
            if special.count(spelling) > intended.count(spelling):
                raise InputError(f"a message holds {spelling!r}, which the model has no text for")
        return tokens

    def _render(self, given: Mapping[str, object]) -> str:
        try:
            return self._template.render({**self._special_tokens, **self._defaults, **given})
        except InputError:
            raise
        except Exception as error:  # A template is a program, and can raise anything.
            raise InputError(f"the chat template fails on these messages: {error!r}") from None


def _check(messages: object, variables: object) -> None:
    if not isinstance(messages, list | tuple) or not messages:
        raise InputError('messages must be a list such as [{"role": "user", "content": "Hello"}]')
    for index, message in enumerate(messages):
        if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
            raise InputError(f"message {index} must be a dict with a 'role' that is a string")
        if not isinstance(message.get("content"), str | list) and "tool_calls" not in message:
            raise InputError(f"message {index} must have a 'content' that is a string")
    if not isinstance(variables, Mapping) or not all(isinstance(x, str) for x in variables):
        raise InputError("variables must be a dict by the names that the chat template uses")
