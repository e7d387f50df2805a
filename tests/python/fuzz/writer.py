"""Writes statements into nested scopes, and generates the operands that they need."""

from dataclasses import dataclass, field

import numpy as np
from support.random_graph import RandomShapes

from fuzz.program import (
    BOOLEAN,
    INTEGER,
    Block,
    Declaration,
    Let,
    Term,
    Variable,
    listed,
    tensor,
)

MOST_ELEMENTS = 5000


class UnfitError(Exception):
    """The step does not suit its operand or its place, so another is tried."""


def require(condition):
    if not condition:
        raise UnfitError


def element_count(shape):
    """In the largest sample."""
    return int(np.prod(shape, 0).max())


@dataclass
class Scope:
    parameters: list
    is_function: bool = False
    lets: list = field(default_factory=list)


class Writer(RandomShapes):
    def __init__(self, seed):
        super().__init__(seed)
        self.declarations, self.samples, self.scopes = [], {}, []
        self.names = 0

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def variable(self, type):
        return Variable(self.name("v"), type)

    def declare(self, names, text, *blocks, type=None):
        self.declarations.append(Declaration(frozenset(names), Term(text, type, blocks)))

    def visible(self, type=None):
        found = []
        for scope in self.scopes:
            found = [] if scope.is_function else found
            found += scope.parameters + [each for let in scope.lets for each in let.variables]
        return [each for each in found if type in (None, each.type)]

    def sees_inputs(self):
        return not any(scope.is_function for scope in self.scopes)

    def let(self, text, type, *blocks, annotate=False):
        require(element_count(type.shape) <= MOST_ELEMENTS)
        variable = self.variable(type)
        self.scopes[-1].lets.append(Let((variable,), Term(text, type, blocks), annotate))
        return variable

    def unpack(self, text, type, *blocks):
        variables = tuple(map(self.variable, type.parts))
        self.scopes[-1].lets.append(Let(variables, Term(text, type, blocks)))
        return variables

    def block(self, body, *parameters, is_function=False):
        """`body` gives a variable. If that was bound last, its term goes in tail position."""
        self.scopes.append(Scope(list(parameters), is_function))
        try:
            result = body()
        finally:
            lets = self.scopes.pop().lets
        if lets and lets[-1].variables == (result,) and not lets[-1].is_annotated:
            return Block(parameters, tuple(lets[:-1]), lets[-1].term)
        return Block(parameters, tuple(lets), Term(result.name, result.type))

    def closure(self, body, *types, typed=False):
        """The text and the block of a closure, whose parameters are passed to `body`."""
        parameters = [self.variable(type) for type in types]
        typed = typed or self.chance(0.3)
        heads = listed(f"{each}: {each.type}" if typed else each for each in parameters)
        return f"fn({heads}) $", self.block(lambda: body(*parameters), *parameters)

    def define(self, name, body, types, result):
        parameters = [self.variable(type) for type in types]
        named = [size for type in types for size in type.shape if self.chance(0.7)]
        heads = [f"{each}: {each.type.as_text(named)}" for each in parameters]
        block = self.block(lambda: body(*parameters), *parameters, is_function=True)
        self.declare([name], f"def {name}({listed(heads)}) -> {result.as_text(named)} $", block)

    def attempt(self, steps, *operands):
        """The result of a random step, among those that fit."""
        lets = self.scopes[-1].lets
        count = len(lets)
        for index in self.random.permutation(len(steps)):
            try:
                return steps[index](*operands)
            except UnfitError:
                del lets[count:]
        raise UnfitError

    def steps(self, prefix):
        return [getattr(self, name) for name in dir(self) if name.startswith(prefix)]

    def given(self, type, values):
        """A new input, with a value for each sample."""
        require(self.sees_inputs())
        variable = Variable(self.name("x"), type)
        self.samples[variable.name] = values
        self.scopes[0].parameters.append(variable)
        return variable

    def new_input(self, type, draw=None):
        require(element_count(type.shape) <= MOST_ELEMENTS)
        shapes = [[size[i] for size in type.shape] for i in range(self.SAMPLES)]
        return self.given(type, [np.asarray((draw or self.values)(*s), type.name) for s in shapes])

    def operand(self, shape, draw=None, element="float32"):
        """A weight or an input."""
        type = tensor(shape, element)
        if not all(map(self.is_fixed, shape)) or (self.sees_inputs() and self.chance(0.2)):
            return self.new_input(type, draw)
        require(element_count(shape) <= MOST_ELEMENTS)
        name = self.name("w")
        elements = np.ravel((draw or self.values)(*(size[0] for size in shape))).tolist()
        text = f"weight {name}: {type} = [{listed(f'{each:.3g}' for each in elements)}]"
        self.declare([name], text, type=type)
        return Variable(name, type)

    def scaled(self, scale, shift=0):
        return lambda *sizes: self.values(*sizes) * scale + shift

    def between(self, low, high):
        return lambda *sizes: self.random.integers(low, high, sizes)

    def integer(self, depth=1):
        """The text of an int64. Nothing in it depends on a rounded value."""
        if depth and self.chance(0.4):
            left, right = self.integer(depth - 1), self.integer(depth - 1)
            forms = ["({} + {})", "({} - {})", "({} * {} % 11)", "({} ^ {})", "minimum({}, {})"]
            forms += ["(({} - {}) // 2)", "({} % (abs({}) + 1))", "({} >> ({} & 3))"]
            return self.pick(forms).format(left, right)
        known = [each.name for each in self.visible(INTEGER)] * 3 + self.symbolic_sizes()
        for each in self.visible():
            known += [f"length({each})"] * (each.type.name == "List")
            known += [f"tree_size({each})"] * (each.type.name == "Tree")
            known += [f"array_size({each})"] * (each.type.name == "Array")
        if known and self.chance(0.75):
            return self.pick(known)
        if self.sees_inputs() and self.chance(0.8):
            return self.new_input(INTEGER, self.between(-3, 9)).name
        return str(self.pick([0, 1, 2, 5]))

    def symbolic_sizes(self):
        return [
            f"shape({each})[{axis}]"
            for each in self.visible()
            for axis, size in enumerate(each.type.shape)
            if not self.is_fixed(size)
        ]

    def size_arithmetic(self):
        """An int64, often negative, that the host program computes rather than a kernel."""
        require(sizes := self.symbolic_sizes())
        a, b, c = self.pick(sizes), self.pick(sizes), self.pick([3, 7, 12])
        signed = self.pick([f"({c} - {a} * {b})", f"({a} - {c})", f"({a} - 2 * {b})"])
        divisor = self.pick([2, 3, -3, f"({b} + 2)", f"({b} + 2)"])
        forms = ["{} % {}", "{} % {}", "{} // {}", "minimum({}, {})", "maximum({}, {})"]
        return f"({self.pick(forms).format(signed, divisor)})"

    def condition(self):
        if self.symbolic_sizes() and self.chance(0.3):
            return f"{self.size_arithmetic()} {self.pick(['<', '<=', '=='])} {self.pick([0, 1])}"
        if self.sees_inputs() and self.chance(0.25):
            return self.flag(self.pick([(True, False), (False, True)]))
        left = self.integer()
        forms = ["{} % 2 == 0", "{} % 3 != 1", "{} < 3", "{} >= {}", "({} > 1) & ({} != 4)"]
        form = self.pick([*forms, "~({} <= 2) | ({} == 0)"])
        return form.format(left, *(self.integer(0) for _ in range(form.count("{}") - 1)))

    def flag(self, values):
        return self.given(BOOLEAN, [np.array(value) for value in values]).name

    def count(self, options):
        """An int64 whose value in each sample is known, as text and as a size."""
        size = tuple(self.pick(options) for _ in range(self.SAMPLES))
        if not self.sees_inputs() or self.chance(0.2):
            return str(size[0]), self.fixed(size[0])
        return self.given(INTEGER, [np.array(value) for value in size]).name, size
