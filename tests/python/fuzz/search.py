"""Tries a seed, and turns what it finds into a small file."""

import contextlib
import itertools
from dataclasses import replace

import tenon
from fuzz.check import GRAPH_PASSES, PASSES, REFERENCE, Case, Variant
from fuzz.generator import generate
from fuzz.shrink import shrink
from tenon import ir


def try_seed(worker, seed, folder, only_offloading=False, target=None):
    """None, or a finding and the path of the program that shows it."""
    program = generate(seed)
    case = Case.of(program)
    variants = [each for each in case.variants() if each.offloads or not only_offloading]
    if target:
        variants = [replace(variants[-3 + (seed % 4 == 0)], target=target)]
    if not (finding := worker.check(case, variants)):
        return None
    finding = earliest(worker, case, finding)

    def again(candidate):
        found = worker.check(Case.of(candidate), [finding.variant])
        is_same = found and (found.variant, found.kind) == (finding.variant, finding.kind)
        return found if is_same else None

    # Each try of a hang would cost the worker's whole patience.
    if finding.kind != "hang":
        program = shrink(program, again)
        finding = again(program) or finding
    path = folder / f"seed_{seed}.tenon"
    save(Case.of(program), finding, path)
    return finding, path


def earliest(worker, case, finding):
    """The finding with the fewest passes, whose last is then to blame."""
    variant = finding.variant
    # Offloading is to blame only if the fault needs it.
    counts = range(variant.passes + variant.offloads)
    ways = itertools.product(sorted({False, variant.offloads}), counts)
    variants = [replace(variant, passes=count, offloads=offloads) for offloads, count in ways]
    return (variant.executor != "interpreter" and worker.check(case, variants)) or finding


def every_variant():
    interpreted = [Variant("interpreter", count + 1) for count in range(GRAPH_PASSES)]
    ways = itertools.product((False, True), range(len(PASSES) + 1), ("vm", "aot"))
    return interpreted + [Variant(each, count, offloads) for offloads, count, each in ways]


def save(case, finding, path):
    text = case.text
    # The parser is safe to call here only if the worker got past it.
    if finding.variant != REFERENCE or finding.kind not in ("text", "crash", "hang"):
        with contextlib.suppress(tenon.Error):
            text = str(ir.parse(text))
    version, rest = text.split("\n", 1)
    comments = [
        f"# Seed {case.seed}, {finding}",
        f"# The inputs are in {path.stem}.json. To run it: python -m fuzz --replay {path.name}",
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    replace(case, text="\n".join([version, *comments, rest])).save(path)
