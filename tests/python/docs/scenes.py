"""For each page, stand-ins for the files and variables that it names, and checks of its results.

A scene has the name of its page. A page that names nothing needs none.
"""

import os
import runpy
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from docs.commands import ROOT
from fuzz.check import Case, to_json
from support.decoder import decoder as attention_decoder
from support.models import Net, dense_model, ints, noise
from support.oracle import assert_same, reference
from support.text_models import parse

import tenon
from tenon import ir

SCENES = {}
# What the examples of the language give for a pair of dots.
SPREAD = np.tanh([[1.5, 2.5]] * 3)


def scene(function):
    SCENES[function.__name__.replace("_", "-")] = function
    return function


def save(name, model):
    onnx.save(model, name)
    return model


def save_inputs(**inputs):
    np.savez("in.npz", **inputs)
    return inputs


def assert_saved_outputs(model, inputs):
    with np.load("out.npz") as outputs:
        assert_same([*outputs.values()], reference(model, inputs))


def classifier():
    """Takes `x` of `[1, 3, 8, 8]`. It has enough weights for `--weights` to round."""
    net = Net()
    x = net.Relu(net.Conv(net.input("x", [1, 3, 8, 8]), noise(16, 3, 3, 3)))
    x = net.Conv(x, noise(64, 16, 1, 1), name="conv3")
    x = net.BatchNormalization(x, noise(64), noise(64), noise(64), noise(64) + 2)
    net.MatMul(net.Flatten(net.Relu(x)), noise(64 * 6 * 6, 4))
    net.nodes[-1].output[0] = "linear"
    return net.model("linear")


def encoder():
    net = Net()
    names = ["input_ids", "attention_mask", "token_type_ids"]
    ids, mask, kinds = (net.input(name, ["batch", "length"], np.int64) for name in names)
    x = net.Add(net.Gather(noise(10, 16), ids), net.Gather(noise(2, 16), kinds))
    mask = net.Unsqueeze(net.Cast(mask, to=onnx.TensorProto.FLOAT), ints(2))
    return net.model(net.Mul(net.MatMul(x, noise(16, 16)), mask))


def keyword_spotter():
    """Its inputs, outputs and workspace have the sizes of examples/cortex_m's."""
    net = Net()
    x = net.Relu(net.MatMul(net.input("x", [1, 490]), noise(490, 4000)))
    return net.model(net.MatMul(x, noise(4000, 12)))


@scene
def readme(reader):
    resnet, minilm = save("resnet50.onnx", classifier()), save("minilm.onnx", encoder())
    save("keywords.onnx", dense_model(1))
    inputs = save_inputs(x=noise(1, 3, 8, 8))
    tokens = {"input_ids": [3, 1, 4], "attention_mask": [1, 1, 0], "token_type_ids": [0, 1, 1]}
    tokens = {name: ints(x) for name, x in tokens.items()}
    reader.follow(**dict(zip(["ids", "mask", "kinds"], tokens.values(), strict=True)))
    assert_saved_outputs(resnet, inputs)
    assert_same([reader.names["hidden"]], reference(minilm, tokens))


@scene
def getting_started(reader):
    reader.follow()
    grey = np.full((2, 3, 64, 64), 0.5, np.float32)
    (expected,) = reference(onnx.load("cnn.onnx"), {"images": grey})
    assert_same([reader.names["probabilities"]], [expected])
    assert_same([np.array(reader.printed[-1].split(), np.float32)], [expected[0]])


@scene
def artefacts(reader):
    source, state = attention_decoder()
    tenon.compile(source, state=state, name="decoder").save("decoder.so")
    tenon.compile(encoder(), name="m").save("m.so")
    reader.header = "m.h"
    reader.follow()


@scene
def webassembly(reader):
    model = save("m.onnx", dense_model())
    reader.follow()
    (expected,) = reference(model, {"x": np.full((2, 24), 0.5, np.float32)})
    assert_same([np.array(reader.printed[1].split(), np.float32)], [expected.ravel()])


@scene
def builder(reader):
    reader.follow()
    np.testing.assert_allclose(reader.names["y"], SPREAD, rtol=1e-6)


@scene
def command_line(reader):
    net = Net()
    save("model.onnx", net.model(net.Neg(net.Tanh(net.Abs(net.input("x", [999])), name="curve"))))
    save("resnet18.onnx", classifier())
    save("resnet50.onnx", classifier())
    reader.follow()
    assert "conv3" in Path("kernels.svg").read_text("utf-8")


@scene
def comparison(reader):
    save("m.onnx", dense_model(1))
    reader.follow()
    assert "the speed of onnxruntime" in reader.printed[0]


@scene
def deploying(reader):
    save("m.onnx", dense_model())
    save_inputs(x=noise(1, 24))
    reader.follow()
    assert "float32[1,40]" in reader.printed[-1]


@scene
def low_precision(reader):
    save("m.onnx", dense_model(depth=64))
    for folder in ("samples", "others"):
        Path(folder).mkdir()
        np.savez(f"{folder}/0.npz", x=noise(9, 64, seed=len(folder)))
    reader.follow(samples=[noise(9, 64)], others=[noise(5, 64)])
    assert "Cosine similarity" in reader.printed[0]


@scene
def extending(reader):
    save("model.onnx", classifier())
    reader.follow()
    *_, graphs, assembly, offloaded = reader.printed
    assert graphs.count("= batch_norm(") == 1
    assert "vfmadd" in assembly
    assert "dense: 1 region" in offloaded


@scene
def from_tvm(reader):
    model, inputs = save("m.onnx", dense_model()), save_inputs(x=noise(1, 24))
    reader.follow()
    assert len(reader.printed) > 10
    assert_saved_outputs(model, inputs)


@scene
def fuzzing(reader):
    Path("tests").symlink_to(ROOT / "tests")
    Path("build/fuzz").mkdir(parents=True)
    text = "tenon 1\nexport def main(x: float32) { x }"
    case = Case(9, text, {"main": [{"x": to_json(noise())}]}, may_fail=False)
    case.save(Path("build/fuzz/seed_9.tenon"))
    reader.follow()
    assert "1 programs, 0 findings" in reader.printed[0]


@scene
def gpu(reader):
    save("m.onnx", dense_model())
    save_inputs(x=noise(1, 24))
    reader.follow()
    assert "float32[1,40]" in reader.printed[0]
    assert b"cutlass_region_0" in Path("m.so").read_bytes()


@scene
def gradients(reader):
    network = """(float[2,3] images, float[2,4] labels, float[3,4] filters, float[4] bias)
        => (float loss) {
        product = MatMul(images, filters)
        scores = Add(product, bias)
        weighted = Mul(scores, labels)
        loss = ReduceSum<keepdims = 0>(weighted)
    }"""
    save("loss.onnx", parse(network))
    images, labels = noise(2, 3), noise(2, 4)
    reader.follow(images=images, labels=labels, filters=noise(3, 4), bias=noise(4))
    found = [reader.names["d_filters"], reader.names["d_bias"]]
    assert_same(found, [images.T @ labels, labels.sum(0)])


@scene
def keras(reader):
    with mock.patch.dict(os.environ, KERAS_BACKEND="torch"):
        import keras

    layers = [keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(4)]
    network, images = keras.Sequential(layers), noise(2, 8, 8, 3)
    network.save("classifier.keras")
    reader.follow(images=images)
    assert_same([reader.names["scores"]], [network(images).detach().numpy()])


@scene
def language(reader):
    reader.follow()
    model, dot = tenon.compile(ir.parse(reader.text_of("tenon"))), tenon.Data("Dot")
    y, norms = model(tenon.Data("Pair", dot, dot), np.ones((3, 2), np.float32))
    np.testing.assert_allclose(y, SPREAD, rtol=1e-6)
    np.testing.assert_allclose(norms, (y * y).sum(1), rtol=1e-6)


@scene
def microcontrollers(reader):
    save("keywords.onnx", dense_model(1))
    tenon.compile(keyword_spotter(), target="c", name="m").save("m.c")
    reader.header = "m.h"
    reader.follow()


@scene
def offload(reader):
    save("resnet50.onnx", classifier())
    net = Net()
    product = net.MatMul(net.input("x", ["rows", 24]), noise(24, 40))
    model = save("model.onnx", net.model(net.Relu(product)))
    kernels = runpy.run_path("examples/backend.py")["KERNELS"]
    reader.c_preamble = f'#include "tenon/offload.h"\n{kernels}'
    emit = mock.Mock(return_value=reader.text_of("c"))
    reader.follow(KERNELS=kernels, emit=emit)
    emit.assert_called_once()
    inputs = {"x": noise(3, 24)}
    assert_same(reader.names["model"].run(inputs), reference(model, inputs))


@scene
def python(reader):
    decoder = """(int64[1,length] ids, float[1,before,64] past)
        => (float[1,1,64] logits, float[1,after,64] present) {
        table = Constant<value = float[2,64] {%s}>()
        rows = Gather(table, ids)
        present = Concat<axis = 1>(past, rows)
        axes = Constant<value = int64[1] {1}>()
        logits = ReduceSum(present, axes)
    }"""
    save("decoder.onnx", parse(decoder % ",".join(["1"] * 64 + ["2"] * 64)))
    save("model.onnx", parse("(float[4] x) => (float[4] logits) { logits = Neg(x) }"))
    reader.follow(pieces=[ints([0, 1]), ints([1])], x=noise(4))
    assert (reader.names["logits"] == 5).all()
    assert reader.names["fork"].state["past"].shape == (1, 3, 64)
    assert_same([reader.names["outputs"]["logits"]], [-noise(4)])


@scene
def pytorch(reader):
    import torch
    import transformers

    config = transformers.BertConfig(
        vocab_size=10,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
    )
    bert = transformers.BertModel(config)
    ids, mask = torch.tensor([[3, 1, 4, 1]]), torch.tensor([[1, 1, 1, 0]])
    reader.follow(bert=bert, ids=ids, mask=mask)
    expected = bert(ids, mask).last_hidden_state.detach()
    torch.testing.assert_close(reader.names["hidden"], expected, atol=1e-4, rtol=0)


@scene
def language_models(reader):
    from support.language_models import save_folder, small_model
    from support.tokenisers import byte_level

    # A folder with the name that the page gives takes the place of the hub's model.
    folder = Path("HuggingFaceTB/SmolLM2-360M-Instruct")
    save_folder(small_model("llama2"), folder, byte_level())
    reader.follow()
    assert reader.names["answer"].reused > 0
    assert reader.names["both"].shape == (2, 1, reader.names["model"].vocabulary)


@scene
def tensor_expressions(reader):
    net = Net()
    save("vocoder.onnx", net.model(net.Snake(net.input("x", [9]), domain="my.ops", frequency=2.0)))
    # The reader moves the function there.
    _, definition = (block.text for block in reader.blocks if block.language == "python")
    Path("my_module.py").write_text("from tenon import te\n" + definition.partition("\nmodel")[0])
    reader.follow(weights=noise(768, 512))
    x = noise(9)
    for model in (reader.names["model"], tenon.load("vocoder.so")):
        assert_same([model(x)], [x + np.sin(2 * x) ** 2])


@scene
def tflite(reader):
    from support.tflite_files import File, given, options, result

    pixels = noise(1, 224, 224, 3)
    file = File(("MEAN", [given(pixels), [1, 2]], [result()], options("Reducer")))
    file.sign("serving_default", {"pixels": 0}, {"logits": 0})
    Path("mobilenet.tflite").write_bytes(file.content())
    reader.follow(pixels=pixels)
    assert_same([reader.names["logits"]], [pixels.mean((1, 2))])


@scene
def onnxruntime(reader):
    model = save("m.onnx", dense_model())
    reader.follow(x=noise(2, 24))
    assert_same([reader.names["y"]], reference(model, {"x": noise(2, 24)}))


@scene
def transformers(reader):
    reader.follow()
    assert reader.names["hidden"].shape == (1, 4, 384)


@scene
def cache(reader):
    with mock.patch.dict(os.environ, TENON_CACHE="cache"):
        reader.follow()
    assert "0 compiled" in reader.printed[0]


@scene
def torch_compile(reader):
    import torch

    module, x = torch.nn.Linear(4, 3), torch.ones(2, 4)
    reader.follow(module=module, x=x)
    torch.testing.assert_close(reader.names["y"], module(x).detach())


@scene
def torchscript(reader):
    import torch
    from torch.jit._script import script

    class Recurrent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = torch.nn.LSTM(5, 8, 2)

        def forward(self, xs, state: tuple[torch.Tensor, torch.Tensor]):
            return self.lstm(xs, state)

    module = Recurrent()
    script(module).save("lstm.pt")
    xs, longer_xs, h, c = map(torch.ones, [(3, 2, 5), (7, 2, 5), (2, 2, 8), (2, 2, 8)])
    reader.follow(xs=xs, longer_xs=longer_xs, h=h, c=c)
    torch.testing.assert_close(reader.names["ys"], module(longer_xs, (h, c))[0].detach())


@scene
def tuning(reader):
    save("minilm.onnx", encoder())
    save("model.onnx", classifier())
    with mock.patch.object(tenon, "tune", partial(tenon.tune, trials=1)):
        reader.follow()
    assert reader.names["result"].tuned_ms > 0
