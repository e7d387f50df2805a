import io

import onnx
import pytest
from rich.console import Console
from support.models import cnn_model
from support.terminal import on_terminal

from tenon._core.progress import _Bar

ERASE_LINE = "\x1b[2K"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(cnn_model(), "cnn.onnx")


@pytest.mark.parametrize("line", ["compile cnn.onnx -o m.so", "show cnn.onnx --stage asm"])
def test_the_bar_is_shown_on_a_terminal_and_then_erased(line):
    status, shown, printed = on_terminal(line, "stderr")
    assert status == 0
    assert "Compiling" in shown
    assert "Compiling" not in printed
    assert shown.endswith(ERASE_LINE)


def test_the_bar_follows_the_compiler():
    assert "write 100%" in on_terminal("compile cnn.onnx -o m.so", "stderr")[1]


def test_the_bar_never_goes_to_a_log(command, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert command("compile cnn.onnx -o m.so").err == ""


def test_a_step_may_have_no_parts():
    bar, screen = _Bar(), io.StringIO()
    bar.report("write", 0, 0)
    Console(file=screen).print(bar)
    assert "write" in screen.getvalue()


def test_an_error_is_left_on_the_screen():
    status, shown, _ = on_terminal("compile cnn.onnx -o m.so --target z80", "stderr")
    assert status == 1
    assert "z80" in shown.rpartition(ERASE_LINE)[2]
