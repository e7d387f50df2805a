"""What users have stored must open in every later Tenon. Never rewrite a file in `stored`: a new
format gets a new file, named for its version."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from support.models import noise
from support.oracle import assert_same

import tenon
from tenon._tuning.log import Log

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


def test_a_pickled_model_that_names_no_sources(tmp_path):
    """The oldest pickles have the stored one's attributes, but for `_sources`."""
    model = pickle.loads((STORED / "model-1.pickle").read_bytes())
    del vars(model)["_sources"]
    assert_is_the_stored_model(model)
    model.save(tmp_path / "m.so")
    assert_is_the_stored_model(tenon.load(tmp_path / "m.so"))


def test_an_entry_that_takes_a_data_type_can_be_pickled():
    add_up = pickle.loads(pickle.dumps(tenon.load(STORED / "artefact-1.so")["add_up"]))
    assert add_up(tenon.Data("Link", 1.5, tenon.Data("End"))) == 1.5


@pytest.mark.parametrize("runner", ["local", "exec:env"])
def test_an_artefact_with_state(runner):
    """Its cache `past` grows by `x`, `runs` counts, and it gives the sum of the cache's rows."""
    model = tenon.load(STORED / "artefact-1-state.so", runner=runner)
    session, rows = model.session({"past": noise(0, 2), "runs": np.int64(0)}), noise(70, 2)
    for count in range(1, len(rows) + 1):
        assert_same(session.run({"x": rows[count - 1 : count]}), [rows[:count].sum(0)])
    assert session._state.has_appended == (runner == "local")
    assert_same([*session.state.values()], [rows, np.array(len(rows))])


def test_the_header_of_an_artefact_declares_only_what_it_exports(tmp_path):
    tenon.load(STORED / "artefact-1-state.so").save(tmp_path / "m.so")
    assert set(re.findall(r"#define stateful_(\w+)", (tmp_path / "m.h").read_text())) == {
        *("create", "run", "release", "error", "pool", "destroy")
    }


def test_a_module_and_its_weights():
    assert_is_the_stored_model(tenon.compile(MODULE))


def test_a_tuning_log():
    """Its keys are those of Tenon 0.1, so it opens whole and every kernel takes its defaults."""
    path, target = STORED / "tuning-1.log", "x86-64-v2"
    log = Log(path)
    assert (len(log.trials), len(log.choices)) == (4, 8)
    assert log.choices["efa12713cec01dbe", target].parameters["rows"] == 6
    stale = r"0 of \d+ kernels matched.*tune again"
    with pytest.warns(UserWarning, match=stale):
        kernels = tenon.kernels(MODULE, target=target, tuning=path)
    with pytest.warns(UserWarning, match=stale):
        model = tenon.compile(MODULE, target=target, tuning=path)
    assert kernels == tenon.kernels(MODULE, target=target)
    assert_is_the_stored_model(model)
