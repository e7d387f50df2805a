"""Compares a model with a reference, and looks for the cause of a difference."""

import dataclasses
from collections.abc import Mapping
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path

from tenon import _compare as compare
from tenon._cli import rival
from tenon._cli.flags import ExecutorName, ModelFlags
from tenon._errors import Error, InternalError, concerning
from tenon._files import temporary_folder
from tenon._model import Model
from tenon._model_files import is_onnx
from tenon._values import Value


class Reference(StrEnum):
    onnxruntime = "onnxruntime"
    interpreter = "interpreter"


@dataclasses.dataclass(frozen=True)
class Check:
    flags: ModelFlags
    inputs: Mapping[str, Value]
    against: Reference
    tolerance: float | None
    threads: int

    def run(self, model: Model) -> bool:
        """Prints the findings, and returns whether Tenon is right.

        Rounding that the flags ask for is reported, but is no fault.
        """
        found = self._results(model)
        options = {"--weights": self.flags.weights, "--precision": self.flags.precision}
        rounding = " ".join(f"{flag} {value}" for flag, value in options.items() if value)
        if not rounding:
            return self._agrees(found)
        plain = dataclasses.replace(self.flags, weights=None, precision=None)
        unrounded = self._results(plain.compile(self.threads))
        print(f"With {rounding}, against the same model without:")
        for name, value in found.items():
            print(f"  {name!r} {compare.fault(value, unrounded[name], 0) or 'is unchanged'}")
        print(f"Without {rounding}:", flush=True)
        if not dataclasses.replace(self, flags=plain)._agrees(unrounded):
            return False
        if self.flags.weights and self.against == Reference.interpreter:
            return self._agrees_on_rounded_weights()
        return True

    def _agrees_on_rounded_weights(self) -> bool:
        """The interpreter keeps the level, since rewrites change the weights that are rounded."""
        compiled = dataclasses.replace(self.flags, precision=None, offload=None)
        interpreted = dataclasses.replace(compiled, executor=ExecutorName.interpreter)
        print(f"With --weights {self.flags.weights} on both sides:", flush=True)
        found, expected = (self._results(x.compile(self.threads)) for x in (compiled, interpreted))
        return not self._report(found, expected)

    def _report(self, found: Mapping[str, Value], expected: Mapping[str, Value]) -> set[str]:
        """Prints the verdict, and returns the outputs that differ."""
        faults = self._faults(found, expected)
        if not faults:
            share = compare.largest_difference(list(found.values()), list(expected.values()))
            print(f"The outputs agree with {self.against}, to {share:.1e} of their range.")
            return set()
        print(f"The outputs do not agree with {self.against}:")
        for name, fault in faults.items():
            print(f"  {name!r} {fault}", flush=True)
        return set(faults)

    def _agrees(self, found: Mapping[str, Value]) -> bool:
        """With the reference. If not, it looks for the cause."""
        expected = self._expected(self.flags.path)
        if not (differing := self._report(found, expected)):
            return True
        if not is_onnx(self.flags.path):
            self._name_passes(expected)
            return False
        if find_spec("onnx") is None:
            raise Error("finding the node that differs needs the onnx package: pip install onnx")
        if not self._name_first_node(differing):
            self._name_passes(expected)
        return False

    def _results(self, model: Model) -> dict[str, Value]:
        """A value of a data type is compared as the sequence of tensors that carry it."""
        return {
            slot.info.name: layout.encode(value) if (layout := slot.ports[-1].layout) else value
            for slot, value in zip(model._outputs, model.run(self.inputs), strict=True)
        }

    def _expected(self, path: Path) -> dict[str, Value]:
        if self.against == Reference.onnxruntime:
            inputs = {**self.inputs, **self.flags.constants}
            return rival.onnxruntime_reference(path, inputs, self.threads)
        plain = dataclasses.replace(
            self.flags, path=path, opt_level=0, offload=None, executor=ExecutorName.interpreter
        )
        return self._results(plain.compile(self.threads))

    def _faults(self, found: Mapping[str, Value], expected: Mapping[str, Value]) -> dict[str, str]:
        return {
            name: fault
            for name, value in found.items()
            if (fault := compare.fault(value, expected[name], self.tolerance))
        }

    def _name_first_node(self, outputs: set[str]) -> bool:
        from tenon._cli.exposed import ExposedModel

        try:
            with temporary_folder() as folder:
                exposed = ExposedModel(self.flags.path, outputs, folder)
                model = dataclasses.replace(self.flags, path=exposed.path).compile(self.threads)
                faults = self._faults(self._results(model), self._expected(exposed.path))
        except InternalError:
            raise
        except Error as error:
            print(f"The values inside the model cannot be compared: {error}")
            return False
        if not outputs & faults.keys():
            print(
                "The difference vanishes when every value is made an output, which keeps nodes "
                "from being fused or rewritten."
            )
            return False
        if (first := exposed.first_to_differ(faults.keys())) is None:
            print("No node makes the outputs that differ.")
            return False
        node, output = first
        print(f"The first node that differs is {node}: its output {output!r} {faults[output]}.")
        return True

    def _name_passes(self, expected: Mapping[str, Value]) -> None:
        from tenon import _compiler

        disabled = self.flags.disable_passes or []
        cured = False
        for name in _compiler.optional_passes():
            if name in disabled:
                continue
            flags = dataclasses.replace(self.flags, disable_passes=[*disabled, name])
            with concerning(f"with --disable-pass {name}"):
                found = self._results(flags.compile(self.threads))
            if not self._faults(found, expected):
                print(f"The outputs agree with --disable-pass {name}.", flush=True)
                cured = True
        if not cured:
            print("No one --disable-pass makes the outputs agree.")
