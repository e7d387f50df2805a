"""Rules for convolutions, pooling and resizing."""

from collections.abc import Sequence

from tenon.offload._tensorrt.movement import PLAIN_PADS
from tenon.offload._tensorrt.network import Tensor, is_static
from tenon.offload._tensorrt.rules import Rule, Step, has_constant_parameters
from tenon.offload._tensorrt.sizes import evaluate, formula_of
from tenon.offload._views import Node, Size

ALIGNMENTS = {
    "origins": "ASYMMETRIC",
    "centers": "HALF_PIXEL",
    "centers_or_first": "HALF_PIXEL",
    "ends": "ALIGN_CORNERS",
}
# The ways of nearest-neighbour resizing that repeat each element, when the scale is an integer.
REPEATING = {
    ("origins", "down"),
    ("origins", "up_if_shrinking"),
    *((x, y) for x in ("centers", "centers_or_first") for y in ("half_down", "half_up")),
}
# Values for all symbols, at which two sizes are compared. The shim checks the result's shape too.
PROBES = (1000, 1001, 1777)


def _probed(*sizes: int | Size) -> list[tuple[int, ...]]:
    def at(probe: int) -> tuple[int, ...]:
        return tuple(evaluate(formula_of(size), lambda _: probe) for size in sizes)

    return [*map(at, PROBES)]


def _two_or_three(sizes: Sequence[int], neutral: int) -> tuple[int, ...]:
    return (*sizes, neutral) if len(sizes) == 1 else tuple(sizes)


def _slide(
    step: Step, kind: str, arguments: Sequence[object], after: Sequence[int], **settings: object
) -> Tensor:
    """TensorRT has no windows along one axis, so those get a second. A 0 keeps an axis's size."""
    x, layer = step.operand(), step.network.layer
    if step.rank == 3:
        x = layer("shuffle", x, reshape_dims=(0, 0, 0, 1))
    settings |= {
        "stride_nd": _two_or_three(step["strides"], 1),
        "pre_padding": _two_or_three(step["before"], 0),
        "post_padding": _two_or_three(after, 0),
    }
    y = layer(kind, x, *arguments, inputs=None, **settings)
    return layer("shuffle", y, reshape_dims=(0, 0, 0)) if step.rank == 3 else y


def _convolve(step: Step, kind: str, after: Sequence[int]) -> Tensor:
    positions = range(1, len(step.node.inputs))
    weights = [step.network.weights(step.array(i).astype(step.dtype)) for i in positions]
    filters, window = step.node.outputs[0].shape[1], _two_or_three(step.array(1).shape[2:], 1)
    settings = {"num_groups": step["groups"], "dilation_nd": _two_or_three(step["dilations"], 1)}
    return _slide(step, kind, (filters, window, *weights), after, **settings)


def _trimmed_at_end(node: Node) -> list[int]:
    """What a transposed convolution cuts from each axis's end, or -1 if that is not one number."""
    (x, weights), (y,), amounts = node.inputs, node.outputs, []
    for i, stride in enumerate(node.attributes["strides"]):
        reach = {
            (length - 1) * stride + window - node.attributes["before"][i] - size
            for length, window, size in _probed(*(z.shape[2 + i] for z in (x, weights, y)))
        }
        amounts.append(reach.pop() if len(reach) == 1 else -1)
    return amounts


def _padded_at_end(node: Node) -> list[int]:
    """A pooling's pads, with those that hold the window that `round_up` adds."""
    own, (x,), (y,) = node.attributes, node.inputs, node.outputs
    if not own["round_up"]:
        return [*own["after"]]
    ends = []
    for i, pad in enumerate(own["after"]):
        length, count = _probed(x.shape[2 + i], y.shape[2 + i])[0]
        reach = (count - 1) * own["strides"][i] + own["size"][i]
        ends.append(max(pad, reach - own["before"][i] - length))
    return ends


def _pool(step: Step) -> Tensor:
    name = step.node.operator
    kind = step.enum("PoolingType", "MAX" if name == "max_pool" else "AVERAGE")
    return _slide(
        step,
        "pooling_nd",
        (kind, _two_or_three(step["size"], 1)),
        _padded_at_end(step.node),
        average_count_excludes_padding=name != "padded_average_pool",
    )


def _has_small_pads(node: Node) -> bool:
    pads = zip(node.attributes["before"], _padded_at_end(node), strict=True)
    return all(max(two) < size for two, size in zip(pads, node.attributes["size"], strict=True))


def _has_even_pads(node: Node) -> bool:
    return [*node.attributes["before"]] == [*node.attributes["after"]] == _padded_at_end(node)


def _resize(step: Step) -> Tensor:
    is_linear = step["by"] == "linear"
    alignment = ALIGNMENTS[step["alignment"]] if is_linear else "ASYMMETRIC"
    settings = {
        "resize_mode": step.enum("InterpolationMode", step["by"].upper()),
        "coordinate_transformation": step.enum("ResizeCoordinateTransformation", alignment),
        "nearest_rounding": step.enum("ResizeRoundMode", "FLOOR"),
    }
    shape, network = step.node.outputs[0].shape, step.network
    if is_static(shape):
        return network.layer("resize", step.operand(), shape=shape, **settings)
    sizes = network.shape_tensor(shape)
    return network.layer("resize", step.operand(), inputs={1: sizes}, **settings)


def _enlarges_exactly(node: Node) -> bool:
    """TensorRT takes the scale from the sizes."""
    (numerator, denominator), axis = node.attributes["scale"], node.attributes["axis"]
    if not isinstance(numerator, float) or not isinstance(denominator, float):
        return False
    return numerator >= denominator > 0 and all(
        before * numerator == after * denominator
        for before, after in _probed(node.inputs[0].shape[axis], node.outputs[0].shape[axis])
    )


def _is_plain_resize(node: Node) -> bool:
    own = node.attributes
    if own["by"] == "linear":
        return own["alignment"] in ALIGNMENTS
    is_whole = own["scale"][0] % own["scale"][1] == 0
    return own["by"] == "nearest" and is_whole and (own["alignment"], own["rounding"]) in REPEATING


WINDOW = {
    "it takes one to three axes": lambda node: 3 <= len(node.inputs[0].shape) <= 5,
    "the number of channels must be known": lambda node: is_static(node.inputs[0].shape[1:2]),
    **PLAIN_PADS,
}
WEIGHTS = {"its weights and bias must be constant": has_constant_parameters}
UNDILATED = {"it takes no dilation": lambda node: {*node.attributes["dilations"]} == {1}}
POOLING = {
    **WINDOW,
    **UNDILATED,
    "it rounds up only known sizes": lambda node: (
        not node.attributes["round_up"] or is_static(node.inputs[0].shape[2:])
    ),
    "a window might hold only padding": _has_small_pads,
}
AVERAGE = Rule(_pool, POOLING | {"an average must be padded alike at both ends": _has_even_pads})
RULES = {
    "conv": Rule(lambda step: _convolve(step, "convolution_nd", step["after"]), WINDOW | WEIGHTS),
    "conv_transpose": Rule(
        lambda step: _convolve(step, "deconvolution_nd", _trimmed_at_end(step.node)),
        {
            **WINDOW,
            **WEIGHTS,
            **UNDILATED,
            "its result is longer than its filters reach": lambda x: min(_trimmed_at_end(x)) >= 0,
        },
    ),
    "max_pool": Rule(_pool, POOLING),
    "average_pool": AVERAGE,
    "padded_average_pool": AVERAGE,
    "resize": Rule(
        _resize,
        {
            "it takes one of the last three axes": lambda node: (
                node.attributes["axis"] >= len(node.inputs[0].shape) - 3
            ),
            "it must enlarge by a known scale that gives the size exactly": _enlarges_exactly,
            "it must be linear, or repeat each element": _is_plain_resize,
        },
    ),
}
