"""Walks subgraphs, and gives each operator to its rule."""

from collections.abc import Callable, Sequence
from importlib import import_module

from tenon._core.errors import ModelError, UnsupportedError
from tenon._frontends.onnx_writer import NOTHING
from tenon._frontends.tflite.call import Call, Rule
from tenon._frontends.tflite.model import Model, Operator, Tensor
from tenon._frontends.tflite.scan import ScanWriter

# Each family is a module, with a table of its rules.
FAMILIES = (
    "control detection elementwise indexing movement products recurrent reductions spatial svdf"
)
RULES: dict[str, Rule] = {}
for family in FAMILIES.split():
    RULES |= import_module(f"{__package__}.{family}").RULES

# Inlining can multiply a model's size at each level. These bound it.
MOST_DEPTH = 16
MOST_COPIES = 1024


class Translator:
    def __init__(self, model: Model, writer: ScanWriter) -> None:
        self._model, self._writer = model, writer
        self._constants: dict[Tensor, str] = {}
        self._copies = [0] * len(model.subgraphs)
        self._active: list[int] = []

    def inline(self, index: int, inputs: Sequence[str]) -> list[str]:
        """Writes the nodes of a subgraph, and returns its outputs."""
        subgraph = self._model.subgraph(index)
        if len(inputs) != len(subgraph.inputs):
            raise ModelError(f"subgraph {index} takes {len(subgraph.inputs)} inputs")
        if index in self._active:
            raise UnsupportedError(f"subgraph {index} calls itself")
        self._copies[index] += 1
        if len(self._active) > MOST_DEPTH or self._copies[index] > MOST_COPIES:
            raise UnsupportedError(f"subgraph {index} is called too deeply or too often")
        values = dict(zip(subgraph.inputs, inputs, strict=True))

        def value_of(tensor: Tensor) -> str:
            return values[tensor] if tensor in values else self._constant(tensor)

        place = f" of subgraph {index}" if self._active else ""
        self._active.append(index)
        for position, operator in enumerate(subgraph.operators):
            origin = f"{operator.kind} #{position}{place}"
            # If the operator is refused, the walk goes on with placeholders, to find the others.
            results = [NOTHING] * len(operator.outputs)
            with self._writer.translating(origin):
                try:
                    results = self._apply(operator, value_of)
                except ModelError as error:
                    raise ModelError(f"{origin}: {error}") from None
            values.update(zip(operator.outputs, results, strict=True))
        self._active.pop()

        outputs = [NOTHING] * len(subgraph.outputs)
        for position, tensor in enumerate(subgraph.outputs):
            with self._writer.translating(f"output {position}{place}"):
                outputs[position] = value_of(tensor)
        return outputs

    def _constant(self, tensor: Tensor) -> str:
        if tensor not in self._constants:
            tensor.require_supported()
            if tensor.data is None:
                raise ModelError(f"tensor {tensor.name!r} is read before it is written")
            self._constants[tensor] = self._writer.constant(tensor.data)
        return self._constants[tensor]

    def _apply(self, operator: Operator, value_of: Callable[[Tensor], str]) -> list[str]:
        if operator.kind not in RULES:
            raise UnsupportedError("the operator is not supported")
        for tensor in (*operator.inputs, *operator.outputs):
            if tensor is not None:
                tensor.require_supported()
        call = Call(operator, self._writer, value_of, self.inline)
        result = RULES[operator.kind](call)
        if unread := call.unread_options():
            raise UnsupportedError(f"the option {' and '.join(unread)} is not supported")
        results = [result] if isinstance(result, str) else result
        if len(results) != len(operator.outputs):
            raise ModelError(f"it gives {len(results)} outputs, not {len(operator.outputs)}")
        return results
