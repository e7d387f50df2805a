"""A checkpoint's settings, read with their types checked and with none overlooked."""

import json
import reprlib
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from tenon._core.errors import ModelError, UnsupportedError, error_context
from tenon._core.files import open_for_reading, refuse_bad_download

LARGEST_INTEGER = 2**31 - 1
# The decoder computes in float32.
SMALLEST_NUMBER, LARGEST_NUMBER = 1e-30, 1e30


def read_text(path: Path) -> str:
    with error_context(path.name, ModelError), open_for_reading(path) as file:
        refuse_bad_download(file, ModelError)
        try:
            return file.read().decode()
        except UnicodeDecodeError:
            raise ModelError("the file is not UTF-8") from None


def read_json(path: Path) -> dict[str, Any]:
    text = read_text(path)
    with error_context(path.name):
        return parse_object(text)


def parse_object(text: str | bytes) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (RecursionError, ValueError) as error:
        raise ModelError(f"its JSON is damaged or truncated: {error}") from None
    if not isinstance(value, dict):
        raise ModelError("its JSON is not an object")
    return value


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value <= LARGEST_INTEGER


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and (
        value == 0 or SMALLEST_NUMBER <= value <= LARGEST_NUMBER
    )


class Settings:
    """A getter's default stands for a setting that is absent or null. With none, it is required."""

    def __init__(self, values: Mapping[str, Any], prefix: str = "") -> None:
        """`prefix` goes before each key in messages."""
        self._values = {key: value for key, value in values.items() if value is not None}
        self._prefix = prefix
        self._unread = set(self._values)

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def checked(self, key: str, default: Any, kind: str, is_valid: Callable[[Any], bool]) -> Any:
        if key not in self._values:
            if default is None:
                raise ModelError(f"the setting {self._prefix + key!r} is missing")
            return default
        self._unread.discard(key)
        if not is_valid(value := self._values[key]):
            raise ModelError(
                f"the setting {self._prefix + key!r} must be {kind}, not {reprlib.repr(value)}"
            )
        return value

    def size(self, key: str, default: int | None = None) -> int:
        return int(self.checked(key, default, "a positive integer", lambda x: is_count(x) and x))

    def count(self, key: str, default: int | None = None) -> int:
        return int(self.checked(key, default, "an integer of 0 or more", is_count))

    def positive(self, key: str, default: float | None = None) -> float:
        return float(self.checked(key, default, "a positive number", lambda x: _is_number(x) and x))

    def number(self, key: str, default: float | None = None) -> float:
        return float(self.checked(key, default, "a number of 0 or more", _is_number))

    def flag(self, key: str, default: bool) -> bool:
        return bool(self.checked(key, default, "true or false", lambda x: type(x) is bool))

    def text(self, key: str, default: str | None = None) -> str:
        return str(self.checked(key, default, "a string", lambda x: type(x) is str))

    def group(self, key: str) -> dict[str, Any]:
        return dict(self.checked(key, {}, "an object", lambda x: type(x) is dict))

    def items(self, key: str, kinds: tuple[type, ...], length: int | None = None) -> list[Any]:
        def is_valid(value: object) -> bool:
            if not isinstance(value, list) or length not in (None, len(value)):
                return False
            return set(map(type, value)) <= set(kinds)

        amount = "" if length is None else f" {length}"
        kind = f"a list of{amount} values of type {kinds[0].__name__}"
        return list(self.checked(key, None, kind, is_valid))

    def choice(self, key: str, choices: Mapping[str, Any], default: str | None = None) -> Any:
        if (name := self.text(key, default)) not in choices:
            raise UnsupportedError(
                f"{self._prefix}{key} {name!r} is not supported; Tenon has {', '.join(choices)}"
            )
        return choices[name]

    def ignore(self, *patterns: str) -> None:
        self._unread -= {x for x in self._unread if any(fnmatchcase(x, y) for y in patterns)}

    def allow(self, neutral: Mapping[str, object]) -> None:
        """Accepts these settings at the values given, at which they change nothing."""
        self._unread -= {key for key, value in neutral.items() if self._values.get(key) == value}

    def refuse_unread(self) -> None:
        if self._unread:
            found = (
                f"{self._prefix + key!r} = {reprlib.repr(self._values[key])}"
                for key in sorted(self._unread)
            )
            raise UnsupportedError(f"these settings are not supported: {', '.join(found)}")
