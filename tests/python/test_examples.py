import itertools
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pyarrow.parquet
import pytest
import torch
from support.autograd import by_pytorch
from support.isolation import isolated
from support.models import dense_model, noise
from support.oracle import assert_same, reference
from support.programs import EXECUTORS
from torch.nn import functional

import tenon
import trees

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_c_example_prints_what_onnxruntime_computes(tmp_path):
    subprocess.run([sys.executable, EXAMPLES / "cnn.py", tmp_path], check=True)
    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I."]
    subprocess.run(["gcc", *flags, EXAMPLES / "classify.c", "./cnn.so"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["./a.out"], cwd=tmp_path, env={}, text=True)

    grey = np.full((1, 3, 64, 64), 0.5, np.float32)
    (expected,) = reference(onnx.load(tmp_path / "cnn.onnx"), {"images": grey})
    np.testing.assert_allclose([float(line) for line in printed.split()], expected[0], atol=1e-6)


def test_the_trained_cnn_learns():
    printed = subprocess.check_output([sys.executable, EXAMPLES / "train.py"], text=True)
    first, *_, last, accuracy = map(float, re.findall(r"\d\.\d+$", printed, re.MULTILINE))
    assert last < first / 4
    assert accuracy > 0.95


@pytest.mark.parametrize("executor", EXECUTORS)
def test_the_cnn_has_the_gradients_of_pytorch(executor):
    def loss(images, labels, first, second, last, bias):
        x = functional.max_pool2d(functional.conv2d(images, first, padding=1).relu(), 2)
        features = functional.conv2d(x, second).relu().mean((2, 3))
        return functional.cross_entropy(functional.linear(features, last, bias), labels)

    example = runpy.run_path(EXAMPLES / "train.py")
    weights = {name: noise(*shape) / 3 for name, shape in example["SHAPES"].items()}
    inputs = example["stripes"](np.random.default_rng(0), 5) | weights
    source = tenon.grad(onnx.parser.parse_model(example["NETWORK"]), list(weights), of="loss")
    found, _, *gradients = tenon.compile(source, executor=executor).run(inputs)
    assert_same([found, *gradients], by_pytorch(loss, inputs, list(weights)))


@pytest.mark.parametrize("executor", EXECUTORS)
def test_the_tree_lstm_agrees_with_pytorch(executor):
    random = np.random.default_rng(0)
    weights = trees.EXAMPLE["random_weights"](random)
    model = tenon.compile(trees.EXAMPLE["tree_lstm"](weights), executor=executor)
    tensors = {name: torch.from_numpy(weight) for name, weight in weights.items()}
    for size in (1, 2, 35):
        tree = trees.EXAMPLE["random_tree"](random, size)
        expected = trees.by_hand(tensors, trees.as_tensors(tree))
        assert_same(model(tree), [x.numpy() for x in expected])


def test_the_tree_lstm_runs_as_a_script():
    printed = subprocess.check_output([sys.executable, EXAMPLES / "tree_lstm.py"], text=True)
    assert "(tree: Tree[float32[300]]) -> (h: float32[150], c: float32[150])" in printed


def stacked_lstm_in_pytorch(layers, states, xs):
    def normal(x):
        return functional.layer_norm(x, x.shape[1:])

    states = [[*map(torch.from_numpy, state)] for state in states]
    ys = []
    for x in torch.from_numpy(xs):
        for layer, state in zip(layers, states, strict=True):
            w, u, w_gain, u_gain, c_gain = map(torch.from_numpy, layer)
            i, f, new, o = (normal(x @ w) * w_gain + normal(state[0] @ u) * u_gain).chunk(4, 1)
            c = normal(f.sigmoid() * state[1] + i.sigmoid() * new.tanh()) * c_gain
            x = o.sigmoid() * c.tanh()
            state[:] = x, c
        ys.append(x)
    return [x.numpy() for x in (torch.stack(ys), *(x for state in states for x in state))]


@pytest.mark.parametrize("executor", EXECUTORS)
def test_the_stacked_lstm_agrees_with_pytorch(executor):
    model = tenon.compile(
        EXAMPLES / "stacked_lstm.tenon", executor=executor, state={"states": "last"}
    )
    for batch, widths in ((1, [5, 8]), (3, [7, 16, 9, 33])):
        layers = [
            (noise(a, 4 * b), noise(b, 4 * b, seed=1), noise(4 * b), noise(4 * b, seed=2), noise(b))
            for a, b in itertools.pairwise(widths)
        ]
        states = [(noise(batch, b, seed=3), noise(batch, b, seed=4)) for b in widths[1:]]
        xs = noise(6, batch, widths[0], seed=5)
        expected = stacked_lstm_in_pytorch(layers, states, xs)
        ys, last = model(layers, states, xs)
        assert_same([ys, *(x for state in last for x in state.fields)], expected, 1e-4)
        session = model["step"].session({"states": states})
        steps = [session.run({"layers": layers, "x": x})[0] for x in xs]
        assert_same([np.stack(steps)], expected[:1], 1e-4)


def test_the_binarised_network_agrees_with_float32():
    printed = subprocess.check_output([sys.executable, EXAMPLES / "quicknet.py", "32"], text=True)
    assert "The scores agree" in printed
    assert printed.count(" ms\n") == 2


def test_a_classifier_goes_to_int8_with_a_report(tmp_path):
    import torchvision
    import transformers

    example = runpy.run_path(EXAMPLES / "quantize.py")
    torch.manual_seed(0)
    sizes = {"embedding_size": 16, "hidden_sizes": [64, 64], "depths": [1, 1], "num_labels": 10}
    network = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes))
    paths = [tmp_path / f"{number}.png" for number in range(4)]
    for path in paths:
        torchvision.transforms.functional.to_pil_image(torch.rand(3, 40, 50)).save(path)
    report = example["report"](network, paths)
    assert report.samples == 2
    assert 0 < report.outputs[0].error < 0.05
    assert report.layers


def test_gpt2_generates_the_tokens_of_pytorch():
    import transformers

    import gpt2

    torch.manual_seed(0)
    # With the usual small weights, it would repeat one token.
    sizes = {"vocab_size": 97, "n_positions": 32, "n_embd": 32, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(
        **sizes, initializer_range=0.5, bos_token_id=None, eos_token_id=None
    )
    network = transformers.GPT2LMHeadModel(config).eval()
    prompt = [1, 2, 3]
    (expected,) = network.generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False)

    model = tenon.compile(gpt2.export(network), state=gpt2.cache_names(config))
    tokens = gpt2.greedy_tokens(model.session(gpt2.blank_cache(config)), prompt)
    assert [*prompt, *itertools.islice(tokens, 20)] == expected.tolist()


def test_a_cortex_m4_gives_the_hosts_scores_in_little_memory(tmp_path):
    script = EXAMPLES / "cortex_m" / "keywords.py"
    printed = subprocess.check_output([sys.executable, script, tmp_path], text=True)
    assert "scores equal this machine's" in printed
    assert int(re.search(r"^\.text +(\d+)", printed, re.MULTILINE)[1]) < 30_000
    # Two layers' results, of 25 x 5 x 64 bytes.
    assert int(re.search(r"^\.bss +(\d+)", printed, re.MULTILINE)[1]) <= 1.1 * 2 * 8000


def test_cmake_links_two_models_into_one_program(tmp_path):
    configure = ["cmake", "-GNinja", "-S", EXAMPLES / "two_models", "-B", tmp_path]
    subprocess.run([*configure, f"-DCMAKE_PREFIX_PATH={sys.prefix}"], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    printed = subprocess.check_output([tmp_path / "two_models"], env={}, text=True)
    expected = (4 * torch.tanh(torch.tensor([1, 2, 3]) * 0.5)).softmax(0)
    np.testing.assert_allclose([float(line) for line in printed.split()], expected, atol=1e-6)


MODELS_PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(p LANGUAGES C)
find_package(tenon REQUIRED CONFIG)
tenon_add_model(my-shared "a b.onnx" SHARED OPTIONS --shape x=1,24)
tenon_add_model(source "a b.onnx" TARGET c OPTIONS --shape x=1,24)
add_executable(main main.c)
target_link_libraries(main PRIVATE my-shared source)
"""
MODELS_PROGRAM = """
#include "my_shared.h"
#include "source.h"
int main(void) {
  TenonContext* context;
  return my_shared_create(0, &context) == 0 ? source_OUTPUT_0_BYTES / 4 : 1;
}
"""


def test_cmake_compiles_a_model_again_when_it_changes(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(MODELS_PROJECT)
    (tmp_path / "main.c").write_text(MODELS_PROGRAM)
    configure = ["cmake", "-GNinja", "-Bbuild", f"-DCMAKE_PREFIX_PATH={sys.prefix}"]
    for columns in (40, 7):
        onnx.save(dense_model(columns=columns), tmp_path / "a b.onnx")
        subprocess.run(configure, cwd=tmp_path, check=True)
        subprocess.run(["cmake", "--build", "build"], cwd=tmp_path, check=True)
        assert subprocess.run([tmp_path / "build/main"], env={}).returncode == columns


def test_ray_data_scores_every_row(tmp_path):
    model, x = dense_model(), noise(600, 24)
    onnx.save(model, tmp_path / "m.onnx")
    table = pyarrow.table({"row": range(len(x)), "x": x.tolist()})
    pyarrow.parquet.write_table(table, tmp_path / "in.parquet")
    start = "import ray, runpy, sys; ray.init(num_cpus=3, include_dashboard=False); del sys.argv[0]"
    files = [tmp_path / name for name in ("m.onnx", "in.parquet", "out")]
    code = f"{start}; runpy.run_path(sys.argv[0], run_name='__main__')"
    done = isolated(sys.executable, "-c", code, EXAMPLES / "score.py", *files)
    assert done.returncode == 0, done.stderr
    scored = pyarrow.parquet.read_table(tmp_path / "out").sort_by("row")
    found = np.array(scored[model.graph.output[0].name].to_pylist(), np.float32)
    assert_same([found], reference(model, {"x": x}))
