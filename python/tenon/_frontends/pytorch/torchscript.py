"""TorchScript, through PyTorch's older ONNX exporter, which alone keeps a script's loops."""

import copy
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import onnx
import torch
from torch.jit import _serialization
from torch.jit._script import ScriptMethodStub
from torch.onnx._internal.torchscript_exporter import utils as exporter
from torch.utils import _pytree as pytree

from tenon._core.errors import InputError, ModelError, UnsupportedError
from tenon._core.files import open_for_reading
from tenon._frontends.onnx_writer import type_code
from tenon._frontends.pytorch import calling, script_checks, script_inputs, script_rewrites
from tenon._frontends.pytorch.call import dtype_of
from tenon._frontends.pytorch.calling import Leaf
from tenon._frontends.pytorch.script_views import refuse_writes_to_views, written_outside
from tenon._frontends.pytorch.tensors import numpy_dtype
from tenon._frontends.translation import Tracing, Translation

# The newest opset that the exporter writes.
OPSET = 20

for _name, _symbolic in (script_checks.SYMBOLICS | script_rewrites.SYMBOLICS).items():
    torch.onnx.register_custom_op_symbolic(_name, _symbolic, OPSET)


def translate(source: object, tracing: Tracing) -> Translation:
    # PyTorch warns at every step that TorchScript is deprecated.
    with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.no_grad():
        # The exporter changes the module's mode, and running it may change more.
        module: Any = _load(source) if isinstance(source, Path) else copy.deepcopy(source)
        if not module._c._has_method("forward"):
            raise ModelError("the TorchScript module has no `forward` method")
        arguments, results = _first_accepted(module.eval(), tracing)
        refuse_writes_to_views(module.inlined_graph)
        nested = _calling(arguments, results, script_inputs.defaults_of(module))
        names = [leaf.name for leaf in nested.inputs]
        pairs = zip(nested.inputs, _leaves(arguments), strict=True)
        inputs = {leaf.name: value for leaf, value in pairs if leaf.kind != "constant"}
        axes = script_inputs.symbolic_axes(arguments, names, tracing)
        outputs = [leaf.name for leaf in nested.outputs]
        flat = _flattened(module, arguments)
        _refuse_other_writes(flat, list(inputs))
        torch._C._jit_pass_inline(flat.graph)
        script_rewrites.correct_arithmetic(flat.graph)
        if tracing.for_gradient:
            script_rewrites.add_stops(flat.graph)
        script_checks.add_checks(flat.graph)
        model = onnx.load_from_string(_export(flat, inputs, [*outputs, script_checks.TOKEN], axes))
    script_checks.finish_checks(model.graph)
    _declare_all_inputs(model, inputs, axes)
    return Translation(model.SerializeToString(), calling=nested)


def _load(path: Path) -> Any:
    with open_for_reading(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                members = {name.partition("/")[2] for name in archive.namelist()}
        except zipfile.BadZipFile:
            members = set()
        if "constants.pkl" not in members:
            raise ModelError(
                "it is not TorchScript. If torch.save wrote it, it holds pickled objects, which "
                "Tenon does not load: load it yourself, and give the module to tenon.compile"
            )
        is_trace = "traced_inputs.pkl" in members
        file.seek(0)
        try:
            return _serialization.load(file, map_location="cpu", _restore_shapes=is_trace)
        except Exception as error:
            raise ModelError(f"PyTorch cannot load it: {_reason(error)}") from None


def _leaves(arguments: Mapping[str, object]) -> list[Any]:
    return list(pytree.tree_leaves(list(arguments.values())))


def _first_accepted(module: Any, tracing: Tracing) -> tuple[dict[str, object], object]:
    """Arguments that the script runs on, and its results."""
    reasons = []
    for arguments in script_inputs.candidates(module, tracing):
        try:
            return arguments, _trial_run(module, arguments)
        except (RuntimeError, torch.jit.Error) as error:
            reasons.append(_reason(error))
    what = "example_inputs"
    if tracing.example_inputs is None:
        tensors = [each for each in _leaves(arguments) if isinstance(each, torch.Tensor)]
        listing = ", ".join(f"{numpy_dtype(each.dtype)}{list(each.shape)}" for each in tensors)
        what = f"synthetic inputs ({listing}), so it may need example_inputs"
    raise InputError(f"the script fails on {what}: {reasons[-1]}")


def _trial_run(module: Any, arguments: Mapping[str, object]) -> object:
    """Refuses a script with effects, which the exporter would silently drop."""
    copies = pytree.tree_map_only(torch.Tensor, torch.clone, dict(arguments))
    watched = [*module.state_dict(keep_vars=True).items()]
    watched += [(name, leaf) for name, x in copies.items() for leaf in pytree.tree_leaves(x)]
    versions = [(name, x, x._version) for name, x in watched if isinstance(x, torch.Tensor)]
    results = module(*copies.values())
    written = [name for name, tensor, version in versions if tensor._version != version]
    graph = module.inlined_graph
    written += [node.s("name") for node in graph.findAllNodes("prim::SetAttr")]
    _refuse_writes(written)
    return results


def _refuse_other_writes(module: Any, inputs: Sequence[str]) -> None:
    """Refuses writes in branches that the example does not take. Freezing first removes the
    branches that no run takes, such as those for training."""
    frozen = torch._C._freeze_module(module.eval()._c, preserveParameters=True)
    graph = frozen._get_method("forward").graph
    names = dict(zip([*graph.inputs()][1:], inputs, strict=True))
    _refuse_writes([names.get(x) or x.node().s("name") for x in written_outside(graph)])


def _refuse_writes(written: Sequence[str]) -> None:
    if written:
        listing = ", ".join(map(repr, dict.fromkeys(written)))
        raise UnsupportedError(f"the script writes to {listing}, but a model only returns values")


def _calling(
    arguments: Mapping[str, object], results: object, defaults: Mapping[str, object]
) -> calling.NestedCalling:
    taken: set[str] = set()
    specs = {name: pytree.tree_structure(value) for name, value in arguments.items()}
    pairs = zip(calling.paths_of_arguments(specs), _leaves(arguments), strict=True)
    inputs = [_input(calling.flat_name(path, taken), value) for path, value in pairs]
    # A list is one output, since its length may vary.
    leaves, structure = pytree.tree_flatten(results, lambda x: not isinstance(x, tuple))
    pairs = zip(calling.paths_in(structure), leaves, strict=True)
    outputs = [_output(calling.result_name(path, taken), value) for path, value in pairs]
    return calling.NestedCalling(specs, list(arguments), inputs, structure, outputs, defaults)


def _input(name: str, value: object) -> Leaf:
    if isinstance(value, torch.Tensor):
        return Leaf(name, "tensor")
    if not isinstance(value, int | float | str | None):
        raise UnsupportedError(
            f"input {name!r} is a {type(value).__name__}, but a script's inputs must be tensors, "
            "numbers, strings or None, or tuples, lists and dicts of them"
        )
    return Leaf(name, "number" if isinstance(value, int | float) else "constant", value)


def _output(name: str, value: object) -> Leaf:
    items = value if isinstance(value, list) else [value]
    if others := sorted({type(x).__name__ for x in items if not isinstance(x, torch.Tensor)}):
        raise UnsupportedError(
            "PyTorch's older ONNX exporter returns tensors, lists of tensors and tuples of those, "
            f"but the result holds: {', '.join(others)}"
        )
    return Leaf(name, "sequence" if isinstance(value, list) else "tensor")


def _flattened(module: Any, arguments: Mapping[str, object]) -> Any:
    try:
        return _Flattened(module, arguments)
    except RuntimeError as error:
        reason = " ".join(str(error).strip().splitlines()[:2])
        raise UnsupportedError(f"the script cannot take such examples: {reason}") from None


class _Flattened(torch.jit.ScriptModule):  # type: ignore[misc]
    """A script that calls another, and takes only the tensors and numbers among its arguments.

    Its last result is a placeholder for the token of `script_checks`.
    """

    def __init__(self, module: Any, arguments: Mapping[str, object]) -> None:
        super().__init__()
        self.inner = module
        parameters = ["self"]
        scope: dict[str, object] = {"Tensor": torch.Tensor, "torch": torch}

        def as_text(value: object) -> str:
            if isinstance(value, tuple):
                maker = f"Tuple{id(type(value))}" if hasattr(value, "_fields") else ""
                scope[maker] = type(value)
                return f"{maker}({''.join(f'{as_text(item)}, ' for item in value)})"
            if isinstance(value, list):
                return f"[{', '.join(map(as_text, value))}]"
            if isinstance(value, dict):
                return f"{{{', '.join(f'{key!r}: {as_text(x)}' for key, x in value.items())}}}"
            if value is None or isinstance(value, str):
                return repr(value)
            name = f"input_{len(parameters)}"
            kind = "Tensor" if isinstance(value, torch.Tensor) else type(value).__name__
            parameters.append(f"{name}: {kind}")
            return name

        call = f"self.inner({', '.join(map(as_text, arguments.values()))}), torch.ones([])"
        tree = torch._C._parse_source_def(f"def forward({', '.join(parameters)}): return {call}\n")
        self._methods["forward"] = ScriptMethodStub(scope.get, tree, None)


def _export(
    module: Any,
    inputs: Mapping[str, object],
    outputs: Sequence[str],
    axes: Mapping[str, Mapping[int, str]],
) -> bytes:
    file, arguments = io.BytesIO(), tuple(inputs.values())
    with _quietly():
        try:
            torch.onnx.export(
                module.eval(),
                arguments,
                file,
                dynamo=False,
                opset_version=OPSET,
                input_names=list(inputs),
                output_names=outputs,
                dynamic_axes=axes,
            )
        except Exception as error:
            reason = _reason(error)
            if isinstance(error, torch.onnx.errors.UnsupportedOperatorError):
                reason = f"it lacks {', '.join(_lacking(module, arguments, reason))}"
            raise UnsupportedError(
                f"PyTorch's older ONNX exporter cannot hold the script: {reason}"
            ) from None
    return file.getvalue()


def _lacking(module: Any, arguments: tuple[object, ...], reason: str) -> list[str]:
    """The operator that stopped the exporter, and the others that it can list."""
    names = re.findall(r"\w+::\w+", reason)
    with suppress(Exception):
        _, listed = exporter.unconvertible_ops(module, arguments, opset_version=OPSET)
        # The exporter mistakes `__not__` and the like for in-place operators, and lists them too.
        names += [name for name in listed if not name.endswith("__")]
    return sorted({*names})


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter always turns its log on, which prints the whole graph on a failure."""
    with mock.patch.object(exporter, "setup_onnx_logging", nullcontext):
        was_on = torch._C._jit_is_onnx_log_enabled()
        torch._C._jit_set_onnx_log_enabled(False)
        try:
            yield
        finally:
            torch._C._jit_set_onnx_log_enabled(was_on)


def _declare_all_inputs(
    model: onnx.ModelProto, inputs: Mapping[str, object], axes: Mapping[str, Mapping[int, str]]
) -> None:
    """The exporter drops the inputs that a script does not read."""
    del model.graph.input[:]
    for name, value in inputs.items():
        sizes = enumerate(getattr(value, "shape", ()))
        shape = [axes.get(name, {}).get(axis, size) for axis, size in sizes]
        code = type_code(numpy_dtype(dtype_of(value)))
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, shape))


def _reason(error: Exception) -> str:
    """TorchScript's interpreter puts the reason after a traceback, and all else before a dump."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1 if "TorchScript interpreter" in lines[0] else 0].strip()
