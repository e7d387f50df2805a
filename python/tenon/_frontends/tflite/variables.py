"""The variable tensors of recurrent operators, which become the state of a session."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tenon._core.errors import InputError
from tenon._frontends.tflite.model import Operator, Subgraph, Tensor
from tenon._frontends.tflite.recurrent import FORMS
from tenon._runtime.values import Result


def with_variables_passed(subgraph: Subgraph) -> Subgraph:
    """Adds a last input and a last output for each variable that only its own operator touches.

    The operator gains that output too. Any other variable keeps its refusal.
    """
    uses = Counter[Tensor | None]([*subgraph.inputs, *subgraph.outputs])
    for operator in subgraph.operators:
        uses.update([*operator.inputs, *operator.outputs])
    inputs, outputs = [*subgraph.inputs], [*subgraph.outputs]

    def passing(operator: Operator) -> Operator:
        operands, results = [*operator.inputs], [*operator.outputs]
        for position in FORMS[operator.kind].states if operator.kind in FORMS else ():
            variable = operands[position] if position < len(operands) else None
            if variable is None or not variable.is_variable or uses[variable] > 1:
                continue
            before = replace(variable, refusal=None, free_axes=_free_batch(operator))
            after = replace(before, name=f"{variable.name}_next" if variable.name else "")
            operands[position] = before
            inputs.append(before)
            results.append(after)
            outputs.append(after)
        return replace(operator, inputs=operands, outputs=results)

    operators = [*map(passing, subgraph.operators)]
    return replace(subgraph, inputs=inputs, outputs=outputs, operators=operators)


def _free_batch(operator: Operator) -> frozenset[int]:
    """A variable's first axis is its operator's batch, whatever the variable itself declares."""
    x, axis = operator.inputs[0], int(bool(operator.options.get("TimeMajor")))
    return frozenset([0] if x is not None and axis in x.free_axes else [])


@dataclass(frozen=True)
class FileCalling:
    """`model(...)` takes the file's own inputs, and gives its own outputs."""

    inputs: Sequence[str]
    output_count: int

    def flatten(
        self, positional: Sequence[object], named: Mapping[str, object]
    ) -> Mapping[str, object]:
        if len(positional) > len(self.inputs):
            raise InputError(f"the model takes {len(self.inputs)} inputs, not {len(positional)}")
        given = dict(zip(self.inputs, positional, strict=False))
        if twice := given.keys() & named.keys():
            raise InputError(f"input {min(twice)!r} is given twice")
        return {**given, **named}

    def nest(self, outputs: Sequence[Result]) -> object:
        return outputs[0] if self.output_count == 1 else tuple(outputs[: self.output_count])
