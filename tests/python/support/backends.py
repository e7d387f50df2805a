"""Back ends that write plain C for whichever operators they are given."""

import random

import numpy as np

from tenon.offload import Backend, operator, wildcard

ELEMENTWISE = {
    "neg": "-a",
    "abs": "fabsf(a)",
    "relu": "a < 0 ? 0 : a",
    "tanh": "tanhf(a)",
    "sigmoid": "1 / (1 + expf(-a))",
    "erf": "erff(a)",
    "exp": "expf(a)",
    "log": "logf(a)",
    "sqrt": "sqrtf(a)",
    "sin": "sinf(a)",
    "gelu": "a * 0.5f * (1 + erff(a * 0.70710678f))",
    "expand": "a",
    "add": "a + b",
    "sub": "a - b",
    "mul": "a * b",
    "div": "a / b",
    "min": "a < b || a != a ? a : b",
    "max": "a > b || a != a ? a : b",
}
BINARY = ["add", "sub", "mul", "div", "min", "max"]
OPERATORS = [*ELEMENTWISE, "reshape", "transpose", "slice", "concat", "matmul", "softmax"]
PREAMBLE = """
void* calloc(unsigned long, unsigned long);
void free(void*);
float fabsf(float), tanhf(float), expf(float), erff(float), logf(float), sqrtf(float), sinf(float);
"""


def count(shape):
    return " * ".join(["1L", *map(str, shape)])


def at(value, indices):
    """The element for the last of the indices, with any axis of size 1 broadcast."""
    offset = "0"
    for size, index in zip(value.shape, indices[len(indices) - len(value.shape) :], strict=True):
        offset = f"({offset}) * {size} + ({size} == 1 ? 0 : {index})"
    return f"{value.name}[{offset}]"


def loop(index, size):
    return f"for (long {index} = 0; {index} < {size}; ++{index}) "


def element(node, i):
    """C that sets `y` to the result's element at the indices `i`."""
    x, settings = node.inputs[0], node.attributes
    match node.operator:
        case "reshape":
            return f"y = {x.name}[done];"
        case "transpose":
            return f"y = {at(x, [i[axis] for axis in np.argsort(settings['order'])])};"
        case "slice":
            steps = zip(settings["starts"], settings["steps"], i, strict=True)
            return f"y = {at(x, [f'{start} + {step} * {index}' for start, step, index in steps])};"
        case "concat":
            axis = settings["axis"]
            parts = (
                f"if (k >= 0 && k < {part.shape[axis]}) "
                f"y = {at(part, [*i[:axis], 'k', *i[axis + 1 :]])}; k -= {part.shape[axis]};"
                for part in node.inputs
            )
            return f"long k = {i[axis]}; {' '.join(parts)}"
        case "matmul":
            term = f"{at(x, [*i[:-1], 'k'])} * {at(node.inputs[1], [*i[:-2], 'k', i[-1]])}"
            return f"{loop('k', x.shape[-1])} y += {term};"
        case "softmax":
            (axis,) = settings["axes"]
            other, each = at(x, [*i[:axis], "k", *i[axis + 1 :]]), loop("k", x.shape[axis])
            most = f"float m = {at(x, i)}; {each} m = {other} > m ? {other} : m;"
            return f"{most} {each} y += expf({other} - m); y = expf({at(x, i)} - m) / y;"
    operands = zip("ab", node.inputs, strict=False)
    names = " ".join(f"float {name} = {at(value, i)};" for name, value in operands)
    return f"{names} y = {ELEMENTWISE[node.operator]};"


def compute(node):
    (result,) = node.outputs
    indices = [f"i{axis}" for axis in range(len(result.shape))]
    loops = "".join(map(loop, indices, result.shape))
    body = f"float y = 0; {element(node, indices)} {result.name}[done++] = y;"
    return f"{{ long done = 0; {loops} {{ {body} }} }}"


def literal(value):
    words = "".join(f"{word}," for word in value.constant.view(np.uint32).ravel())
    table = f"static const union {{ unsigned w[{count(value.shape)} + 1]; float f[1]; }}"
    return f"{table} {value.name}_ = {{{{{words}}}}}; const float* {value.name} = {value.name}_.f;"


def emit(region):
    tensors = [*region.inputs, *region.outputs]
    nodes = [node for composite in region.composites for node in composite.nodes]
    inner = [node.outputs[0] for node in nodes if node.outputs[0] not in tensors]
    bound = {x: None for node in nodes for x in node.inputs if x not in [*tensors, *inner]}
    lines = [
        f"const char* {region.symbol}(TenonCall* call) {{",
        *(f"float* {x.name} = call->tensors[{i}];" for i, x in enumerate(tensors)),
        *map(literal, bound),
        *(f"float* {x.name} = calloc({count(x.shape)}, 4);" for x in inner),
        *map(compute, nodes),
        *(f"free({x.name});" for x in inner),
        "return 0; }",
    ]
    return "\n".join(lines)


def is_supported(match):
    return all(
        all(x.dtype == np.float32 for x in (*node.inputs, *node.outputs))
        and (node.operator != "matmul" or all(len(x.shape) > 1 for x in node.inputs))
        and (node.operator != "softmax" or len(node.attributes["axes"]) == 1)
        for node in match.nodes
    )


def backend(name, patterns, regions=None, **settings):
    """`patterns` may be the names of operators. Each region is added to `regions`."""
    if isinstance(patterns, str):
        patterns = {each: operator(each) for each in patterns.split()}

    def record(region):
        if regions is not None:
            regions.append(region)
        return emit(region)

    guarded = {key: x.where(is_supported, "it is not supported") for key, x in patterns.items()}
    compiler = ["gcc", "-pipe", "-Werror"]
    return Backend(name, guarded, record, preamble=PREAMBLE, compiler=compiler, **settings)


def random_backends(seed, regions=None):
    """Two, which share most of the operators out, and take some together with what they read."""
    chance = random.Random(seed)
    owners = {name: chance.choice(["one", "one", "two", "two", None]) for name in OPERATORS}
    backends = []
    for owner in ("one", "two"):
        own = [name for name in OPERATORS if owners[name] == owner]
        any_own = operator("none")
        for name in own:
            any_own |= operator(name)
        patterns = {}
        for name in chance.sample(own, len(own)):
            operands = [any_own, wildcard()][:: chance.choice([1, -1])]
            longer = operator(name, *(operands if name in (*BINARY, "matmul") else [any_own]))
            patterns[name] = longer | operator(name) if chance.random() < 0.5 else operator(name)
        settings = {"merges": chance.random() < 0.85, "binds_constants": chance.random() < 0.3}
        backends.append(backend(owner, patterns, regions, **settings))
    return backends
