"""The tuner's decisions, on a machine that is simulated, so that nothing depends on real times."""

import math
from collections import Counter

import numpy as np
import pytest
from support.models import Net, noise

from tenon._driver.compilation import Compilation
from tenon._driver.tuning_log import Log
from tenon._tuning.bench import TURNS, Duel
from tenon._tuning.strategies import strategy_named
from tenon._tuning.tuner import Tuner

BEST = {"vectors": 2, "rows": 5, "unroll": 8, "columns_outside": 1, "prefetch_results": 1}


def model():
    """One kernel has four calls, and another has one."""
    net = Net()
    x = net.input("x", [60, 128])
    for seed in range(4):
        x = net.Relu(net.MatMul(x, noise(128, 128, seed=seed)))
    return net.model(net.MatMul(x, noise(128, 96)))


SPACES = [space for space, _ in Compilation(model(), target="x86-64-v3").choices()]
HEAVY, LIGHT = SPACES[0], SPACES[-1]


def true_cost(values):
    return 1 + sum(abs(math.log((values[k] + 1) / (x + 1))) for k, x in BEST.items()) / 2


class Machine:
    width = 1

    def __init__(self, noise=0.01, whole_model_penalty=1):
        self.random, self.noise = np.random.default_rng(0), noise
        self.penalty = whole_model_penalty

    def seconds(self, plan):
        """For each call and turn."""
        turns, rows = Counter(), []
        for space in SPACES:
            own = plan.get(space.key, [{}])
            values = space.point(own[turns[space.key] % len(own)]).values
            turns[space.key] += 1
            rows.append(true_cost(values) * (0.1 if space is LIGHT else 1))
        return np.array(rows)[:, None] * self.random.lognormal(0, self.noise, (len(rows), TURNS))

    def run(self, jobs, limit):
        (job,) = jobs
        if isinstance(job, Duel):
            times = np.stack([self.seconds(job.incumbent), self.seconds(job.candidate)], 1)
            return [{HEAVY.key: times[:-1], LIGHT.key: times[-1:]}]
        turns = [np.hstack([self.seconds(x).sum(0) for _ in range(4)]) for x in job.plans]
        return [np.array(turns) * [[self.penalty if plan else 1] for plan in job.plans]]


def tuned(path, trials, strategy="guided", seed=0, machine=None, workload="w"):
    search = strategy_named(strategy, seed)
    tuner = Tuner(SPACES, machine or Machine(), search, Log(path, creates=True), workload)
    tuner.run(math.inf, trials, lambda _: None)
    return tuner


def logged_cost(path, space=HEAVY):
    return true_cost(space.point(Log(path).choices[space.key, space.target].parameters).values)


def test_guided_search_finds_the_best_through_noise(tmp_path):
    tuner = tuned(tmp_path / "log", 150, machine=Machine(noise=0.03))
    assert logged_cost(tmp_path / "log") == 1
    gain = tuner.progress.default_seconds / tuner.progress.confirmed_seconds
    assert gain == pytest.approx(true_cost(HEAVY.default.values), rel=0.05)


def test_it_needs_a_third_of_the_trials_of_random_search(tmp_path):
    def mean_cost(strategy, trials):
        paths = [tmp_path / f"{strategy}{seed}" for seed in range(3)]
        for seed, path in enumerate(paths):
            tuned(path, trials, strategy, seed)
        return np.mean([*map(logged_cost, paths)])

    assert mean_cost("guided", 40) <= mean_cost("random", 120)


def test_the_budget_goes_where_the_time_is(tmp_path):
    heavy, light = tuned(tmp_path / "log", 40, "random").kernels
    assert heavy.trials + light.trials == 40
    assert heavy.trials >= 3 * light.trials


def test_what_is_slower_on_the_whole_model_is_not_chosen(tmp_path):
    tuner = tuned(tmp_path / "log", 60, machine=Machine(whole_model_penalty=3))
    assert tuner.plan()
    assert [choice.parameters for choice in Log(tmp_path / "log").choices.values()] == [{}, {}]


def test_a_bad_choice_in_the_log_is_withdrawn(tmp_path):
    log = Log(tmp_path / "log", creates=True)
    log.append([log.choose(HEAVY.key, HEAVY.target, {"vectors": 8, "unroll": 1})])
    tuned(log.path, 0)
    assert logged_cost(log.path) == true_cost(HEAVY.default.values)


def test_choices_that_were_not_measured_stay(tmp_path):
    class Branching(Machine):
        def seconds(self, plan):
            return super().seconds(plan) * np.array([[space is not LIGHT] for space in SPACES])

    log = Log(tmp_path / "log", creates=True)
    log.append([log.choose(LIGHT.key, LIGHT.target, {"unroll": 1})])
    tuned(log.path, 0, machine=Branching())
    tuned(tmp_path / "other", 0)
    (tmp_path / "both").write_text(log.path.read_text() + (tmp_path / "other").read_text())
    assert Log(tmp_path / "both").choices[LIGHT.key, LIGHT.target].parameters == {"unroll": 1}


def test_a_noisy_race_withdraws_nothing(tmp_path):
    path = tmp_path / "log"
    tuned(path, 60)
    cost = logged_cost(path)
    tuned(path, 0, machine=Machine(noise=3), workload="another")
    assert logged_cost(path) == cost < true_cost(HEAVY.default.values)


def test_it_resumes_from_trials_that_were_never_confirmed(tmp_path):
    path = tmp_path / "log"
    first = tuned(path, 60)
    cost = logged_cost(path)
    lines = [line for line in path.read_text().splitlines(keepends=True) if "choice" not in line]
    path.write_text("".join(lines)[:-9])

    second = tuned(path, 0)
    assert logged_cost(path) <= cost
    assert second.progress.trials == 0
    assert len(second.kernels[0].tried) >= len(first.kernels[0].tried) - 1
    assert len(tuned(path, 0, workload="another").kernels[0].tried) == 1
