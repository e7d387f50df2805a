"""Programs as trees of typed statements. No name is bound twice, so text shows what is used."""

import re
from dataclasses import dataclass

from support.random_graph import RandomShapes


@dataclass(frozen=True)
class Type:
    """`name` is an element type, a data type, "tuple" or "fn", whose last part is its result."""

    name: str
    parts: tuple = ()
    shape: tuple = ()

    def __str__(self):
        return self.as_text()

    def as_text(self, named=()):
        """Symbolic sizes are `?`, unless they are among those `named`."""
        parts = [str(part) for part in self.parts]
        if self.name == "tuple":
            return tupled(part.as_text(named) for part in self.parts)
        if self.name == "fn":
            return f"fn({listed(parts[:-1])}) -> {parts[-1]}"
        for size in self.shape:
            symbol = "n" + "_".join(map(str, size)) if size in named else "?"
            parts.append(size[0] if RandomShapes.is_fixed(size) else symbol)
        return f"{self.name}[{listed(parts)}]" if parts else self.name


# A size that differs from call to call.
CHANGING = (-1, -2)
INTEGER, BOOLEAN = Type("int64"), Type("bool")


def tensor(shape, element="float32"):
    return Type(element, shape=tuple(shape))


def applied(name, *parts):
    return Type(name, parts)


def listed(items):
    return ", ".join(map(str, items))


def tupled(items):
    items = list(items)
    return f"({items[0]},)" if len(items) == 1 else f"({listed(items)})"


def words(item):
    return set(re.findall(r"[A-Za-z]\w*", str(item)))


@dataclass(frozen=True)
class Variable:
    name: str
    type: Type

    def __str__(self):
        return self.name


@dataclass(frozen=True)
class Term:
    """Each `$` in the text stands for one of the blocks."""

    text: str
    type: Type | None = None
    blocks: tuple = ()

    def __str__(self):
        blocks = iter(self.blocks)
        return re.sub(r"\$", lambda _: str(next(blocks)), self.text)


@dataclass(frozen=True)
class Let:
    """Several variables take a tuple apart."""

    variables: tuple
    term: Term
    is_annotated: bool = False

    def __str__(self):
        pattern = tupled(self.variables) if len(self.variables) > 1 else self.variables[0]
        annotation = f": {self.term.type}" if self.is_annotated else ""
        return f"let {pattern}{annotation} = {self.term};"


@dataclass(frozen=True)
class Block:
    """Its parameters are bound by the function or pattern in front of it."""

    parameters: tuple
    lets: tuple
    result: Term

    def __str__(self):
        return "\n".join(map(str, ["{", *self.lets, self.result, "}"]))


@dataclass(frozen=True)
class Declaration:
    """Only the term of a weight has a type."""

    names: frozenset
    term: Term


@dataclass(frozen=True)
class Entry:
    name: str
    inputs: tuple
    lets: tuple
    outputs: tuple
    names_sizes: bool

    def body(self):
        result = tupled(self.outputs) if len(self.outputs) > 1 else str(self.outputs[0])
        return Block(self.inputs, self.lets, Term(result))

    def used_inputs(self):
        used = words(self.body())
        return [each for each in self.inputs if each.name in used]

    def __str__(self):
        inputs = [
            f"{each}: {each.type.as_text(each.type.shape if self.names_sizes else ())}"
            for each in self.used_inputs()
        ]
        return f"export def {self.name}({listed(inputs)}) {self.body()}"


@dataclass(frozen=True)
class Program:
    """`samples` gives each input's value in each sample. What no entry reaches is not printed."""

    seed: int
    declarations: tuple
    entries: tuple
    samples: dict
    may_fail: bool
    is_finite: bool

    def __str__(self):
        entries = "\n\n".join(map(str, self.entries))
        used, texts = words(entries), {}
        while found := [d for d in self.declarations if d.names & used and d.names not in texts]:
            for declaration in found:
                texts[declaration.names] = str(declaration.term)
                used |= words(texts[declaration.names])
        declarations = [texts[each.names] for each in self.declarations if each.names in texts]
        return "\n\n".join(["tenon 1", *declarations, entries]) + "\n"
