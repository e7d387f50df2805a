"""What only TensorRT itself, on an NVIDIA GPU, can show."""

import importlib.util
import shutil

import numpy as np
import pytest
from support.offload_cases import CASES, RANGES, encoder, residual_network
from support.oracle import assert_agrees

pytestmark = pytest.mark.skipif(
    not (importlib.util.find_spec("tensorrt") and shutil.which("nvidia-smi")),
    reason="needs TensorRT and an NVIDIA GPU",
)
OPTIONS = {"target": "cuda", "offload": [RANGES], "guarded": False}


@pytest.mark.parametrize("case", CASES)
def test_each_kind_of_layer(case):
    model, samples = case()
    assert_agrees(model, *samples, tolerance=1e-4, **OPTIONS)


@pytest.mark.parametrize("case", [residual_network, encoder])
def test_float16(case):
    model, samples = case(np.float16)
    assert_agrees(model, *samples, tolerance=3e-2, **OPTIONS)
