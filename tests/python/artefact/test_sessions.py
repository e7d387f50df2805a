"""Sessions through the C API, as `sessions.c` uses them."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.c_programs import session_outputs, stateful_models
from support.decoder import decoder
from support.oracle import assert_same
from support.targets import STRICT

import tenon

PROGRAM = Path(__file__).with_name("sessions.c")


@pytest.mark.parametrize(("executor", "suffix"), [("aot", "so"), ("vm", "a")])
def test_a_c_program_keeps_state(tmp_path, executor, suffix):
    models = stateful_models(executor=executor)
    for name, model in models.items():
        model.save(tmp_path / f"{name}.{suffix}")
    libraries = [f"./{name}.{suffix}" for name in models]
    subprocess.run(["gcc", *STRICT, "-I.", PROGRAM, *libraries, "-lm"], cwd=tmp_path, check=True)
    assert subprocess.check_output(["./a.out"], cwd=tmp_path) == b"passed\n"
    assert_same([np.fromfile(tmp_path / "outputs.bin", np.float32)], [session_outputs()])


@pytest.mark.parametrize("has_state", [False, True])
def test_only_a_model_with_state_has_the_code_for_sessions(tmp_path, has_state):
    source, state = decoder()
    tenon.compile(source, state=state if has_state else None).save(tmp_path / "m.a")
    assert (b"tenon_run_session" in (tmp_path / "m.a").read_bytes()) == has_state
    assert ("_session_run" in (tmp_path / "m.h").read_text()) == has_state
