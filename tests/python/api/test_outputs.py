"""What `save` writes is what its name says, harms no source, and is all that a kill leaves."""

import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from support.models import dense_model, noise
from support.oracle import assert_same, reference
from support.terminal import TENON

import tenon

X = {"x": noise(2, 24)}
LIKE_NFS = """
#include <errno.h>
#include <linux/fcntl.h>
int openat(int folder, const char* path, int flags, ...);
int open(const char* path, int flags, unsigned mode) {
  if ((flags & O_TMPFILE) != O_TMPFILE) return openat(AT_FDCWD, path, flags, mode);
  errno = EOPNOTSUPP;
  return -1;
}
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    onnx.save(dense_model(2), "m.onnx")


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(model, name, words):
    before = contents()
    with pytest.raises(tenon.Error, match=f"cannot write .*{words}"):
        model.save(name)
    assert contents() == before


@pytest.mark.parametrize("target", ["host", "c"])
def test_a_name_that_says_something_else(target):
    model = tenon.compile(dense_model(2), target=target)
    for name in ("m.onnx", "M.ONNX", "m.dll", "m.wasm", "m.dylib", "m.json", "m.o", "m.so.json"):
        assert_refused(model, name, "suffix")
    assert_refused(model, "M.SO" if target == "c" else "M.C", "target c")
    assert_refused(model, "m\0.so", "not the name of a file")


@pytest.mark.parametrize(
    ("name", "start"),
    [("M.SO", b"\x7fELF"), ("libm.so.1.2", b"\x7fELF"), ("m", b"\x7fELF"), ("M.A", b"!<arch>")],
)
def test_a_suffix_in_any_case(name, start):
    tenon.compile("m.onnx").save(name)
    assert Path(name).read_bytes().startswith(start)


def test_a_source_under_any_name(monkeypatch):
    onnx.save(dense_model(2), "source", save_as_external_data=True, location="w.so")
    Path("to_source.so").symlink_to("source")
    Path("to_weights.a").symlink_to("w.so")
    Path("to_other.so").symlink_to("m.onnx")
    Path("inner").mkdir()
    model = tenon.compile("source")
    for name in ("source", "w.so", "to_source.so", "to_weights.a", "inner/../w.so"):
        assert_refused(model, name, "compiled from that file")
    assert_refused(model, "to_other.so", "link to .*m.onnx")
    monkeypatch.chdir("inner")
    assert_refused(model, "../w.so", "compiled from that file")


def test_the_weights_of_a_text():
    Path("w.so").write_bytes(bytes(8))
    text = 'tenon 1 weight w: float32[2] = "w.so" at 0\nexport def main() { w }'
    Path("M.TENON").write_text(text)
    assert_refused(tenon.compile("M.TENON")["main"], "w.so", "compiled from that file")
    assert_refused(tenon.ir.load("M.TENON"), "m.onnx", "suffix .tenon")


@pytest.mark.parametrize("text", ["/* Calls the model compiled by Tenon. */\n", "\nint f(void);\n"])
def test_a_users_header_however_it_starts(text):
    Path("own.h").write_text(text)
    Path("linked.h").symlink_to("own.h")
    model = tenon.compile("m.onnx")
    for name in ("own.so", "linked.a"):
        assert_refused(model, name, "Tenon did not write")


def test_a_link_to_a_library_is_followed():
    Path("libm.so").symlink_to("libm.so.1")
    for _ in range(2):
        tenon.compile("m.onnx").save("libm.so")
    assert Path("libm.so").is_symlink()
    assert_same(tenon.load("libm.so.1").run(X), reference(dense_model(2), X))


@pytest.mark.parametrize(
    ("line", "module", "name"),
    [
        ("compile m.onnx -o m.so", "tenon._runtime.artefact", "pieces_of"),
        ("run m.onnx -o out.npy", "numpy.lib.format", "write_array"),
        ("run m.onnx --target c", "subprocess", "run"),
        ("run m.onnx --runner exec:", "tenon._runtime.link", "Link._start"),
        ("profile m.onnx --seconds 0 --tensors t.npz", "tenon._tools.exposed", "upstream"),
    ],
)
def test_a_kill_of_the_whole_group_leaves_nothing(line, module, name):
    Path("m.so").write_text("earlier")
    before = contents()
    killed = f"import os, {module}\n{module}.{name} = lambda *_, **__: os.killpg(0, 9)\n"
    command = [sys.executable, "-c", killed + TENON, *line.split()]
    # The shell that removes a folder holds the pipes until it has.
    done = subprocess.run(command, capture_output=True, start_new_session=True)
    assert done.returncode == -signal.SIGKILL, done.stderr
    assert contents() == before


def test_a_file_system_with_no_unnamed_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nfs")
    (folder / "nfs.c").write_text(LIKE_NFS)
    subprocess.run(["gcc", "-shared", "-fPIC", "nfs.c", "-o", "nfs.so"], cwd=folder, check=True)
    script = """
import glob, os, tenon
model = tenon.compile("m.onnx")
model.save("m.so")
def kill(_):
    print(len(glob.glob(".tenon-*")), flush=True)
    os.kill(os.getpid(), 9)
tenon._runtime.artefact.pieces_of = kill
model.save("m.so")
"""
    environment = os.environ | {"LD_PRELOAD": str(folder / "nfs.so")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert (done.returncode, done.stdout) == (-signal.SIGKILL, b"2\n")
    assert sorted(map(str, contents())) == ["m.h", "m.onnx", "m.so"]
    assert_same(tenon.load("m.so").run(X), reference(dense_model(2), X))


def test_compiling_needs_no_temporary_folder():
    script = "import tenon; model = tenon.compile('m.onnx'); model.save('m.so'); model.save('m.a')"
    subprocess.run([sys.executable, "-c", script], env={"TMPDIR": "missing"}, check=True)
    assert sorted(map(str, contents())) == ["m.a", "m.h", "m.onnx", "m.so"]


def test_a_python_built_for_an_old_c_library(monkeypatch):
    """conda's lacks these."""
    for name in ("memfd_create", "copy_file_range", "pidfd_open"):
        monkeypatch.delattr(os, name)
    for target in ("c", "host"):
        model = tenon.compile("m.onnx", target=target)
        assert_same(model.run(X), reference(dense_model(2), X))
    assert_same(pickle.loads(pickle.dumps(model)).run(X), reference(dense_model(2), X))
