"""The executor that evaluates a graph's formulas, with no generated code."""

import json
from collections.abc import Sequence

import numpy as np

from tenon import _compiler
from tenon._errors import Error
from tenon._files import StrPath
from tenon._signature import Array, dtype_named, tensor_infos
from tenon._source import to_raw


class Interpreted:
    def __init__(self, graph: _compiler.Graph, options: _compiler.Options) -> None:
        graph = _compiler.optimize(graph, options)
        description = json.loads(graph.describe(options))
        self.inputs = tensor_infos(description["inputs"])
        self.outputs = tensor_infos(description["outputs"])
        self.state: dict[str, str] = description["state"]
        self._interpreter = _compiler.Interpreter(graph)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        results = self._interpreter.run([to_raw(array) for array in inputs])
        return [
            np.frombuffer(data, dtype_named(dtype)).reshape(shape).copy()
            for dtype, shape, data in results
        ]

    def save(self, path: StrPath) -> None:
        raise Error(f"cannot write {path}: the interpreter has no artefact; use executor='aot'")
