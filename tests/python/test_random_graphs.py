"""Set TENON_SEEDS=first:last to search further than the default."""

import os

import pytest
from support.low_precision import results
from support.oracle import assert_agrees, assert_same, reference
from support.random_graph import RandomGraph
from support.targets import ALL_LEVELS, run_as_c

from tenon import _compiler

SEEDS = range(*map(int, os.environ.get("TENON_SEEDS", "0:150").split(":")))
PASSES = _compiler.optional_passes()


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph_agrees_with_onnxruntime(seed):
    graph = RandomGraph(seed)
    variants = [
        {"opt_level": 2},
        {"opt_level": 2, "guarded": False},
        {"opt_level": 0, "executor": ("aot", "vm")[seed % 2], "guarded": seed % 4 < 2},
        {"opt_level": 1, "target": "x86-64-v2", "disable_passes": [PASSES[seed % len(PASSES)]]},
        {"opt_level": 2 * (seed % 2), "executor": "interpreter"},
    ]
    for options in variants:
        assert_agrees(graph.model, *graph.samples, tolerance=1e-4, **options)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_it_agrees_as_c_and_with_several_levels(seed):
    graph = RandomGraph(seed)
    inputs = graph.samples[0]
    found = run_as_c(graph.model, inputs, opt_level=2 * (seed % 4 > 0))
    assert_same(found, reference(graph.model, inputs), 1e-4)
    assert_agrees(graph.model, *graph.samples, tolerance=1e-4, target=ALL_LEVELS)


@pytest.mark.parametrize("seed", SEEDS[1::5])
def test_it_agrees_as_webassembly(seed):
    graph = RandomGraph(seed)
    found = results(graph.model, graph.samples, "wasm", opt_level=2 * (seed % 4 > 0))
    for inputs, outputs in zip(graph.samples, found, strict=True):
        assert_same(outputs, reference(graph.model, inputs), 1e-4)
