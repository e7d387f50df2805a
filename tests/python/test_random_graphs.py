"""Set TENON_SEEDS=first:last to search further than the default."""

import os

import pytest
from support.oracle import assert_agrees
from support.random_graph import RandomGraph

from tenon import _compiler

SEEDS = range(*map(int, os.environ.get("TENON_SEEDS", "0:150").split(":")))
PASSES = _compiler.optional_passes()


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph_agrees_with_onnxruntime(seed):
    graph = RandomGraph(seed)
    variants = [
        {"opt_level": 2},
        {"opt_level": 0, "executor": ("aot", "vm")[seed % 2]},
        {"opt_level": 1, "target": "x86-64-v2", "disable_passes": [PASSES[seed % len(PASSES)]]},
        {"opt_level": 2 * (seed % 2), "executor": "interpreter"},
    ]
    for options in variants:
        assert_agrees(graph.model, *graph.samples, tolerance=1e-4, **options)
