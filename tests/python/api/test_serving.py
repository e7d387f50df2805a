"""A model in a long-lived process. Each test has its own, so that it can measure it."""

import subprocess
import sys

import pytest
from support.models import dense_model

import tenon
from tenon import _loader

START = """
import os, signal, sys, time, numpy, tenon
model = tenon.load(sys.argv[1], threads=3)
x = numpy.random.default_rng(0).random((300, 200), numpy.float32)
expected = model(x)
"""
MANY_CALLS = """
from concurrent.futures import ThreadPoolExecutor
def serve(first):
    sizes = numpy.random.default_rng(first).integers(0, 300, 1250)
    return sum(numpy.allclose(model(x[:n]), expected[:n], 1e-4, 1e-4) for n in sizes)
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
with ThreadPoolExecutor(8) as pool:
    sum(pool.map(serve, range(8)))
    before = resident()
    print(sum(pool.map(serve, range(8, 16))), resident() - before)
"""
FORK = """
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int((model(x) != expected).any()))
print(os.wait()[1], int((model(x) == expected).all()))
"""
FORK_WHILE_COMPILING = """
import threading
done = threading.Event()
def compile_again():
    while not done.is_set():
        tenon.compile(sys.argv[2])
tenon.compile(sys.argv[2])
thread = threading.Thread(target=compile_again)
thread.start()
for _ in range(20):
    if os.fork() == 0:
        signal.alarm(60)
        os._exit(int((tenon.compile(sys.argv[2])(x) != expected).any()))
    print(os.wait()[1])
done.set()
"""
DAEMONS = """
import threading
started = threading.Barrier(4)
def serve():
    started.wait()
    while True:
        model(x)
for _ in range(3):
    threading.Thread(target=serve, daemon=True).start()
started.wait()
print(int((model(x) == expected).all()))
"""
IDLE = """
import threading
def busy():
    others = set(os.listdir("/proc/self/task")) - {str(threading.get_native_id())}
    lines = [open(f"/proc/self/task/{x}/stat").read() for x in others]
    states = [line.rpartition(")")[2].split()[0] for line in lines]
    return len(states), states.count("R")
end = time.monotonic() + 30
while busy()[1] and time.monotonic() < end:
    time.sleep(0.05)
print(*busy())
"""
BESIDE_OTHERS = """
import onnxruntime, torch
session = onnxruntime.InferenceSession(sys.argv[2])
compiled = tenon.compile(sys.argv[2])
right = 0
for n in range(1, 300, 30):
    rows = torch.from_numpy(x[:n]) @ torch.eye(200)
    (theirs,) = session.run(None, {"x": rows.numpy()})
    right += all(numpy.allclose(ours(rows), theirs, 1e-4, 1e-4) for ours in (model, compiled))
print(right)
"""


@pytest.fixture(scope="module")
def numbers_from(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    files = [folder / "m.so", folder / "m.onnx"]
    files[1].write_bytes(dense_model(depth=200, columns=100).SerializeToString())
    tenon.compile(files[1]).save(files[0])

    def run(program):
        printed = subprocess.check_output([sys.executable, "-c", START + program, *files])
        return [*map(int, printed.split())]

    return run


def test_eight_threads_with_changing_shapes_are_right_and_memory_is_flat(numbers_from):
    right, growth = numbers_from(MANY_CALLS)
    assert right == 10_000
    assert growth < 2_000_000


def test_a_model_runs_on_both_sides_of_a_fork(numbers_from):
    assert numbers_from(FORK) == [0, 1]


def test_a_child_compiles_though_another_thread_was_compiling_at_the_fork(numbers_from):
    assert numbers_from(FORK_WHILE_COMPILING) == [0] * 20


def test_the_process_exits_while_daemon_threads_run_a_model(numbers_from):
    assert numbers_from(DAEMONS) == [1]


def test_idle_workers_sleep(numbers_from):
    workers, running = numbers_from(IDLE)
    assert workers >= min(3, _loader.usable_cpu_count()) - 1
    assert running == 0


def test_beside_pytorch_and_onnx_runtime(numbers_from):
    assert numbers_from(BESIDE_OTHERS) == [10]
