"""Compiles and runs one of Dynamo's graphs.

Dynamo passes weights as arguments, and gives one graph to all instances of a class. They stay
inputs of the model, since no write to them can be ruled out. On request they are frozen into
constants, and a graph is then compiled once for each set of weights.
"""

import copy
import functools
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from tenon._core.arrays import Array
from tenon._core.errors import InputError, ModelError, UnsupportedError
from tenon._driver.api import compile, compile_cached
from tenon._driver.options import Options
from tenon._frontends.pytorch.aliases import Aliases, evaluated
from tenon._frontends.pytorch.tensors import numpy_dtype, to_array, to_tensor
from tenon._integrations import dynamo_cuda
from tenon._integrations.tensors import digest_of, stamps_of, with_two_along
from tenon._runtime import cache
from tenon._runtime.model import Model

# The cache's size for each graph. All layers of a network may share one graph, and must all fit.
MOST_MODELS = 128
# A graph that calls only these is the same in every process, with one version of PyTorch.
OWN_PACKAGES = {"_operator", "aten", "builtins", "math", "prims", "torch"}


@dataclass(frozen=True)
class _Compiled:
    model: Model
    # The references are weak, so that a cached model keeps no module alive.
    weights: list[weakref.ref[Any]]
    stamps: list[tuple[int, int]]

    def is_alive(self) -> bool:
        """Once a weight is gone, its `id` may be another's."""
        return all(weight() is not None for weight in self.weights)


class Graph:
    """One of Dynamo's graphs. Its arguments are known by their positions."""

    def __init__(
        self, module: Any, options: Mapping[str, Any], freezing: bool, may_write: bool = True
    ) -> None:
        given = len(module.graph.find_nodes(op="placeholder"))
        module, self._attributes = _with_attributes_lifted(module, freezing)
        self._module, self._options = module, options
        placeholders = module.graph.find_nodes(op="placeholder")
        self._examples = [node.meta["example_value"] for node in placeholders]
        self._aliases = Aliases(module)
        self._results = [node.meta["example_value"] for node in module.graph.output_node().args[0]]
        # The graph may end in another mode than it began in.
        switches = module.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        self._grad_mode = switches[-1].args[0] if switches else None

        self._weights = [n for n, node in enumerate(placeholders[:given]) if is_weight(node)]
        self._weights += range(given, len(placeholders)) if freezing else ()
        self._frozen, self._live = (self._weights, []) if freezing else ([], self._weights)
        # Views are cached: wrapping each weight in every call would outlast a small network's run.
        self._views = functools.lru_cache(MOST_MODELS)(
            functools.partial(_views_at, [self._examples[n] for n in self._live])
        )
        self._numbers = [n for n, node in enumerate(placeholders) if _is_number(node)]
        self._inputs = sorted({*range(len(placeholders))} - {*self._weights, *self._numbers})
        # The model writes to copies of these inputs, and returns them. Export refuses other writes.
        self._written = [n for n in self._inputs if may_write and self._examples[n]._version]
        if self._written and any(map(_reshapes_in_place, module.graph.nodes)):
            self._written = []
        self._symbols = {
            position: self._examples[position].node.expr
            for position in self._numbers
            if isinstance(self._examples[position], torch.SymInt)
        }
        # The sizes that Dynamo leaves open, and whether each value of them needs its own model.
        self._open = [
            (position, axis)
            for position in self._inputs
            for axis, size in enumerate(self._examples[position].shape)
            if isinstance(size, torch.SymInt)
        ]
        self._is_exact = not self._open
        sizes = {self._examples[n].shape[axis].node.expr: (n, axis) for n, axis in self._open}
        # A number that is an input's size is read from that input. Any other is a constant.
        self._sizes = {n: sizes[symbol] for n, symbol in self._symbols.items() if symbol in sizes}
        self._numbers = [position for position in self._numbers if position not in self._sizes]

        self._cache: OrderedDict[Hashable, _Compiled] = OrderedDict()
        self._lock = threading.Lock()
        # Dynamo holds its graphs past Python's exit, where nanobind would report the models leaked.
        weakref.finalize(self, self._cache.clear)

    @functools.cached_property
    def _gpu(self) -> Any:
        return dynamo_cuda.gpu_of([*self._examples, *self._results])

    @property
    def needs_gradients(self) -> bool:
        written = [self._examples[n] for n in self._written if self._examples[n].grad_fn]
        return bool(written) or any(getattr(x, "requires_grad", False) for x in self._results)

    def run(self, *arguments: Any) -> Sequence[object]:
        arguments += self._attributes
        for position in self._written:
            _refuse_overlap(arguments, position)

        def call(exact: bool) -> Any:
            with self._lock:
                model = self._model(arguments, exact)
            if self._gpu is not None:
                tensors = [arguments[n] for n in (*self._inputs, *self._live)]
                results = [*(arguments[n] for n in self._written), *self._results]
                return iter(dynamo_cuda.run(model, tensors, [*filter(torch.is_tensor, results)]))
            inputs = [np.require(to_array(arguments[n]), requirements="A") for n in self._inputs]
            weights = self._views(tuple(arguments[n].data_ptr() for n in self._live))
            return map(to_tensor, model._run([*inputs, *weights]))

        exact = self._is_exact
        try:
            tensors = call(exact)
        except (InputError, ModelError, UnsupportedError) as error:
            # Exporting may assume more of the sizes than Dynamo did, or fail on symbolic ones.
            if exact:
                raise
            tensors = call(exact=True)
            self._is_exact |= not isinstance(error, InputError)
        written = [next(tensors) for _ in self._written]
        values = {symbol: arguments[position] for position, symbol in self._symbols.items()}
        results = [
            next(tensors) if isinstance(result, torch.Tensor) else evaluated(result, values)
            for result in self._results
        ]
        results = self._aliases.restored(arguments, results, values)
        # Effects come after all that may be refused, since PyTorch may then run the graph.
        for position, tensor in zip(self._written, written, strict=True):
            arguments[position].detach().copy_(tensor)
        if self._grad_mode is not None:
            torch.set_grad_enabled(self._grad_mode)
        return results

    def _model(self, arguments: Sequence[Any], exact: bool) -> Model:
        weights = [arguments[position] for position in self._frozen]
        stamps = stamps_of(weights)
        key = (
            tuple(map(id, weights)),
            tuple(repr(_plain(arguments[position])) for position in self._numbers),
            tuple(arguments[position].shape[axis] for position, axis in self._open if exact),
        )
        found = self._cache.get(key)
        if found is not None and found.stamps == stamps and found.is_alive():
            self._cache.move_to_end(key)
            return found.model

        for other, entry in list(self._cache.items()):
            if other == key or not entry.is_alive():
                del self._cache[other]
        model = self._compile(arguments, exact)
        self._cache[key] = _Compiled(model, [weakref.ref(weight) for weight in weights], stamps)
        if len(self._cache) > MOST_MODELS:
            self._cache.popitem(last=False)
        return model

    def _compile(self, arguments: Sequence[Any], exact: bool) -> Model:
        inputs = [*self._inputs, *self._live]
        if self.needs_gradients:
            raise UnsupportedError(
                'torch.compile(backend="tenon") computes no gradients, but a result needs them: '
                "call the model under torch.no_grad() or torch.inference_mode()"
            )
        module, options = self._module, self._options
        if self._gpu is not None:
            options = dynamo_cuda.options_for(self._gpu, options)
            module = dynamo_cuda.moved_to_cpu(module)

        # The graph calls `item` on a float, which NumPy's scalars have too.
        numbers = {
            n: arguments[n].numpy()[()] if torch.is_tensor(arguments[n]) else arguments[n]
            for n in self._numbers
        }
        weights = {position: arguments[position].detach().cpu() for position in self._frozen}
        auto = torch.export.Dim.AUTO
        shapes = tuple({axis: auto for n, axis in self._open if n == owner} for owner in inputs)
        examples = tuple(
            arguments[n].detach().cpu() if exact else with_two_along(arguments[n].cpu(), axes)
            for n, axes in zip(inputs, shapes, strict=True)
        )

        def build() -> Model:
            with torch.no_grad():
                model = compile(
                    _Bound(module, weights, numbers, inputs, self._sizes, self._written),
                    example_inputs=examples,
                    dynamic_shapes=None if exact else (shapes,),
                    **options,
                )
            if model.state:
                raise UnsupportedError("changing a buffer in place is not supported")
            return model

        key = None
        if cache.most_bytes() and (code := _code_of(module)):
            tensors = [
                x if exact else self._examples[n] for n, x in zip(inputs, examples, strict=True)
            ]
            types = [str((x.dtype, x.shape, x.stride(), x.is_neg(), x.is_conj())) for x in tensors]
            roles = repr((inputs, numbers, self._sizes, self._written))
            key = Options(**options).cache_key(
                _torch_state(), code, types, roles, digest_of(weights)
            )
        return compile_cached(key, options.get("threads"), build)


def _torch_state() -> str:
    """What changes the operators that a graph is traced into."""
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    return str((torch.__version__, torch.get_default_dtype(), autocast))


def _code_of(module: Any) -> str | None:
    """The graph's text, unless it calls code that is not PyTorch's, and so might have changed."""
    graphs = [each for each in module.modules() if isinstance(each, torch.fx.GraphModule)]
    for node in (node for each in graphs for node in each.graph.nodes):
        # That of an operator, such as `torch._ops.aten`, ends with its library's name.
        home = str(getattr(node.target, "__module__", None)).removeprefix("torch._ops.")
        is_foreign = node.op == "call_function" and home.partition(".")[0] not in OWN_PACKAGES
        if is_foreign or node.op == "call_module":
            return None
    return "".join(each.code for each in graphs)


class _Bound(torch.nn.Module):  # type: ignore[misc]
    """Wraps a graph, to return the inputs that it writes and then its tensor results."""

    def __init__(
        self,
        graph: Any,
        weights: Mapping[int, Any],
        numbers: Mapping[int, object],
        inputs: Sequence[int],
        sizes: Mapping[int, tuple[int, int]],
        written: Sequence[int],
    ) -> None:
        super().__init__()
        self.graph, self.numbers, self.inputs, self.sizes = graph, numbers, inputs, sizes
        self.bound, self.written = list(weights), written
        for position, weight in weights.items():
            self.register_buffer(f"weight_{position}", weight)

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        given = {**self.numbers, **dict(zip(self.inputs, inputs, strict=True))}
        given |= {position: getattr(self, f"weight_{position}") for position in self.bound}
        given |= {n: given[owner].shape[axis] for n, (owner, axis) in self.sizes.items()}
        copies = {position: given[position].clone() for position in self.written}
        given |= copies
        results = [*copies.values(), *self.graph(*(given[n] for n in range(len(given))))]
        tensors = tuple(result for result in results if isinstance(result, torch.Tensor))
        # A model needs an output, and a graph with none must still have its writes refused.
        return tensors or (torch.zeros(()),)


def _with_attributes_lifted(module: Any, freezing: bool) -> tuple[Any, tuple[Any, ...]]:
    """Turns the tensors that a graph holds into its last arguments. Returns a copy, and them.

    Some of Dynamo's settings, Inductor's `freezing` among them, store the weights in the graph.
    """
    tensors: list[Any] = []
    graph = copy.deepcopy(module.graph)
    for node in [*graph.nodes]:
        held = attrgetter(node.target)(module) if node.op in ("get_attr", "call_module") else None
        if isinstance(held, torch.nn.Module) and held.state_dict() and not freezing:
            raise UnsupportedError(f"{node.target} holds its weights, so it needs 'freezing': True")
        if isinstance(held, torch.Tensor):
            with graph.inserting_before(next(x for x in graph.nodes if x.op != "placeholder")):
                argument = graph.placeholder(f"attribute_{len(tensors)}")
            argument.meta["example_value"] = node.meta["example_value"]
            node.replace_all_uses_with(argument)
            graph.erase_node(node)
            tensors.append(held)
    return torch.fx.GraphModule(module, graph), tuple(tensors)


def _views_at(examples: Sequence[Any], addresses: Sequence[int]) -> list[Array]:
    """Arrays that own no memory, so they may be used only while weights lie at those addresses.

    Dynamo's guards keep each weight's type, shape and strides as they are in its example.
    """

    def view(example: Any, address: int) -> Array:
        dtype = numpy_dtype(example.dtype)
        if not example.numel():
            return np.empty(example.shape, dtype)
        interface = {
            "version": 3,
            "data": (address, True),
            "typestr": f"u{dtype.itemsize}",
            "shape": tuple(example.shape),
            "strides": tuple(step * dtype.itemsize for step in example.stride()),
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype)

    return [*map(view, examples, addresses)]


def _reshapes_in_place(node: Any) -> bool:
    """Whether the node changes a tensor's shape in place, as `t_` does. No copy can replay that."""
    name = str(getattr(node.target, "__name__", node.target)).partition(".")[0]
    is_in_place = node.op.startswith("call_") and name[-1] == "_" and name[0] != "_"
    packet = getattr(torch.ops.aten, name, None) if is_in_place else None
    overloads = [getattr(packet, each) for each in packet.overloads()] if packet else []
    return any(torch.Tag.inplace_view in overload.tags for overload in overloads)


def _refuse_overlap(arguments: Sequence[Any], written: int) -> None:
    memory = arguments[written].untyped_storage().data_ptr()
    others = (x for n, x in enumerate(arguments) if n != written and torch.is_tensor(x))
    own = zip(arguments[written].shape, arguments[written].stride(), strict=True)
    repeats = any(size > 1 and step == 0 for size, step in own)
    if repeats or (memory and any(x.untyped_storage().data_ptr() == memory for x in others)):
        raise UnsupportedError(
            "a graph of torch.compile writes to an input that shares memory with another"
        )


def is_weight(placeholder: Any) -> bool:
    """Dynamo marks a module's parameters and buffers as static."""
    example = placeholder.meta["example_value"]
    is_static = placeholder.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    if not (is_static or isinstance(example, torch.nn.Parameter)):
        return False
    numbers = (*example.shape, *example.stride()) if example.layout == torch.strided else [None]
    return all(isinstance(each, int) for each in numbers) and not example.is_neg()


def _is_number(placeholder: Any) -> bool:
    """Dynamo passes a float as a tensor, which the graph unwraps."""
    if not isinstance(placeholder.meta["example_value"], torch.Tensor):
        return True
    is_unwrapped = all(user.target == "item" for user in placeholder.users)
    argument = placeholder.meta.get("grapharg")
    return is_unwrapped and argument is not None and bool(argument.pass_arg_as_tensor)


def _plain(number: Any) -> object:
    return number.item() if isinstance(number, torch.Tensor) else number
