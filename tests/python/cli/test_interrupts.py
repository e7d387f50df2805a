"""Ctrl-C, while native code runs."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.models import cnn_model
from support.terminal import TENON, on_terminal

ENDLESS = """
<ir_version: 9, opset_import: ["": 18]>
endless(int64 turns, float[4] x) => (float[4] y) {
  y = Loop(turns, , x) <body = turn(int64 i, bool go, float[4] a) => (bool on, float[4] b) {
    on = Identity(go)
    b = Cos(a)
  }>
}
"""
SAYS_WHEN_IT_RUNS = """
from tenon._artefact import Artefact
call = Artefact._call
def say(self, *arguments):
    self.load()
    print("running", flush=True)
    return call(self, *arguments)
Artefact._call = say
"""
# In the middle of writing, a signal arrives during a native call that would take hours.
STUCK = """
import hashlib, os, signal, threading, tenon._artefact
def stuck(file, _):
    file.write(b"half")
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
tenon._artefact.append_file = stuck
"""


@pytest.fixture(autouse=True)
def _in_the_foreground():
    """A child inherits an ignored signal, but not a handler."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_an_endless_loop_is_ended(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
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


def test_no_draft_is_left_and_the_cursor_returns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(cnn_model(), "cnn.onnx")
    Path("m.so").write_text("earlier")
    before = {*Path().iterdir()}
    status, shown, _ = on_terminal("compile cnn.onnx -o m.so", "stderr", program=STUCK + TENON)
    assert status == 130
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")
    assert {*Path().iterdir()} == before
    assert Path("m.so").read_text() == "earlier"
