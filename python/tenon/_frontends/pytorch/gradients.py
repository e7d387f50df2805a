"""Marks where PyTorch's autograd stops a gradient, which decomposing a program would forget.

Only a program that will be differentiated comes here.
"""

import copy
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node

from tenon._core.errors import UnsupportedError
from tenon._frontends.onnx_writer import refuse_all
from tenon._frontends.pytorch.call import Call, Value, converts, same

aten = torch.ops.aten

# This operator returns `x`, but sends the gradient to `surrogate`, or nowhere if that is None.
torch.library.define("tenon::surrogate", "(Tensor x, Tensor? surrogate) -> Tensor")
torch.library.register_fake("tenon::surrogate", lambda x, _: torch.empty_like(x))
torch.library.impl("tenon::surrogate", "default", lambda x, _: x.clone())
with_gradient_of = torch.ops.tenon.surrogate.default


@converts(with_gradient_of)
def _surrogate(call: Call, x: Value, surrogate: Value | None) -> str:
    return call.op("tenon.Surrogate", x, *([surrogate] if surrogate else []))


def _custom_backward(kind: type) -> str:
    return (
        f"{kind.__name__} has a backward of its own, which tracing does not record: write it with "
        "detach(), as in x + (x.round() - x).detach()"
    )


@contextmanager
def tracing() -> Iterator[None]:
    """Has tracing record `no_grad`, and refuses what changes a gradient and leaves no record."""
    refusals: dict[str, None] = {}

    def noting(owner: type, name: str, refusal: Callable[[Any], str | None]) -> Any:
        method = getattr(owner, name)

        def note(self: Any, *arguments: Any) -> Any:
            if torch.is_grad_enabled() and (found := refusal(self)):
                refusals[found] = None
            return method(self, *arguments)

        return mock.patch.object(owner, name, note)

    def of_function(context: Any) -> str | None:
        kind = context._forward_cls
        is_control_flow = kind.__module__.startswith("torch._higher_order_ops")
        return None if is_control_flow else _custom_backward(kind)

    def of_mode(mode: Any) -> str | None:
        return "tracing does not record inference_mode: use no_grad" if mode.mode else None

    hook = "a hook that is registered on a tensor may change its gradient"
    with torch.inference_mode(False), torch.enable_grad(), ExitStack() as stack:
        # Each application of a Function makes one such context.
        stack.enter_context(
            noting(torch.autograd.function.BackwardCFunction, "__init__", of_function)
        )
        stack.enter_context(noting(torch.Tensor, "register_hook", lambda _: hook))
        stack.enter_context(noting(torch.inference_mode, "__enter__", of_mode))
        yield
    refuse_all(refusals)


def _functions_by_line() -> dict[tuple[str, int], type]:
    """The lines of each `forward` of a `torch.autograd.Function` that this process has."""
    lines: dict[tuple[str, int], type] = {}
    kinds = [torch.autograd.Function]
    while kinds:
        kinds += (kind := kinds.pop()).__subclasses__()
        code = getattr(kind.forward, "__code__", None)
        if code and not kind.__module__.startswith("torch._"):
            lines |= {(code.co_filename, line): kind for *_, line in code.co_lines()}
    return lines


def with_stops(program: ExportedProgram) -> ExportedProgram:
    """Copies the program, with a surrogate for each `detach`, `item` and `no_grad` operand."""
    marked = copy.copy(program)
    marked._graph_module = _Marker(_functions_by_line()).marked(program.graph_module)
    return marked


def _is_differentiable(value: object) -> bool:
    traced = value.meta.get("val") if isinstance(value, Node) else None
    return isinstance(traced, torch.Tensor) and (traced.is_floating_point() or traced.is_complex())


def _written_by(node: Node) -> list[Node]:
    formals = getattr(getattr(node.target, "_schema", None), "arguments", ())
    given = dict(zip((each.name for each in formals), node.args, strict=False)) | node.kwargs
    written = [given.get(x.name) for x in formals if x.alias_info and x.alias_info.is_write]
    return [each for each in torch.utils._pytree.tree_leaves(written) if isinstance(each, Node)]


def _reads(user: Node, x: Node) -> bool:
    return user.target is not with_gradient_of or user.args[0] is x


def _may_be_view(node: Node) -> bool:
    """Whether the node's result may be a view of its first operand."""
    results = getattr(getattr(node.target, "_schema", None), "returns", ())
    return node.target is operator.getitem or any(each.alias_info for each in results)


def _returns_its_operand(node: Node) -> bool:
    """Whether the node returns `x` itself, as `x.float()` may. Tracing then uses it for `x`."""
    if not (
        isinstance(node.target, torch._ops.OpOverload) and _is_differentiable(node) and node.args
    ):
        return False
    if not _is_differentiable(node.args[0]) or _written_by(node):
        return False
    arguments, named = torch.fx.node.map_arg((node.args, node.kwargs), lambda x: x.meta.get("val"))
    x, result = arguments[0], node.meta["val"]
    if x.dim() != result.dim() or not all(map(same, x.shape, result.shape)):
        return False
    with x.fake_mode:
        return node.target(*arguments, **named) is x


class _Marker:
    """Copies one graph, and inserts the surrogates.

    A surrogate is a copy, where `detach()` gives a view. So tensors that share memory in PyTorch
    may not in the copy, and a write to one of them is refused if another is read afterwards.
    """

    def __init__(self, functions: dict[tuple[str, int], type]) -> None:
        self._functions = functions
        self._graph = Graph()
        self._attributes: dict[str, object] = {}
        # For each new node, the node that owns its memory: in PyTorch, and in the copy.
        self._memory: dict[Node, Node] = {}
        self._base: dict[Node, Node] = {}
        # The base tensors through which no gradient flows.
        self._stopped: set[Node] = set()

    def marked(self, module: GraphModule) -> GraphModule:
        inputs = [self._add(node, {}) for node in module.graph.find_nodes(op="placeholder")]
        output = self._graph.output(self._inline(module, inputs, has_gradient=True))
        output.meta = dict(module.graph.output_node().meta)
        self._refuse_lost_writes()
        result = GraphModule(self._attributes, self._graph)
        result.meta = dict(module.meta)
        return result

    def _inline(self, module: GraphModule, inputs: Any, has_gradient: bool) -> Any:
        new: dict[Node, Any] = dict(
            zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True)
        )
        for node in module.graph.nodes:
            if node.op == "get_attr":
                new[node] = operator.attrgetter(node.target)(module)
            elif node.target is torch.ops.higher_order.wrap_with_set_grad_enabled:
                mode, body, *operands = torch.fx.node.map_arg(node.args, new.get)
                new[node] = self._inline(body, operands, mode)
            elif node.target is operator.getitem and not isinstance(new[node.args[0]], Node):
                new[node] = new[node.args[0]][node.args[1]]
            elif node.op == "call_function":
                operands = {each: self._as_node(each, new[each]) for each in node.all_input_nodes}
                new[node] = self._copy(node, operands, has_gradient)
        return torch.fx.node.map_arg(module.graph.output_node().args[0], new.get)

    def _as_node(self, old: Node, value: object) -> Node:
        if isinstance(value, Node):
            return value
        name = f"attribute_{len(self._attributes)}"
        is_graph = isinstance(value, GraphModule)
        self._attributes[name] = _Marker(self._functions).marked(value) if is_graph else value
        node = self._graph.get_attr(name)
        node.meta, self._memory[node], self._base[node] = dict(old.meta), node, node
        return node

    def _copy(self, node: Node, operands: dict[Node, Node], has_gradient: bool) -> Node:
        if node.target in (aten.detach.default, aten.detach_.default):
            return self._stop(operands[node.args[0]])
        reads_number = node.target in (aten.item.default, aten._local_scalar_dense.default)
        if (has_gradient and not reads_number) or _returns_its_operand(node):
            self._refuse_function(node)
            result = self._add(node, operands)
            self._stopped -= {self._base[each] for each in _written_by(result)}
            return result
        result = self._add(node, {old: self._stop(new) for old, new in operands.items()})
        self._stopped.add(self._base[result])
        targets = [operands[each] for each in _written_by(node)]
        if targets and _is_differentiable(result) and self._base[targets[0]] not in self._stopped:
            # Autograd does not see this write, so the tensor keeps the gradient that it had.
            return self._surrogate(result, targets[0])
        return result

    def _add(self, old: Node, operands: dict[Node, Node]) -> Node:
        node = self._graph.node_copy(old, operands.__getitem__)
        viewed = _written_by(node) or (node.all_input_nodes if _may_be_view(node) else [])
        # The results of one operator share no memory, unless they are views of its operand.
        if not viewed or (node.target is operator.getitem and self._base[viewed[0]] is viewed[0]):
            self._memory[node] = self._base[node] = node
        else:
            self._memory[node], self._base[node] = self._memory[viewed[0]], self._base[viewed[0]]
        return node

    def _stop(self, x: Node) -> Node:
        if not _is_differentiable(x) or self._base[x] in self._stopped:
            return x
        result = self._surrogate(x, None)
        self._stopped.add(result)
        return result

    def _surrogate(self, x: Node, surrogate: Node | None) -> Node:
        node = self._graph.call_function(with_gradient_of, (x, surrogate))
        node.meta, self._memory[node], self._base[node] = dict(x.meta), self._memory[x], node
        return node

    def _refuse_function(self, node: Node) -> None:
        """In a program that is already exported, a Function shows only in the stack traces."""
        for file, line in re.findall(
            r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or ""
        ):
            if kind := self._functions.get((file, int(line))):
                raise UnsupportedError(_custom_backward(kind))

    def _refuse_lost_writes(self) -> None:
        sharing: dict[Node, list[Node]] = {}
        for node in self._graph.nodes:
            for target in _written_by(node):
                for other in sharing[self._memory[target]]:
                    is_read = other.op == "placeholder" or any(
                        user > node and _reads(user, other) for user in other.users
                    )
                    if is_read and self._base[other] is not self._base[target]:
                        raise UnsupportedError(
                            f"{node.target} writes in place to a tensor that is later read on the "
                            "other side of detach() or no_grad, so it has no gradient: clone() it"
                        )
            if node.op != "output":
                sharing.setdefault(self._memory[node], []).append(node)
