"""A model stays as it was when its files are written over.

Each case runs in a process of its own, since a failure would be a SIGBUS.
"""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support.models import dense_model, noise
from support.oracle import reference

import tenon

# The weights take 4 MB, so the file is leased and not copied.
WIDTH = 1024
START = """
import gc, os, pickle, shutil, signal, subprocess, sys, threading, time
import numpy as np, tenon
x, expected = np.load("x.npy"), np.load("y.npy")

def check(model):
    np.testing.assert_allclose(model(x), expected, atol=1e-3)

def is_mapped(name="m.so"):
    return os.path.abspath(name) in open("/proc/self/maps").read()

def is_leased(name="m.so"):
    return f":{os.stat(name).st_ino} " in open("/proc/locks").read()

def in_child(work):
    if (child := os.fork()) == 0:
        try:
            work()
            os._exit(0)
        finally:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    return child

def join(child):
    assert os.waitpid(child, 0)[1] == 0
"""
WRITES = {
    "cp": "subprocess.run(['cp', 'other.so', 'm.so'], check=True)",
    "in this process": "shutil.copyfile('other.so', 'm.so')",
    "truncate": "os.truncate('m.so', 0)",
    "in place": "with open('m.so', 'r+b') as file: file.write(bytes(3 << 20))",
    "after touch": "os.utime('m.so', (1, 1)); os.truncate('m.so', 0)",
}


def save_case(folder, model, depth):
    x = noise(3, depth)
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", reference(model, {"x": x})[0])


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    model = dense_model(depth=WIDTH, columns=WIDTH)
    tenon.compile(model).save(folder / "m.so")
    tenon.compile(dense_model()).save(folder / "other.so")
    save_case(folder, model, WIDTH)
    return folder


@pytest.fixture
def run(originals, tmp_path):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)

    def run(code):
        # Under the 45 seconds for which a lease that nobody gives up holds a writer back.
        command = [sys.executable, "-W", "ignore", "-c", START + code]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=40)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_loaded_artefact(run, write):
    run(f"""
whole = open("m.so", "rb").read()
used, unused = tenon.load("m.so"), tenon.load("m.so")
check(used)
assert is_mapped()
{write}
assert not is_mapped()
for model in (used, unused, pickle.loads(pickle.dumps(used))):
    check(model)
used.save("again.so")
assert open("again.so", "rb").read() == whole
""")


def test_a_small_artefact(run, tmp_path):
    save_case(tmp_path, dense_model(), 24)
    run("model = tenon.load('other.so'); check(model); os.truncate('other.so', 0); check(model)")


def test_runs_that_are_under_way(run):
    run("""
shutil.copyfile("m.so", "good.so")
for _ in range(10):
    shutil.copyfile("good.so", "m.so")
    model, is_over = tenon.load("m.so"), threading.Event()
    def serve():
        while not is_over.is_set():
            check(model)
    threads = [threading.Thread(target=serve) for _ in range(2)]
    for thread in threads:
        thread.start()
    time.sleep(0.01)
    shutil.copyfile("other.so", "m.so")
    is_over.set()
    for thread in threads:
        thread.join()
    check(model)
""")


def test_forked_children_share_the_file_and_then_keep_their_own(run):
    run("""
model = tenon.load("m.so")
check(model)
(ready, say_ready), (written, say_written) = os.pipe(), os.pipe()
def wait_and_check():
    assert is_mapped()
    os.write(say_ready, b".")
    os.read(written, 1)
    check(model)
def with_grandchild():
    grandchild = in_child(wait_and_check)
    wait_and_check()
    join(grandchild)
child = in_child(with_grandchild)
for _ in range(2):
    os.read(ready, 1)
del model
gc.collect()
shutil.copyfile("other.so", "m.so")
os.write(say_written, b"..")
join(child)
""")


def test_a_child_that_ends_leaves_the_parents_lease(run):
    run("""
models = [tenon.load("m.so")]
check(models[0])
join(in_child(lambda: (models.clear(), gc.collect())))
os.truncate("m.so", 0)
check(models[0])
""")


def test_a_child_that_outlives_its_parent(run):
    said = run("""
model = tenon.load("m.so")
check(model)
parent = os.getpid()
def carry_on():
    while os.getppid() == parent:
        time.sleep(0.01)
    os.truncate("m.so", 0)
    check(model)
    print("right", flush=True)
in_child(carry_on)
os._exit(0)
""")
    assert said == "right\n"


def test_the_programs_signals_are_left_alone(run):
    run("""
seen = []
for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
    signal.signal(number, lambda number, _: seen.append(number))
model = tenon.load("m.so")
check(model)
os.kill(os.getpid(), signal.SIGIO)
os.truncate("m.so", 0)
check(model)
assert seen == [signal.SIGIO], seen
assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
""")


def test_a_dropped_model_leaves_no_lease_descriptor_or_thread(run):
    run("""
def held():
    return [len(os.listdir(f"/proc/self/{name}")) for name in ("fd", "task")]
before = held()
model = tenon.load("m.so", threads=1)
check(model)
assert is_leased()
del model
gc.collect()
assert not is_leased() and not is_mapped()
while held() != before:
    time.sleep(0.01)
""")


def test_a_file_that_is_open_for_writing_is_copied(run):
    run("""
with open("m.so", "r+b") as writer:
    model, shared = tenon.load("m.so"), tenon.load("m.so", assume_unchanged=True)
    check(shared)
    assert is_mapped()
    del shared
    gc.collect()
    check(model)
    writer.truncate(0)
check(model)
""")


@pytest.mark.skipif(os.geteuid() != 0, reason="it must change its user")
def test_another_users_file_is_copied(run):
    run("""
check(tenon.load("m.so"))
os.chmod(".", 0o755)
os.seteuid(65534)
model = tenon.load("m.so")
os.seteuid(0)
check(model)
assert not is_mapped()
os.truncate("m.so", 0)
check(model)
""")


def test_a_copy_that_cannot_be_made_is_an_error(run):
    said = run("""
import resource
model = tenon.load("m.so")
check(model)
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
os.truncate("m.so", 0)
try:
    model(x)
except tenon.Error as error:
    print(error)
""")
    assert "was written over" in said


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("width", [64, 3000], ids=["read", "mapped"])
def test_the_source_of_a_compiled_model(run, tmp_path, width, is_external):
    model = dense_model(depth=width, columns=width)
    save_case(tmp_path, model, width)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=is_external, location="w.bin")
    run(f"""
from tenon._driver.compilation import Compilation
models = [tenon.compile("m.onnx", executor=name) for name in ("interpreter", "aot")]
# As the tuner holds one.
unfinished = Compilation("m.onnx")
name = "w.bin" if {is_external} else "m.onnx"
with open(name, "r+b") as file:
    file.write(bytes(os.path.getsize(name)))
check(models[0])
os.truncate(name, 0)
for model in (*models, tenon.Model(unfinished.artefact(1))):
    check(model)
""")
