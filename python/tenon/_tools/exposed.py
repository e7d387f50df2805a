"""A copy of an ONNX file whose intermediate values are outputs too."""

import shutil
from collections.abc import Set
from pathlib import Path

import onnx

from tenon._core.errors import error_context
from tenon._core.model_files import external_data
from tenon._tools.dataflow import reads, upstream


class ExposedModel:
    """The nodes of the main graph, and which of their values feed `outputs`."""

    def __init__(self, path: Path, outputs: Set[str]) -> None:
        with error_context(path):
            self._model = onnx.load(path, format="protobuf", load_external_data=False)
        self._path, self._nodes = path, list(self._model.graph.node)
        self._feeding = upstream(self._model, outputs)

    def write(self, folder: Path) -> Path:
        """Writes the copy in `folder`, and returns its path."""
        graph, path = self._model.graph, folder / "exposed.onnx"
        hidden = self._feeding - {info.name for info in graph.output}
        for node in self._nodes:
            if node.op_type != "Constant":
                names = (name for name in node.output if name in hidden)
                graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        with error_context(f"cannot write {path}"):
            # The onnx package follows no links, and a hub's cache is made of them.
            for name, data in external_data(self._path).items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(data, folder / name)
            path.write_bytes(self._model.SerializeToString())
        return path

    def first_to_differ(self, differing: Set[str]) -> tuple[str, str] | None:
        """Describes the first node that reads nothing that differs but makes something that does,
        and names that output."""
        for position, node in enumerate(self._nodes):
            made = [name for name in node.output if name in differing and name in self._feeding]
            if made and not reads(node) & differing:
                label = repr(node.name) if node.name else f"number {position}"
                return f"{label} ({node.op_type})", made[0]
        return None
