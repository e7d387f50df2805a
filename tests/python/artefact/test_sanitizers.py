"""The runtime and its thread pool, built with sanitizers. Generated code has guard pages."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.c_programs import OBJECTS, SCENARIOS, pick_and_twice, stateful_models
from support.models import Net, cnn_model
from support.programs import compiled
from support.sanitized import ROOT, RUNTIME_FLAGS, runtime_objects, without_runtime

import tenon

HERE = Path(__file__).parent
# objects.c counts its bytes itself, since not every sandbox lets the leak checker run.
SETTINGS = {
    "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16",
    "TSAN_OPTIONS": "halt_on_error=1",
}


class Sanitized:
    def __init__(self, name, folder):
        # Generated functions lack the marks by which `function` checks their types.
        self.flags = [f"-fsanitize={name}", "-fno-sanitize=function", "-fno-sanitize-recover=all"]
        self.folder, self.runtime = folder, runtime_objects(folder, *self.flags)

    def link(self, source, *flags, **models):
        libraries = [without_runtime(x, name, self.folder) for name, x in models.items()]
        command = ["clang-22", *self.flags, *flags, "-I.", source, *self.runtime, *libraries, "-lm"]
        subprocess.run(command, cwd=self.folder, check=True)

    def run(self, *arguments):
        command = ["./a.out", *arguments]
        return subprocess.run(
            command, cwd=self.folder, env=SETTINGS, capture_output=True, text=True
        )

    def assert_passes(self, *arguments):
        done = self.run(*arguments)
        assert (done.returncode, done.stderr) == (0, "")
        assert "passed" in done.stdout.lower()


@pytest.fixture(scope="module", params=["address,undefined", "thread"])
def sanitized(request, tmp_path_factory):
    return Sanitized(request.param, tmp_path_factory.mktemp("sanitized"))


def test_the_c_interface(sanitized):
    sanitized.link(HERE / "use.c", **pick_and_twice())
    for scenario in SCENARIOS:
        sanitized.assert_passes(scenario)


@pytest.mark.parametrize("executor", ["vm", "aot"])
def test_threads_that_share_a_pool(sanitized, executor):
    sanitized.link(HERE / "serve.c", cnn=tenon.compile(cnn_model(), name="cnn", executor=executor))
    sanitized.assert_passes()
    assert "heap-use-after-free" in sanitized.run("misuse").stderr


@pytest.mark.parametrize("sanitized", ["address,undefined"], indirect=True)
@pytest.mark.parametrize("executor", ["vm", "aot"])
def test_objects_leak_nothing_and_need_little_stack(sanitized, executor):
    sanitized.link(HERE / "objects.c", m=compiled(OBJECTS, executor=executor, name="m"))
    sanitized.assert_passes()


@pytest.mark.parametrize("sanitized", ["address,undefined"], indirect=True)
def test_sessions_leak_nothing(sanitized):
    sanitized.link(HERE / "sessions.c", "-DCOUNTS_BYTES", **stateful_models())
    sanitized.assert_passes()


def test_a_kernel_is_stopped_midway(sanitized):
    net = Net()
    product = net.MatMul(net.input("x", ["rows", 512]), np.ones((512, 512), np.float32))
    sanitized.link(HERE / "stop.c", m=tenon.compile(net.model(product), name="m"))
    sanitized.assert_passes()


def test_the_thread_pool(sanitized):
    tests = ROOT / "tests/cpp"
    sources = [tests / "runtime/thread_pool_test.cpp", *sanitized.runtime]
    flags = [*RUNTIME_FLAGS, *sanitized.flags, f"-I{tests}", f"-I{ROOT / 'src'}"]
    command = ["clang++-22", *flags, *sources, "-lgtest_main", "-lgtest"]
    subprocess.run(command, cwd=sanitized.folder, check=True)
    sanitized.assert_passes()
