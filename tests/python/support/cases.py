"""One operator on given arrays, checked in every way that it can be compiled."""

from dataclasses import dataclass

import numpy as np
import pytest

from support.models import Net, ints
from support.oracle import assert_same, compile_guarded, reference

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]


@dataclass
class Fixed:
    """An input that decides a shape, and so is always a weight."""

    array: np.ndarray


def fixed(*values):
    return Fixed(ints(*values))


def floats(*values):
    return np.array(values, np.float32)


class Case:
    """An input of "" is left out. ONNX Runtime is the oracle unless `expect` gives the result."""

    def __init__(self, op, *inputs, opset=20, outputs=1, expect=None, symbolic=True, **attributes):
        self.op, self.inputs, self.attributes = op, inputs, attributes
        self.opset, self.outputs, self.expect, self.symbolic = opset, outputs, expect, symbolic

    def build(self, run_time=None, symbolic=False):
        """The model and its inputs. Arrays from position `run_time` on are weights."""
        net, feed, operands = Net(self.opset), {}, []
        for position, x in enumerate(self.inputs):
            if isinstance(x, Fixed):
                operands.append(x.array)
            elif isinstance(x, str) or (run_time is not None and position >= run_time):
                operands.append(x)
            else:
                shape = [f"size{n}" if symbolic and n != 1 else n for n in x.shape]
                operands.append(net.input(f"x{position}", shape, x.dtype))
                feed[f"x{position}"] = np.asarray(x)
        results = net.node(self.op, *operands, outputs=self.outputs, **self.attributes)
        return net.model(*([results] if self.outputs == 1 else results)), feed

    def check(self):
        plain = self.build()
        expected = reference(*plain) if self.expect is None else [np.asarray(self.expect)]
        ways = {
            "unoptimised": (plain, {"opt_level": 0}),
            "optimised": (plain, {}),
            "interpreted": (plain, {"executor": "interpreter", "opt_level": 0}),
            "constant": (self.build(run_time=0), {}),
        }
        if len(plain[1]) > 1:
            ways["weights"] = (self.build(run_time=1), {})
        if self.symbolic and plain[1]:
            ways["symbolic"] = (self.build(symbolic=True), {})
        tolerance = 1e-12 if expected[0].dtype == np.float64 else 2e-5
        for way, ((model, feed), options) in ways.items():
            assert_same(compile_guarded(model, **options).run(feed), expected, tolerance, way)


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=[f"{case.op}-" for case in cases])
