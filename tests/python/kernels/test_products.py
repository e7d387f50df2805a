import numpy as np
import pytest
from support.models import Net, dense_model, ints, noise
from support.oracle import assert_agrees, assert_packs_nothing_at_run_time, listing

import tenon


@pytest.mark.parametrize("columns", [5, 96, 301])
def test_every_count_of_rows(columns):
    samples = ({"x": noise(rows, 300)} for rows in [*range(20), 255, 257, 600])
    assert_agrees(dense_model(depth=300, columns=columns), *samples)


@pytest.mark.parametrize("rows", ["rows", 300])
def test_a_deep_product_is_taken_in_slices(rows):
    model = dense_model(rows, depth=8192, columns=50)
    assert "for k_block" in listing(model, "loops", "x86-64-v3")
    assert_agrees(model, {"x": noise(300, 8192)}, threads=3)


def test_a_deep_convolution_is_taken_in_slices():
    net = Net()
    x = net.input("x", [1, 1024, 9, 9])
    model = net.model(net.Conv(x, noise(48, 1024, 3, 3), pads=[1] * 4, strides=[2, 2]))
    assert "for k_block" in listing(model, "loops", "x86-64-v3")
    assert_agrees(model, {"x": noise(1, 1024, 9, 9)})


def test_a_single_row_shares_the_weights_of_many_and_their_results(tmp_path):
    model = dense_model(depth=512, columns=960)
    assert "if rows == 1" in listing(model, "host")
    compiled = tenon.compile(model)
    compiled.save(tmp_path / "m.so")
    assert (tmp_path / "m.so").stat().st_size < 1.2 * 512 * 960 * 4
    x = noise(9, 512)
    np.testing.assert_array_equal(compiled(x[:1]), compiled(x)[:1])


def test_the_last_row_of_a_symbolic_count_has_packed_weights():
    net = Net()
    last = net.Slice(net.input("x", [1, "n", 32]), ints(-1), ints(2**63 - 1), ints(1))
    model = net.model(net.MatMul(last, noise(32, 500)))
    assert_packs_nothing_at_run_time(model)
    assert_agrees(model, *({"x": noise(1, n, 32)} for n in (1, 4)))
