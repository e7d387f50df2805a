"""Names, sizes and storage in `.tflite` files, and those that are refused or damaged."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pytest
from support.tflite_files import (
    SAME,
    TANH,
    File,
    Tensor,
    assert_agrees,
    given,
    options,
    result,
    sample,
    schema,
)

import tenon
from tenon._driver.compilation import Compilation
from tenon._frontends.tflite.subgraphs import RULES

X, Y = given(sample((2, 3)), name="x"), given(sample((3,)), name="y")


def names(values):
    return [value.name for value in values]


def difference():
    return File(("SUB", [X, Y], [result(name="z")]))


def network():
    """Its image has any size."""
    image = given(sample((1, 5, 6, 2), np.int8), 0.1, 3, shapeSignature=[-1, -1, -1, 2])
    weights = Tensor(sample((3, 3, 3, 2), np.int8), scale=[0.01, 0.02, 0.03])
    bias = Tensor(np.int32([1, 2, 3]), scale=[0.001, 0.002, 0.003])
    features = result(np.int8, 0.5, shape=[1, 3, 3, 3], shapeSignature=[-1, -1, -1, 3])
    shape, batch, flat = result(np.int32, shape=[4]), result(np.int32), result(np.int32, shape=[2])
    window = options("Conv2D", padding=SAME, strideH=2, strideW=2)
    file = File(
        ("CONV_2D", [image, weights, bias], [features], window),
        ("SHAPE", [features], [shape], options("Shape", outType=schema.TensorType.INT32)),
        (
            "STRIDED_SLICE",
            [shape, [0], [1], [1]],
            [batch],
            options("StridedSlice", shrinkAxisMask=1),
        ),
        ("PACK", [batch, -1], [flat], options("Pack", valuesCount=2)),
        ("RESHAPE", [features, flat], [result(np.int8, 0.5)]),
    )
    file.sign("serving_default", {"image": 0}, {"features": 0})
    return file


def test_the_manual_lists_every_operator():
    manual = (Path(__file__).parents[3] / "docs" / "tflite.md").read_text()
    table = manual.partition("## Operators")[2].split("\n\n")[1]
    custom = {f"custom operator {name!r}" for name in re.findall(r"`(\w+)`", table)}
    assert set(re.findall(r"\b[A-Z][A-Z_0-9]+\b", table)) | custom == set(RULES)


def test_names_are_the_tensors_without_a_signature(tmp_path):
    model = tenon.compile(difference().save(tmp_path))
    assert (names(model.inputs), names(model.outputs)) == (["x", "y"], ["z"])


def test_the_default_signature_gives_names_and_the_subgraph(tmp_path):
    file = File(("NEG", [X], [result()]))
    file.subgraph(("SUB", [X, Y], [result()]))
    file.sign("other", {"x": 0}, {"y": 0})
    file.sign("serving_default", {"a": 1, "b": 0}, {"a": 0, "again": 0}, subgraph=1)
    model = tenon.compile(file.save(tmp_path))
    assert (names(model.inputs), names(model.outputs)) == (["b", "a"], ["a_0", "again"])
    np.testing.assert_array_equal(model(a=Y.data, b=X.data), [X.data - Y.data] * 2)


def test_several_signatures_need_a_default(tmp_path):
    file = difference()
    for key in ("encode", "decode"):
        file.sign(key, {"x": 0, "y": 1}, {"z": 0})
    with pytest.raises(tenon.UnsupportedError, match="'encode', 'decode'"):
        tenon.compile(file.save(tmp_path))


def test_free_sizes_are_symbols(tmp_path):
    path = network().save(tmp_path)
    samples = ([sample(shape, np.int8)] for shape in [(1, 5, 6, 2), (3, 8, 1, 2)])
    model = assert_agrees(path, *samples, steps=1)
    assert [type(size) for size in model.inputs[0].shape] == [str, str, str, int]
    fixed = tenon.compile(path, shapes={"image": (2, 4, 4, 2)})
    assert tuple(fixed.outputs[0].shape) == (2, 12)


def test_buffers_beyond_the_flatbuffer(tmp_path):
    file, path = File(("SUB", [X, Y.data], [result()])), tmp_path / "large.tflite"
    file.model.buffers[1] = schema.BufferT(offset=4096, size=Y.data.nbytes)
    content = file.content().ljust(4096, b"\0") + Y.data.tobytes()
    path.write_bytes(content)
    assert_agrees(path, file.samples)
    path.write_bytes(content[:-1])
    with pytest.raises(tenon.ModelError, match="cut short"):
        tenon.compile(path)


def test_one_error_lists_all_that_is_refused(tmp_path):
    custom, dense = result(), options("FullyConnected", quantSpec=[1])
    offset = options("StridedSlice", offset=True)
    refused = {
        "custom operator 'Mine' #0": ("Mine", [X], [custom]),
        "SKIP_GRAM #1": ("SKIP_GRAM", [custom], [result()]),
        "builtin operator 999 #2": (999, [X], [result()]),
        "activation TANH": (
            "ADD",
            [X, X],
            [result()],
            options("Add", fusedActivationFunction=TANH),
        ),
        "option Offset": ("STRIDED_SLICE", [X, [0], [1], [1]], [result()], offset),
        "newer schema": ("FULLY_CONNECTED", [X, X, None], [result()], dense),
        "type COMPLEX64": ("CAST", [X], [result(np.complex64)]),
        "keeps state": ("NEG", [result(isVariable=True)], [result()]),
        "is sparse": ("NEG", [result(sparsity=schema.SparsityParametersT())], [result()]),
        "another file": ("NEG", [result(externalBuffer=1)], [result()]),
        "must be constant": ("TRANSPOSE", [X, given(np.int32([1, 0]))], [result()]),
        "differ in scale": ("MAXIMUM", [given(np.int8([1]), 0.5)] * 2, [result(np.int8, 0.1)]),
    }
    with pytest.raises(tenon.UnsupportedError) as caught:
        tenon.compile(File(*refused.values()).save(tmp_path))
    lines = str(caught.value).splitlines()[1:]
    assert all(part in line for part, line in zip(refused, lines, strict=True)), lines


def test_an_input_needs_a_rank(tmp_path):
    file = File(("NEG", [given(X.data, shape=[])], [result(hasRank=True)]))
    with pytest.raises(tenon.UnsupportedError, match="no rank"):
        tenon.compile(file.save(tmp_path))


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    file = File(("WHILE", [X], [result()], options("While")))
    with pytest.raises(tenon.UnsupportedError, match="calls itself"):
        tenon.compile(file.save(tmp_path))


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (("ADD", [X], [result()]), "ADD #0: input 1 is missing"),
        (("NEG", [result()], [result()]), "read before it is written"),
        (("NEG", [X], [result(), result()]), "1 outputs, not 2"),
        (("NEG", [Tensor(X.data, fields={"shape": [9]})], [result()]), "needs 36"),
        (("DEQUANTIZE", [given(np.int8([1]), -1.0)], [result()]), "invalid scales"),
        (("DEQUANTIZE", [given(np.int8([1]), [1, 2])], [result()]), "do not fit"),
        (("ADD", [X, sample((4,))], [result()]), "ADD #0"),
    ],
)
def test_invalid_operators(operator, message, tmp_path):
    with pytest.raises(tenon.ModelError, match=message):
        tenon.compile(File(operator).save(tmp_path))


def test_a_file_that_is_cut_short(tmp_path):
    content, path = network().content(), tmp_path / "short.tflite"
    for length in range(0, len(content) - 8, 13):
        path.write_bytes(content[:length])
        with pytest.raises(tenon.ModelError, match=r"short\.tflite"):
            tenon.compile(path)


def test_damage_is_never_a_traceback(tmp_path):
    content, path = network().content(), tmp_path / "damaged.tflite"
    random = np.random.default_rng(0)
    for _ in range(300):
        damaged = bytearray(content)
        damaged[random.integers(len(content))] = random.choice([0, 1, 2, 127, 255])
        path.write_bytes(damaged)
        with contextlib.suppress(tenon.ModelError, tenon.UnsupportedError):
            Compilation(path).listing("graph")
