"""Networks as TensorFlow converts them. As a script, it writes them into a folder.

TensorFlow runs in a process of its own, since Keras keeps the back end that it first sees.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np

SIZE = 32


def images(count, size=SIZE, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (count, size, size, 3)).astype(np.float32)


def converted():
    """The folder that holds them, which is kept until this script or Keras changes."""
    key = hashlib.sha256(Path(__file__).read_bytes() + version("keras").encode()).hexdigest()
    folder = Path.home() / ".cache" / "tenon" / f"tflite-{key[:16]}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch) / "files"
            draft.mkdir()
            environment = os.environ | {"KERAS_BACKEND": "tensorflow"}
            command = [sys.executable, "-P", __file__, draft]
            run = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert run.returncode == 0, run.stderr[-4000:]
            if not folder.exists():
                draft.rename(folder)
    return folder


def mobilenet(keras):
    pixels = keras.Input((SIZE, SIZE, 3), name="pixels")
    return keras.applications.MobileNetV2(
        input_tensor=pixels, alpha=0.35, weights=None, classes=10, classifier_activation=None
    )


def resnet(keras):
    layers = keras.layers

    def conv(x, filters, size, stride=1):
        return layers.BatchNormalization()(layers.Conv2D(filters, size, stride, "same")(x))

    pixels = keras.Input((SIZE, SIZE, 3), name="pixels")
    x = layers.MaxPool2D(3, 2, "same")(layers.ReLU()(conv(pixels, 16, 7, 2)))
    for filters, stride in [(16, 1), (32, 2), (32, 1), (64, 2)]:
        y = conv(layers.ReLU()(conv(x, filters, 3, stride)), filters, 3)
        x = layers.ReLU()(y + (x if stride == 1 else conv(x, filters, 1, stride)))
    return keras.Model(pixels, layers.Dense(10)(layers.GlobalAveragePooling2D()(x)))


def segmenter(keras):
    """Its image has any size."""
    layers = keras.layers
    pixels = keras.Input((None, None, 3), name="pixels")
    x = layers.Conv2D(8, 3, 2, "same", activation="relu")(pixels)
    x = layers.SeparableConv2D(8, 3, padding="same", dilation_rate=2, activation="swish")(x)
    up = layers.Conv2DTranspose(4, 3, 2, "same")(x)
    x = layers.Concatenate()([up, layers.UpSampling2D()(x)])
    return keras.Model(pixels, layers.Softmax()(layers.LayerNormalization()(x)))


def reader(keras):
    """Attention, and an LSTM that becomes a WHILE."""
    layers = keras.layers
    pixels = keras.Input((SIZE, SIZE, 3), batch_size=1, name="pixels")
    x = layers.Dense(16, activation="gelu")(layers.Reshape((SIZE, -1))(pixels))
    x = layers.MultiHeadAttention(2, 8)(x, x)
    return keras.Model(pixels, layers.LSTM(8, return_sequences=True)(x))


def spotter(keras):
    """An LSTM that becomes one operator, over eight strips of the image."""
    import tensorflow as tf

    # The converter fuses a function with these marks and this signature. Keras 2 wrote one for
    # each LSTM, but Keras 3 does not.
    marks = {"api_implements": "lstm_spotter", "time_major": False, "go_backwards": False}

    @tf.function(experimental_attributes=marks, autograph=False)
    def lstm(x, hidden, memory, kernel, recurrent, bias):
        outputs = []
        for row in tf.unstack(x, axis=1):
            i, f, g, o = tf.split(row @ kernel + hidden @ recurrent + bias, 4, 1)
            memory = tf.sigmoid(f) * memory + tf.sigmoid(i) * tf.tanh(g)
            hidden = tf.sigmoid(o) * tf.tanh(memory)
            outputs.append(hidden)
        return hidden, tf.stack(outputs, 1), hidden, memory, tf.constant(0.0)

    class Fused(keras.layers.LSTM):
        def call(self, sequences, initial_state=None):
            zeros = tf.zeros((1, self.units))
            return lstm(sequences, zeros, zeros, *map(tf.convert_to_tensor, self.weights))[1]

    pixels = keras.Input((SIZE, SIZE, 3), batch_size=1, name="pixels")
    x = keras.layers.Reshape((8, -1))(pixels)
    return keras.Model(pixels, Fused(20, return_sequences=True)(x))


FORMS = {
    mobilenet: ["float32", "int8"],
    resnet: ["float32", "float16", "hybrid", "int8", "int16"],
    segmenter: ["float32"],
    reader: ["float32"],
    spotter: ["int8"],
}


def main(folder):
    import keras
    import tensorflow as tf

    lite = tf.lite
    integer_sets = {
        "int8": lite.OpsSet.TFLITE_BUILTINS_INT8,
        "int16": lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8,
    }
    for build, forms in FORMS.items():
        keras.utils.set_random_seed(0)
        model = build(keras)
        # Without statistics, activations fade until their scales make LiteRT abort.
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.momentum = 0.0
                # If half of each layer is cut off, an untrained network magnifies every rounding.
                layer.beta.assign(np.full(layer.beta.shape, 1.5))
        if "int8" in forms:
            model(images(32), training=True)
        with tempfile.TemporaryDirectory() as saved:
            signature = [tf.TensorSpec(model.input_shape, name="pixels")]
            model.export(saved, verbose=False, input_signature=signature)
            for form in forms:
                converter = lite.TFLiteConverter.from_saved_model(saved)
                if form != "float32":
                    converter.optimizations = [lite.Optimize.DEFAULT]
                if form == "float16":
                    converter.target_spec.supported_types = [tf.float16]
                if form in integer_sets:
                    converter.representative_dataset = lambda: ([x[None]] for x in images(32))
                    converter.target_spec.supported_ops = [integer_sets[form]]
                    converter.inference_input_type = getattr(tf, form)
                    converter.inference_output_type = getattr(tf, form)
                (folder / f"{build.__name__}_{form}.tflite").write_bytes(converter.convert())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
