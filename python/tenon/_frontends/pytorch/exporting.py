"""Gets an `ExportedProgram`, and decomposes it into the operators that have converters."""

import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export._patches import _register_rnn_while_loop_decomposition
from torch.export.pt2_archive._package import load_pt2

from tenon._core.errors import Error, ModelError, UnsupportedError
from tenon._core.files import open_for_reading
from tenon._frontends.pytorch import (
    attributes,
    derivatives,
    gradients,
    recurrent,
    small_sizes,
    vision,
)
from tenon._frontends.pytorch.call import aten_operator, same
from tenon._frontends.pytorch.calling import split_examples
from tenon._frontends.pytorch.decompositions import decompositions
from tenon._frontends.translation import Tracing


def _max_pool1d(*arguments: Any, **named: Any) -> Any:
    return torch.ops.aten.max_pool1d_with_indices(*arguments, **named)[0]


def _dropout(x: Any, rate: float, training: bool) -> Any:
    return torch.ops.aten.native_dropout(x, rate, True)[0] if training and rate else x


_DROPOUTS = ("alpha_dropout", "feature_alpha_dropout", "feature_dropout")
_STAND_INS = {
    # PyTorch's own decompositions of these would fix a symbolic length.
    **recurrent.STAND_INS,
    torch.ops.aten.max_pool1d.default: _max_pool1d,
    # Those of these would hide that a layer is in training mode, which is refused.
    **{aten_operator(name + suffix): _dropout for name in _DROPOUTS for suffix in ("", "_")},
}


@contextmanager
def _standing_in() -> Iterator[None]:
    with vision.keeping_any_number(), ExitStack() as stack:
        for operator, stand_in in _STAND_INS.items():
            stack.callback(operator._dispatch_cache.clear)
            stack.enter_context(_register_rnn_while_loop_decomposition(operator, stand_in))
            operator._dispatch_cache.clear()
        yield


@contextmanager
def _failing_as(kind: type[Error], what: str) -> Iterator[None]:
    """Tracing runs the user's code, which may raise anything."""
    try:
        yield
    except Exception as error:
        raise kind(f"{what}: {type(error).__name__}: {str(error).strip()}") from error


def _is_same_view(x: Any, y: Any) -> bool:
    first, second = ((*t.shape, *t.stride(), t.storage_offset()) for t in (x, y))
    is_alike = x.dtype == y.dtype and x.dim() == y.dim() and all(map(same, first, second))
    return is_alike and x.untyped_storage()._cdata == y.untyped_storage()._cdata


class _DataAsDetach(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Tracing loses track of `x.data`, and so would drop a write through it."""

    def __torch_function__(
        self, function: Any, _types: object, arguments: Any = (), named: Any = None
    ) -> Any:
        if function == torch.Tensor.data.__get__:
            return arguments[0].detach()
        if function == torch.Tensor.data.__set__ and not _is_same_view(*arguments):
            raise UnsupportedError("tracing does not record an assignment to .data")
        return function(*arguments, **(named or {}))


@dataclass(frozen=True)
class Exported:
    program: ExportedProgram
    # The condition on sizes under which the program matches its module. See `small_sizes`.
    condition: sympy.Expr = sympy.true
    changes_attributes: bool = False


def exported(source: object, tracing: Tracing) -> Exported:
    if isinstance(source, torch.nn.Module):
        return _export(source, tracing)
    if not isinstance(source, Path | ExportedProgram):
        kinds = "a torch.nn.Module or an ExportedProgram"
        raise ModelError(f"expected {kinds}, not a {type(source).__name__}")
    if tracing.example_inputs is not None or tracing.dynamic_shapes is not None:
        raise Error("a program that is already exported takes no example_inputs or dynamic_shapes")
    return Exported(_load(source) if isinstance(source, Path) else source)


def _export(module: torch.nn.Module, tracing: Tracing) -> Exported:
    if tracing.example_inputs is None:
        raise Error("a torch.nn.Module needs example_inputs")
    changed: list[str] = []

    def trace(examples: Any, shapes: Any) -> small_sizes.Trace:
        with (
            gradients.tracing() if tracing.for_gradient else torch.no_grad(),
            attributes.watching(module, changed),
            _failing_as(ModelError, "torch.export failed"),
            _standing_in(),
            vision.batched_nms_as_operator(),
            _DataAsDetach(),
            small_sizes.recording() as comparisons,
        ):
            if isinstance(shapes, torch.export.ShapesCollection):
                # A ShapesCollection identifies tensors by identity, which `_distinct` may change.
                shapes = shapes.dynamic_shapes(module, *examples)
            program = torch.export.export(
                module, *_distinct(examples, tracing.for_gradient), dynamic_shapes=shapes
            )
        return small_sizes.Trace(program, comparisons)

    examples = split_examples(tracing.example_inputs)
    first = trace(examples, tracing.dynamic_shapes)
    condition = small_sizes.SmallSizes(first, examples, trace).condition()
    return Exported(first.program, condition, bool(changed))


def _distinct(examples: object, for_gradient: bool) -> Any:
    """A tensor that is the example for two arguments would be traced as one input."""
    seen: set[int] = set()

    def distinct(tensor: torch.Tensor) -> torch.Tensor:
        if for_gradient and tensor.is_floating_point():
            # Code may register a hook only where a gradient is needed.
            return tensor.detach().clone().requires_grad_()
        if tensor.is_complex():
            # PyTorch cannot decompose a program whose complex input is a view of real numbers.
            return tensor.detach().clone()
        repeated = id(tensor) in seen
        seen.add(id(tensor))
        return tensor.detach() if repeated else tensor

    return torch.utils._pytree.tree_map_only(torch.Tensor, distinct, examples)


def _load(path: Path) -> ExportedProgram:
    with open_for_reading(path) as file:
        if not zipfile.is_zipfile(file):
            raise ModelError("the file is damaged, or was not written by torch.export.save")
        file.seek(0)
        with _failing_as(ModelError, "PyTorch cannot load the file"), _standing_in():
            programs = load_pt2(file).exported_programs
    if "model" not in programs:
        raise ModelError("the file holds no program that was written by torch.export.save")
    return programs["model"]


def decomposed(program: ExportedProgram, for_gradient: bool) -> ExportedProgram:
    """Decomposes the program, and makes it functional: a mutation becomes an output."""
    table = decompositions()
    if for_gradient:
        program, table = gradients.with_stops(program), table | derivatives.DECOMPOSITIONS
    failure = _failing_as(UnsupportedError, "PyTorch cannot decompose the program")
    with failure, torch.no_grad(), _standing_in():
        return program.run_decompositions(table | _STAND_INS)
