"""The variable tensors of recurrent operators, which become the state of a session."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tenon._core.errors import InputError, ModelError, UnsupportedError
from tenon._frontends.onnx_writer import NOTHING
from tenon._frontends.tflite.call import Call
from tenon._frontends.tflite.model import KEEPS_STATE, Operator, Subgraph, Tensor
from tenon._runtime.values import Result

# The positions of each operator's variables. Its rule gives their new values after its outputs.
VARIABLES: Mapping[str, Sequence[int]] = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": range(35, 39),
    "BIDIRECTIONAL_SEQUENCE_RNN": (4, 8),
    "LSTM": (18, 19),
    "SVDF": (4,),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (18, 19),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (4,),
}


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
        for position in VARIABLES.get(operator.kind, ()):
            variable = operands[position] if position < len(operands) else None
            if variable is None or variable.refusal != KEEPS_STATE or uses[variable] > 1:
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


def current_value(call: Call, position: int, batch: str, size: int, dtype: str) -> str:
    """A variable, as `[batch, size]`. Until its operator has run, it stands for zeros."""
    variable = call.tensor(position)
    if not variable.is_variable:
        raise ModelError(f"its state, input {position}, is not a variable")
    if len(variable.shape) != 2:
        raise UnsupportedError(f"its state, input {position}, needs the shape [batch, {size}]")
    call.require_form(position, [variable.shape[0], size], dtype)
    x, axis = call.tensor(0), int(bool(call.option("TimeMajor")))
    if not variable.free_axes and x.shape[axis : axis + 1] not in ((), variable.shape[:1]):
        call.require_form(position, [x.shape[axis], size])
    zero = 0 if variable.quantization is None else variable.quantization.zero
    given, shape = call.raw(position), call.join(batch, [size])
    zeros = call.node("Expand", call.writer.constant(zero, dtype), shape)
    if given == NOTHING:
        return zeros
    return call.writer.branch(
        call.node("OptionalHasElement", given),
        lambda: [call.node("Reshape", call.node("OptionalGetElement", given), shape, allowzero=1)],
        lambda: [zeros],
    )[0]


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
