"""The buffers that a module changes, which become the state of a session."""

from collections import Counter

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from tenon._core.arrays import Array
from tenon._frontends.onnx_writer import Writer
from tenon._frontends.pytorch.call import Value, refuse_if
from tenon._frontends.pytorch.calling import flat_name
from tenon._frontends.pytorch.tensors import to_array


class ChangedBuffers:
    """Gives each a last input and a last output, after the module's own."""

    def __init__(self, writer: Writer, program: ExportedProgram) -> None:
        self._writer = writer
        self._tensors = {**program.constants, **program.state_dict}
        # A gradient is of one call, which has no state.
        specs = [] if writer.for_gradient else program.graph_signature.output_specs
        self.targets = [spec.target for spec in specs if spec.kind == OutputKind.BUFFER_MUTATION]
        self._names: dict[str, str] = {}
        self.initial_state: dict[str, Array] = {}
        # For each input, its output.
        self.state: dict[str, str] = {}

    def write_inputs(self, taken: set[str]) -> dict[str, str]:
        """Returns the input for each target."""
        holders = Counter(map(_storage, self._tensors.values()))
        for target in self.targets:
            name = self._names[target] = flat_name([target], taken)
            with self._writer.translating(target):
                tensor = self._tensors[target]
                is_plain = _storage(tensor) is not None
                refuse_if(not is_plain, "changing a buffer that is not a plain tensor")
                is_shared = tensor.numel() > 0 and holders[_storage(tensor)] > 1
                refuse_if(is_shared, "changing a buffer that shares its memory with another")
                array = self.initial_state[name] = to_array(tensor.cpu()).copy()
                self._writer.input(name, array.dtype, array.shape)
        return self._names

    def write_output(self, target: str, result: Value, taken: set[str]) -> None:
        with self._writer.translating(target):
            old, new = self._tensors[target], result.meta
            is_alike = new.dtype == old.dtype and str([*new.shape]) == str([*old.shape])
            refuse_if(not is_alike, "changing a buffer's type or shape")
        name = self._names[target]
        self.state[name] = flat_name([name, "next"], taken)
        self._writer.output(self.state[name], result.name)


def _storage(tensor: object) -> int | None:
    if not isinstance(tensor, torch.Tensor) or type(tensor) not in (
        torch.Tensor,
        torch.nn.Parameter,
    ):
        return None
    has_data = tensor.layout == torch.strided and not tensor.is_meta
    return int(tensor.untyped_storage().data_ptr()) if has_data else None
