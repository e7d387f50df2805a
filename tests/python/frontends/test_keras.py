import importlib.util
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from support.models import noise
from support.oracle import assert_same

import tenon

with pytest.MonkeyPatch.context() as patch:
    patch.setenv("KERAS_BACKEND", "torch")
    import keras
layers = keras.layers

pytestmark = [
    pytest.mark.filterwarnings("ignore:__array__ implementation doesn't accept:DeprecationWarning"),
]


@pytest.fixture(autouse=True)
def seed():
    keras.utils.set_random_seed(0)


def assert_agrees(network, *samples, source=None, **options):
    model = tenon.compile(source or network, **options)
    for inputs in samples:
        found = keras.tree.flatten(model(*keras.tree.flatten(inputs)))
        expected = [x.detach().numpy() for x in keras.tree.flatten(network(inputs))]
        for ours, theirs in zip(found, expected, strict=True):
            span = np.ptp(theirs)
            assert span > 0
            assert_same([ours / span], [theirs / span], 1e-4)
    return model


def signature(model):
    return {x.name: x.shape for x in model.inputs}


# A symbolic batch doubles the time that PyTorch takes to export.
@pytest.mark.parametrize(("name", "batch"), [("MobileNetV3Small", 8), ("VGG16", None)])
def test_applications(name, batch):
    build, images = getattr(keras.applications, name), keras.Input((32, 32, 3), batch)
    network = build(weights=None, include_top=False, input_tensor=images)
    # Without statistics that fit, the values of an untrained network fade to nothing.
    for layer in network.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    network([noise(8, 32, 32, 3) * 50], training=True)
    assert_agrees(network, [noise(batch or 1, 32, 32, 3, seed=1) * 50])


def test_a_cnn_over_frames_feeds_an_lstm():
    cnn = keras.Sequential(
        [layers.Conv2D(4, 3, activation="relu"), layers.MaxPooling2D(), layers.Flatten()]
    )
    network = keras.Sequential(
        [
            keras.Input((None, 8, 8, 3), name="video"),
            layers.TimeDistributed(cnn),
            layers.LSTM(6),
            layers.Dropout(0.5),
            layers.Dense(3, activation="softmax"),
        ]
    )
    model = assert_agrees(network, noise(1, 1, 8, 8, 3), noise(2, 7, 8, 8, 3))
    assert signature(model) == {"video": ("batch", "size1", 8, 8, 3)}


def test_recurrent_layers_of_any_length():
    x = keras.Input((None, 4))
    both = layers.Bidirectional(layers.GRU(3, return_sequences=True))(x)
    ys, h, c = layers.LSTM(5, return_sequences=True, return_state=True, use_bias=False)(both)
    last = layers.LSTM(5, go_backwards=True)(ys, initial_state=[h, c])
    assert_agrees(keras.Model(x, [ys, c, last]), noise(1, 9, 4), noise(4, 2, 4))


@pytest.mark.filterwarnings("ignore:Layer .*destroy the mask:UserWarning")
def test_masks_and_other_cells():
    ids = keras.Input((3,), dtype="int32")
    x = layers.Embedding(9, 4, mask_zero=True)(ids)
    outputs = [
        layers.Bidirectional(layers.SimpleRNN(3, "elu", return_sequences=True))(x),
        layers.GRU(3, reset_after=False, go_backwards=True)(x),
        layers.RNN([layers.SimpleRNNCell(2), layers.SimpleRNNCell(3)])(x),
    ]
    padded = np.array([[1, 0, 2], [0, 3, 0]], np.int32)
    assert_agrees(keras.Model(ids, outputs), padded, padded[1:])


@pytest.mark.filterwarnings("ignore:Layer .*destroy the mask:UserWarning")
def test_masked_sequences_of_any_length():
    ids, start = keras.Input((None,), 4, "int32"), keras.Input((3,), 4)
    x = layers.Embedding(9, 4, mask_zero=True)(ids)
    both = layers.Bidirectional(layers.GRU(3, return_sequences=True))(x)
    lstm = layers.LSTM(3, return_sequences=True, return_state=True)
    outputs = [
        layers.TimeDistributed(layers.Dense(2))(both),
        *lstm(x, initial_state=[start, start]),
        layers.SimpleRNN(3, "relu", bias_initializer="ones", go_backwards=True)(x),
    ]
    padded = np.array([[1, 0, 2, 0, 5], [0, 0, 3, 4, 0], [0] * 5, [6, 7, 8, 1, 2]], np.int32)
    samples = ([each, noise(4, 3)] for each in (padded, padded[:, :1]))
    assert_agrees(keras.Model([ids, start], outputs), *samples)


def test_a_layer_over_frames_may_mix_the_batch():
    over_batch = layers.TimeDistributed(layers.Softmax(axis=-2))
    assert_agrees(keras.Sequential([keras.Input((3, 4), 2), over_batch]), noise(2, 3, 4))


def test_strides_over_any_length():
    x = keras.Input((None, 4), 1)
    outputs = [
        layers.Conv1D(2, 3, 2, "same")(x),
        layers.MaxPool1D(2, 3, "same")(x),
        layers.AveragePooling1D(3, 2, "same")(x),
    ]
    model = assert_agrees(keras.Model(x, outputs), *(noise(1, n, 4) for n in (7, 8, 12)))
    with pytest.raises(tenon.InputError, match=r"holds only where .*size1"):
        model(noise(1, 1, 4))


def test_a_length_that_cannot_stay_open_is_given():
    network = keras.Sequential([keras.Input((None, 4), name="x"), layers.SimpleRNN(3, "elu")])
    with pytest.raises(tenon.UnsupportedError, match=r"fixed .*example_inputs"):
        tenon.compile(network)
    model = assert_agrees(network, noise(5, 3, 4), example_inputs=(noise(1, 3, 4),))
    assert signature(model) == {"x": ("batch", 3, 4)}
    assert_agrees(network, noise(1, 2, 4), shapes={"x": (1, 2, 4)})
    for shape in [(1, 2, "features"), (-1, 2, 4), (1, 2)]:
        with pytest.raises(tenon.InputError, match=r"the model takes \(None, None, 4\)"):
            tenon.compile(network, shapes={"x": shape})


def test_a_nested_model_in_a_file_keeps_its_names(tmp_path):
    shared = keras.Sequential([layers.Dense(4, activation="gelu"), layers.LayerNormalization()])
    right, left = keras.Input((5, 3), name="right"), keras.Input((5, 3), name="left")
    mixed = layers.MultiHeadAttention(2, 2, name="mixed")(shared(right), shared(left))
    network = keras.Model([right, left], [mixed, layers.Subtract(name="gap")([right, left])])
    network.save(tmp_path / "m.keras")
    inputs = [noise(2, 5, 3), noise(2, 5, 3, seed=1)]
    model = assert_agrees(network, inputs, source=tmp_path / "m.keras")
    assert [x.name for x in model.inputs + model.outputs] == ["right", "left", "mixed", "gap"]


def test_a_subclass_needs_an_example():
    class Twice(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(3)

        def call(self, inputs):
            return {"b": self.dense(inputs["x"]), "a": inputs["y"] * 2}

    network, inputs = Twice(), {"y": noise(2, 4), "x": noise(2, 5)}
    with pytest.raises(tenon.ModelError, match="not built"):
        tenon.compile(network)
    network(inputs)
    with pytest.raises(tenon.Error, match="needs example_inputs"):
        tenon.compile(network)
    model = assert_agrees(network, inputs, example_inputs=(inputs,))
    assert [x.name for x in model.inputs + model.outputs] == ["x", "y", "a", "b"]


def test_one_error_lists_all_that_is_refused():
    refused = [
        layers.GRU(2, stateful=True, return_sequences=True, name="g"),
        layers.Lambda(lambda x: x.numpy(), lambda shape: shape, name="eager"),
        layers.LSTM(2, "elu", name="l"),
        layers.Lambda(lambda x: torch.special.airy_ai(x), lambda shape: shape),
    ]
    with pytest.raises(tenon.UnsupportedError) as caught:
        tenon.compile(keras.Sequential([keras.Input((None, 3), 1), *refused]))
    parts = ["'g' (GRU): stateful", "'eager' (Lambda)", "'l' (LSTM): it needs a fixed", "airy_ai"]
    lines = str(caught.value).splitlines()[1:]
    assert all(part in line for part, line in zip(parts, lines, strict=True)), lines
    assert all(line.isprintable() for line in lines)


def test_a_subclass_that_branches_on_data_is_refused():
    class Choosy(keras.Model):
        def call(self, x):
            return x if x.sum() > 0 else -x

    network, x = Choosy(), noise(2, 3)
    network(x)
    with pytest.raises(tenon.UnsupportedError, match=r"\(Choosy\): .*data-dependent"):
        tenon.compile(network, example_inputs=(x,))


def test_files_that_cannot_be_loaded(tmp_path):
    path = tmp_path / "m.keras"
    keras.Sequential([keras.Input((3,)), layers.Lambda(lambda x: x + 1)]).save(path)
    with pytest.raises(tenon.UnsupportedError, match="needs Python code"):
        tenon.compile(path)
    zipfile.ZipFile(path, "w").close()
    with pytest.raises(tenon.ModelError, match="Keras cannot load it"):
        tenon.compile(path)
    path.write_text("text")
    with pytest.raises(tenon.ModelError, match=r"not a \.keras file"):
        tenon.compile(path)
    with pytest.raises(tenon.UnsupportedError, match=r"save it as \.keras"):
        tenon.compile(path.rename(tmp_path / "m.h5"))


def test_a_model_of_tensorflows_back_end():
    program = """
import keras, numpy as np, tenon
network = keras.Sequential([keras.Input((None, 4)), keras.layers.GRU(3), keras.layers.Dense(2)])
x = np.random.default_rng(0).random((2, 5, 4), np.float32)
np.testing.assert_allclose(tenon.compile(network)(x), network(x), atol=1e-5)
"""
    if importlib.util.find_spec("tensorflow") is None:
        pytest.skip("TensorFlow is not installed")
    environment = os.environ | {"KERAS_BACKEND": "tensorflow"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


class Remembering(layers.Layer):
    def __init__(self, in_a_weight):
        super().__init__()
        self.in_a_weight, self.calls = in_a_weight, 0
        self.total = self.add_weight((), "zeros", trainable=False, name="total")

    def compute_output_shape(self, shape):
        return shape

    def call(self, x):
        if self.in_a_weight:
            self.total.assign_add(1)
        else:
            self.calls += 1
        return x * (self.total + self.calls)


@pytest.mark.parametrize("name", ["total", "calls"])
def test_a_layer_that_keeps_state_is_refused(name):
    x = keras.Input((3,))
    with pytest.raises(tenon.UnsupportedError, match=name):
        tenon.compile(keras.Model(x, Remembering(name == "total")(x)))


def test_stop_gradient():
    x = keras.Input((3,), 2, name="x")
    network = keras.Model(x, keras.ops.sum(x * keras.ops.stop_gradient(x)))
    np.testing.assert_array_equal(
        tenon.compile(tenon.grad(network, "x"))(noise(2, 3))[1], noise(2, 3)
    )
