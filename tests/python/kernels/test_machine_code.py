import re
from pathlib import Path

import pytest
from support.models import cnn_model, dense_model, noise
from support.oracle import assert_agrees, listing
from support.targets import ON_THE_STACK, innermost_loops

V4_FEATURES = {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}


@pytest.mark.parametrize(
    ("target", "full_width"),
    [
        ("x86-64-v3", r"vfmadd\d+ps.*%ymm"),
        ("x86-64-v4", r"vfmadd\d+ps.*%zmm"),
        ("aarch64", r"fmla\s+v\d+\.4s"),
    ],
    ids=["v3", "v4", "aarch64"],
)
def test_the_inner_loop_of_a_product_stays_in_vector_registers(target, full_width):
    loops = innermost_loops(listing(dense_model(96, 256, 192), "asm", target))
    products = [loop for loop in loops if re.search("vfmadd|fmla", loop)]
    assert products
    for loop in products:
        assert len(re.findall(full_width, loop)) == len(re.findall("vfmadd|fmla", loop)) >= 8
        assert not re.search(ON_THE_STACK, loop)


@pytest.mark.parametrize(
    ("target", "features"),
    [("x86-64-v2", {"sse4_2"}), ("x86-64-v3", {"avx2", "fma"}), ("x86-64-v4", V4_FEATURES)],
)
def test_each_x86_level_gives_the_right_results(target, features):
    if not features <= set(Path("/proc/cpuinfo").read_text().split()):
        pytest.skip(f"this CPU is not {target}")
    assert_agrees(cnn_model(), {"x": noise(2, 3, 20, 20)}, target=target)
    assert_agrees(dense_model(), *({"x": noise(n, 24)} for n in (1, 7, 50)), target=target)
