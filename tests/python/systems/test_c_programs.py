"""The programs that test the C API on this Linux pass on the other systems."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.c_programs import SCENARIOS, pick_and_twice, session_outputs, stateful_models
from support.language_models import logits_of, save_gguf, small_model, some_tokens
from support.models import cnn_model, noise
from support.oracle import assert_same, reference
from support.systems import C_SYSTEMS, under_glibc
from support.targets import on_runner

import tenon

HERE = Path(__file__).parent
PROGRAMS = HERE.parent / "artefact"
WINDOWS = C_SYSTEMS["windows"]
on_each = pytest.mark.parametrize("system", C_SYSTEMS.values(), ids=C_SYSTEMS)


def build(system, folder, source, models, suffix=None):
    """`suffix` is that of the files to link, if they are not the shared libraries."""
    for name, model in models.items():
        model.save(folder / f"{name}{'.a' if suffix == '.a' else system.suffix}")
    system.build(folder, source, *(f"./{name}{suffix or system.suffix}" for name in models))


def words_from(system, folder, *arguments):
    return system.start(folder, *arguments, check=True, text=True).stdout.split()


@pytest.mark.parametrize(
    ("name", "suffix"),
    [*((x, None) for x in C_SYSTEMS), ("windows", ".lib"), ("musl", ".a"), ("android", ".a")],
)
def test_the_c_interface(name, suffix, tmp_path):
    system = C_SYSTEMS[name]
    build(system, tmp_path, PROGRAMS / "use.c", pick_and_twice(**system.options), suffix)
    for scenario in SCENARIOS:
        assert words_from(system, tmp_path, scenario) == ["passed"], scenario


@on_each
def test_sessions(system, tmp_path):
    build(system, tmp_path, PROGRAMS / "sessions.c", stateful_models(**system.options))
    assert words_from(system, tmp_path) == ["passed"]
    assert_same([np.fromfile(tmp_path / "outputs.bin", np.float32)], [session_outputs()])


@on_each
def test_a_language_model(system, tmp_path):
    module, tokens = small_model("qwen3"), some_tokens(24)
    path = save_gguf(module, tmp_path / "m.gguf", kind="Q8_0")
    model = tenon.LanguageModel(path, name="chat", **system.options)
    build(system, tmp_path, HERE.parents[2] / "examples/continue.c", {"chat": model})
    chosen = [*map(int, words_from(system, tmp_path, *tokens))]
    logits = logits_of(module, tokens + chosen)[len(tokens) - 1 : -1]
    assert len(chosen) == 16
    assert (logits.max(axis=1) - logits[np.arange(16), chosen]).max() < 0.05 * np.ptp(logits)


def test_a_dll_is_loaded_and_unloaded_by_a_running_program(tmp_path):
    pick_and_twice(**WINDOWS.options)["twice"].save(tmp_path / "twice.dll")
    WINDOWS.build(tmp_path, HERE / "unload.c")
    assert words_from(WINDOWS, tmp_path) == ["passed", "passed"]


@pytest.mark.parametrize("library", ["glibc-2.17", "musl"])
def test_the_runner(library, tmp_path):
    launcher = ["/lib/ld-musl-x86_64.so.1"] if library == "musl" else under_glibc("2.17")
    runner = f"exec:{subprocess.list2cmdline(launcher)}"
    inputs = {"x": noise(2, 3, 20, 20)}
    found = on_runner(tenon.compile(cnn_model()), tmp_path, runner, threads=2).run(inputs)
    assert_same(found, reference(cnn_model(), inputs))
