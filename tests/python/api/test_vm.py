import re

import numpy as np
import pytest
from support.models import Net, cnn_model, ints, noise
from support.oracle import assert_agrees, listing

import tenon


def test_a_saved_artefact_gives_the_bits_of_native_code(tmp_path):
    for executor in ("aot", "vm"):
        tenon.compile(cnn_model(), executor=executor).save(tmp_path / f"{executor}.so")
    x = noise(3, 3, 20, 20)
    native, interpreted = (tenon.load(tmp_path / f"{name}.so")(x) for name in ("aot", "vm"))
    np.testing.assert_array_equal(native, interpreted)
    assert b"tenon_interpret" in (tmp_path / "vm.so").read_bytes()
    assert b"tenon_interpret" not in (tmp_path / "aot.so").read_bytes()


def scaled_by_an_input():
    net = Net()
    return net.model(net.Resize(net.input("x", [1, 2, "n"]), "", net.input("scales", [3])))


@pytest.mark.parametrize("executor", ["aot", "vm"])
def test_a_size_may_come_from_arithmetic_on_floats(executor):
    samples = (
        {"x": noise(1, 2, 10), "scales": np.array([1, 1, scale], np.float32)} for scale in (0.5, 3)
    )
    assert_agrees(scaled_by_an_input(), *samples, executor=executor)


@pytest.mark.parametrize("executor", ["aot", "vm"])
def test_a_size_that_overflows_is_an_error(executor):
    net = Net()
    wide = net.Expand(net.input("x", [1]), net.input("shape", [2], np.int64))
    model = tenon.compile(net.model(net.ReduceSum(net.CumSum(wide, ints(1)))), executor=executor)
    with pytest.raises(tenon.InputError, match="too large"):
        model(noise(1), ints(2**40, 2**40))
    np.testing.assert_array_equal(model(np.ones(1, np.float32), ints(2, 3)), [[12]])


def test_the_listing_shows_each_instruction_and_jumps_stay_within_it():
    text = listing(scaled_by_an_input(), "bytecode")
    positions = [int(number) for number in re.findall(r"^ +(\d+)  ", text, re.MULTILINE)]
    assert positions == list(range(len(positions)))
    assert max(map(int, re.findall(r"-> (\d+)$", text, re.MULTILINE))) < len(positions)
    assert "call @tenon_launch" in text
    assert re.search(r"^@helper_0\(", text, re.MULTILINE)
