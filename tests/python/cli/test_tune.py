import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from support.models import AWKWARD_NAME, Net, dense_model, noise
from support.terminal import TENON, on_terminal

from tenon._driver.tuning_log import Log


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = dense_model()
    model.graph.node[0].name = AWKWARD_NAME
    onnx.save(model, "m.onnx")


def test_a_log_is_made_drawn_and_applied(command):
    np.savez("in.npz", x=noise(5, 24))
    line = "tune m.onnx -o log --trials 3 --minutes 0.2 --sizes rows=9 --inputs in.npz"
    printed = command(f"{line} --chart c.svg")
    assert printed.out.startswith("Trials: 3, of which 0 failed.\n")
    assert not printed.err
    chart = ElementTree.parse("c.svg").getroot()
    assert {"m.onnx: latency in ms", "minutes of tuning"} <= set(chart.itertext())
    *_, curve = (x for x in chart if x.get("class") == "estimate")
    assert curve.get("d").count("V") >= 4
    for use in ("compile m.onnx -o m.so", "run m.onnx", "check m.onnx", "show m.onnx --stage host"):
        note = command(f"{use} --tuning log").err
        assert re.fullmatch(r"tenon: log: 1 of 1 kernels matched, and [01] .* tuned\n", note)
    assert "reads that file" in command("compile m.onnx -o log --tuning log", status=1).err


def test_a_table_is_shown_on_a_terminal():
    line = "tune m.onnx -o log --trials 2 --minutes 0.1 --sizes rows=9 --strategy random"
    status, shown, printed = on_terminal(line, "stderr", columns=100)
    assert status == 0
    assert all(
        x in shown for x in ("Tuning", "Trials", "contraction </text><b>&[red]", "confirmed")
    )
    assert "\x1b[2J" not in shown
    assert printed.startswith("Trials: 2")


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_it_resumes_after_being_stopped(stop, status, command):
    line = "tune m.onnx -o log --sizes rows=9 --strategy random"
    program = f"import signal; signal.signal(2, signal.default_int_handler); {TENON}"
    with subprocess.Popen(
        [sys.executable, "-c", program, *line.split()], stderr=subprocess.PIPE, process_group=0
    ) as process:
        while not Path("log").exists() or len(Log("log").trials) < 3:
            assert process.poll() is None
            time.sleep(0.05)
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
        # It ends only once the child has gone too.
        assert process.stderr.read().strip() == b""
    assert process.returncode == status

    def points():
        return {str(trial.parameters) for trial in Log("log").trials}

    before = points()
    command(f"{line} --trials 3 --minutes 0.2")
    assert len(points() - before) == 3


def test_parameters_are_shown_and_set(command):
    line = "show m.onnx --stage parameters --parameter n1:unroll="
    assert "\n  unroll = 2, of 1 2 4 8\n" in command(f"{line}2").out
    assert "unroll cannot be 3" in command(f"{line}3", status=1).err
    assert "NODE:NAME=N" in command(f"{line}x", status=2).err


def test_an_operator_is_defined_by_a_flag(command, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    net = Net()
    far = net.Far(net.input("x", [1, 2]), np.float32([[1, 1]]), power=1.0, domain="my")
    onnx.save(net.model(far), "far.onnx")
    np.savez("in.npz", x=np.float32([[4, -3]]))
    printed = command(
        "run far.onnx --inputs in.npz --operator my.Far=custom_operators:distances"
    ).out
    assert printed.endswith("[[7.]]\n")
    assert "cannot find" in command("run far.onnx --operator my.Far=no:such", status=1).err


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("-o m.onnx", 1, "reads that file"),
        ("-o log --chart log", 1, "two of the command's outputs"),
        ("-o no/log --sizes rows=1", 1, "No such file"),
        ("-o log --sizes rows", 2, "NAME=SIZE"),
        ("-o log --sizes rows=1 --minutes nan", 2, "minutes"),
    ],
)
def test_mistakes_are_named(flags, status, message, command):
    assert message in command(f"tune m.onnx {flags}", status).err
