"""The back end of `torch.compile(model, backend="tenon")`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import torch
import torch._inductor.config

from tenon._core.errors import Error
from tenon._driver.options import DYNAMO, Options
from tenon._integrations.dynamo_fallback import with_fallback
from tenon._integrations.dynamo_graph import Graph
from tenon._integrations.dynamo_sizes import expect_other_sizes_of_tokens

# The keywords of `tenon.compile` that `torch.compile(options=...)` may give.
OPTIONS = tuple(x.name for x in fields(Options) if x.metadata.get(DYNAMO))


def backend(
    graph: Any,
    example_inputs: Sequence[object],
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Sequence[object]]:
    """The modes are Inductor's, and change nothing here."""
    keywords = dict(options or {})
    freezing = keywords.pop("freezing", torch._inductor.config.freezing)
    fallback = keywords.pop("fallback", True)
    if unknown := keywords.keys() - {*OPTIONS}:
        listing = ", ".join(sorted([*OPTIONS, "fallback", "freezing"]))
        raise Error(f"there is no option {min(unknown)!r}; the options are {listing}")
    for name, value in {"fallback": fallback, "freezing": freezing}.items():
        if not isinstance(value, bool):
            raise Error(f"the option {name!r} is True or False, not {value!r}")
    if keywords.get("weights") and not freezing:
        raise Error(
            "the option 'weights' rounds a copy of the weights, so it needs 'freezing': True"
        )
    if keywords.get("precision") == "int8" and not freezing:
        raise Error("the precision int8 rounds a copy of the weights, so it needs 'freezing': True")
    expect_other_sizes_of_tokens(graph)
    if not fallback:
        return Graph(graph, keywords, freezing).run
    return with_fallback(graph, functools.partial(Graph, options=keywords, freezing=freezing))
