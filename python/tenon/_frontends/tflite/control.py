"""Operators that call subgraphs."""

from collections.abc import Callable, Sequence

from tenon._core.errors import ModelError
from tenon._frontends.tflite.call import Call, Rules


def _results(call: Call, subgraph: str, inputs: Sequence[str], count: int) -> list[str]:
    index = call.option(subgraph)
    results = call.inline(index, inputs)
    if len(results) != count:
        raise ModelError(f"subgraph {index} gives {len(results)} outputs, not {count}")
    return results


def _if(call: Call) -> list[str]:
    def branch(subgraph: str) -> Callable[[], list[str]]:
        return lambda: _results(call, subgraph, call.all_raw()[1:], len(call.outputs))

    return call.writer.branch(call.raw(0), branch("ThenSubgraphIndex"), branch("ElseSubgraphIndex"))


def _while(call: Call) -> list[str]:
    return call.writer.loop(
        call.all_raw(),
        lambda state: _results(call, "CondSubgraphIndex", state, 1)[0],
        lambda state: _results(call, "BodySubgraphIndex", state, call.input_count),
    )


def _composite(call: Call) -> list[str]:
    # These options serve an engine that knows the composite by name. Its decomposition needs none.
    for name in ("Name", "CompositeAttributes", "CompositeAttributesFormat", "Version"):
        call.option(name)
    return _results(call, "DecompositionSubgraphIndex", call.all_raw(), len(call.outputs))


RULES: Rules = {"IF": _if, "WHILE": _while, "STABLEHLO_COMPOSITE": _composite}
