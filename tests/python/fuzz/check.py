"""Runs a program in each way, and compares the results with the unoptimised interpreter's."""

import json
import re
from dataclasses import asdict, dataclass

import numpy as np
from support.backends import random_backends
from support.oracle import assert_same

import tenon
from tenon import _compiler, ir

TOLERANCE = 2e-5
PASSES = _compiler.optional_passes()
GRAPH_PASSES = PASSES.index("layout") + 1
FAILED = "a failed run"
# The last for each target. With no model open, PoCL takes a second to start again.
OPEN_MODELS = {}


@dataclass(frozen=True)
class Variant:
    """An executor, with so many of the passes, and perhaps the seed's two back ends."""

    executor: str
    passes: int
    offloads: bool = False
    target: str = "host"

    def __str__(self):
        stage = f"after {PASSES[self.passes - 1]}" if self.passes else "with no passes"
        place = f" on {self.target}" * (self.target != "host")
        return f"{self.executor}{place} {stage}" + ", offloading" * self.offloads


REFERENCE = Variant("interpreter", 0)


@dataclass(frozen=True)
class Finding:
    """`kind` is what must stay the same while the program shrinks."""

    variant: Variant
    kind: str
    detail: str

    def __str__(self):
        return f"{self.variant}: {self.detail}"


@dataclass(frozen=True)
class Case:
    """All that a check needs. `runs` has a list of inputs, as JSON, for each entry."""

    seed: int
    text: str
    runs: dict
    may_fail: bool

    @staticmethod
    def of(program):
        runs = {
            entry.name: [
                {each.name: to_json(program.samples[each.name][i]) for each in entry.used_inputs()}
                for i in range(2)
            ]
            for entry in program.entries
        }
        return Case(program.seed, str(program), runs, program.may_fail)

    @staticmethod
    def load(path):
        return Case(text=path.read_text(), **json.loads(path.with_suffix(".json").read_text()))

    def save(self, path):
        fields = asdict(self)
        path.write_text(fields.pop("text"))
        path.with_suffix(".json").write_text(json.dumps(fields) + "\n")

    def variants(self):
        """One of the compiled executors has every pass, and the other stops where the seed says."""
        whole, partial = ("aot", "vm")[:: 1 if self.seed % 2 else -1]
        stops = [0, *range(GRAPH_PASSES, len(PASSES))]
        return [
            *(Variant("interpreter", count + 1) for count in range(GRAPH_PASSES)),
            Variant(whole, len(PASSES)),
            Variant(partial, stops[self.seed // 2 % len(stops)]),
            Variant(partial, len(PASSES) if self.seed % 3 else 0, offloads=True),
        ]


def to_json(value):
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype.name, "shape": value.shape, "data": value.ravel().tolist()}
    if isinstance(value, tenon.Data):
        return {"constructor": value.constructor, "fields": to_json(list(value.fields))}
    if isinstance(value, tuple):
        return {"fields": to_json(list(value))}
    return value and [to_json(each) for each in value]


def from_json(value):
    if not isinstance(value, dict):
        return value and [from_json(each) for each in value]
    if "dtype" in value:
        return np.array(value["data"], value["dtype"]).reshape(value["shape"])
    fields = from_json(value["fields"])
    return tenon.Data(value["constructor"], *fields) if "constructor" in value else tuple(fields)


def skeleton(value, tensors):
    """The value as text, but for its tensors, which are added to `tensors`."""
    if isinstance(value, np.ndarray | np.generic):
        tensors.append(np.asarray(value))
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, tenon.Data):
        return value.constructor + skeleton(tuple(value.fields), tensors)
    if isinstance(value, list | tuple):
        parts = ", ".join(skeleton(each, tensors) for each in value)
        return f"[{parts}]" if isinstance(value, list) else f"({parts})"
    return str(value)


def difference(found, expected):
    ours, theirs = [], []
    shown, wanted = skeleton(found, ours), skeleton(expected, theirs)
    if shown != wanted:
        return f"gives {shown[:200]}, not {wanted[:200]}"
    if all(a.tobytes() == b.tobytes() for a, b in zip(ours, theirs, strict=True)):
        return None
    try:
        assert_same(ours, theirs, TOLERANCE)
    except AssertionError as error:
        summary = re.findall(r"Mismatched.*|Max absolute.*|\S+ location mismatch", str(error))
        return "; ".join(summary) or "the elements differ"
    return None


def results(case, module, variant):
    """Of every run. They are compared after the last, which must not overwrite the others."""
    level = 0 if variant.passes == 0 else 2
    model = tenon.compile(
        module,
        executor=variant.executor,
        opt_level=level,
        disable_passes=PASSES[variant.passes :],
        offload=random_backends(case.seed) if variant.offloads else [],
        threads=1,
        target=variant.target,
    )
    found = []
    for entry, samples in case.runs.items():
        for sample in samples:
            try:
                found.append(model[entry].run({k: from_json(v) for k, v in sample.items()}))
            except tenon.InputError:
                if not case.may_fail:
                    raise
                found.append(FAILED)
    OPEN_MODELS[variant.target] = model
    return found


def check(case, variants, announce=lambda variant: None):
    """The first finding, or None. `announce` is told of each variant before it is tried."""
    variant = REFERENCE
    try:
        module = ir.parse(case.text)
        if str(ir.parse(str(module))) != str(module):
            return Finding(variant, "text", "the printed program does not print alike")
        expected = results(case, module, variant)
        for variant in variants:
            announce(variant)
            if detail := difference(results(case, module, variant), expected):
                return Finding(variant, "difference", detail)
    except Exception as error:
        detail = f"{type(error).__name__}: {error}"
        kind = " ".join(re.findall(r"\b[A-Za-z]+\b", detail.splitlines()[0]))
        return Finding(variant, kind, " ".join(detail.split()))
    return None
