import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
from support.models import dense_model, noise
from support.oracle import assert_same, reference
from support.systems import conda_package, under_glibc

ROOT = Path(__file__).parents[2]


def test_a_wheel_of_the_tracked_files_works_outside_the_checkout(tmp_path):
    subprocess.run([ROOT / "scripts/wheel", tmp_path], check=True)
    (wheel,) = tmp_path.glob("tenon_compiler-*-cp311-abi3-manylinux_2_28_*.whl")
    assert wheel.stat().st_size < 60e6
    names = zipfile.ZipFile(wheel).namelist()
    assert {"tenon/py.typed", "tenon/_compiler.pyi", "tenon/_loader.pyi"} <= set(names)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    # Conda's Python needs only an old glibc, so it can be started under that of the wheel's tag.
    conda = conda_package("python=3.11.17", "libstdcxx=16.2.0")
    python, old_system = conda / "bin/python", under_glibc("2.28", conda / "lib")
    subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    subprocess.run([*pip, "--python", tmp_path / "env/bin/python", "install", wheel], check=True)
    modules = [*tmp_path.glob("env/lib/*/site-packages/tenon/*.so")]
    libraries = re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", *modules], text=True))
    outside = {Path(x).name.split(".")[0] for x in libraries if not x.startswith(str(tmp_path))}
    assert {"libc"} <= outside <= {"libc", "libm", "libdl", "libpthread", "librt", "libgcc_s"}

    model, inputs = dense_model(), {"x": noise(5, 24)}
    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **inputs)
    # There is no compiler or linker on the path.
    for command in ("compile m.onnx -o m.so", "run m.so --inputs in.npz -o out.npz"):
        words = [*old_system, "env/bin/python", "env/bin/tenon", *command.split()]
        subprocess.run(words, cwd=tmp_path, env={"PATH": "env/bin"}, check=True)
    with np.load(tmp_path / "out.npz") as outputs:
        assert_same(list(outputs.values()), reference(model, inputs))
    assert "m_run(" in (tmp_path / "m.h").read_text()
