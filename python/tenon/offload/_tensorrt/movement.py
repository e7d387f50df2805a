"""Rules for operators that rearrange elements."""

from tenon.offload._tensorrt.network import Tensor, is_static
from tenon.offload._tensorrt.rules import Rule, Step, has_constant_parameters
from tenon.offload._views import Node, Size

PAD_MODES = {"constant": "FILL", "edge": "CLAMP", "reflect": "REFLECT"}


def _reshape(step: Step) -> Tensor:
    return step.network.reshape(step.operand(), step.node.outputs[0].shape)


def _transpose(step: Step) -> Tensor:
    return step.network.layer("shuffle", step.operand(), first_transpose=step["order"])


def _concat(step: Step) -> Tensor:
    return step.network.layer("concatenation", step.broadcast(), axis=step["axis"])


def _slice(step: Step) -> Tensor:
    shape = step.node.outputs[0].shape
    return step.network.slice(step.operand(), step["starts"], shape, step["steps"])


def _expansion(node: Node) -> list[tuple[int | Size, int | Size]]:
    """Each axis's size before and after."""
    before, after = node.inputs[0].shape, node.outputs[0].shape
    return [*zip((1,) * (len(after) - len(before)) + before, after, strict=True)]


def _expand(step: Step) -> Tensor:
    """A slice whose step is 0 repeats an element."""
    steps = [int(before == after) for before, after in _expansion(step.node)]
    return step.network.slice(
        step.broadcast()[0], (0,) * step.rank, step.node.outputs[0].shape, steps
    )


def _pad(step: Step) -> Tensor:
    """A slice may reach past its input's ends."""
    starts, shape = [-pad for pad in step["before"]], step.node.outputs[0].shape
    mode = step.enum("SampleMode", PAD_MODES[step["mode"]])
    inputs = {4: step.constant(step.array(1).reshape(()), ())} if step["mode"] == "constant" else {}
    return step.network.slice(
        step.operand(), starts, shape, (1,) * step.rank, mode=mode, inputs=inputs
    )


def has_plain_pads(node: Node) -> bool:
    pads = (*node.attributes["before"], *node.attributes.get("after", ()))
    return is_static(pads) and min(pads) >= 0


PLAIN_PADS = {"its pads must be known, and not negative": has_plain_pads}
AXES = {"it takes no scalar": lambda node: bool(node.outputs[0].shape)}
RULES = {
    "reshape": Rule(_reshape),
    "transpose": Rule(_transpose, AXES),
    "concat": Rule(_concat),
    "slice": Rule(
        _slice, AXES | {"its steps must be known": lambda x: is_static(x.attributes["steps"])}
    ),
    "expand": Rule(
        _expand,
        AXES
        | {
            "only the run can tell which axes are repeated": lambda node: all(
                before in (1, after) for before, after in _expansion(node)
            )
        },
    ),
    "pad": Rule(
        _pad,
        AXES
        | PLAIN_PADS
        | {
            "it does not wrap": lambda node: node.attributes["mode"] in PAD_MODES,
            "the value to pad with must be constant": has_constant_parameters,
        },
    ),
}
