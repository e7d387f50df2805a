"""Whole programs: steps on tensors, mixed with steps of control flow and recursion."""

import contextlib

import numpy as np

from fuzz.program import CHANGING, INTEGER, Entry, Program, applied, listed, tensor, tupled
from fuzz.structures import Structures
from fuzz.tensors import each_sample
from fuzz.writer import Scope, UnfitError, element_count, require

# Kernels take most of the time, so an entry stops growing once it has used this many names.
MOST_NAMES = 8
MOST_FIRST_ELEMENTS = 2000


def generate(seed):
    return Generator(seed).program(seed)


class Generator(Structures):
    def __init__(self, seed):
        super().__init__(seed)
        self.is_finite = self.chance(0.8)
        self.may_fail = False

    def program(self, seed):
        names = ["main", "other"] if self.chance(0.04) else ["main"]
        entries = tuple(self.entry(name, MOST_NAMES // len(names)) for name in names)
        declarations = tuple(self.declarations)
        return Program(seed, declarations, entries, self.samples, self.may_fail, self.is_finite)

    def any_size(self):
        if self.chance(0.08):
            return self.pick([(0, 3), (5, 0), (0, 0), (1, 4), (7, 1), (1, 17)])
        size = super().any_size()
        # A kernel with a symbolic size takes longer to compile.
        return size if self.chance(0.7) else self.fixed(size[0])

    def first_input(self, is_image):
        shape = [self.any_size() for _ in range(self.pick([0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4]))]
        if is_image:
            channels = self.fixed(self.pick([3, 8, 16, 16, 17]))
            plane = [self.pick([(7, 7), (8, 8), (5, 9)]), self.any_size()][: self.pick([1, 2, 2])]
            shape = [self.pick([(1, 1), (1, 1), (2, 1)]), channels, *plane]
        if element_count(shape) > MOST_FIRST_ELEMENTS:
            return self.first_input(is_image)
        x = self.new_input(tensor(shape))
        values = self.pick(self.samples[x.name]).reshape(-1)
        for _ in range(0 if self.is_finite or not values.size else self.pick([1, 2])):
            values[self.axis(values)] = self.pick([np.nan, np.nan, np.inf, -np.inf])
        return x

    def entry(self, name, most_names):
        scope = Scope([])
        self.scopes = [scope]
        is_image = self.chance(0.1)
        x, limit = self.first_input(is_image), self.names + most_names
        if is_image:
            windows = [self.step_conv] * 4 + [self.step_pool] * 2 + [self.step_conv_transpose]
            with contextlib.suppress(UnfitError):
                x = self.attempt(windows, x)
        for _ in range(self.pick([1, 2, 2, 3, 4])):
            x = self.flow(x) if self.chance(0.5) else self.tensor_step(x)
            if self.names >= limit:
                break
        plain = [each for each in self.visible() if not self.holds(each.type, ["fn", "Array"])]
        plain += [each for each in plain if each.type.name in (*self.data_types, "tuple")] * 5
        extra = [self.pick(plain) for _ in range(self.pick([0, 0, 0, 1, 1, 2]))]
        inputs, lets = tuple(scope.parameters), tuple(scope.lets)
        return Entry(name, inputs, lets, (x, *extra), self.chance(0.8))

    def flow(self, x):
        favoured = [self.flow_structure] * 2 + [self.flow_recursion]
        return self.attempt(self.steps("flow_") + favoured, x)

    def tensor_step(self, x):
        favoured = [self.step_conv] * 4 + [self.step_product, self.step_normalise] * 2
        return self.attempt(self.steps("step_") + self.steps("gentle_") + favoured, x)

    def branch_body(self, x):
        step = self.pick([self.gentle, self.gentle, lambda x: self.absorb(x, self.tensor_step(x))])
        return self.block(lambda: step(x) if self.chance(0.8) else self.make(x.type))

    def flow_branch(self, x):
        conditions = [f"if {self.condition()} $ else " for _ in range(self.pick([1, 1, 2]))]
        blocks = [self.branch_body(x) for _ in range(len(conditions) + 1)]
        return self.let("".join(conditions) + "$", x.type, *blocks)

    def flow_branch_of_other_sizes(self, x):
        blocks = [self.block(lambda: self.tensor_step(x)), self.block(lambda: x)]
        for _ in range(8):
            if blocks[0].result.type == x.type:
                blocks[0] = self.block(lambda: self.tensor_step(x))
        blocks = blocks[:: self.pick([1, -1])]
        first, second = (block.result.type.shape for block in blocks)
        require(len(first) == len(second))
        type = tensor((a[0], b[1]) for a, b in zip(first, second, strict=True))
        return self.let(f"if {self.flag([True, False])} $ else $", type, *blocks, annotate=True)

    def flow_size_arithmetic(self, x):
        """The host program's integers decide a size, which the result shows."""
        count = f"minimum(maximum({self.size_arithmetic()} + 4, 0), 9)"
        return self.let(f"{x} + float32(sum(arange({count}))) / 32", x.type)

    def flow_structure(self, x):
        return self.absorb(x, self.make(self.any_type(x.type, self.pick([1, 1, 2]))))

    def flow_closure(self, x):
        return self.absorb(x, self.make(applied("fn", x.type, x.type)))

    def flow_reuse(self, x):
        """Reads a value again, after whatever else has been done with it."""
        require(known := [each for each in self.visible() if each.type.parts])
        return self.absorb(x, self.pick(known))

    def flow_function(self, x):
        """A function with no types, which is called twice."""
        name, parameter = self.name("apply"), self.variable(x.type)
        block = self.block(lambda: self.tensor_step(parameter), parameter, is_function=True)
        self.declare([name], f"def {name}({parameter}) $", block)
        operands = x, self.make(x.type)
        return self.absorb(*(self.let(f"{name}({each})", block.result.type) for each in operands))

    def flow_recursion(self, x):
        """Functions that call each other in a ring, and carry a tensor and another value."""
        names = [self.name(stem) for stem in self.pick([["loop"], ["loop"], ["ping", "pong"]])]
        carried = [x.type, self.any_type(x.type, self.pick([0, 0, 1]))]
        result = self.pick([*carried, applied("tuple", *carried)])

        def recur(callee, count):
            values = [self.make(type, 1) for type in carried]
            found = self.let(f"{callee}({count} - 1, {listed(values)})", result)
            if self.chance(0.6):
                return found
            return self.absorb(values[0], found) if result == x.type else self.make(result, 1)

        for name, callee in zip(names, names[::-1], strict=True):

            def body(count, *_, callee=callee):
                blocks = (
                    self.block(lambda: self.make(result, 0)),
                    self.block(lambda: recur(callee, count)),
                )
                return self.let(f"if {count} <= 0 $ else $", result, *blocks)

            self.define(name, body, [INTEGER, *carried], result)
        arguments = [f"{self.integer()} % 5", x, self.make(carried[1], 1)]
        found = self.let(f"{names[0]}({listed(arguments)})", result)
        return found if result == x.type else self.absorb(x, found)

    def flow_shuffle(self, x):
        """Arguments are swapped, dropped and shared. Nothing is rounded, so it may go deep."""
        name, type = self.name("shuffle"), self.any_type(x.type, self.pick([0, 1]))
        passed, returned = ([self.pick("pqr") for _ in range(count)] for count in (3, 2))
        passed = self.pick([passed, "qrp", "qpr"])
        call = f"{name}(count - 1, {listed(passed)})"
        call = self.pick([call, call, f"let (s, t) = {call}; (t, {self.pick('spq')})"])
        head = f"def {name}[a](count: int64, p: a, q: a, r: a) -> (a, a)"
        self.declare(
            [name], f"{head} {{ if count <= 0 {{ {tupled(returned)} }} else {{ {call} }} }}"
        )
        count, _ = self.count([0, 1, 2, 3, 4, 5, 100])
        values = [self.make(type, 1) for _ in range(3)]
        pair = self.unpack(f"{name}({count}, {listed(values)})", applied("tuple", type, type))
        return self.absorb_all(x, pair, {})

    def flow_growth(self, x):
        axis, shape = self.any_axis(x)
        name, (count, iterations) = self.name("grow"), self.count([0, 1, 2, 3, 5])
        loose = tensor([*shape[:axis], CHANGING, *shape[axis + 1 :]])
        left, so_far, piece = map(self.variable, (INTEGER, loose, x.type))

        def recur():
            more, order = self.gentle(piece), self.pick([1, 1, -1])
            if self.chance(0.6):
                joined = self.let(f"concat({tupled([so_far, piece][::order])}, {axis})", loose)
                return self.let(f"{name}({left} - 1, {joined}, {more})", loose)
            rest = self.let(f"{name}({left} - 1, {so_far}, {more})", loose)
            return self.let(f"concat({tupled([rest, piece][::order])}, {axis})", loose)

        def body():
            blocks = self.block(lambda: so_far), self.block(recur)
            return self.let(f"if {left} <= 0 $ else $", loose, *blocks)

        heads = listed(f"{each}: {each.type}" for each in (left, so_far, piece))
        block = self.block(body, left, so_far, piece, is_function=True)
        self.declare([name], f"def {name}({heads}) -> {loose} $", block)
        shape[axis] = each_sample(lambda n, more: n * (more + 1), shape[axis], iterations)
        return self.let(f"{name}({count}, {x}, {x})", tensor(shape), annotate=True)

    def flow_rows(self, x):
        """Through a list of rows, or of pieces whose sizes differ."""
        require(x.type.shape and 0 not in x.type.shape[0])
        rows, *rest = x.type.shape
        if self.chance(0.5):
            text, block = self.closure(self.gentle, tensor(rest))
            return self.let(f"stack_list(map({text}, unstack({x})))", x.type, block, annotate=True)
        cut, _ = self.count([0, 1, 2])
        text = f"concat_list(reverse([{x}[:{cut}], -{x}, {x}[{cut}:]]))"
        return self.resized(text, x, 0, each_sample(lambda n: 2 * n, rows))

    def flow_failure(self, x):
        """The first sample fails, and the next must find the model usable."""
        require(not self.may_fail and self.chance(0.4))
        bad = self.given(INTEGER, [np.array(99), np.array(0)])
        forms = [f'if {bad} > 0 {{ fail("as planned") }} else {{ {x} }}', f"nth([{x}], {bad})"]
        forms += [
            f"array_read(array_write(array(100), 0, {x}), {bad})",
            f"stack(({x}, -{x}))[{bad}]",
        ]
        self.may_fail = True
        return self.let(self.pick(forms), x.type)
