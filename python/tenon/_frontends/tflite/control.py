"""Operators that call subgraphs."""

from collections.abc import Sequence

from tenon._errors import ModelError
from tenon._frontends.tflite.call import Call, Rules
from tenon._frontends.writer import NOTHING


def _results(call: Call, subgraph: str, inputs: Sequence[str], count: int) -> list[str]:
    index = call.option(subgraph)
    results = call.inline(index, inputs)
    if len(results) != count:
        raise ModelError(f"subgraph {index} gives {len(results)} outputs, not {count}")
    return [call.node("Identity", result) for result in results]


def _if(call: Call) -> list[str]:
    condition, count = call.node("Reshape", call.raw(0), []), len(call.outputs)
    branches = {}
    for name in ("Then", "Else"):
        with call.writer.body() as body:
            body.give(*_results(call, f"{name}SubgraphIndex", call.all_raw()[1:], count))
        branches[f"{name.lower()}_branch"] = body.graph
    return call.writer.nodes("If", count, condition, **branches)


def _while(call: Call) -> list[str]:
    def goes_on(state: Sequence[str]) -> str:
        return call.node("Reshape", *_results(call, "CondSubgraphIndex", state, 1), [])

    initial, count = call.all_raw(), call.input_count
    # A Loop's body first takes the turn and the condition.
    with call.writer.body(2 + count) as body:
        state = _results(call, "BodySubgraphIndex", body.inputs[2:], count)
        body.give(goes_on(state), *state)
    return call.writer.nodes("Loop", count, NOTHING, goes_on(initial), *initial, body=body.graph)


def _composite(call: Call) -> list[str]:
    # These serve an engine that knows the composite by name. Its decomposition needs none.
    for name in ("Name", "CompositeAttributes", "CompositeAttributesFormat", "Version"):
        call.option(name)
    return _results(call, "DecompositionSubgraphIndex", call.all_raw(), len(call.outputs))


RULES: Rules = {"IF": _if, "WHILE": _while, "STABLEHLO_COMPOSITE": _composite}
