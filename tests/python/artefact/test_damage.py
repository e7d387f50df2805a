"""The zeros that an unfinished download leaves are refused, and so is any other damage."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.models import dense_model, noise
from support.oracle import assert_same, reference

import tenon

MODEL = dense_model(depth=1024, columns=1024)
X = {"x": noise(2, 1024)}
STORED = Path(__file__).parents[1] / "compatibility/stored/artefact-1.so"
CREATE = """
#include <stdio.h>
#include "m.h"
int main(void) {
  TenonContext* context;
  const int status = m_create(NULL, &context);
  fputs(m_error(NULL), stdout);
  return status;
}
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    tenon.compile(MODEL, name="m").save(folder / "m.so")
    (folder / "main.c").write_text(CREATE)
    subprocess.run(["gcc", "main.c", "./m.so"], cwd=folder, check=True)
    return folder


@pytest.fixture
def path(original, tmp_path):
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    return tmp_path / "m.so"


def zero(path, start, count):
    whole = bytearray(path.read_bytes())
    start %= len(whole)
    whole[start : start + count] = bytes(count)
    path.write_bytes(whole)


@pytest.mark.parametrize(
    ("start", "count"),
    [(-1, 1), (-48, 48), (-4096, 4096), (-3_000_000, 3_000_000), (1_000_000, 300_000)],
)
def test_zeros_in_the_weights(path, start, count):
    zero(path, start, count)
    for runner in ("local", "exec:env"):
        with pytest.raises(tenon.Error, match=r"m\.so: .*damaged.*unfinished download"):
            tenon.load(path, runner=runner)
    done = subprocess.run(["./a.out"], cwd=path.parent, capture_output=True, text=True)
    assert done.returncode == 3
    assert "weights are damaged" in done.stdout


def test_a_page_of_zeros_before_the_weights_is_refused_or_harmless(original, path):
    whole, refused = path.read_bytes(), 0
    sections = subprocess.check_output(["readelf", "-SW", path], text=True)
    weights = re.search(r"\.tenon\.weights +\w+ +\w+ +(\w+)", sections)[1]
    for start in range(0, int(weights, 16), 4096):
        if not any(whole[start : start + 4096]):
            continue
        shutil.copyfile(original / "m.so", path)
        zero(path, start, 4096)
        try:
            model = tenon.load(path)
        except tenon.Error:
            refused += 1
        else:
            assert_same(model.run(X), reference(MODEL, X), tolerance=1e-4)
    assert refused > 3


def test_a_hole_between_the_samples(path):
    whole = path.read_bytes()
    for hole in range(1 << 20, (1 << 20) + 4 * 4096, 4096):
        with path.open("wb") as file:
            file.write(whole[:hole])
            file.seek(4096, os.SEEK_CUR)
            file.write(whole[hole + 4096 :])
        with pytest.raises(tenon.Error, match="weights are damaged"):
            tenon.load(path)


def test_a_full_check_finds_one_bit(path):
    assert_same(tenon.load(path, verify=True).run(X), reference(MODEL, X), tolerance=1e-4)
    whole = path.read_bytes()
    for place in range(len(whole) - 49, 200_000, -777_777):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(tenon.Error, match="weights are damaged"):
            tenon.load(path, verify=True)


def test_a_stripped_library_is_intact(path):
    subprocess.run(["strip", path], check=True)
    assert_same(tenon.load(path, verify=True).run(X), reference(MODEL, X), tolerance=1e-4)
    subprocess.run(["./a.out"], cwd=path.parent, check=True)


def test_an_artefact_with_no_checksums(path):
    with pytest.raises(tenon.Error, match="compile the model again"):
        tenon.load(STORED, verify=True)
    shutil.copyfile(STORED, path)
    zero(path, -20, 20)
    with pytest.raises(tenon.Error, match="end of the file is damaged"):
        tenon.load(path)
