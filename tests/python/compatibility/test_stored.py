"""What users have stored must open in every later Tenon. Never rewrite a file in `stored`: a new
format gets a new file, named for its version."""

import logging
import pickle
from pathlib import Path

import numpy as np
import pytest
from support.models import noise
from support.oracle import assert_same

import tenon

STORED = Path(__file__).parent / "stored"
MODULE = STORED / "module-1.tenon"


def assert_is_the_stored_model(model):
    x = noise(13, 2)
    weights = np.float32([[1, 0.5, -0.5], [2, -1, 0.25]])
    assert_same([model(x)], [np.tanh(x @ weights + np.float32([0.125, 0, -1]))])
    chain = tenon.Data("Link", 1.5, tenon.Data("Link", 2.0, tenon.Data("End")))
    assert model["add_up"](chain) == 3.5


def test_an_artefact_with_checksums():
    for verify in (False, True):
        assert_is_the_stored_model(tenon.load(STORED / "artefact-1-sealed.so", verify=verify))


@pytest.mark.parametrize("runner", ["local", "exec:env"])
def test_an_artefact(runner):
    model = tenon.load(STORED / "artefact-1.so", runner=runner)
    assert [(x.name, x.shape) for x in model.inputs] == [("x", ("n", 2))]
    assert_is_the_stored_model(model)


def test_a_pickled_model():
    assert_is_the_stored_model(pickle.loads((STORED / "model-1.pickle").read_bytes()))


def test_a_module_and_its_weights():
    assert_is_the_stored_model(tenon.compile(MODULE))


def test_a_tuning_log(caplog):
    options = {"target": "x86-64-v2", "tuning": STORED / "tuning-1.log"}
    with caplog.at_level(logging.INFO, "tenon"):
        (product,) = (x for x in tenon.kernels(MODULE, **options) if x.template == "contraction")
    assert "and 1 of those are tuned" in caplog.text
    assert (product.parameters["rows"], product.parameters["unroll"]) == (6, 2)
    assert_is_the_stored_model(tenon.compile(MODULE, **options))
