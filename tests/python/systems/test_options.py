"""Choosing a platform, and the files that are written for it."""

import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from support.models import Net, dense_model, sparse_table_model

import tenon


@pytest.fixture(autouse=True)
def _model(tmp_path):
    onnx.save(dense_model(), tmp_path / "m.onnx")


def written(folder):
    return {path.name for path in folder.iterdir()} - {"m.onnx"}


@pytest.mark.parametrize(
    ("flags", "files"),
    [
        ("-o m.dll", "m.dll m.lib m.h"),
        ("-o m.dylib", "m.dylib m.h"),
        ("--platform android -o libm1.so", "libm1.so libm1.h"),
        ("-o m.wasm", "m.wasm m.mjs m.d.mts"),
        ("--target wasm+threads -o m.wasm", "m.wasm m.mjs m.d.mts"),
    ],
)
def test_the_files_of_each_platform(flags, files, command, tmp_path):
    for _ in range(2):
        command(f"compile m.onnx {flags}")
        assert written(tmp_path) == {*files.split()}


@pytest.mark.parametrize(("output", "own"), [("m.dll", "m.lib"), ("m.wasm", "m.mjs")])
def test_a_users_own_file_is_not_replaced(output, own, command, tmp_path):
    (tmp_path / own).write_text("mine")
    assert own in command(f"compile m.onnx -o {output}", 1).err
    assert (tmp_path / own).read_text() == "mine"
    assert written(tmp_path) == {own}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--target x86-64-v3 -o m.dylib", "macos takes targets for a CPU of aarch64"),
        ("--target aarch64 -o m.dll", "not aarch64"),
        ("--target vulkan -o m.dll", "not vulkan"),
        ("--offload dnnl -o m.dll", "Windows"),
        ("--platform windows -o m.wasm", "wasm"),
        ("--platform windows -o m.so", ".dll"),
        ("--platform android -o m.dll", "Android"),
        ("--platform android -o libm.so", "Android has a library of that name"),
        pytest.param(f"-o {'a' * 240}.dll", "too long", id="a long name"),
        ("--platform macos -o m.a", ".dylib"),
        ("--target wasm,x86-64-v2 -o m.wasm", "wasm"),
    ],
)
def test_what_does_not_go_together_is_refused(flags, words, command, tmp_path):
    error = command(f"compile m.onnx {flags}", 1).err
    assert words in error
    assert "internal" not in error
    assert not written(tmp_path)


def test_a_run_that_needs_over_32_bits_is_refused_when_it_is_compiled():
    net = Net()
    x = net.input("x", [40_000, 1])
    model = net.model(net.Add(x, net.Transpose(x)))
    with pytest.raises(tenon.Error, match="WebAssembly"):
        tenon.compile(model, target="wasm")


def test_weights_that_need_over_32_bits_are_refused_before_they_are_read(tmp_path):
    with pytest.raises(tenon.Error, match="WebAssembly"):
        tenon.compile(sparse_table_model(tmp_path, rows=1_100_000), target="wasm")


def test_host_stands_for_the_platforms_targets_in_a_list_too(tmp_path):
    model = tenon.compile(dense_model(), platform="macos", target="host,aarch64")
    model.save(tmp_path / "m.dylib")
    assert b"aarch64+dotprod+fp16,aarch64" in (tmp_path / "m.dylib").read_bytes()


def test_cmake_names_an_android_library_as_its_installer_needs(tmp_path):
    package = Path(__file__).parents[3] / "cmake/tenon-config.cmake"
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(app NONE)
        set(ANDROID 1)
        set(TENON_EXECUTABLE {Path(sys.executable).with_name("tenon")})
        include({package})
        tenon_add_model(dense m.onnx SHARED TARGET aarch64)""")
    for command in ("cmake -G Ninja -B build", "cmake --build build"):
        subprocess.run(command.split(), cwd=tmp_path, check=True)
    assert "dense_run" in (tmp_path / "build/dense.tenon/dense.h").read_text()
    with pytest.raises(tenon.Error, match="Android"):
        tenon.load(tmp_path / "build/dense.tenon/libdense.so")
