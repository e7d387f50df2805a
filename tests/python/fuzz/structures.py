"""Makes values of any type, and absorbs them into a tensor, so that a fault in one is seen."""

import numpy as np

import tenon
from fuzz.program import INTEGER, Type, applied, listed, tupled
from fuzz.tensors import TensorSteps
from fuzz.writer import element_count, require

ELEMENT = Type("a")
PRELUDE = {
    "List": {"Nil": (), "Cons": (ELEMENT, applied("List", ELEMENT))},
    "Option": {"None": (), "Some": (ELEMENT,)},
    "Tree": {"Node": (ELEMENT, applied("List", applied("Tree", ELEMENT)))},
}


def substituted(type, element):
    if type == ELEMENT:
        return element
    return Type(type.name, tuple(substituted(part, element) for part in type.parts), type.shape)


class Structures(TensorSteps):
    def __init__(self, seed):
        super().__init__(seed)
        self.data_types = dict(PRELUDE)

    def constructors(self, type):
        """The fields of each. The first never holds the type itself, except in a list."""
        found = self.data_types.get(type.name, {})
        element = type.parts[0] if type.parts else None
        return {name: [substituted(each, element) for each in found[name]] for name in found}

    def any_type(self, leaf, depth=2):
        if depth == 0:
            return self.pick([leaf, leaf, leaf, INTEGER, applied("fn", leaf, leaf)])
        kind = self.pick(["List", "List", "Option", "Tree", "Array", "tuple", "new", "new"])
        parts = [self.any_type(leaf, depth - self.pick([1, depth])) for _ in range(2)]
        if kind == "new":
            return self.new_data_type(parts[0])
        return applied(kind, *parts[: 2 if kind == "tuple" else 1])

    def new_data_type(self, element):
        name = self.name("Data")
        is_generic = self.chance(0.5)
        type, held = (applied(name, ELEMENT), ELEMENT) if is_generic else (Type(name), element)
        plain = [held, held, INTEGER, applied("tuple", INTEGER, held)]
        cases = [[self.pick(plain) for _ in range(self.pick([0, 1, 1]))]]
        for _ in range(self.pick([1, 1, 2])):
            fields = [held, *(self.pick([type, type, *plain]) for _ in range(self.pick([0, 1, 2])))]
            cases.append([fields[i] for i in self.random.permutation(len(fields))])
        found = self.data_types[name] = {self.name("Case"): fields for fields in cases}
        texts = [f"{case}({listed(fields)})" if fields else case for case, fields in found.items()]
        self.declare([name, *found], f"type {type} = {' | '.join(texts)}")
        return applied(name, element) if is_generic else type

    def holds(self, type, names, seen=()):
        fields = [each for case in self.constructors(type).values() for each in case]
        parts = [each for each in (*type.parts, *fields) if each not in (type, *seen)]
        return type.name in names or any(self.holds(p, names, (type, *seen)) for p in parts)

    def draw(self, type, sample, depth=3):
        """A value in Python, for an input."""
        if type.name == "tuple":
            return tuple(self.draw(part, sample, depth) for part in type.parts)
        if type.name == "List":
            count = self.pick([0, 1, 2, 3]) if depth > 0 else 0
            return [self.draw(type.parts[0], sample, depth - 1) for _ in range(count)]
        if cases := list(self.constructors(type).items()):
            name, fields = self.pick(cases if depth > 0 else cases[:1])
            values = [self.draw(field, sample, depth - 1) for field in fields]
            if type.name == "Option" and type.parts[0].name != "Option":
                return values[0] if values else None
            return tenon.Data(name, *values)
        draw = self.between(-3, 9) if type == INTEGER else self.values
        return np.asarray(draw(*(size[sample] for size in type.shape)), type.name)

    def make(self, type, depth=2):
        """A variable of the type. Many are reused, so that objects share them."""
        known = self.visible(type)
        if known and (depth <= 0 or self.chance(0.6 if type.name == "float32" else 0.4)):
            return self.pick(known[-4:])
        if depth > 0 and self.chance(0.2):
            blocks = [self.block(lambda: self.make(type, depth - 1)) for _ in range(2)]
            return self.let(f"if {self.condition()} $ else $", type, *blocks)
        if type == INTEGER:
            return self.let(self.integer(), type, annotate=True)
        if type.name == "float32":
            return self.gentle(self.pick(known)) if known else self.operand(type.shape)
        if self.sees_inputs() and not self.holds(type, ["fn", "Array"]) and self.chance(0.1):
            return self.given(type, [self.draw(type, i) for i in range(self.SAMPLES)])
        makers = self.steps(f"make_{type.name.lower()}_")
        makers = makers if depth > 0 or type.name not in self.data_types else []
        return self.attempt([*makers, self.construct], type, depth - 1)

    def gentle(self, x):
        """Half are alike, since equal kernels are compiled once."""
        return self.attempt(self.steps("gentle_" if self.chance(0.5) else "gentle_affine"), x)

    def construct(self, type, depth):
        require(cases := list(self.constructors(type).items()))
        name, fields = self.pick(cases + cases[1:] * 2) if depth >= 0 else cases[0]
        values = [self.make(field, depth) for field in fields]
        text = f"{name}({listed(values)})" if values else name
        return self.let(text, type, annotate=name == cases[0][0] or self.chance(0.3))

    def make_tuple_of_parts(self, type, depth):
        return self.let(tupled(self.make(part, depth + 1) for part in type.parts), type)

    def make_fn_closure(self, type, depth):
        def body(x):
            others = [each for each in self.visible() if each.type in (type, x.type, INTEGER)]
            return self.absorb(x, self.pick(others)) if self.chance(0.7) else self.gentle(x)

        text, block = self.closure(body, type.parts[0], typed=True)
        return self.let(text, type, block)

    def make_fn_by_name(self, type, depth):
        require(self.chance(0.4))
        name = self.name("named")
        self.define(name, self.gentle, type.parts[:1], type.parts[1])
        return self.let(name, type)

    def make_list_of_elements(self, type, depth):
        elements = [self.make(type.parts[0], depth) for _ in range(self.pick([1, 2, 3]))]
        return self.let(f"[{listed(elements)}]", type)

    def make_list_by_map(self, type, depth):
        source = self.let(f"range({self.integer()} % 4)", applied("List", INTEGER))
        source = self.make(type, depth) if self.chance(0.4) else source
        text, block = self.closure(lambda _: self.make(type.parts[0], depth), *source.type.parts)
        return self.let(f"map({text}, {source})", type, block)

    def make_list_from_lists(self, type, depth):
        items = self.make(type, depth + 1)
        if self.chance(0.3):
            text, block = self.closure(
                lambda _: self.let(self.condition(), Type("bool")), *type.parts
            )
            return self.let(f"filter({text}, {items})", type, block)
        forms = [f"reverse({items})", f"append({items}, {self.pick(self.visible(type))})"]
        return self.let(self.pick(forms), type)

    def make_tree_by_map(self, type, depth):
        tree = self.construct(type, depth)
        text, block = self.closure(lambda _: self.make(type.parts[0], depth), *type.parts)
        return self.let(f"tree_map({text}, {tree})", type, block)

    def make_array_from_list(self, type, depth):
        """No array is empty, or has a place that was never written."""
        first, rest = (
            self.make(type.parts[0], depth),
            self.make(applied("List", *type.parts), depth),
        )
        return self.let(f"array_of(Cons({first}, {rest}))", type)

    def make_array_by_writing(self, type, depth):
        require(depth >= 0)
        items, value = self.make(type, depth), self.make(type.parts[0], depth)
        place = f"{self.integer()} % array_size({items})"
        return self.let(f"array_write({items}, {place}, {value})", type)

    def absorb(self, x, value, walkers=None):
        """A tensor like `x` that depends on `value`.

        `walkers` names the recursive function for each type that is being taken apart, or holds
        None if such parts are skipped. Only parts of their argument reach one, so it ends.
        """
        type, walkers = value.type, walkers or {}
        if type in walkers:
            return self.let(f"{walkers[type]}({value}, {x})", x.type) if walkers[type] else x
        if type == INTEGER:
            return self.let(f"{x} + float32({value} % 5 - 2) / 4", x.type)
        if type == x.type:
            return self.let(f"{x} * 0.75 - {value} * 0.5", x.type)
        if type.name == "float32":
            return self.let(f"{x} + sum({value}) / {max(element_count(type.shape), 1)}", x.type)
        steps = [*self.steps(f"absorb_{type.name.lower()}_"), self.match, self.walk]
        return self.attempt(steps, x, value, walkers)

    def absorb_all(self, x, values, walkers):
        for value in values:
            x = self.absorb(x, value, walkers)
        return x

    def patterns(self, type, depth):
        """Patterns, with their variables, that cover the type. Each is reachable."""
        cases = {"": type.parts} if type.name == "tuple" else self.constructors(type)
        if depth == 0 or not cases:
            variable = self.variable(type)
            return [(variable.name, [variable])]
        found = []
        for name, fields in cases.items():
            nested = self.axis(fields) if fields else None
            choices = self.patterns(fields[nested], depth - 1) if fields else [None]
            if len(choices) > 1 and self.chance(0.3):
                choices[-1:] = self.patterns(fields[nested], 0)
            for choice in choices:
                parts = [
                    choice if i == nested else self.patterns(field, 0)[0]
                    for i, field in enumerate(fields)
                ]
                text = name + f"({listed(text for text, _ in parts)})" * bool(parts)
                found.append((text, [each for _, variables in parts for each in variables]))
        return found

    def arms(self, x, value, walkers):
        patterns = self.patterns(value.type, self.pick([1, 2]))
        if len(patterns) > 2 and self.chance(0.5):
            patterns[self.pick([-1, -2]) :] = [("_", [])]
        blocks = [
            self.block(lambda found=found: self.absorb_all(x, found, walkers), *found)
            for _, found in patterns
        ]
        arms = "".join(f"{pattern} => $,\n" for pattern, _ in patterns)
        return self.let(f"match {value} {{\n{arms}}}", x.type, *blocks)

    def match(self, x, value, walkers):
        require(value.type.name in (*self.data_types, "tuple"))
        return self.arms(x, value, {**walkers, value.type: None})

    def walk(self, x, value, walkers):
        """Recursion on structure. It is mutual where a type holds itself through another."""
        require(value.type.name in self.data_types)
        name = self.name("walk")

        def body(part, so_far):
            result = self.arms(so_far, part, {**walkers, value.type: name})
            return self.gentle(result) if self.chance(0.2) else result

        self.define(name, body, [value.type, x.type], x.type)
        return self.let(f"{name}({value}, {x})", x.type)

    def absorb_tuple_parts(self, x, value, walkers):
        if self.chance(0.5):
            return self.absorb_all(x, self.unpack(value.name, value.type), walkers)
        parts = [self.let(f"{value}[{i}]", part) for i, part in enumerate(value.type.parts)]
        return self.absorb_all(x, parts, walkers)

    def absorb_fn_result(self, x, value, walkers):
        if value.type.parts[0] == x.type:
            return self.let(f"{value}({x})", x.type)
        argument = self.make(value.type.parts[0], 0)
        return self.absorb(x, self.let(f"{value}({argument})", argument.type))

    def absorb_list_by_fold(self, x, value, walkers):
        name, order = self.pick([("fold", 1), ("fold_right", -1)])
        types = [x.type, *value.type.parts][::order]
        text, block = self.closure(lambda *pair: self.absorb(*pair[::order], walkers), *types)
        return self.let(f"{name}({text}, {x}, {value})", x.type, block)

    def absorb_list_by_scan(self, x, value, walkers):
        def body(state, element):
            pair = applied("tuple", x.type, x.type)
            return self.let(f"({self.absorb(state, element, walkers)}, {state})", pair)

        text, block = self.closure(body, x.type, *value.type.parts)
        result = applied("tuple", x.type, applied("List", x.type))
        last, states = self.unpack(f"scan({text}, {x}, {value})", result, block)
        text, block = self.closure(self.absorb, x.type, x.type)
        return self.let(f"reduce({text}, Cons({last}, {states}))", x.type, block)

    def absorb_list_element(self, x, value, walkers):
        def body():
            place = f"{self.integer()} % length({value})"
            if self.chance(0.5):
                element = self.let(f"nth({value}, {place})", *value.type.parts)
            else:
                pairs = f"zip({value}, reverse({value}))"
                element = self.let(f"nth({pairs}, {place})[1]", *value.type.parts)
            return self.absorb(x, element, walkers)

        blocks = self.block(body), self.block(lambda: x)
        return self.let(f"if length({value}) > 0 $ else $", x.type, *blocks)

    def absorb_option_or_else(self, x, value, walkers):
        require(not walkers)
        fallback = self.make(*value.type.parts, 0)
        return self.absorb(x, self.let(f"or_else({value}, {fallback})", fallback.type))

    def absorb_tree_by_fold(self, x, value, walkers):
        types = *value.type.parts, applied("List", x.type)
        text, block = self.closure(lambda *parts: self.absorb_all(x, parts, walkers), *types)
        return self.let(f"tree_fold({text}, {value})", x.type, block)

    def absorb_array_element(self, x, value, walkers):
        text = f"array_read({value}, {self.integer()} % array_size({value}))"
        return self.absorb(x, self.let(text, *value.type.parts), walkers)

    def absorb_array_as_list(self, x, value, walkers):
        items = self.let(f"array_list({value})", applied("List", *value.type.parts))
        return self.absorb(x, items, walkers)
