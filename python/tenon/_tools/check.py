"""Compares a model with a reference, and looks for the cause of a difference."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from tenon._core.errors import Error, InternalError, error_context
from tenon._core.files import temporary_folder
from tenon._core.model_files import is_onnx
from tenon._runtime.model import Model
from tenon._runtime.values import Value
from tenon._tools import baseline, compare, comparison


class Reference(StrEnum):
    onnxruntime = "onnxruntime"
    interpreter = "interpreter"


@dataclasses.dataclass(frozen=True)
class Check:
    """A check of the model at `path`, which was compiled with `keywords`.

    `compile` builds the model again. It takes any keywords of `tenon.compile` that should differ,
    and `exposed`, the names of tensors to make outputs. `values` gives the name and origin of each
    tensor that some outputs need. `say` gets the findings, a line at a time.
    """

    path: Path
    keywords: Mapping[str, Any]
    compile: Callable[..., Model]
    values: Callable[[Sequence[str]], Mapping[str, str]]
    inputs: Mapping[str, Value]
    against: Reference
    tolerance: float | None
    threads: int
    say: Callable[[str], None]

    def run(self, model: Model, samples: Sequence[object]) -> bool:
        """Returns whether Tenon is right.

        Rounding that the keywords ask for is reported, on all of `samples`, but is no fault.
        """
        options = {f"--{name}": self.keywords.get(name) for name in ("weights", "precision")}
        rounding = " ".join(f"{flag} {value}" for flag, value in options.items() if value)
        if not rounding:
            if len(samples) > 1:
                self.say(f"Only the first of the {len(samples)} samples is checked.")
            return self._agrees(self._results(model))
        plain = self._with(**comparison.FLOAT_KEYWORDS)
        reference = plain.compile()
        unrounded = self._results(reference)
        self.say(f"With {rounding}, against the same model without.")
        self.say(str(comparison.compare(model, reference, samples)))
        self.say(f"Without {rounding}:")
        if not plain._agrees(unrounded):
            return False
        if options["--weights"] and self.against == Reference.interpreter:
            return self._agrees_on_rounded_weights()
        return True

    def _with(self, **changes: object) -> Self:
        keywords, compile = {**self.keywords, **changes}, partial(self.compile, **changes)
        return dataclasses.replace(self, keywords=keywords, compile=compile)

    def _agrees_on_rounded_weights(self) -> bool:
        """The interpreter runs at the same `opt_level`, since rewrites change the weights."""
        compiled = self._with(precision=None, calibration=None, offload=None)
        interpreted = compiled._with(executor="interpreter")
        self.say(f"With --weights {self.keywords['weights']} on both sides:")
        found, expected = (self._results(x.compile()) for x in (compiled, interpreted))
        return not self._report(found, expected)

    def _report(self, found: Mapping[str, Value], expected: Mapping[str, Value]) -> set[str]:
        """Reports the verdict, and returns the names of the outputs that differ."""
        faults = self._faults(found, expected)
        if not faults:
            share = compare.largest_difference(list(found.values()), list(expected.values()))
            self.say(f"The outputs agree with {self.against}, to {share:.1e} of their range.")
            return set()
        self.say(f"The outputs do not agree with {self.against}:")
        for name, fault in faults.items():
            self.say(f"  {name!r} {fault}")
        return set(faults)

    def _agrees(self, found: Mapping[str, Value]) -> bool:
        """Whether the outputs agree with the reference. If not, it looks for the cause."""
        expected = self._expected(self.path)
        if not (differing := self._report(found, expected)):
            return True
        if is_onnx(self.path) and find_spec("onnx") is None:
            raise Error("finding the node that differs needs the onnx package: pip install onnx")
        if not self._name_first_node(differing) or not is_onnx(self.path):
            self._name_passes(expected)
        return False

    def _results(self, model: Model) -> dict[str, Value]:
        """A value of a data type is compared as the sequence of tensors that carry it."""
        return {
            slot.info.name: layout.encode(value) if (layout := slot.ports[-1].layout) else value
            for slot, value in zip(model._outputs, model.run(self.inputs), strict=True)
        }

    def _expected(self, path: Path, exposed: Sequence[str] = ()) -> dict[str, Value]:
        if self.against == Reference.onnxruntime:
            inputs = {**self.inputs, **self.keywords.get("constants", {})}
            return baseline.onnxruntime_reference(path, inputs, self.threads)
        plain = self.compile(exposed=exposed, opt_level=0, offload=None, executor="interpreter")
        return self._results(plain)

    def _faults(self, found: Mapping[str, Value], expected: Mapping[str, Value]) -> dict[str, str]:
        return {
            name: fault
            for name, value in found.items()
            if name in expected and (fault := compare.fault(value, expected[name], self.tolerance))
        }

    def _name_first_node(self, outputs: set[str]) -> bool:
        onnx_model = None
        try:
            if is_onnx(self.path):
                from tenon._tools.exposed import ExposedModel

                onnx_model = ExposedModel(self.path, outputs)
            origins = self.values(sorted(outputs))
            found = self._results(self.compile(exposed=[*origins]))
            with temporary_folder() as folder:
                # ONNX Runtime can give only a file's outputs, so it needs a copy that has more.
                needs_copy = self.against == Reference.onnxruntime
                path = onnx_model.write(folder) if onnx_model and needs_copy else self.path
                faults = self._faults(found, self._expected(path, [*origins]))
        except InternalError:
            raise
        except Error as error:
            self.say(f"The values inside the model cannot be compared: {error}")
            return False
        if not outputs & faults.keys():
            self.say(
                "The difference vanishes when every value is made an output, which keeps nodes "
                "from being fused or rewritten."
            )
            return False
        in_order = ((origin, name) for name, origin in origins.items() if name in faults)
        first = onnx_model.first_to_differ(faults.keys()) if onnx_model else next(in_order, None)
        if first is None:
            self.say("No node makes the outputs that differ.")
            return False
        node, output = first
        self.say(f"The first node that differs is {node}: its output {output!r} {faults[output]}.")
        return True

    def _name_passes(self, expected: Mapping[str, Value]) -> None:
        from tenon import _compiler

        disabled = self.keywords.get("disable_passes", [])
        cured = False
        for name in _compiler.optional_passes():
            if name in disabled:
                continue
            with error_context(f"with --disable-pass {name}"):
                found = self._results(self.compile(disable_passes=[*disabled, name]))
            if not self._faults(found, expected):
                self.say(f"The outputs agree with --disable-pass {name}.")
                cured = True
        if not cured:
            self.say("No one --disable-pass makes the outputs agree.")
