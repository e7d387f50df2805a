"""Tuning for real. No test depends on which candidate is faster."""

import faulthandler
import os
import signal
from collections import Counter

import numpy as np
import pytest
from support.models import Net, cnn_model, dense_model, noise
from support.oracle import assert_agrees
from support.programs import module
from support.text_models import branching_loop

import tenon
from tenon import te
from tenon._driver.tuning_log import Log
from tenon._tuning import bench, tuner


@pytest.mark.parametrize("strategy", ["guided", "random"])
def test_a_tuned_model_is_right_at_any_size(strategy, tmp_path):
    log, sizes = tmp_path / "log", [{"batch": 1}, {"batch": np.int64(3)}]
    result = tenon.tune(cnn_model(), log, trials=14, sizes=sizes, strategy=strategy, minutes=0.3)
    assert result.tuned_ms <= result.default_ms
    assert 0 < result.trials <= 14
    assert {trial.status for trial in Log(log).trials} == {"ok"}
    assert {key for key, _ in Log(log).choices} == {x.key for x in tenon.kernels(cnn_model())}
    assert_agrees(cnn_model(), {"x": noise(2, 3, 20, 20)}, tuning=log)


def test_only_the_kernels_that_the_samples_reach_are_tuned(tmp_path):
    model = dense_model(depth=128, columns=128)
    for kernel, rows in zip(tenon.kernels(model), (1, 20), strict=True):
        log = tmp_path / f"log{rows}"
        tenon.tune(model, log, trials=2, minutes=0.1, sizes=[{"rows": rows}])
        assert {trial.kernel for trial in Log(log).trials} == {kernel.key}


def test_other_kinds_of_source(tmp_path):
    x = te.placeholder([99, 99], name="x")
    inputs = {"x": noise(8), "turns": np.array(3), "flag": np.array(True)}
    text = "export def a() { 1 }\nexport def b(x: float32[9, 40]) { softmax(x) }"
    for source, keywords in [
        (te.Function([x], te.compute(x.shape, lambda i, j: te.exp(x[i, j]))), {}),
        (branching_loop(), {"inputs": [inputs]}),
        (module(text), {"entry": "b"}),
        (cnn_model(batch=1), {"offload": ["dnnl"]}),
    ]:
        assert tenon.tune(source, tmp_path / "log", trials=1, minutes=0.1, **keywords).trials == 1


def spin():
    while True:
        pass


def crash():
    faulthandler.disable()
    os.kill(os.getpid(), signal.SIGSEGV)


def test_candidates_that_crash_hang_or_are_wrong_are_recorded_and_skipped(tmp_path, monkeypatch):
    statuses = {1: "crashed", 2: "hung", 8: "wrong"}
    run = bench.Bench._run

    def faulty(self, build, sample):
        unrolls = {x.get("unroll") for calls in build.plan.values() for x in calls}
        outputs = crash() if 1 in unrolls else spin() if 2 in unrolls else run(self, build, sample)
        return [output + (8 in unrolls) for output in outputs]

    monkeypatch.setattr(bench.Bench, "_run", faulty)
    monkeypatch.setattr(tuner, "LIMIT_FACTOR", 4)
    monkeypatch.setattr(tuner, "LIMIT_SECONDS", 0.5)
    net = Net()
    x = net.input("x", [20, 32])
    model = net.model(net.MatMul(net.Tanh(net.MatMul(x, noise(32, 32))), noise(32, 48)))
    tenon.tune(model, tmp_path / "log", trials=6, strategy="random", seed=0, threads=1)

    log = Log(tmp_path / "log")
    found = Counter((trial.parameters["unroll"], trial.status) for trial in log.trials)
    assert set(found) == {(4, "ok"), *statuses.items()}
    assert all(choice.parameters.get("unroll", 4) == 4 for choice in log.choices.values())


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"sizes": [{"length": 3}]}, "no size 'length'; the model has 'rows'"),
        ({"sizes": [{"rows": -1}]}, "whole numbers"),
        ({"sizes": {"rows": 1}}, "a dict for each sample"),
        ({"inputs": [{"x": noise(2, 3)}]}, "'x'"),
        ({"strategy": "best"}, "no strategy 'best'"),
        ({"runner": "there"}, "no runner 'there'"),
        ({"entry": "main"}, "no entry 'main'"),
        ({"minutes": -1}, "negative"),
        ({"tuning": "log"}, "takes no tuning"),
        ({"target": "aarch64"}, "cannot run on this machine"),
    ],
)
def test_a_bad_request_is_named(keywords, message, tmp_path):
    with pytest.raises(tenon.Error, match=message):
        tenon.tune(dense_model(), tmp_path / "log", **{"sizes": [{"rows": 2}]} | keywords)


def test_a_size_that_is_guessed_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="takes 'rows' as 1"):
        tenon.tune(dense_model(), tmp_path / "log", minutes=0)
