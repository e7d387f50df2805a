"""Seeded random graphs, with awkward and symbolic sizes. Each new operator gets a step here."""

import numpy as np
from onnx import helper

from support.models import Net, ints

SIZES = [1, 2, 3, 5, 7, 8, 9, 16, 17, 24, 33, 65]
MOST_ELEMENTS = 30_000
OPEN_END = 2**63 - 1


class RandomShapes:
    """A size is a tuple, with its value in each of the samples."""

    SAMPLES = 2

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def chance(self, probability):
        return self.random.random() < probability

    def fixed(self, size):
        return (int(size),) * self.SAMPLES

    def any_size(self):
        if self.chance(0.7):
            return self.fixed(self.pick(SIZES[:-2]))
        return tuple(self.pick(SIZES[:-2]) for _ in range(self.SAMPLES))

    @staticmethod
    def is_fixed(size):
        return len(set(size)) == 1

    def values(self, *shape):
        return self.random.uniform(-1, 1, shape).astype(np.float32)

    def axis(self, shape):
        return int(self.random.integers(len(shape)))

    def window(self, shape, dilate):
        """Attributes and the resulting sizes, or None if the window does not fit."""
        attributes = {"kernel_shape": [], "strides": [], "dilations": [], "pads": []}
        after, sizes = [], []
        for size in shape[2:]:
            taps, stride = self.pick([1, 2, 3, 3, 5]), self.pick([1, 1, 2, 3])
            dilation = self.pick([1, 1, 2]) if dilate else 1
            pads = [int(self.random.integers(taps)) for _ in range(2)]
            room = [n + sum(pads) - (taps - 1) * dilation - 1 for n in size]
            if min(room) < 0:
                return None
            for values, value in zip(
                attributes.values(), (taps, stride, dilation, pads[0]), strict=True
            ):
                values.append(value)
            after.append(pads[1])
            sizes.append(tuple(n // stride + 1 for n in room))
        attributes["pads"] += after
        return attributes, sizes


class RandomGraph(RandomShapes):
    """A tensor is a name and a shape."""

    def __init__(self, seed, length=9):
        super().__init__(seed)
        self.net = Net()
        self.samples = [{} for _ in range(self.SAMPLES)]
        self.symbols = {}
        self.tensors = [
            self.new_input([self.any_size() for _ in range(self.pick([1, 2, 3, 4, 4]))])
        ]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_conv, self.step_matmul, self.step_binary]
        while len(self.tensors) <= length:
            name, shape = self.tensors[-1] if self.chance(0.8) else self.pick(self.tensors)
            result = self.pick(steps)(name, list(shape))
            if result and np.prod(np.array(result[1], float), 0).max(initial=0) <= MOST_ELEMENTS:
                self.tensors.append(result)
        outputs = {self.tensors[-1][0], self.pick(self.tensors[1:])[0]}
        self.model = self.net.model(*sorted(outputs))

    def new_input(self, shape, draw=None):
        name = f"x{len(self.net.inputs)}"
        for i, sample in enumerate(self.samples):
            sample[name] = (draw or self.values)(*(size[i] for size in shape))
        declared = [
            size[0]
            if self.is_fixed(size)
            else self.symbols.setdefault(size, f"s{len(self.symbols)}")
            for size in shape
        ]
        return self.net.input(name, declared, self.samples[0][name].dtype), shape

    def operand(self, shape, scale=1.0):
        """A weight or an input."""

        def draw(*sizes):
            return np.asarray(self.values(*sizes) * np.float32(scale))

        if all(map(self.is_fixed, shape)) and self.chance(0.75):
            return draw(*(size[0] for size in shape))
        return self.new_input(shape, draw)[0]

    def shape_of(self, x, parts):
        """A shape tensor, as exporters spell it. A part is a size or a list of axes of x."""
        sizes = self.net.Shape(x)
        pieces = [
            self.net.ReduceProd(self.net.Gather(sizes, ints(*part)))
            if isinstance(part, list)
            else ints(part)
            for part in parts
        ]
        return self.net.Concat(*pieces, axis=0)

    def step_unary(self, x, shape):
        op_type = self.pick(
            [
                "Relu",
                "Tanh",
                "Sigmoid",
                "Erf",
                "Abs",
                "Neg",
                "Gelu",
                "HardSwish",
                "HardSigmoid",
                "LeakyRelu",
                "Elu",
                "Selu",
                "Softplus",
                "Sin",
                "Cos",
                "Identity",
            ]
        )
        return self.net.node(op_type, x), shape

    def step_bounded_function(self, x, shape):
        x = self.net.Clip(x, np.float32(0.25), np.float32(3))
        if self.chance(0.2):
            return self.net.Pow(x, np.float32(self.pick([2, 3, 0.5, -1.5]))), shape
        return self.net.node(self.pick(["Exp", "Log", "Sqrt", "Reciprocal"]), x), shape

    def other(self, shape):
        earlier = [name for name, known in self.tensors if known == shape]
        if earlier and self.chance(0.5):
            return self.pick(earlier)
        kept = shape[self.random.integers(len(shape) + 1) :]
        return self.operand([size if self.chance(0.7) else self.fixed(1) for size in kept])

    def step_binary(self, x, shape):
        operands = [x, self.other(shape)][:: self.pick([1, -1])]
        return self.net.node(self.pick(["Add", "Sub", "Mul", "Min", "Max"]), *operands), shape

    def step_run_time_broadcast(self, x, shape):
        """The operand's sizes are 1 in one sample only."""
        stretched = [(1, *size[1:]) if self.chance(0.5) else size for size in shape]
        return self.net.Add(x, self.new_input(stretched)[0]), shape

    def step_where(self, x, shape):
        condition = self.net.Less(self.operand(shape), np.float32(0))
        return self.net.Where(condition, x, self.other(shape)), shape

    def step_branch(self, x, shape):
        """Each sample takes another branch."""
        condition = self.net.input(f"x{len(self.net.inputs)}", [], bool)
        for i, sample in enumerate(self.samples):
            sample[condition] = np.array(i == 0)
        then, otherwise = (self.body([], [(op, [x])]) for op in ("Tanh", "Abs"))
        return self.net.If(condition, then_branch=then, else_branch=otherwise), shape

    def step_loop(self, x, shape):
        turn, going, held = (f"{name}{len(self.net.nodes)}" for name in ("turn", "going", "held"))
        inputs = [(turn, 7, []), (going, 9, []), (held, 1, None)]
        body = self.body(inputs, [("Identity", [going]), ("Sub", [x, held])])
        turns = np.array(self.pick([0, 1, 3]))
        return self.net.Loop(turns, np.array(True), self.net.Sin(x), body=body), shape

    def body(self, inputs, nodes):
        """A subgraph whose outputs are those of its nodes."""
        names = [f"{op}{len(self.net.nodes)}" for op, _ in nodes]
        return helper.make_graph(
            [helper.make_node(op, reads, [y]) for (op, reads), y in zip(nodes, names, strict=True)],
            "body",
            [helper.make_tensor_value_info(*entry) for entry in inputs],
            [helper.make_empty_tensor_value_info(name) for name in names],
        )

    def step_cast(self, x, shape):
        wide = self.net.Cast(x, to=11)
        return self.net.Cast(self.net.Mul(wide, np.float64(0.75)), to=1), shape

    def step_matmul(self, x, shape):
        if not shape:
            return None
        columns = self.any_size() if self.chance(0.3) else self.fixed(self.pick(SIZES))
        batch = shape[:-2] if self.chance(0.3) else []
        scale = max(shape[-1]) ** -0.5
        if self.chance(0.3):
            order = [*range(len(batch)), len(batch) + 1, len(batch)]
            right = self.net.Transpose(
                self.operand([*batch, columns, shape[-1]], scale), perm=order
            )
        else:
            right = self.operand([*batch, shape[-1], columns], scale)
        return self.net.MatMul(x, right), [*shape[:-1], columns]

    def step_conv(self, x, shape):
        if (
            len(shape) < 3
            or not self.is_fixed(shape[1])
            or not (window := self.window(shape, True))
        ):
            return None
        attributes, sizes = window
        channels = shape[1][0]
        groups = self.pick([1, 1, channels, *(g for g in (2, 3) if channels % g == 0)])
        outputs = groups * (self.pick(SIZES) if groups == 1 else self.pick([1, 1, 2, 9]))
        filters = [outputs, channels // groups, *attributes["kernel_shape"]]
        operands = [self.operand(list(map(self.fixed, filters)), np.prod(filters[1:]) ** -0.5)]
        operands += [self.operand([self.fixed(outputs)])] if self.chance(0.7) else []
        result = self.net.Conv(x, *operands, group=groups, **attributes)
        shape = [shape[0], self.fixed(outputs), *sizes]
        return self.step_batch_norm(result, shape) if self.chance(0.3) else (result, shape)

    def step_pool(self, x, shape):
        if not 3 <= len(shape) <= 5 or not (window := self.window(shape, False)):
            return None
        attributes, sizes = window
        if self.chance(0.5):
            return self.net.MaxPool(x, **attributes), shape[:2] + sizes
        return self.net.AveragePool(x, count_include_pad=self.pick([0, 1]), **attributes), shape[
            :2
        ] + sizes

    def step_batch_norm(self, x, shape):
        if len(shape) < 2 or not self.is_fixed(shape[1]):
            return None
        scale, bias, mean, variance = (self.values(shape[1][0]) for _ in range(4))
        return self.net.BatchNormalization(x, scale, bias, mean, variance + 2), shape

    def step_softmax(self, x, shape):
        if not shape:
            return None
        return self.net.node(self.pick(["Softmax", "LogSoftmax"]), x, axis=self.axis(shape)), shape

    def step_layer_norm(self, x, shape):
        if not shape:
            return None
        axis = self.pick([len(shape) - 1, self.axis(shape)])
        scale, bias = self.operand(shape[axis:]), self.operand(shape[axis:])
        return self.net.LayerNormalization(x, scale, bias, axis=axis, epsilon=0.1), shape

    def step_reduce(self, x, shape):
        if not shape:
            return None
        axes = sorted({self.axis(shape) for _ in range(self.pick([1, 1, 2]))})
        keep = self.pick([0, 1, 1])
        op_type = self.pick(["ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin"])
        result = self.net.node(op_type, x, ints(*axes), keepdims=keep)
        if keep and self.chance(0.6):
            return self.net.Sub(x, result), shape
        sizes = [
            self.fixed(1) if i in axes else n for i, n in enumerate(shape) if keep or i not in axes
        ]
        return result, sizes

    def step_transpose(self, x, shape):
        if len(shape) < 2:
            return None
        order = [int(axis) for axis in self.random.permutation(len(shape))]
        return self.net.Transpose(x, perm=order), [shape[axis] for axis in order]

    def step_merge_axes(self, x, shape):
        if len(shape) < 2:
            return None
        axis = self.axis(shape[1:])
        parts = [[i] for i in range(len(shape))]
        parts[axis : axis + 2] = [self.pick([-1, [axis, axis + 1]])]
        shape[axis : axis + 2] = [
            tuple(a * b for a, b in zip(*shape[axis : axis + 2], strict=True))
        ]
        return self.net.Reshape(x, self.shape_of(x, parts)), shape

    def step_split_axis(self, x, shape):
        if not 1 <= len(shape) <= 4:
            return None
        axis = self.axis(shape)
        factor = self.pick(
            [f for f in (1, 2, 3, 4, 8) if all(n % f == 0 for n in shape[axis])][-2:]
        )
        parts = [[i] for i in range(len(shape))]
        direction = self.pick([1, -1])
        parts[axis : axis + 1] = [factor, -1][::direction]
        shape[axis : axis + 1] = [self.fixed(factor), tuple(n // factor for n in shape[axis])][
            ::direction
        ]
        return self.net.Reshape(x, self.shape_of(x, parts)), shape

    def step_slice(self, x, shape):
        if not shape:
            return None
        axis, step = self.axis(shape), self.pick([1, 1, 2, -1, -3])
        start, end = self.pick(
            [(0, -1), (1, OPEN_END), (-3, OPEN_END), (0, 4)]
            if step > 0
            else [(-1, -OPEN_END), (5, 0)]
        )
        shape[axis] = tuple(len(range(n)[start:end:step]) for n in shape[axis])
        if 0 in shape[axis]:
            return None
        return self.net.Slice(x, ints(start), ints(end), ints(axis), ints(step)), shape

    def step_concat(self, x, shape):
        if not shape:
            return None
        axis = self.axis(shape)
        extra = self.any_size()
        parts = [x, self.operand([*shape[:axis], extra, *shape[axis + 1 :]]), self.net.Neg(x)]
        shape[axis] = tuple(2 * a + b for a, b in zip(shape[axis], extra, strict=True))
        return self.net.Concat(*(parts[i] for i in self.random.permutation(3)), axis=axis), shape

    def step_pad(self, x, shape):
        if not shape:
            return None
        mode = self.pick(["constant", "constant", "edge", "reflect"])
        pads = [min(self.pick([0, 0, 1, 2]), min(size) - 1) for size in shape + shape]
        sizes = [
            tuple(n + pads[i] + pads[i + len(shape)] for n in size) for i, size in enumerate(shape)
        ]
        return self.net.Pad(x, ints(*pads), np.float32(self.pick([0, 0.5])), mode=mode), sizes

    def step_gather(self, x, shape):
        if not shape:
            return None
        axis, count = self.axis(shape), self.any_size()
        limit = min(shape[axis])

        def draw(*sizes):
            return self.random.integers(-limit, limit, sizes)

        indices = draw(count[0]) if self.is_fixed(count) else self.new_input([count], draw)[0]
        shape[axis] = count
        return self.net.Gather(x, indices, axis=axis), shape

    def step_repeat(self, x, shape):
        if len(shape) < 4 and self.chance(0.5):
            size = self.pick([1, 2, 3])
            return self.net.Expand(x, ints(size, *[1] * len(shape))), [self.fixed(size), *shape]
        if not shape:
            return None
        repeats = [self.pick([1, 1, 2]) for _ in shape]
        sizes = [
            tuple(n * repeat for n in size) for size, repeat in zip(shape, repeats, strict=True)
        ]
        return self.net.Tile(x, ints(*repeats)), sizes

    def step_cumulative_sum(self, x, shape):
        if not shape:
            return None
        axis = self.axis(shape)
        flags = {"exclusive": self.pick([0, 1]), "reverse": self.pick([0, 1])}
        total = self.net.CumSum(x, np.int64(axis), **flags)
        return self.net.Div(total, np.float32(max(shape[axis]))), shape

    def step_top_values(self, x, shape):
        """Rounding may change the positions of near ties, so only the values go on."""
        if not shape:
            return None
        axis = self.axis(shape)
        count = 1 + int(self.random.integers(min(shape[axis])))
        shape[axis] = self.fixed(count)
        values, _ = self.net.TopK(x, ints(count), axis=axis, largest=self.pick([0, 1]), outputs=2)
        return values, shape

    def step_scatter(self, x, shape):
        if not shape:
            return None
        axis, reduction = self.axis(shape), self.pick(["none", "add", "mul", "max", "min"])
        limit = min(shape[axis])
        # Without a reduction, no two updates may meet.
        points = [*shape[:axis], self.fixed(1 if reduction == "none" else 3), *shape[axis + 1 :]]
        indices, _ = self.new_input(
            points, lambda *sizes: self.random.integers(-limit, limit, sizes)
        )
        updates = self.operand(points)
        return self.net.ScatterElements(x, indices, updates, axis=axis, reduction=reduction), shape

    def step_triangle(self, x, shape):
        if len(shape) < 2:
            return None
        offset = np.int64(self.pick([-2, 0, 0, 1]))
        return self.net.Trilu(x, offset, upper=self.pick([0, 1])), shape
