"""The compile cache."""

import os
import resource
import subprocess

import numpy as np
import onnx
import pytest
from support.models import Net, dense_model, noise
from support.oracle import assert_same, reference
from support.processes import python_command, run_alone

import tenon
import tenon.onnxruntime as ort
from tenon._driver import api
from tenon._runtime import cache

FEED = {"x": noise(2, 24)}


@pytest.fixture
def compiles(monkeypatch, cache_folder):
    """Runs a model in a session, checks the result, and says whether that took the compiler."""

    def record(*positional, **named):
        count.append(1)
        return tenon.compile(*positional, **named)

    def run(model, path=None, **entries):
        count.clear()
        options = ort.SessionOptions()
        for name, value in entries.items():
            options.add_session_config_entry(f"tenon.{name}", value)
        session = ort.InferenceSession(path or model.SerializeToString(), options)
        assert_same(session.run(None, FEED), reference(model, FEED))
        return bool(count)

    count = []
    monkeypatch.setattr(api, "compile", record)
    cache._warn_once.cache_clear()
    return run


def test_the_key_covers_the_model_the_options_and_the_build(compiles, monkeypatch):
    assert [compiles(dense_model()) for _ in range(2)] == [True, False]
    assert compiles(dense_model(columns=8))
    assert compiles(dense_model(), opt_level="0")
    assert compiles(dense_model(), target="x86-64-v2")
    assert not compiles(dense_model(), opt_level="0")
    monkeypatch.setattr(cache, "_surroundings", lambda: "another build")
    assert compiles(dense_model())


def test_the_key_covers_external_data(compiles, tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(dense_model(), path, save_as_external_data=True, location="w.bin")
    assert [compiles(onnx.load(path), path) for _ in range(2)] == [True, False]
    before = (tmp_path / "w.bin").stat()
    (tmp_path / "w.bin").write_bytes(noise(24, 40, seed=9).tobytes())
    os.utime(tmp_path / "w.bin", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert compiles(onnx.load(path), path)


@pytest.mark.usefixtures("cache_folder")
def test_processes_compile_once_and_a_hit_loads_no_compiler(tmp_path):
    net = Net()
    onnx.save(
        net.model(net.Unsqueeze(net.input("x", ["n"]), net.input("axes", [1], np.int64))),
        tmp_path / "m.onnx",
    )
    code = """
import sys, tenon._driver.api as api
compile = api.compile
api.compile = lambda *a, **k: (compile(*a, **k), print("compiled"))[0]
session = tenon.onnxruntime.InferenceSession(sys.argv[1])
assert session.run(None, {"x": noise(3), "axes": ints(1)})[0].shape == (3, 1)
print("tenon._compiler" in sys.modules)
"""
    command = python_command(code, tmp_path / "m.onnx")
    children = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert "".join(child.communicate()[0] for child in children).count("compiled") == 1
    assert [child.returncode for child in children] == [0] * 3
    assert run_alone(code, tmp_path / "m.onnx") == "False\n"


def flip(path, place):
    contents = bytearray(path.read_bytes())
    contents[place(contents)] ^= 1
    path.write_bytes(contents)


DAMAGE = [
    lambda path: path.write_bytes(b""),
    lambda path: os.truncate(path, path.stat().st_size // 2),
    lambda path: flip(path, lambda contents: len(contents) // 3),
    lambda path: flip(path, lambda contents: contents.rfind(b'"x"') + 1),
    lambda path: flip(path, lambda contents: contents.find(noise(24, 40)[3, :4].tobytes())),
    lambda path: (path.unlink(), os.mkfifo(path)),
    lambda path: path.chmod(0o666),
]


@pytest.mark.parametrize("damage", DAMAGE)
def test_an_unsound_entry_is_replaced(compiles, damage):
    compiles(dense_model())
    for entry in cache.entries():
        damage(entry.path)
    assert [compiles(dense_model()) for _ in range(2)] == [True, False]


def test_a_link_is_neither_read_nor_written_through(compiles, tmp_path):
    compiles(dense_model())
    (tmp_path / "mine").write_text("mine")
    for entry in cache.entries():
        entry.path.unlink()
        entry.path.symlink_to(tmp_path / "mine")
    assert compiles(dense_model())
    assert (tmp_path / "mine").read_text() == "mine"


def test_it_is_private(compiles, cache_folder, caplog):
    compiles(dense_model())
    assert {path.stat().st_mode & 0o077 for path in (cache_folder, *cache_folder.iterdir())} == {0}
    cache_folder.chmod(0o777)
    assert compiles(dense_model())
    assert "others can write to it" in caplog.text


def test_a_folder_that_cannot_be_made(compiles, monkeypatch, caplog):
    monkeypatch.setenv("TENON_CACHE", "/proc/none/cache")
    assert [compiles(dense_model()) for _ in range(2)] == [True, True]
    assert caplog.text.count("is not used") == 1


def test_a_full_disk(cache_folder, caplog):
    model, key = tenon.compile(dense_model()), cache.key_of("full")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        found = api.compile_cached(key, None, lambda: model)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_same(found.run(FEED), model.run(FEED))
    assert [path.name for path in cache_folder.iterdir()] == ["lock"]
    assert "nothing is stored" in caplog.text


def test_the_least_recently_used_entry_goes(compiles, monkeypatch):
    first, second, third = (dense_model(columns=n) for n in (40, 41, 42))
    compiles(first)
    monkeypatch.setenv("TENON_CACHE_GB", f"{2.6e-9 * sum(x.size for x in cache.entries()):.9f}")
    assert [*map(compiles, (second, first, third, first, second))] == [
        True,
        False,
        True,
        False,
        True,
    ]
    assert sum(entry.size for entry in cache.entries()) <= cache.most_bytes()
    monkeypatch.setenv("TENON_CACHE_GB", "lots")
    with pytest.raises(tenon.Error, match="must be a number of gigabytes"):
        compiles(first)


def test_the_command_shows_and_clears_only_entries(compiles, cache_folder, command):
    assert "0 compiled" in command("cache").out
    compiles(dense_model())
    session = ort.InferenceSession(dense_model().SerializeToString())
    (cache_folder / "mine.so").touch()
    assert "1 compiled" in command("cache").out
    assert "removed 1" in command("cache --clear").out
    assert {path.name for path in cache_folder.iterdir()} == {"lock", "mine.so"}
    assert_same(session.run(None, FEED), reference(dense_model(), FEED))
