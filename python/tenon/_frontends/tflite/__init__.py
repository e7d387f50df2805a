"""The front end for `.tflite` files."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from tenon._core.errors import ModelError, UnsupportedError
from tenon._core.files import open_for_reading
from tenon._frontends.onnx_writer import NOTHING
from tenon._frontends.tflite.model import Model, Signature, Tensor
from tenon._frontends.tflite.reader import read_model
from tenon._frontends.tflite.scan import ScanWriter
from tenon._frontends.tflite.subgraphs import Translator
from tenon._frontends.tflite.variables import FileCalling, with_variables_passed
from tenon._frontends.translation import Tracing, Translation

DEFAULT_SIGNATURE = "serving_default"


def translate(source: object, tracing: Tracing) -> Translation:
    assert isinstance(source, Path)
    tracing.require_none()
    with open_for_reading(source) as file:
        model = read_model(file.read() if source.is_file() else b"")
    signature = _signature(model)
    subgraph = model.subgraph(signature.subgraph)
    # A subgraph that is called may run several times in one run, so its variables are refused.
    passing = with_variables_passed(subgraph)
    subgraphs = [passing if x is subgraph else x for x in model.subgraphs]
    model = dataclasses.replace(model, subgraphs=subgraphs)
    writer, taken = ScanWriter(), set[str]()
    inputs = _named(subgraph.inputs, signature.inputs, taken, "input")
    outputs = _named(subgraph.outputs, signature.outputs, taken, "output")
    olds = _named(passing.inputs[len(subgraph.inputs) :], [], taken, "state")
    news = _named(passing.outputs[len(subgraph.outputs) :], [], taken, "next_state")
    # A gradient is taken of the first run, in which the variables stand for zeros.
    is_kept = bool(olds) and not tracing.for_gradient

    for position, (name, tensor) in enumerate(inputs):
        with writer.translating(f"input {name!r}"):
            tensor.require_supported()
            if not tensor.has_rank:
                raise UnsupportedError("the file gives no rank for it")
            writer.input(name, tensor.dtype, _sizes(tensor, position))
    names = [name for name, _ in inputs]
    variables = [
        writer.optional_input(name, tensor.dtype, _sizes(tensor, position)) if is_kept else NOTHING
        for position, (name, tensor) in enumerate(olds, len(inputs))
    ]
    results = Translator(model, writer).inline(signature.subgraph, names + variables)
    values = dict(zip(passing.outputs, results, strict=True))
    for name, tensor in outputs:
        writer.output(name, values.get(tensor, NOTHING))
    if not is_kept:
        return writer.finish()
    for name, tensor in news:
        writer.output(name, writer.node("Optional", values[tensor]))
    state = {old: new for (old, _), (new, _) in zip(olds, news, strict=True)}
    return dataclasses.replace(writer.finish(FileCalling(names, len(outputs))), state=state)


def _signature(model: Model) -> Signature:
    signatures = model.signatures
    if DEFAULT_SIGNATURE in signatures:
        return signatures[DEFAULT_SIGNATURE]
    if len(signatures) > 1:
        names = ", ".join(map(repr, signatures))
        raise UnsupportedError(f"none of its signatures, {names}, is {DEFAULT_SIGNATURE!r}")
    return next(iter(signatures.values()), Signature(0, [], []))


def _named(
    tensors: Sequence[Tensor], aliases: Sequence[tuple[str, Tensor]], taken: set[str], kind: str
) -> list[tuple[str, Tensor]]:
    """Gives each tensor a unique name: the signature's if there is one, or else its own."""
    unused: dict[Tensor, list[str]] = {tensor: [] for tensor in tensors}
    for name, tensor in aliases:
        if tensor not in unused:
            raise ModelError(f"the signature's {kind} {name!r} is no {kind} of the graph")
        unused[tensor].append(name)
    pairs = [(unused[x].pop(0) if unused[x] else x.name, x) for x in tensors]
    if kind == "output":
        pairs += [(name, tensor) for tensor, names in unused.items() for name in names]

    named = []
    for position, (name, tensor) in enumerate(pairs):
        # The writer keeps numbers in parentheses for itself.
        if re.fullmatch(r"|\(\d+\)", name):
            name = f"{kind}_{position}"
        while name in taken:
            name = f"{name}_{position}"
        taken.add(name)
        named.append((name, tensor))
    return named


def _sizes(tensor: Tensor, position: int) -> list[int | str]:
    """The file does not say which free sizes are equal, so each is a symbol of its own."""
    return [
        f"input{position}_axis{axis}" if axis in tensor.free_axes else size
        for axis, size in enumerate(tensor.shape)
    ]
