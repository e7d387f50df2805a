import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from support.models import dense_model, noise
from support.oracle import assert_same, reference

ROOT = Path(__file__).parents[2]


def test_a_wheel_of_the_tracked_files_works_outside_the_checkout(tmp_path):
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listed, cwd=ROOT, text=True).split("\0")[:-1]:
        (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "source" / name)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    # With the development build's folder name and flags, the compiler's cache serves this one too.
    settings = ["-Cbuild-dir=build", "-Ccmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON"]
    build = [*pip, "wheel", "--no-deps", "--no-build-isolation", *settings, "./source"]
    subprocess.run(build, cwd=tmp_path, check=True)
    (wheel,) = tmp_path.glob("tenon_compiler-*-cp311-abi3-*.whl")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    subprocess.run([*pip, "--python", tmp_path / "env/bin/python", "install", wheel], check=True)
    shutil.rmtree(tmp_path / "source")

    model, inputs = dense_model(), {"x": noise(5, 24)}
    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **inputs)
    for command in ("compile m.onnx -o m.so", "run m.so --inputs in.npz -o out.npz"):
        subprocess.run(["env/bin/tenon", *command.split()], cwd=tmp_path, env={}, check=True)
    with np.load(tmp_path / "out.npz") as outputs:
        assert_same(list(outputs.values()), reference(model, inputs))
    assert "m_run(" in (tmp_path / "m.h").read_text()
