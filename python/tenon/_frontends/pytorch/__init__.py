"""PyTorch's modules and exported programs, through `torch.export` and Core ATen."""

import torch

from tenon._frontends import Tracing, Translation
from tenon._frontends.pytorch.exporting import decomposed, exported
from tenon._frontends.pytorch.program import write_program


def translate(source: object, tracing: Tracing) -> Translation:
    """Takes a `torch.nn.Module`, an `ExportedProgram`, or the path of a `.pt2` file."""
    if isinstance(source, torch.jit.ScriptModule):
        from tenon._frontends import torchscript

        return torchscript.translate(source, tracing)
    program = exported(source, tracing)
    forward = source.forward if isinstance(source, torch.nn.Module) else None
    return write_program(program, decomposed(program), forward)
