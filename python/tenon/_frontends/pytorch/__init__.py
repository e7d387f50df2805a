"""PyTorch's modules and exported programs, through `torch.export` and Core ATen."""

from importlib import import_module

import torch

from tenon._frontends import Tracing, Translation
from tenon._frontends.pytorch.exporting import decomposed, exported
from tenon._frontends.pytorch.program import write_program


def translate(source: object, tracing: Tracing) -> Translation:
    """Takes a `torch.nn.Module`, an `ExportedProgram`, or the path of a `.pt2` file."""
    if isinstance(source, torch.jit.ScriptModule):
        scripted: Translation = import_module("tenon._frontends.torchscript").translate(
            source, tracing
        )
        return scripted
    program = exported(source, tracing)
    forward = source.forward if isinstance(source, torch.nn.Module) else None
    return write_program(program, decomposed(program), forward)
