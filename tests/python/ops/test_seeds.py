"""Random numbers repeat for each new context if they have a seed, and otherwise never."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from support.models import Net, noise
from support.processes import run_alone
from support.targets import STRICT
from support.terminal import TENON

import tenon

X = np.full((1, 256), 0.5, np.float32)
WAYS = [
    {},
    {"executor": "vm", "opt_level": 0},
    {"executor": "interpreter"},
    {"target": "c"},
    {"target": "vulkan"},
]
each_way = pytest.mark.parametrize("options", WAYS, ids=str)


def every_kind(seed=None):
    real, whole = ({}, {}) if seed is None else ({"seed": float(seed)}, {"seed": seed})
    net = Net()
    x = net.input("x", X.shape)
    return net.model(
        net.RandomNormal(shape=[256], **real),
        net.RandomUniform(shape=[256], **real),
        net.RandomNormalLike(x, **real),
        net.RandomUniformLike(x, **real),
        net.Bernoulli(x, **real),
        net.Multinomial(x, sample_size=64, **real),
        net.Dropout(x, np.float32(0.5), np.True_, **whole),
        net.RandomUniform(shape=[4], **real),
    )


def draws(model):
    return [x.tobytes() for x in model(X)]


@each_way
def test_without_a_seed_no_draw_repeats(options):
    models = [tenon.compile(every_kind(), **options) for _ in range(2)]
    for kind in zip(*(draws(model) for model in models * 2), strict=True):
        assert len({*kind}) == 4


@each_way
@pytest.mark.parametrize("seed", [0, 7])
def test_with_a_seed_each_model_gives_one_sequence(options, seed):
    reference = tenon.compile(every_kind(seed), executor="interpreter")
    expected = [reference(X), reference(X)]
    assert not any(map(np.array_equal, *expected))
    for _ in range(2):
        model = tenon.compile(every_kind(seed), **options)
        for run in expected:
            for found, right in zip(model(X), run, strict=True):
                np.testing.assert_allclose(found, right, atol=1e-3)


def test_two_loads_of_one_file_do_not_share_their_sequence(tmp_path):
    tenon.compile(every_kind(7)).save(tmp_path / "m.so")
    first, second = (tenon.load(tmp_path / "m.so") for _ in range(2))
    assert [draws(first), draws(first)] == [draws(second), draws(second)]


def test_threads_that_share_a_model_share_its_sequence():
    net = Net()
    source = net.model(net.ReduceMean(net.RandomNormal(shape=[1 << 20], seed=1.0)))
    alone, shared = (tenon.compile(source, threads=1) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        found = [*pool.map(lambda _: shared().item(), range(40))]
    assert sorted(found) == sorted(alone().item() for _ in range(40))


@pytest.mark.parametrize("options", WAYS[:4], ids=str)
def test_processes_and_forked_workers_differ(options):
    code = f"""
net = Net()
model = tenon.compile(net.model(net.RandomNormal(shape=[8])), **{options})
print(model().tobytes().hex())
for _ in range(2):
    print(in_a_child(lambda: model().tobytes()).hex())
print(model().tobytes().hex())
"""
    assert len({*run_alone(code).split(), *run_alone(code).split()}) == 8


def test_pytorch_s_numbers_have_no_seed():
    class Noisy(torch.nn.Module):
        def forward(self, x):
            return torch.rand_like(x), torch.randn(64), torch.randperm(64)

    x = torch.zeros(64)
    first, second = (tenon.compile(Noisy(), example_inputs=(x,))(x) for _ in range(2))
    assert not any(map(np.array_equal, first, second))


@pytest.mark.parametrize("seed", [None, 7])
def test_c_needs_a_source_of_entropy_only_without_a_seed(tmp_path, seed):
    tenon.compile(every_kind(seed), target="c").save(tmp_path / "m.c")
    subprocess.run(["gcc", *STRICT, "-c", "m.c"], cwd=tmp_path, check=True)
    needed = subprocess.check_output(["nm", "-uj", "m.o"], cwd=tmp_path, text=True).split()
    assert ("getentropy" in needed) == (seed is None)


def noisy_layer():
    net = Net()
    x = net.input("x", [64, 64])
    return net.model(net.MatMul(net.Add(x, net.RandomNormalLike(x)), noise(64, 64)))


def test_check_gives_both_sides_the_same_numbers(tmp_path):
    onnx.save(noisy_layer(), tmp_path / "m.onnx")
    printed = run_alone(TENON, "check", tmp_path / "m.onnx", "--against", "interpreter")
    assert "The outputs agree" in printed


def test_the_tuner_takes_no_candidate_for_wrong(tmp_path):
    onnx.save(noisy_layer(), tmp_path / "m.onnx")
    log = tmp_path / "m.log"
    run_alone(TENON, "tune", tmp_path / "m.onnx", "-o", log, "--trials", 3, "--strategy", "random")
    records = map(json.loads, log.read_text().splitlines())
    assert {record["status"] for record in records if "status" in record} == {"ok"}
