"""Whole networks from TensorFlow's converter, beside LiteRT's reference kernels."""

import copy

import numpy as np
import pytest
from support.low_precision import passed_types, sum_types
from support.tflite_files import File, assert_agrees, assert_streams, interpreter, schema
from support.tflite_networks import converted, images


@pytest.fixture(scope="module")
def folder():
    return converted()


def codes(path, pixels):
    graph = schema.ModelT.InitFromPackedBuf(path.read_bytes()).subgraphs[0]
    tensor = graph.tensors[graph.inputs[0]]
    dtype = np.int8 if tensor.type == schema.TensorType.INT8 else np.int16
    values = np.round(pixels / tensor.quantization.scale) + tensor.quantization.zeroPoint
    return values.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@pytest.mark.parametrize("name", ["mobilenet_float32", "resnet_float32", "resnet_float16"])
def test_floats(name, folder):
    assert_agrees(folder / f"{name}.tflite", [images(1)], [images(3)], tolerance=1e-4)


def test_images_of_any_size(folder):
    model = assert_agrees(folder / "segmenter_float32.tflite", [images(1, 9)], [images(2, 12)])
    assert [x.name for x in model.inputs] == ["pixels"]


def test_attention_and_a_loop(folder):
    assert_agrees(folder / "reader_float32.tflite", [images(1)], tolerance=1e-4)


@pytest.mark.parametrize("target", ["host", "c"])
def test_an_int8_lstm_is_exact(target, folder):
    path = folder / "spotter_int8.tflite"
    model = assert_streams(path, codes(path, images(40))[:, None], target=target)
    assert [x.dtype for x in model.inputs] == [np.int8, np.int8, np.int16]


def test_dynamic_range(folder):
    assert_agrees(folder / "resnet_hybrid.tflite", [images(1)], tolerance=0.05)


@pytest.mark.parametrize(
    ("name", "steps"), [("mobilenet_int8", 20), ("resnet_int8", 3), ("resnet_int16", 8)]
)
def test_quantised_results_stay_near(name, steps, folder):
    """Steps add up over the layers, as they do between LiteRT's own sets of kernels."""
    path = folder / f"{name}.tflite"
    assert_agrees(path, [codes(path, images(2))], steps=steps)


@pytest.mark.parametrize("name", ["mobilenet_int8", "resnet_int8"])
def test_each_int8_operator_is_within_a_step(name, folder, tmp_path):
    """Every operator reads, as inputs of the model, what LiteRT gave it in the whole network."""
    path, file = folder / f"{name}.tflite", File.__new__(File)
    engine = interpreter(path, [codes(path, images(1))], experimental_preserve_all_tensors=True)
    file.model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    file.model.signatureDefs, graph = None, file.model.subgraphs[0]
    computed = {*graph.inputs, *(y for operator in graph.operators for y in operator.outputs)}
    graph.inputs, graph.outputs, inputs = [], [], []
    for operator in graph.operators:
        operator.inputs = [*operator.inputs]
        for position, x in enumerate(operator.inputs):
            if x in computed and graph.tensors[x].type == schema.TensorType.INT8:
                operator.inputs[position] = len(graph.tensors)
                graph.inputs.append(len(graph.tensors))
                graph.tensors.append(copy.copy(graph.tensors[x]))
                graph.tensors[-1].shapeSignature = None
                inputs.append(engine.get_tensor(x))
        graph.outputs.extend(operator.outputs)
    assert_agrees(file.save(tmp_path), inputs, steps=1)


@pytest.mark.parametrize(("name", "products"), [("mobilenet_int8", 36), ("resnet_int8", 12)])
def test_int8_networks_reach_integer_kernels(name, products, folder):
    """Depthwise layers are not counted: they sum their codes in float32."""
    path, shapes = folder / f"{name}.tflite", {"pixels": images(1).shape}
    assert sum_types(path, shapes=shapes).count("int32") == products
    assert passed_types(path, shapes=shapes) <= {"int8", "uint8"}
