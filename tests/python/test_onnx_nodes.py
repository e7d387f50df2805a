"""ONNX's own node tests. Each is right, or is listed in known_refusals.txt and refused.

Set TENON_RECORD_REFUSALS=1 to rewrite the list's entries for the tests that are run. One in so many
is also compiled to C and for other systems: set TENON_NODE_STRIDE=1 for all.
"""

import contextlib
import os
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from support.systems import DLPACK_CODES, SYSTEMS, drive
from support.targets import strictly

import tenon
from tenon import backend

with warnings.catch_warnings(action="ignore"):
    TESTS = {test.name: test for test in load_model_tests(kind="node")}
REFUSALS = Path(__file__).with_name("known_refusals.txt")
RECORDING = os.environ.get("TENON_RECORD_REFUSALS") == "1"
# Their expected values come from NumPy's generator.
RANDOM = re.compile(r"test_bernoulli|test_training_dropout(?!_zero_ratio)")


@pytest.fixture(scope="module")
def refusals():
    names = set(REFUSALS.read_text().split())
    yield names
    if RECORDING:
        REFUSALS.write_text("".join(f"{name}\n" for name in sorted(names & TESTS.keys())))


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if value is None else np.asarray(value)


def share_of_range(test, values):
    """Allowed on top of ONNX's tolerances, which leave sums and 16-bit floats no room to round."""
    types = {value.dtype.name for value in values if isinstance(value, np.ndarray)}
    if test.name.startswith("test_cast"):
        return 0
    return 2**-6 if "bfloat16" in types else 2**-9 if "float16" in types else 2e-6


def assert_matches(found, expected, test, share):
    assert type(found) is type(expected)
    if isinstance(expected, list):
        assert len(found) == len(expected)
        for ours, theirs in zip(found, expected, strict=True):
            assert_matches(ours, theirs, test, share)
    elif expected is not None:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if not RANDOM.match(test.name):
            assert_elements_match(found, expected, test, share)


def assert_elements_match(found, expected, test, share):
    if "float" not in expected.dtype.name:
        assert found.tolist() == expected.tolist()
        return
    with np.errstate(invalid="ignore"):
        found, expected = found.astype(np.float64), expected.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=test.rtol, atol=test.atol + share * scale)


def run(test, **options):
    prepared = backend.prepare(test.model, **options)
    for inputs, expected in map(plain, test.data_sets):
        share = share_of_range(test, inputs + expected)
        assert_matches(list(prepared.run(inputs)), expected, test, share)


@pytest.mark.parametrize("name", TESTS)
def test_node(name, refusals):
    if RECORDING:
        refusals.discard(name)
    try:
        run(TESTS[name])
    except tenon.UnsupportedError:
        if not RECORDING and name not in refusals:
            raise
        refusals.add(name)
    else:
        assert name not in refusals, f"it is right now: take it out of {REFUSALS.name}"


def test_nodes_as_c(refusals):
    """Those whose sizes depend on their inputs are refused."""
    names = sorted(TESTS.keys() - refusals)[:: int(os.environ.get("TENON_NODE_STRIDE", 13))]
    right = 0
    for name in names:
        with strictly(), contextlib.suppress(tenon.UnsupportedError):
            print(name)
            run(TESTS[name], target="c")
            right += 1
    assert right > 0.75 * len(names)


@pytest.mark.parametrize(("name", "stride"), [("wasm", 19), ("windows", 61), ("android", 67)])
def test_nodes_on_another_system(name, stride, refusals):
    """Only those that take and give tensors of NumPy's own types are run."""
    system, right = SYSTEMS[name], 0
    names = sorted(TESTS.keys() - refusals)[:: int(os.environ.get("TENON_NODE_STRIDE", stride))]
    for test in map(TESTS.get, names):
        inputs, expected = plain(test.data_sets[0])
        values = inputs + expected
        ports = [*test.model.graph.input, *test.model.graph.output]
        are_tensors = all(port.type.HasField("tensor_type") for port in ports)
        if not (are_tensors and all(is_numpys_own(x.dtype) for x in values)):
            continue
        print(test.name)
        feed = {x.name: value for x, value in zip(test.model.graph.input, inputs, strict=True)}
        try:
            model = tenon.compile(test.model, name="model", **system.options)
        except tenon.UnsupportedError:
            constants = {name: x for name, x in feed.items() if x.dtype.kind == "i"}
            model = tenon.compile(test.model, name="model", constants=constants, **system.options)
        (found,) = drive(model, [feed], system)
        assert_matches(found, expected, test, share_of_range(test, values))
        right += 1
    assert right > 0.6 * len(names)


def is_numpys_own(dtype):
    return dtype.kind in DLPACK_CODES and dtype.type.__module__ == "numpy"


def test_every_known_refusal_is_a_test(refusals):
    assert RECORDING or not refusals - TESTS.keys()
