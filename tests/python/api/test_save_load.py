import copy
import pickle
import subprocess
import sys

import onnx
import pytest
from support.models import cnn_model, dense_model, noise
from support.oracle import assert_same, reference
from support.terminal import TENON

import tenon

X = {"x": noise(5, 24)}


@pytest.fixture
def path(tmp_path):
    tenon.compile(dense_model()).save(tmp_path / "m.so")
    return tmp_path / "m.so"


def test_a_loaded_model_is_the_one_saved(path):
    compiled, loaded = tenon.compile(dense_model()), tenon.load(str(path))
    assert (loaded.inputs, loaded.outputs) == (compiled.inputs, compiled.outputs)
    assert_same(loaded.run(X), compiled.run(X), tolerance=0)
    before = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == before
    assert sorted(file.name for file in path.parent.iterdir()) == ["m.h", "m.so"]


def test_replacing_the_file_changes_only_later_loads(path):
    used, unused = tenon.load(path), tenon.load(path)
    used.run(X)
    tenon.compile(dense_model(columns=7)).save(path)
    assert_same(tenon.load(path).run(X), reference(dense_model(columns=7), X))
    assert_same(used.run(X) + unused.run(X), reference(dense_model(), X) * 2)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("runs_before", [0, 1])
def test_a_copy_outlives_its_original(path, duplicate, runs_before):
    original = tenon.load(path)
    for _ in range(runs_before):
        original.run(X)
    twin = duplicate(original)
    del original
    other = tenon.compile(dense_model(columns=7))
    assert_same(twin.run(X), reference(dense_model(), X))
    assert other.outputs != twin.outputs


def test_a_header_that_someone_else_wrote_is_kept(path):
    own = path.with_name("app.h")
    own.write_text("int serve(void);\n")
    with pytest.raises(tenon.Error, match=r"app\.h.*Tenon did not write"):
        tenon.load(path).save(own.with_suffix(".so"))
    assert own.read_text() == "int serve(void);\n"
    assert not own.with_suffix(".so").exists()


def test_paths_with_spaces_and_accents(tmp_path):
    folder = tmp_path / "mes modèles"
    folder.mkdir()
    source, library = folder / "réseau é.onnx", folder / "réseau é.so"
    onnx.save(dense_model(), source, save_as_external_data=True, location="à é", size_threshold=0)
    subprocess.run([sys.executable, "-c", TENON, "compile", source, "-o", library], check=True)
    assert_same(tenon.load(library).run(X), reference(dense_model(), X))


def test_a_cut_file_is_refused(path):
    whole = path.read_bytes()
    for length in [*range(0, len(whole), 97), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(tenon.Error, match=r"m\.so"):
            tenon.load(path)


def test_what_is_not_an_artefact_is_refused(path):
    for other in (path.with_suffix(".h"), path.parent, path.parent / "missing.so", sys.executable):
        with pytest.raises(tenon.Error) as caught:
            tenon.load(other)
        assert str(other) in str(caught.value)


@pytest.mark.parametrize(
    ("load", "name", "kind"),
    [(tenon.load, "m.so", tenon.Error), (tenon.ir.load, "m.tenon", tenon.ModelError)],
)
@pytest.mark.parametrize(
    ("contents", "words"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 9\n", "git lfs pull"),
        ("<!DOCTYPE html>\n<html>", "a web page"),
    ],
    ids=["pointer", "page"],
)
def test_a_bad_download_is_named(tmp_path, load, name, kind, contents, words):
    (tmp_path / name).write_text(contents)
    with pytest.raises(kind, match=f"{name}: .*{words}"):
        load(tmp_path / name)


@pytest.mark.parametrize("name", ["missing/m.so", "m.h", "folder"])
def test_a_place_that_cannot_be_written_is_refused(tmp_path, name):
    (tmp_path / "folder").mkdir()
    with pytest.raises(tenon.Error, match="cannot write"):
        tenon.compile(dense_model()).save(tmp_path / name)
    assert [file.name for file in tmp_path.iterdir()] == ["folder"]


def test_a_model_for_another_machine_saves_but_does_not_run(path):
    tenon.compile(dense_model(), target="aarch64").save(path)
    with pytest.raises(tenon.Error, match="compiled for aarch64"):
        tenon.load(path).run(X)


def test_loading_and_running_maps_no_compiler(path):
    script = """
import sys, numpy, tenon
tenon.load(sys.argv[1])(numpy.ones((1, 24), numpy.float32))
print(open("/proc/self/maps").read())
"""
    maps = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert "/_loader." in maps
    assert "/_compiler." not in maps
    assert "libLLVM" not in maps


def test_the_bytes_depend_on_the_model_alone(tmp_path):
    (tmp_path / "m.onnx").write_bytes(cnn_model().SerializeToString())
    script = "import tenon; tenon.compile('m.onnx').save('first.so')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    tenon.compile(dense_model())
    tenon.compile(tmp_path / "m.onnx", threads=1).save(tmp_path / "second.so")
    assert (tmp_path / "first.so").read_bytes() == (tmp_path / "second.so").read_bytes()
