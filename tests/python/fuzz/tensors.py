"""Steps from a float32 tensor to another. The families are those of the random graphs."""

import numpy as np
from support.random_graph import SIZES

from fuzz.program import applied, listed, tensor, tupled
from fuzz.writer import Writer, element_count, require

FUNCTIONS = "relu tanh sigmoid erf abs gelu gelu_tanh silu hard_swish leaky_relu elu softplus sin"
# What the pass "recognize" looks for.
COMPOSITES = [
    "{x} * 0.5 * (1 + erf({x} / 1.4142135))",
    "exp({x} - max({x}, {over})) / sum(exp({x} - max({x}, {over})), {over})",
    "({x} - mean({x}, {over})) / sqrt(mean(({x} - mean({x}, {over})) ** 2, {over}) + 0.1)",
]


def each_sample(function, *sizes):
    return tuple(map(function, *sizes))


def is_empty(shape):
    return any(0 in size for size in shape)


class TensorSteps(Writer):
    """A `gentle_` step keeps the shape, and may be repeated without magnifying errors."""

    def any_axis(self, x, filled=False):
        shape = list(x.type.shape)
        require(shape)
        axis = self.axis(shape)
        require(not filled or 0 not in shape[axis])
        return axis, shape

    def resized(self, text, x, axis, *sizes):
        """The annotation tells the compiler of a size that is the same in every sample."""
        shape = x.type.shape
        result = tensor([*shape[:axis], *sizes, *shape[axis + 1 :]])
        return self.let(text, result, annotate=not all(map(self.is_fixed, shape)))

    def other(self, x):
        """Something that broadcasts to `x`."""
        if self.chance(0.5):
            return self.pick(self.visible(x.type))
        kept = x.type.shape[self.random.integers(len(x.type.shape) + 1) :]
        return self.operand([size if self.chance(0.7) else self.fixed(1) for size in kept])

    def gentle_unary(self, x):
        return self.let(f"{self.pick(FUNCTIONS.split())}({x})", x.type)

    def gentle_binary(self, x):
        form = self.pick(["({} + {}) * 0.5", "{} - {} * 0.5", "minimum({}, {})", "maximum({}, {})"])
        return self.let(form.format(*[x, self.other(x)][:: self.pick([1, -1])]), x.type)

    def gentle_affine(self, x):
        return self.let(self.pick([f"-{x}", f"{x} * 0.75 + 0.25", f"0.5 - {x}"]), x.type)

    def gentle_where(self, x):
        mask = self.operand(x.type.shape)
        return self.let(f"where({mask} < 0, {x}, {self.other(x)})", x.type)

    def gentle_square_product(self, x):
        require(x.type.shape)
        return self.product(x, x.type.shape[-1])

    def gentle_softmax(self, x):
        return self.let(f"softmax({x}, axis={self.any_axis(x, True)[0]})", x.type)

    def gentle_rotation(self, x):
        axis, _ = self.any_axis(x)
        head = f"{x}[{':, ' * axis}"
        cut = self.size_arithmetic() if self.symbolic_sizes() else self.pick([1, -2])
        forms = [f"{head}::-1]", *[f"concat(({head}{cut}:], {head}:{cut}]), axis={axis})"] * 2]
        return self.let(self.pick(forms), x.type, annotate=True)

    def step_bounded_function(self, x):
        form = self.pick(["exp({}) / 8", "log({})", "sqrt({})", "1 / {}", "{} ** 2", "{} ** 1.5"])
        return self.let(form.format(f"clip({x}, 0.5, 2)"), x.type)

    def step_multiply(self, x):
        """An infinity would show the sign of a factor that is zero but for rounding."""
        other = self.other(x) if self.is_finite else self.operand(x.type.shape)
        return self.let(f"{x} * tanh({other})", x.type)

    def step_run_time_broadcast(self, x):
        stretched = [(1, *size[1:]) if self.chance(0.5) else size for size in x.type.shape]
        return self.let(f"{x} + {self.new_input(tensor(stretched))}", x.type)

    def step_cast(self, x):
        narrow = (
            f"{x} + float32({self.pick(['float16', 'bfloat16'])}({self.operand(x.type.shape)}))"
        )
        return self.let(self.pick([f"float32(float64({x}) * 0.75)", narrow]), x.type)

    def step_integers(self, x):
        element = self.pick(["int8", "uint8", "int16", "int32", "int64"])
        a, b = (self.operand(x.type.shape, self.between(0, 127), element) for _ in range(2))
        form = self.pick(["{} * {}", "({} - {}) // 3", "({} << 2) ^ {}", "maximum({}, {} | 5)"])
        exact = self.let(form.format(a, b), a.type)
        return self.let(f"{x} + float32({exact} % 7) / 8", x.type)

    def product(self, x, columns, batch=()):
        *rows, depth = x.type.shape
        draw = self.scaled(max(*depth, 1) ** -0.5)
        if self.chance(0.7):
            text = f"{x} @ {self.operand([*batch, depth, columns], draw)}"
        else:
            right = self.operand([*batch, columns, depth], draw)
            order = tupled([*range(len(batch)), len(batch) + 1, len(batch)])
            text = f"{x} @ transpose({right}, {order})"
            if len(rows) == 1 and self.chance(0.5):
                text = f'einsum("ik,jk->ij", ({x}, {right}))'
        return self.let(text, tensor([*rows, columns]))

    def step_product(self, x):
        require(x.type.shape)
        columns = self.any_size() if self.chance(0.3) else self.fixed(self.pick(SIZES))
        return self.product(x, columns, x.type.shape[:-2] if self.chance(0.3) else ())

    def step_attention(self, x):
        require(len(x.type.shape) >= 2)
        keys = self.any_size()
        require(0 not in keys)
        scores = self.product(x, keys, x.type.shape[:-2])
        weights = self.let(f"softmax({scores})", scores.type)
        return self.product(weights, self.fixed(self.pick(SIZES)), x.type.shape[:-2])

    def windowed(self, x, dilate):
        """The operand, the keywords, the taps and the resulting sizes."""
        shape = x.type.shape
        require(len(shape) >= 3 and not is_empty(shape[1:]))
        require(window := self.window(shape, dilate))
        attributes, sizes = window
        pads = np.reshape(attributes["pads"], (2, -1))
        even = pads.min(0)
        before, after = (tupled([0, 0, *side]) for side in pads - even)
        operand = f"pad({x}, {before}, {after})" if (pads - even).any() else x
        keywords = f"strides={tupled(attributes['strides'])}, padding={tupled(even)}"
        keywords += f", dilations={tupled(attributes['dilations'])}" * dilate
        return operand, keywords, attributes["kernel_shape"], sizes

    def step_conv(self, x):
        operand, keywords, taps, sizes = self.windowed(x, True)
        batch, channels, *plane = x.type.shape
        require(self.is_fixed(channels))
        if self.chance(0.5):
            operand, keywords, taps, sizes = x, "padding=1", [3] * len(plane), plane
        divisors = [each for each in (2, 3) if channels[0] % each == 0]
        groups = self.pick([1, 1, 1, channels[0], *divisors])
        outputs = groups * (
            self.pick([*SIZES[:-2], 16, 17, 16, 17]) if groups == 1 else self.pick([1, 1, 2])
        )
        filters = [outputs, channels[0] // groups, *taps]
        draw = self.scaled(np.prod(filters[1:]) ** -0.5)
        operands = [operand, self.operand(list(map(self.fixed, filters)), draw)]
        operands += [self.operand([self.fixed(outputs)])] if self.chance(0.7) else []
        text = f"conv({listed(operands)}, {keywords}, groups={groups})"
        result = self.let(text, tensor([batch, self.fixed(outputs), *sizes]), annotate=True)
        return self.step_batch_norm(result) if self.chance(0.4) else result

    def step_conv_transpose(self, x):
        require(len(x.type.shape) >= 3 and not is_empty(x.type.shape))
        batch, channels, *plane = x.type.shape
        require(self.is_fixed(channels))
        taps, stride, outputs = self.pick([1, 2, 3]), self.pick([1, 2]), self.pick(SIZES[:5])
        shape = [channels, self.fixed(outputs), *[self.fixed(taps)] * len(plane)]
        filters = self.operand(shape, self.scaled((channels[0] * taps ** len(plane)) ** -0.5))
        sizes = [each_sample(lambda n: (n - 1) * stride + taps, size) for size in plane]
        text = f"conv_transpose({x}, {filters}, strides={stride})"
        return self.let(text, tensor([batch, self.fixed(outputs), *sizes]))

    def step_pool(self, x):
        operand, keywords, taps, sizes = self.windowed(x, False)
        text = f"{self.pick(['max_pool', 'average_pool'])}({operand}, {tupled(taps)}, {keywords})"
        return self.let(text, tensor([*x.type.shape[:2], *sizes]), annotate=True)

    def step_batch_norm(self, x):
        require(len(x.type.shape) >= 2)
        parts = [self.operand(x.type.shape[1:2], self.scaled(1, shift)) for shift in (0, 0, 0, 2)]
        return self.let(f"batch_norm({x}, {listed(parts)})", x.type)

    def step_normalise(self, x):
        axis, shape = self.any_axis(x)
        require(not is_empty(shape))
        forms = [f"log_softmax({x}, {axis})", f"layer_norm({x}, {axis}, epsilon=0.1)"]
        forms += [form.format(x=x, over=f"{axis}, keep=true") for form in COMPOSITES]
        return self.let(self.pick(forms), x.type)

    def step_group_norm(self, x):
        require(len(x.type.shape) >= 3 and not is_empty(x.type.shape))
        groups = 2 if all(n % 2 == 0 for n in x.type.shape[1]) else 1
        return self.let(f"group_norm({x}, {groups}, epsilon=0.1)", x.type)

    def step_reduce(self, x):
        axis, shape = self.any_axis(x)
        axes, keep = sorted({axis, self.pick([axis, self.axis(shape)])}), self.chance(0.5)
        reduced = [shape[i] for i in axes]
        name = "sum" if is_empty(reduced) else self.pick(["sum", "mean", "max", "min"])
        text = f"{name}({x}, {tupled(axes)}, keep={str(keep).lower()})"
        text += f" / {max(element_count(reduced), 1)}" * (name == "sum")
        if keep and self.chance(0.6):
            return self.let(f"{x} - {text}", x.type)
        sizes = [(i in axes, size) for i, size in enumerate(shape) if keep or i not in axes]
        return self.let(text, tensor(self.fixed(1) if gone else size for gone, size in sizes))

    def step_transpose(self, x):
        require(len(x.type.shape) >= 2)
        order = self.random.permutation(len(x.type.shape))
        return self.let(f"transpose({x}, {tupled(order)})", tensor(x.type.shape[i] for i in order))

    def step_reshape(self, x):
        axis, shape = self.any_axis(x)
        parts = [f"shape({x})[{i}]" for i in range(len(shape))]
        if axis + 1 < len(shape) and self.chance(0.6):
            place = slice(axis, axis + 2)
            shape[place] = [each_sample(lambda a, b: a * b, *shape[place])]
            parts[place] = [" * ".join(parts[place]) if is_empty(shape) else -1]
        else:
            require(len(shape) < 5)
            place, direction = slice(axis, axis + 1), self.pick([1, -1])
            factor = max(f for f in (1, 2, 3, 4, 8) if all(n % f == 0 for n in shape[axis]))
            rest = each_sample(lambda n: n // factor, shape[axis])
            shape[place] = [self.fixed(factor), rest][::direction]
            parts[place] = [factor, f"{parts[axis]} // {factor}"][::direction]
        return self.let(f"reshape({x}, {tupled(parts)})", tensor(shape), annotate=True)

    def step_slice(self, x):
        axis, shape = self.any_axis(x)
        step = self.pick([1, 1, 2, -1, -3])
        (start, starts), (end, ends) = self.count([0, 1, -3, 5]), self.count([-1, 4, 99, 0])
        if self.chance(0.5):
            end, ends = "", (None,) * self.SAMPLES
        size = each_sample(lambda n, a, b: len(range(n)[a:b:step]), shape[axis], starts, ends)
        require(0 not in size or self.chance(0.2))
        result = tensor([*shape[:axis], size, *shape[axis + 1 :]])
        return self.let(f"{x}[{':, ' * axis}{start}:{end}:{step}]", result, annotate=True)

    def step_index(self, x):
        axis, _ = self.any_axis(x, True)
        index = f"{self.integer()} % shape({x})[{axis}]"
        return self.resized(f"{x}[{':, ' * axis}{self.pick([index, index, -1])}]", x, axis)

    def step_concat(self, x):
        axis, shape = self.any_axis(x)
        extra = self.any_size()
        parts = [x, self.operand([*shape[:axis], extra, *shape[axis + 1 :]]), f"-{x}"]
        text = f"concat({tupled(parts[i] for i in self.random.permutation(3))}, {axis})"
        return self.resized(text, x, axis, each_sample(lambda a, b: 2 * a + b, shape[axis], extra))

    def step_split_and_stack(self, x):
        axis, shape = self.any_axis(x)
        require(len(shape) < 5 and all(n % 2 == 0 for n in shape[axis]))
        shape[axis] = each_sample(lambda n: n // 2, shape[axis])
        a, b = self.unpack(f"split({x}, 2, {axis})", applied("tuple", *[tensor(shape)] * 2))
        return self.resized(f"stack(({b}, -{a}), {axis})", a, axis, self.fixed(2), shape[axis])

    def step_pad(self, x):
        _, shape = self.any_axis(x)
        mode = "constant" if is_empty(shape) else self.pick(["constant", "edge", "reflect"])
        limits = [min(size) - 1 if mode == "reflect" else 2 for size in shape]
        before, after = ([min(self.pick([0, 0, 1, 2]), n) for n in limits] for _ in range(2))
        sizes = [tuple(n + before[i] + after[i] for n in size) for i, size in enumerate(shape)]
        text = f'pad({x}, {tupled(before)}, {tupled(after)}, "{mode}", {self.pick([0, 0.5])})'
        return self.let(text, tensor(sizes))

    def step_gather(self, x):
        axis, shape = self.any_axis(x, True)
        count, limit = self.any_size(), min(shape[axis])
        indices = self.operand([count], self.between(-limit, limit), "int64")
        return self.resized(f"gather({x}, {indices}, {axis})", x, axis, count)

    def step_select(self, x):
        """The size comes from data."""
        axis, shape = self.any_axis(x)
        mask = self.new_input(tensor([shape[axis]], "bool"), self.between(0, 2))
        size = tuple(int(sample.sum()) for sample in self.samples[mask.name])
        result = tensor([*shape[:axis], size, *shape[axis + 1 :]])
        return self.let(f"gather({x}, nonzero({mask})[0], {axis})", result, annotate=True)

    def step_repeat(self, x):
        shape = x.type.shape
        if len(shape) < 4 and self.chance(0.5):
            count, size = self.count([1, 2, 3])
            text = f"expand({x}, {tupled([count, *[1] * len(shape)])})"
            return self.let(text, tensor([size, *shape]), annotate=True)
        require(shape)
        repeats = [self.pick([1, 1, 2]) for _ in shape]
        sizes = [tuple(n * repeats[i] for n in size) for i, size in enumerate(shape)]
        return self.let(f"tile({x}, {tupled(repeats)})", tensor(sizes))

    def step_cumulative_sum(self, x):
        axis, shape = self.any_axis(x)
        return self.let(f"cumsum({x}, {axis}) / {max(*shape[axis], 1)}", x.type)

    def step_top_values(self, x):
        """Rounding may change the positions of near ties, so only the values go on."""
        axis, shape = self.any_axis(x, True)
        count = 1 + self.random.integers(min(shape[axis]))
        text = f"top_k({x}, {count}, {axis}, {self.pick(['true', 'false'])})[0]"
        return self.resized(text, x, axis, self.fixed(count))

    def step_scatter(self, x):
        axis, shape = self.any_axis(x, True)
        reduction, limit = self.pick(["none", "add", "mul", "max", "min"]), min(shape[axis])
        # Without a reduction, no two updates may meet.
        shape[axis] = self.fixed(1 if reduction == "none" else 3)
        indices = self.operand(shape, self.between(-limit, limit), "int64")
        text = f'scatter({x}, {indices}, {self.operand(shape)}, {axis}, "{reduction}")'
        return self.let(text, x.type)

    def step_triangle(self, x):
        require(len(x.type.shape) >= 2)
        return self.let(f"{self.pick(['tril', 'triu'])}({x}, {self.pick([-2, 0, 1])})", x.type)
