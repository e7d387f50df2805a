"""Makes a program smaller for as long as it still fails.

An edit keeps types but not sizes or termination. One that spoils the program makes it fail in
another way, and so is not kept.
"""

import re
from dataclasses import replace
from itertools import islice

from support.random_graph import RandomShapes

from fuzz.program import CHANGING, Block, Entry, Let, Term, Variable, tupled, words

CONSTANTS = {"int64": ["0", "1"], "bool": ["true", "false"], "List": ["Nil"], "Option": ["None"]}
NEAREST_VARIABLES = 3


def shrink(program, still_fails):
    tried = set()
    while True:
        before, position = program, 0
        while candidate := next(islice(smaller_programs(program), position, None), None):
            text = str(candidate)
            is_new = text not in tried
            tried.add(text)
            if is_new and cost(text) < cost(str(program)) and still_fails(candidate):
                program = candidate
            else:
                position += 1
        if program is before:
            return program


def cost(text):
    return text.count("\n"), len(re.findall(r"\b[vwx]\d+\b", text)), len(text)


def replaced(items, index, *new):
    return (*items[:index], *new, *items[index + 1 :])


def smaller_programs(program):
    entries = program.entries
    yield from lone_blocks(program)
    for i, entry in enumerate(entries):
        if len(entries) > 1:
            yield replace(program, entries=replaced(entries, i))
        for smaller, samples in smaller_entries(entry):
            yield replace(
                program, entries=replaced(entries, i, smaller), samples=program.samples | samples
            )
    used = words(program)
    for i, declaration in enumerate(program.declarations):
        if not declaration.names & used:
            continue
        if type := declaration.term.type:
            rest = replace(program, declarations=replaced(program.declarations, i))
            yield from without_weight(rest, Variable(*declaration.names, type))
        for term in smaller_insides(declaration.term, ()):
            smaller = replace(declaration, term=term)
            yield replace(program, declarations=replaced(program.declarations, i, smaller))


def lone_blocks(program):
    """Programs that are just one block of this one, with inputs for the tensors that it reads."""
    used = words(program)
    tops = [entry.body() for entry in program.entries]
    functions = [b for d in program.declarations if d.names & used for b in d.term.blocks]
    for block, scope in [pair for top in tops + functions for pair in nested_blocks(top, ())]:
        needed = [each for each in scope if each.name in words(block)]
        if block.result.type and all(can_be_drawn(each.type) for each in needed):
            result = Variable("v0", block.result.type)
            lets = (*block.lets, Let((result,), block.result))
            entry, samples = with_inputs(Entry("main", (), lets, (result,), False), *needed)
            yield replace(program, entries=(entry,), samples=program.samples | samples)


def nested_blocks(block, scope):
    scope = (*scope, *block.parameters)
    yield block, scope
    for let in (*block.lets, Let((), block.result)):
        for inner in let.term.blocks:
            yield from nested_blocks(inner, scope)
        scope += let.variables


def without_weight(program, weight):
    """A short constant takes its place, or else an input."""
    entry, *others = program.entries
    for text in constants(weight.type):
        lets = (Let((weight,), Term(text, weight.type), is_annotated=True), *entry.lets)
        yield replace(program, entries=(replace(entry, lets=lets), *others))
    if can_be_drawn(weight.type):
        entry, samples = with_inputs(entry, weight)
        yield replace(program, entries=(entry, *others), samples=program.samples | samples)


def can_be_drawn(type):
    return type.name == "float32" and CHANGING not in type.shape


def with_inputs(entry, *variables):
    draws = RandomShapes(len(entry.inputs))
    samples = {
        each.name: [draws.values(*(n[i] for n in each.type.shape)) for i in range(draws.SAMPLES)]
        for each in variables
    }
    return replace(entry, inputs=(*entry.inputs, *variables)), samples


def smaller_entries(entry):
    """Each comes with the values of its new inputs."""
    for i, let in enumerate(entry.lets):
        for variable in let.variables:
            yield replace(entry, lets=entry.lets[: i + 1], outputs=(variable,)), {}
    for i in range(len(entry.outputs)) if len(entry.outputs) > 1 else ():
        yield replace(entry, outputs=replaced(entry.outputs, i)), {}
    for i, let in reversed(list(enumerate(entry.lets))):
        if can_be_drawn(let.term.type):
            yield with_inputs(replace(entry, lets=replaced(entry.lets, i)), *let.variables)
    body = entry.body()
    for block in smaller_blocks(body, ()):
        if block.result == body.result:
            yield replace(entry, lets=block.lets), {}


def smaller_blocks(block, scope):
    scopes = [(*scope, *block.parameters)]
    for let in block.lets:
        scopes.append((*scopes[-1], *let.variables))
    for name in alike(block.result, scopes[-1]):
        yield replace(block, result=Term(name, block.result.type))
    for branch in branches(block.result):
        yield replace(block, lets=block.lets + branch.lets, result=branch.result)
    for i, let in reversed(list(enumerate(block.lets))):
        rest = replace(block, lets=replaced(block.lets, i))
        if not words(rest) & {each.name for each in let.variables}:
            yield rest
        for name in alike(let.term, scopes[i]) if len(let.variables) == 1 else ():
            yield renamed(rest, let.variables[0].name, name)
        for branch in branches(let.term):
            lets = replaced(block.lets, i, *branch.lets, replace(let, term=branch.result))
            yield replace(block, lets=lets)
        for text in constants(let.term.type):
            constant = Let(let.variables, Term(text, let.term.type), is_annotated=True)
            yield replace(block, lets=replaced(block.lets, i, constant))
        for term in smaller_insides(let.term, scopes[i]):
            yield replace(block, lets=replaced(block.lets, i, replace(let, term=term)))
    for term in smaller_insides(block.result, scopes[-1]):
        yield replace(block, result=term)


def smaller_insides(term, scope):
    for i, block in enumerate(term.blocks):
        for smaller in smaller_blocks(block, scope):
            yield replace(term, blocks=replaced(term.blocks, i, smaller))


def alike(term, scope):
    """Variables that could stand for the term: those that it uses, then the nearest."""
    used = words(term)
    names = [each.name for each in reversed(scope) if each.type == term.type]
    return sorted(names, key=lambda name: name not in used)[:NEAREST_VARIABLES]


def branches(term):
    """The term's blocks that could stand for it."""
    return [
        block
        for block in term.blocks
        if block.result.type == term.type and not words(block) & set(map(str, block.parameters))
    ]


def constants(type):
    if type.name == "float32" and all(map(RandomShapes.is_fixed, type.shape)):
        return [f"full({tupled(size[0] for size in type.shape)}, 0.5)"]
    return [] if type.shape else CONSTANTS.get(type.name, [])


def renamed(block, old, new):
    def in_term(term):
        blocks = tuple(renamed(each, old, new) for each in term.blocks)
        return Term(re.sub(rf"\b{old}\b", new, term.text), term.type, blocks)

    lets = tuple(replace(let, term=in_term(let.term)) for let in block.lets)
    return Block(block.parameters, lets, in_term(block.result))
