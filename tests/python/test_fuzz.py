"""A minute of the fuzzer, and tests of the fuzzer itself."""

import os
import re
import signal
import time
from dataclasses import replace
from pathlib import Path

import pytest
from fuzz import check
from fuzz.check import Case, Variant
from fuzz.generator import generate
from fuzz.plant import FAULTS
from fuzz.search import every_variant, try_seed
from fuzz.worker import Worker
from support.backends import OPERATORS, random_backends
from support.oracle import listing

from tenon import ir

SEEDS = range(400)
SEEDS_IN_A_TEST = 50

CALLS = """
    conv conv_transpose max_pool average_pool batch_norm layer_norm group_norm softmax log_softmax
    sum mean max einsum transpose reshape concat split stack pad gather scatter cumsum top_k
    nonzero tile expand tril where float64 fail length nth reverse append zip range map filter fold
    fold_right reduce scan or_else tree_map tree_fold array_read array_write array_list unstack
    stack_list concat_list Cons Some Node
"""
FEATURES = {
    "a product": r" @ ",
    "a named size": r"export def .*\[n\d+_\d+",
    "an empty tensor": r"export def .*\b(n0_\d+|0)[],]",
    "a size of one": r"export def .*\b1[],]",
    "a branch on a size": r"if \(*shape\(",
    "arithmetic on sizes": r"arange\(minimum",
    "branches of different sizes": r"let v\d+: float32\[.*\?.*\] = if x\d+ \{",
    "a data type": r"type Data\d+ =",
    "a polymorphic data type": r"type Data\d+\[a\]",
    "a nested pattern": r"\w\(.*[A-Z(].*\) =>",
    "a wildcard": r"_ =>",
    "a closure in data": r"(List|Option|Tree|Array|Data\d+)\[fn|Case\d+\(.*fn\(",
    "a closure chosen at run time": r"if .*\{\nfn\(",
    "a function as a value": r"named\d+[;\n]",
    "a tail call": r"\nloop\d+\(v\d+ - 1",
    "a call that is not last": r"= loop\d+\(v\d+ - 1",
    "mutual recursion": r"def ping",
    "recursion on structure": r"(?s)def (walk\d+)\(.*\1\(.*export",
    "swapped arguments": r"def shuffle",
    "sizes that grow": r"def grow",
    "a data input": r"export def .*(List|Option|Tree|Data)",
    "two entries": r"export def other",
    **{name: rf"\b{name}\(" for name in CALLS.split()},
}


@pytest.mark.parametrize("first", SEEDS[::SEEDS_IN_A_TEST])
def test_executors_and_passes_agree(first, tmp_path):
    with Worker() as worker:
        for seed in range(first, first + SEEDS_IN_A_TEST):
            if found := try_seed(worker, seed, tmp_path):
                pytest.fail(found[1].read_text())


def test_seeds_cover_the_language():
    programs = [generate(seed) for seed in SEEDS]
    texts = [str(program) for program in programs]
    missing = [
        name for name, rule in FEATURES.items() if not any(re.search(rule, t) for t in texts)
    ]
    assert not missing
    outputs = [each for program in programs for each in program.entries[0].outputs]
    assert {"List", "Option", "Tree", "tuple"} <= {each.type.name for each in outputs}
    inputs = str([Case.of(program).runs for program in programs if not program.is_finite])
    assert {"nan", "inf", "-inf"} <= set(re.findall(r"-?\b(?:nan|inf)\b", inputs))


def test_seeds_give_both_back_ends_regions_of_every_operator():
    regions = []
    for seed in SEEDS:
        listing(ir.parse(str(generate(seed))), "offload", offload=random_backends(seed, regions))
    composites = [composite for region in regions for composite in region.composites]
    assert {node.operator for each in composites for node in each.nodes} == set(OPERATORS)
    assert any(len(each.nodes) > 1 for each in composites)
    assert {each.backend for each in regions if len(each.outputs) > 1} == {"one", "two"}


def test_a_seed_gives_one_program():
    assert str(Case.of(generate(7))) == str(Case.of(generate(7)))


def sabotage(monkeypatch, damage):
    """From the pass "fuse" on, the VM is given `damage(text)` of programs that have 0.75."""
    results = check.results

    def damaged(case, module, variant):
        is_fused = variant.passes > check.PASSES.index("fuse")
        if variant.executor == "vm" and is_fused and "0.75" in case.text:
            module = ir.parse(damage(case.text))
        return results(case, module, variant)

    monkeypatch.setattr(check, "results", damaged)


def first_finding(worker, folder):
    """Among long programs."""
    texts = ((seed, str(generate(seed))) for seed in SEEDS)
    seeds = (seed for seed, text in texts if "* 0.75" in text and text.count("\n") > 25)
    return next(filter(None, (try_seed(worker, seed, folder) for seed in seeds)))


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        ("difference", lambda text: text.replace("0.75", "0.751")),
        ("crash", lambda _: os.kill(os.getpid(), signal.SIGKILL)),
    ],
)
def test_a_fault_is_caught_blamed_and_shrunk(kind, damage, monkeypatch, tmp_path):
    sabotage(monkeypatch, damage)
    with Worker() as worker:
        finding, path = first_finding(worker, tmp_path)
        assert (finding.kind, str(finding.variant)) == (kind, "vm after fuse")
        assert len(path.read_text().splitlines()) <= 10
        assert worker.check(Case.load(path), every_variant()) == finding
    monkeypatch.undo()
    with Worker() as worker:
        assert worker.check(Case.load(path), every_variant()) is None


def test_a_hang_does_not_end_the_search(monkeypatch):
    sabotage(monkeypatch, lambda _: time.sleep(1000))
    text = "tenon 1\nexport def main() { 0.75 }"
    case, variant = Case(0, text, {"main": [{}]}, False), Variant("vm", len(check.PASSES))
    with Worker(patience=0.5) as worker:
        assert worker.check(case, [variant]).kind == "hang"
        worker.patience = 60
        assert worker.check(replace(case, text=text.replace("0.75", "1")), [variant]) is None


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.file)
def test_a_fault_can_still_be_planted(fault):
    assert (Path(__file__).parents[2] / fault.file).read_text().count(fault.right) == 1
