import gzip
import pickle
import random

import numpy as np
import onnx
import pytest
from support.cases import Case, each, fixed
from support.models import Net, dense_model, ints, noise
from support.oracle import assert_same, reference

import tenon

X, IMAGE = noise(2, 3), noise(1, 2, 4, 4)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 4000\n"


def small_model():
    net = Net()
    x = net.Conv(net.input("x", ["n", 1, 4, 4]), noise(2, 1, 2, 2), pads=[1, 0, 0, 1])
    x = net.Reshape(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), ints(0, -1))
    return net.model(net.Softmax(net.Gather(x, ints(1, 5), axis=1)))


def test_what_is_not_a_model_is_refused(tmp_path):
    (tmp_path / "empty.onnx").touch()
    (tmp_path / "text.onnx").write_text("Not a model.\n")
    for name in ("missing.onnx", "empty.onnx", "text.onnx", ""):
        with pytest.raises(tenon.ModelError) as caught:
            tenon.compile(tmp_path / name)
        assert str(tmp_path / name) in str(caught.value)
    with pytest.raises(tenon.ModelError, match="not a dict"):
        tenon.compile({})


@pytest.mark.parametrize(
    ("name", "contents", "words"),
    [
        *((f"m.{x}", LFS_POINTER, "git lfs pull") for x in ("onnx", "tenon", "tflite", "keras")),
        ("m.onnx", b"\n<!DOCTYPE html>\n<html>", "a web page"),
        ("m.onnx", gzip.compress(b"model", mtime=0), "gzip"),
        ("m.onnx", b"GGUF\3\0\0\0", "GGUF"),
        ("m.onnx", b'\n\0\0\0\0\0\0\0{"w":{}}', "safetensors"),
        ("m.onnx", pickle.dumps({"w": 1}), "a pickle"),
        ("m.onnx", b"\x89HDF\r\n\x1a\n", "HDF5"),
        ("m.onnx", b"\x1c\0\0\0TFL3", "the suffix .tflite"),
        ("m.txt", b"tenon 1\n", "the suffix .tenon"),
        ("m.tflite", b"PK\3\4" + bytes(30), "a zip archive"),
        ("m.so", b"\x7fELF" + bytes(60), "tenon.load"),
        ("m.tenon", b"tenon 1\n)", "line 2"),
    ],
)
def test_another_format_is_named(name, contents, words, tmp_path):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(tenon.ModelError, match=rf"{name}: .*{words}"):
        tenon.compile(tmp_path / name)


def test_a_model_may_start_like_another_format(tmp_path):
    model = dense_model()
    model.producer_name = "TFL3"
    onnx.save(model, path := tmp_path / "m.onnx")
    assert path.read_bytes()[4:8] == b"TFL3"
    x = {"x": noise(2, 24)}
    assert_same(tenon.compile(path).run(x), reference(model, x))


def test_a_file_cut_at_any_length_is_refused(tmp_path):
    whole, path = small_model().SerializeToString(), tmp_path / "m.onnx"
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises((tenon.ModelError, tenon.UnsupportedError)):
            tenon.compile(path)


def test_a_damaged_file_runs_or_is_refused(tmp_path):
    whole, path = small_model().SerializeToString(), tmp_path / "m.onnx"
    rng, outcomes = random.Random(0), set()
    for _ in range(200):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.choice([0, 1, 2, 127, 255, rng.randrange(256)])
        path.write_bytes(damaged)
        try:
            tenon.compile(path)(noise(2, 1, 4, 4))
            outcomes.add("ran")
        except (tenon.ModelError, tenon.UnsupportedError, tenon.InputError):
            outcomes.add("refused")
    assert outcomes == {"ran", "refused"}


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model/m.onnx"
    onnx.save(dense_model(), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    return path


def test_external_data_is_read(external):
    x = {"x": noise(2, 24)}
    assert_same(tenon.compile(external).run(x), reference(dense_model(), x))
    with pytest.raises(tenon.ModelError, match="from its path"):
        tenon.compile(onnx.load(external, load_external_data=False))


def test_short_or_missing_external_data_is_refused(external):
    data = external.with_name("w.bin")
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(tenon.ModelError, match="cut short"):
        tenon.compile(external)
    data.write_bytes(LFS_POINTER)
    with pytest.raises(tenon.ModelError, match=r"'w\.bin' is a Git LFS pointer"):
        tenon.compile(external)
    data.unlink()
    with pytest.raises(tenon.ModelError, match=r"w\.bin"):
        tenon.compile(external)


@pytest.mark.parametrize("absolute", [False, True])
def test_external_data_outside_the_folder_is_refused(external, tmp_path, absolute):
    moved = external.with_name("w.bin").rename(tmp_path / "w.bin")
    model = onnx.load(external, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = str(moved) if absolute else "../w.bin"
    external.write_bytes(model.SerializeToString())
    with pytest.raises(tenon.ModelError, match="outside"):
        tenon.compile(external)


def test_a_link_out_of_the_folder_is_refused(external, tmp_path):
    data = external.with_name("w.bin")
    # Its folder's name starts with that of the model's.
    (tmp_path / "model2").mkdir()
    data.symlink_to(data.rename(tmp_path / "model2/secret"))
    with pytest.raises(tenon.ModelError, match=r"'w\.bin'.*link to .*secret.*outside"):
        tenon.compile(external)


@pytest.mark.parametrize("linked", [["m.onnx", "w.bin"], ["m.onnx"]], ids=["hub", "model"])
def test_a_model_that_is_a_link_reads_data_beside_its_target(external, tmp_path, linked):
    snapshot = tmp_path / "snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    for number, name in enumerate(linked):
        external.with_name(name).rename(external.with_name(f"blob{number}"))
        (snapshot / name).symlink_to(f"../../../model/blob{number}")
    x = {"x": noise(2, 24)}
    assert_same(tenon.compile(snapshot / "m.onnx").run(x), reference(dense_model(), x))


def test_an_unsupported_input_after_a_supported_one_is_named():
    net = Net()
    y = net.Relu(net.input("x", [2]))
    net.input("waves", [2], np.complex64)
    with pytest.raises(tenon.UnsupportedError, match="input 'waves': tensors of complex64"):
        tenon.compile(net.model(y))


def test_every_unsupported_node_is_listed_at_once():
    net = Net()
    x = net.input("x", [2])
    chain = net.Twist(net.Relu(net.Bend(x, name="first"), name="innocent"), name="second")
    model = net.model(
        chain, net.Relu(x, flavour=1, name="third"), net.Relu(x, domain="other", name="fourth")
    )
    with pytest.raises(tenon.UnsupportedError) as caught:
        tenon.compile(model)
    for word in ("first", "Bend", "second", "Twist", "third", "flavour", "fourth"):
        assert word in str(caught.value)
    assert "innocent" not in str(caught.value)


@pytest.mark.parametrize("opset", [0, 99])
def test_an_opset_out_of_range_is_unsupported(opset):
    with pytest.raises(tenon.UnsupportedError, match=f"opset {opset}"):
        tenon.compile(Case("Relu", X, opset=opset).build()[0])


def test_a_cycle_is_refused():
    net = Net()
    with pytest.raises(tenon.ModelError, match=r"cycle|itself|own"):
        tenon.compile(net.model(net.Relu(net.Add(net.input("x", [2]), "v1_0"))))


@each(
    [
        Case("Add", X),
        Case("Add", X, noise(2)),
        Case("Add", X, ints(1)),
        Case("Relu", X, X),
        Case("MatMul", X, X),
        Case("MatMul", X, np.float32(1)),
        Case("Gemm", X, X.T, noise(3, 2, 2)),
        Case("PRelu", noise(3), X),
        Case("Softmax", X, axis=2),
        Case("Softmax", X, axis=1.0),
        Case("Reshape", X, fixed(4, -1)),
        Case("Reshape", X, fixed(-2, -3)),
        Case("Reshape", X, fixed(2**62, 2**62)),
        Case("Transpose", X, perm=[0, 0]),
        Case("Squeeze", X, fixed(0)),
        Case("Unsqueeze", X, fixed(0, 0)),
        Case("Concat", X, X.T, axis=0),
        Case("Split", X, fixed(-1, 3), outputs=2),
        Case("Slice", X, fixed(0), fixed(1), fixed(0), fixed(0)),
        Case("Tile", X, fixed(2)),
        Case("Tile", X, fixed(-1, 1)),
        Case("Expand", X, fixed(2**40, 2**40, 1, 1)),
        Case("Pad", X, fixed(-2, 0, -1, 0)),
        Case("Pad", noise(0, 2), fixed(1, 0, 1, 0), mode="edge"),
        Case("Range", fixed(0), fixed(1), fixed(0)),
        Case("Gather", X, fixed(2)),
        Case("ArgMax", noise(0, 2)),
        Case("Conv", IMAGE, noise(2, 3, 1, 1)),
        Case("Conv", IMAGE, noise(2, 2, 5, 5)),
        Case("Conv", IMAGE, noise(2, 2, 1, 1), group=0),
        Case("Conv", IMAGE, noise(2, 2, 1, 1), strides=[0, 0], auto_pad="SAME_UPPER"),
        Case("MaxPool", IMAGE, kernel_shape=[0, 1]),
        Case("MaxPool", IMAGE, kernel_shape=[3, 3], dilations=[2**63 - 1, 1]),
        Case("GroupNormalization", IMAGE, noise(2), noise(2), num_groups=3, opset=21),
    ]
)
def test_an_invalid_node_is_named(case):
    with pytest.raises(tenon.ModelError, match=f"'n0' .{case.op}"):
        tenon.compile(case.build()[0])


@pytest.mark.parametrize("domain", ["", "ai.onnx"])
def test_an_opset_that_is_listed_twice_must_agree(domain):
    model = dense_model()
    model.opset_import.append(onnx.helper.make_opsetid(domain, 20))
    inputs = {"x": noise(2, 24)}
    assert_same(tenon.compile(model).run(inputs), reference(dense_model(), inputs))
    model.opset_import[1].version = 11
    with pytest.raises(tenon.ModelError, match="listed twice, as 20 and as 11"):
        tenon.compile(model)


def test_a_function_with_two_definitions_is_refused():
    model = dense_model()
    for operator in ("Relu", "Neg"):
        body = [onnx.helper.make_node(operator, ["x"], ["y"])]
        model.functions.append(
            onnx.helper.make_function("local", "f", ["x"], ["y"], body, model.opset_import)
        )
    with pytest.raises(tenon.ModelError, match="'f' has two different definitions"):
        tenon.compile(model)
