"""Ctrl-C, between the compiler's steps and while native code runs."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.models import cnn_model
from support.signals import ENDLESS
from support.terminal import TENON, on_terminal

SHOW_CURSOR, HIDE_CURSOR = "\x1b[?25h", "\x1b[?25l"
SAYS_WHEN_IT_RUNS = """
from tenon._runtime.artefact import Artefact
call = Artefact.run
def say(self, *arguments):
    self.load()
    print("running", flush=True)
    return call(self, *arguments)
Artefact.run = say
"""
INTERRUPTED = """
import signal, threading
from tenon._core.progress import _Bar

def report(self, step, done, parts):
    if step == {step!r} and threading.current_thread() is threading.main_thread():
        signal.raise_signal(signal.SIGINT)

_Bar.report = report
"""
# A signal arrives during a native call that would take hours.
STUCK = """
import hashlib, os, signal, threading, {module}
def stuck(*_):
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
{module}.{name} = stuck
"""
SWALLOWED = """
import contextlib, signal, time, tenon._compiler
def swallow(*_):
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    time.sleep(60)
tenon._compiler.Compilation.build = swallow
"""


@pytest.fixture(autouse=True)
def _in_the_foreground():
    """A child inherits an ignored signal, but not a handler."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    """Temporary files go to the same folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    onnx.save(cnn_model(batch=1), "cnn.onnx")


@pytest.mark.parametrize("step", ["fuse", "generate-code", "write"])
def test_an_interrupt_restores_the_terminal_and_writes_nothing(step):
    program = INTERRUPTED.format(step=step) + TENON
    status, shown, _ = on_terminal("compile cnn.onnx -o m.so", "stderr", program=program)
    assert status == 130
    assert "Traceback" not in shown
    assert shown.rindex(SHOW_CURSOR) > shown.rindex(HIDE_CURSOR)
    assert [path.name for path in Path().iterdir()] == ["cnn.onnx"]


def test_an_interrupt_that_a_library_swallows_still_ends_the_command():
    line = ["compile", "cnn.onnx", "-o", "m.so"]
    assert subprocess.call([sys.executable, "-c", SWALLOWED + TENON, *line]) == 130
    assert not Path("m.so").exists()


def test_an_endless_loop_is_ended():
    onnx.save(onnx.parser.parse_model(ENDLESS), "endless.onnx")
    np.savez("in.npz", turns=np.int64(2**62), x=np.zeros(4, np.float32))
    line = ["run", "endless.onnx", "--inputs", "in.npz", "-o", "out.npz"]
    command = [sys.executable, "-c", SAYS_WHEN_IT_RUNS + TENON, *line]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            assert process.stdout.readline() == b"running\n"
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
        assert not process.stdout.read()
    assert not Path("out.npz").exists()


@pytest.mark.parametrize(
    ("line", "module", "name"),
    [
        ("compile cnn.onnx -o m.so", "tenon._compiler", "Built.save"),
        ("run cnn.onnx --target c", "tenon._executors.c_source", "run_c_compiler"),
        ("run cnn.onnx --runner exec:", "tenon._runtime.link", "Link._start"),
        ("profile cnn.onnx --seconds 0 --tensors t.npz", "tenon._tools.exposed", "external_data"),
        ("devices", "tenon._compiler", "Compilation.build"),
    ],
)
def test_a_forced_exit_leaves_no_file_and_the_cursor_returns(line, module, name):
    Path("m.so").write_text("earlier")
    before = {*Path().iterdir()}
    program = STUCK.format(module=module, name=name) + TENON
    status, shown, _ = on_terminal(line, "stderr", program=program)
    assert status == 130
    assert shown.rindex(SHOW_CURSOR) > shown.rfind(HIDE_CURSOR)
    assert {*Path().iterdir()} == before
    assert Path("m.so").read_text() == "earlier"
