"""The options of generation, which `chat`, `generate` and the command line share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, TypedDict

from tenon._core.errors import InputError

# Beyond these, a logit could overflow float32.
HIGHEST_TEMPERATURE = 1e6
PENALTIES = (1e-6, 1e6)


class Keywords(TypedDict, total=False):
    max_tokens: int | None
    temperature: float
    top_k: int | None
    top_p: float
    min_p: float
    repetition_penalty: float
    seed: int | None
    stop: str | Sequence[str] | None


@dataclass(frozen=True)
class Options:
    max_tokens: int | None = None
    temperature: float = 0.7
    top_k: int | None = None
    top_p: float = 1
    min_p: float = 0
    repetition_penalty: float = 1
    seed: int | None = None
    stop: tuple[str, ...] = ()

    @staticmethod
    def checked(keywords: Keywords) -> "Options":
        names = [field.name for field in fields(Options)]
        for name in keywords.keys() - names:
            raise TypeError(f"there is no option {name!r}; there are {', '.join(names)}")
        given: dict[str, Any] = {**vars(Options()), **keywords}
        for name in ("max_tokens", "top_k", "seed"):
            given[name] = None if given[name] is None else integer(name, given[name], 0)
        ranges = {
            "temperature": (0, HIGHEST_TEMPERATURE),
            "top_p": (0, 1),
            "min_p": (0, 1),
            "repetition_penalty": PENALTIES,
        }
        given |= {name: _number(name, given[name], *limits) for name, limits in ranges.items()}
        given["stop"] = _stop_strings(given["stop"])
        return Options(**given)


def integer(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        limits = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} must be an integer {limits}, not {value!r}")
    return int(value)


def _number(name: str, value: Any, least: float, most: float) -> float:
    if not isinstance(value, Real) or not least <= float(value) <= most:
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return float(value)


def _stop_strings(value: object) -> tuple[str, ...]:
    strings = () if value is None else [value] if isinstance(value, str) else value
    if not isinstance(strings, list | tuple) or not all(isinstance(x, str) and x for x in strings):
        raise InputError(f"stop must be a string or a list of them, none empty, not {value!r}")
    return tuple(strings)
