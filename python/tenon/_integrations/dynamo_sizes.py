"""Has Dynamo make the sizes of token ids symbolic from the first call."""

from contextlib import ExitStack
from typing import Any

import torch
import torch.fx.experimental._config
from torch._dynamo import pgo
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import InstructionTranslator

from tenon._integrations.dynamo_graph import is_weight


def expect_other_sizes_of_tokens(graph: Any) -> None:
    """Has Dynamo trace again, as if it had seen the batch and the length of token ids change.

    They nearly always do, and Dynamo would otherwise have the graph compiled for each in turn.
    """
    inputs = [
        (node.meta["grapharg"].source.name, node.meta["example_value"])
        for node in graph.graph.find_nodes(op="placeholder")
        if torch.is_tensor(node.meta["example_value"])
        and "grapharg" in node.meta
        and not is_weight(node)
    ]
    tokens = [x for _, x in inputs if x.dim() == 2 and x.dtype in (torch.int32, torch.int64)]
    if not tokens or not torch._dynamo.config.automatic_dynamic_shapes:
        return
    frame = InstructionTranslator.current_tx()
    code = pgo.CodeId.make(frame.f_code, frame.closure)
    seen = pgo.get_code_state()[code].automatic_dynamic
    has_changed = False
    for name, x in inputs:
        sizes = seen[name].size if name in seen and x.dim() > 1 else None
        if isinstance(sizes, tuple) and str(x.shape[:2]) == str(tokens[0].shape[:2]):
            seen[name].size = (pgo.auto_dynamic, pgo.auto_dynamic, *sizes[2:])
            has_changed |= seen[name].size != sizes
    if has_changed:
        # Whether a size is 1 decides the rank that a squeeze gives, so Dynamo must then know.
        names = (str(getattr(node.target, "__name__", node.target)) for node in graph.graph.nodes)
        if not any(name.startswith("squeeze") for name in names):
            _keep_ones_symbolic()
        # Of the exceptions that restart Dynamo, this is the one that a back end may raise.
        raise TensorifyScalarRestartAnalysis


def _keep_ones_symbolic() -> None:
    """Until this compilation ends. A batch of 1 would otherwise get a graph of its own."""
    handler, stack = torch._dynamo.callback_handler, ExitStack()
    stack.enter_context(torch.fx.experimental._config.patch(backed_size_oblivious=True))

    def restore(_: object) -> None:
        stack.close()
        # The handler is going through its list, so this one stays as it is.
        handler.end_callbacks = [each for each in handler.end_callbacks if each is not restore]

    handler.register_end_callback(restore)
