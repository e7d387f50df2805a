"""Running under a command, and over SSH."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from support.models import Net, cnn_model, dense_model, embedding_model, ints, noise
from support.oracle import assert_same, reference
from support.programs import compiled, plain
from support.targets import ARM_RUNNER, on_runner
from support.terminal import TENON

import tenon
from tenon._driver.tuning_log import Log

ENDLESS = "def spin(n: int64) -> int64 { spin(n + 1) }\nexport def main() { spin(0) }"
INTERRUPTIBLE = f"import signal; signal.signal(2, signal.default_int_handler); {TENON}"


@pytest.fixture(params=["exec", "ssh"])
def place(request):
    """A runner, and the target to give it."""
    if request.param == "exec":
        return ARM_RUNNER, "aarch64"
    request.getfixturevalue("board")
    return "ssh://board", "host"


def test_one_runner_serves_every_size_and_thread(place, tmp_path):
    runner, target = place
    model = on_runner(tenon.compile(cnn_model(), target=target), tmp_path, runner, threads=2)
    samples = [{"x": noise(n, 3, 20, 20)} for n in (1, 3, 3, 0, 2)]
    with ThreadPoolExecutor(3) as pool:
        for inputs, found in zip(samples, pool.map(model.run, samples), strict=True):
            assert_same(found, tenon.compile(cnn_model()).run(inputs))


def test_a_bad_input_leaves_it_usable(place, tmp_path):
    model = on_runner(tenon.compile(embedding_model(), target=place[1]), tmp_path, place[0])
    inputs = {"ids": ints(1, 10)[None], "mask": noise(1, 2)}
    with pytest.raises(tenon.InputError, match=r"'lookup'.*out of range"):
        model.run(inputs)
    inputs["ids"][0, 1] = 9
    assert_same(model.run(inputs), reference(embedding_model(), inputs))


def test_entries_sessions_and_all_kinds_of_value(tmp_path):
    text = """
        export def grow(past: float32[n, 2], x: float32[1, 2]) -> (present: float32[?, 2],) {
          (concat((past, x)),)
        }
        export def same(a: bfloat16[2], b: bool, c: List[int8]) { (a, b, c) }"""
    source = compiled(text, target="aarch64", state={"past": "present"})
    model = on_runner(source, tmp_path, ARM_RUNNER)
    given = np.array([1, 2], ml_dtypes.bfloat16), np.array(True), [np.int8(-3)]
    assert plain(model["same"](*given)) == ([1, 2], True, [-3])
    session = model["grow"].session({"past": noise(0, 2)})
    for row in noise(5, 2):
        session.run({"x": row[None]})
    assert_same([session.state["past"]], [noise(5, 2)])


def tenon_command(folder, *words):
    command = [sys.executable, "-c", TENON, *words]
    return subprocess.run(command, cwd=folder, text=True, capture_output=True, timeout=200)


def test_the_commands_take_a_runner(place, tmp_path):
    onnx.save(dense_model(5), tmp_path / "m.onnx")

    def output_of(*words):
        done = tenon_command(tmp_path, *words, "m.onnx", "--runner", place[0], "--target", place[1])
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "float32[5,40]" in output_of("run")
    assert "outputs agree" in output_of("check")
    assert json.loads(output_of("bench", "--json", "--seconds", "0.1"))["tenon_ms"] > 0
    (kernel,) = json.loads(output_of("profile", "--json", "--seconds", "0.1"))["kernels"]
    assert kernel["operations"] >= 2 * 5 * 24 * 40
    assert "Trials: 2, of which 0" in output_of("tune", "-o", "log", "--trials", "2")
    assert {x.target == "aarch64" for x in Log(tmp_path / "log").trials} == {place[1] != "host"}


def test_a_time_leaves_out_the_way_there_and_back(tmp_path):
    onnx.save(dense_model(1), tmp_path / "m.onnx")
    slowly = "import os, time\nwhile x := os.read(0, 1 << 20): time.sleep(0.02); os.write(1, x)"
    (tmp_path / "slowly.py").write_text(slowly)
    runner = f"""exec:sh -c '"$0" | {sys.executable} slowly.py'"""
    done = tenon_command(tmp_path, "bench", "m.onnx", "--json", "--seconds=0", "--runner", runner)
    assert json.loads(done.stdout)["tenon_ms"] < 20


@pytest.mark.parametrize(
    ("runner", "message"),
    [
        ("there", "no runner 'there'"),
        ("ssh://", "no runner 'ssh://'"),
        ("exec:'", "cannot read the runner"),
        ("exec:no-such-emulator", "cannot start exec:no-such-emulator: No such file"),
        ("exec:false", "cannot start exec:false: it ended with status 1"),
        ("exec:qemu-aarch64", "cannot start exec:qemu-aarch64: .*Invalid ELF"),
    ],
)
def test_a_bad_runner_is_named(runner, message, tmp_path):
    with pytest.raises(tenon.Error, match=message):
        on_runner(tenon.compile(dense_model()), tmp_path, runner)(noise(1, 24))


def test_a_board_of_another_kind_or_with_no_way_in_is_named(board, tmp_path):
    model = on_runner(tenon.compile(dense_model(), target="aarch64"), tmp_path, "ssh://board")
    with pytest.raises(tenon.Error, match="compiled for aarch64, but this machine is x86_64"):
        model(noise(1, 24))
    (board.parent / "user.pub").write_text("")
    with pytest.raises(tenon.Error, match=r"cannot start ssh://board: .*Permission denied"):
        model(noise(1, 24))


def runners_in(folder):
    """The seconds of CPU that each process has used whose program came from there."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "exe").readlink().is_relative_to(folder):
                found.append(int((process / "stat").read_text().split()[13]) / 100)
    return found


def wait_for(condition):
    end = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("runner", "fate", "status"),
    [
        ("ssh://board", "interrupted", 130),
        ("ssh://board", "killed", -9),
        ("ssh://board", "cut off", 1),
        ("exec:", "interrupted", 130),
        ("exec:", "killed", -9),
    ],
)
def test_both_sides_end_in_the_middle_of_a_run(runner, fate, status, board, tmp_path):
    compiled(ENDLESS).save(tmp_path / "m.so")
    command = [sys.executable, "-c", INTERRUPTIBLE, "run", tmp_path / "m.so", "--runner", runner]
    environment = os.environ | {"TMPDIR": str(board)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: any(runners_in(board)))
            if fate == "cut off":
                os.kill(int((board.parent / "client.pid").read_text()), signal.SIGKILL)
            else:
                process.send_signal(signal.SIGINT if fate == "interrupted" else signal.SIGKILL)
            said = process.communicate(timeout=30)[1].strip()
        finally:
            process.kill()
    assert process.returncode == status
    assert said == ("tenon: lost the link to ssh://board: Killed" if fate == "cut off" else "")
    wait_for(lambda: not runners_in(board) and not [*board.iterdir()])


def test_tuning_stops_if_the_runner_cannot_be_reached(tmp_path):
    net = Net()
    source = net.model(net.Tanh(net.input("x", [99])))
    with pytest.raises(tenon.Error, match="cannot start"):
        tenon.tune(source, tmp_path / "log", runner="exec:false", threads=1)
    assert not Log(tmp_path / "log").trials
