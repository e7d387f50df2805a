"""PyTorch's modules and exported programs, through `torch.export` and Core ATen."""

import torch

from tenon._frontends.pytorch.attributes import refuse_state
from tenon._frontends.pytorch.calling import split_examples
from tenon._frontends.pytorch.exporting import exported
from tenon._frontends.pytorch.program import write_program
from tenon._frontends.translation import Tracing, Translation


def translate(source: object, tracing: Tracing) -> Translation:
    """Takes a `torch.nn.Module`, an `ExportedProgram`, or the path of a `.pt2` file."""
    if isinstance(source, torch.jit.ScriptModule):
        from tenon._frontends.pytorch import torchscript

        return torchscript.translate(source, tracing)
    traced = exported(source, tracing)
    forward = source.forward if isinstance(source, torch.nn.Module) else None
    translation, buffers = write_program(traced, forward, tracing)
    # This check runs the module, so it comes after writes to weights and inputs are refused.
    if traced.changes_attributes:
        refuse_state(source, split_examples(tracing.example_inputs), buffers)
    return translation
