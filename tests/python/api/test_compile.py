import inspect
import re

import numpy as np
import onnx
import pytest
from support.models import Net, dense_model, embedding_model, ints, noise
from support.oracle import assert_agrees, assert_same, reference

import tenon
from tenon import _compiler

X = {"x": noise(5, 24)}


def test_inputs_and_outputs_are_described():
    model = tenon.compile(embedding_model())
    assert [(x.name, x.dtype, x.shape) for x in model.inputs + model.outputs] == [
        ("ids", np.int64, ("batch", "length")),
        ("mask", np.float32, ("batch", "length")),
        ("v2_0", np.float32, ("batch", "length", 12)),
    ]


def test_shapes_fix_and_rename_a_symbol_wherever_it_appears():
    model = tenon.compile(embedding_model(), shapes={"ids": (2, "seq")})
    assert [x.shape for x in model.inputs + model.outputs] == [
        (2, "seq"),
        (2, "seq"),
        (2, "seq", 12),
    ]


def test_shapes_give_a_rank_that_the_model_lacks():
    net = Net()
    source = net.model(net.Neg(net.input("x", None)))
    with pytest.raises(tenon.UnsupportedError, match="shapes="):
        tenon.compile(source)
    assert_agrees(source, X, shapes={"x": ("n", 24)})


def test_a_constant_may_decide_axes():
    net = Net()
    source = net.model(net.Unsqueeze(net.input("x", [5, 24]), net.input("at", [2], np.int64)))
    with pytest.raises(tenon.UnsupportedError, match="constants="):
        tenon.compile(source)
    model = tenon.compile(source, constants={"at": ints(0, -1)})
    assert_same(model.run(X), [X["x"].reshape(1, 5, 24, 1)])


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"shapes": {"y": (1, 24)}}, tenon.InputError, "no input 'y'"),
        ({"shapes": {"x": (1, 25)}}, tenon.InputError, "cannot have shape"),
        ({"shapes": {"x": (24,)}}, tenon.InputError, "cannot have shape"),
        ({"shapes": {"x": (-1, 24)}}, tenon.InputError, "cannot have shape"),
        ({"shapes": {"x": (1.5, 24)}}, tenon.InputError, "integers and names"),
        ({"shapes": {"x": (2**70, 24)}}, tenon.InputError, "too large"),
        ({"constants": {"x": np.zeros((1, 24))}}, tenon.InputError, "float64"),
        ({"target": "z80"}, tenon.Error, "z80"),
        ({"opt_level": 3}, tenon.Error, "level"),
        ({"executor": "jit"}, tenon.Error, "jit"),
        ({"name": "two words"}, tenon.Error, "identifier"),
        ({"name": ""}, tenon.Error, "cannot be empty"),
        ({"tuning": ""}, tenon.Error, "cannot be empty"),
        ({"threads": 0}, tenon.Error, "threads"),
        ({"threads": 2.0}, tenon.Error, "threads must be an integer"),
        ({"disable_passes": "fuse"}, tenon.Error, "a list of strings"),
        ({"target": None}, tenon.Error, "must be strings"),
        ({"shapes": [(1, 24)]}, tenon.InputError, "must be dicts"),
        ({"constants": {"x": {"x": 1}}}, tenon.InputError, "is a dict"),
        ({"disable_passes": ["magic"]}, tenon.Error, "magic"),
    ],
)
def test_a_bad_option_is_refused(options, error, words):
    with pytest.raises(error, match=words) as caught:
        tenon.compile(dense_model(), **options)
    assert caught.type is error


def test_help_shows_every_keyword():
    keywords = inspect.signature(tenon.compile).parameters
    assert keywords["opt_level"].default == 2
    assert all(re.search(rf"\b{name}[:,]", tenon.compile.__doc__) for name in [*keywords][1:])
    assert tenon.compile(source=dense_model(), executor="interpreter").inputs[0].name == "x"
    with pytest.raises(TypeError, match="opt_levl"):
        tenon.compile(dense_model(), opt_levl=1)


def test_python_has_every_option_of_the_compiler():
    native = {name for name in vars(_compiler.Options) if not name.startswith("_")} - {"report_to"}
    assert native <= inspect.signature(tenon.compile).parameters.keys()
    assert len(native) > 10


def test_shapes_that_contradict_each_other_are_refused():
    with pytest.raises(tenon.Error, match=r"broadcast|shape"):
        tenon.compile(embedding_model(), shapes={"ids": (2, 3), "mask": (4, 3)})


@pytest.mark.parametrize(
    ("stem", "name", "prefix"),
    [
        ("my-net", None, "my_net"),
        ("3d", None, "model_3d"),
        ("a", "b", "b"),
        ("tenon_say", None, "tenon_say"),
    ],
)
def test_the_name_prefixes_the_symbols(tmp_path, stem, name, prefix):
    onnx.save(dense_model(), tmp_path / f"{stem}.onnx")
    tenon.compile(tmp_path / f"{stem}.onnx", name=name).save(tmp_path / "m.so")
    assert f"int {prefix}_run(" in (tmp_path / "m.h").read_text()
    assert_same(tenon.load(tmp_path / "m.so").run(X), reference(dense_model(), X))


def test_the_interpreter_runs_but_cannot_be_saved(tmp_path):
    model = tenon.compile(dense_model(), executor="interpreter")
    assert_same(model.run(X), reference(dense_model(), X))
    with pytest.raises(tenon.Error, match="aot"):
        model.save(tmp_path / "m.so")


@pytest.mark.parametrize("name", ["self", "a b/c:0", "*/ ??/", "{0} %s %n", "'\"\\\n", "größe 尺"])
def test_any_name_serves_for_an_input_a_size_and_a_node(name):
    net = Net()
    ids = net.input(name, [name], np.int64)
    model = tenon.compile(net.model(net.Gather(ints(4, 5), ids, name=name)))
    assert model.inputs[0].name == name
    assert model(**{name: ints(1, 0)}).tolist() == [5, 4]
    with pytest.raises(tenon.InputError, match="out of range"):
        model(ints(2))
