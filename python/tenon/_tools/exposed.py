"""A copy of a model whose intermediate values are outputs too."""

import shutil
from collections.abc import Set
from pathlib import Path

import onnx

from tenon._core.errors import concerning
from tenon._core.model_files import external_data
from tenon._tools.dataflow import reads, upstream


class ExposedModel:
    """Exposes the values of the main graph that feed `outputs`. The copy is written in `folder`."""

    def __init__(self, path: Path, outputs: Set[str], folder: Path) -> None:
        with concerning(path):
            model = onnx.load(path, format="protobuf", load_external_data=False)
        self._feeding = upstream(model, outputs)
        self._nodes = list(model.graph.node)
        hidden = self._feeding - {info.name for info in model.graph.output}
        for node in self._nodes:
            if node.op_type != "Constant":
                names = (name for name in node.output if name in hidden)
                model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        self.path = folder / "exposed.onnx"
        with concerning(f"cannot write {self.path}"):
            # The onnx package follows no links, and a hub's cache is made of them.
            for name, data in external_data(path).items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(data, folder / name)
            self.path.write_bytes(model.SerializeToString())

    def first_to_differ(self, differing: Set[str]) -> tuple[str, str] | None:
        """Describes the first node that reads nothing that differs but makes something that does,
        and names that output."""
        for position, node in enumerate(self._nodes):
            made = [name for name in node.output if name in differing and name in self._feeding]
            if made and not reads(node) & differing:
                label = repr(node.name) if node.name else f"number {position}"
                return f"{label} ({node.op_type})", made[0]
        return None
