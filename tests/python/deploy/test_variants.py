"""One artefact for several processors."""

import numpy as np
import pytest
from support.low_precision import codes, exact, saved_size
from support.models import Net, cnn_model, noise
from support.oracle import assert_agrees, assert_same, listing, reference
from support.targets import ALL_LEVELS, ARM_RUNNER, on_runner

import tenon


def network():
    """Has Winograd's method, a deep product, and columns that fill no tile."""
    net = Net()
    x = net.input("x", ["n", 64, 14, 14])
    x = net.Relu(net.Conv(x, noise(96, 64, 3, 3) / 24, pads=[1] * 4))
    x = net.Conv(net.Conv(x, noise(1024, 96, 1, 1) / 10), noise(200, 1024, 1, 1) / 32)
    x = net.Flatten(net.GlobalAveragePool(x))
    return net.model(net.MatMul(x, noise(200, 1000)))


@pytest.mark.parametrize("cpu", ["Nehalem", "Haswell", None])
def test_each_level_is_right(cpu, tmp_path):
    runner = f"exec:qemu-x86_64 -cpu {cpu}" if cpu else "local"
    model = on_runner(tenon.compile(network(), target=ALL_LEVELS), tmp_path, runner)
    for inputs in ({"x": noise(n, 64, 14, 14)} for n in (1, 2)):
        assert_same(model.run(inputs), reference(network(), inputs), 1e-4)


def test_the_best_level_is_picked(tmp_path):
    """Only a level with FMA keeps the low bits of a square."""
    net = Net()
    source = net.model(net.MatMul(net.input("x", [1, 2]), np.float32([[-1], [1 + 2**-12]])))
    compiled = tenon.compile(source, target="x86-64-v3,x86-64-v2,x86-64-v4")
    x = np.float32([[1 + 2**-11, 1 + 2**-12]])
    for cpu, expected in (("Nehalem", 0), ("Haswell", 2**-24)):
        assert on_runner(compiled, tmp_path, f"exec:qemu-x86_64 -cpu {cpu}")(x) == expected


def test_a_cpu_below_them_all_gets_an_error(tmp_path):
    compiled = tenon.compile(cnn_model(), target="x86-64-v3,x86-64-v4")
    with pytest.raises(tenon.Error, match=r"CPU feature that this one lacks: avx$"):
        on_runner(compiled, tmp_path, "exec:qemu-x86_64 -cpu Nehalem")(noise(1, 3, 20, 20))


def test_float_weights_are_stored_once(tmp_path):
    one, three = (saved_size(network(), tmp_path, target=x) for x in ("x86-64-v4", ALL_LEVELS))
    assert three < 1.1 * one


@pytest.mark.parametrize("cpu", ["cortex-a53", "neoverse-n1", "max"])
def test_arm_has_levels_too(cpu, tmp_path):
    net = Net()
    x = net.input("x", [9, 70], np.uint8)
    source = net.model(net.MatMulInteger(x, codes(np.int8, 70, 40), np.uint8(3)))
    compiled = tenon.compile(source, target="aarch64,aarch64+dotprod,aarch64+dotprod+i8mm")
    inputs = {"x": codes(np.uint8, 9, 70)}
    found = on_runner(compiled, tmp_path, ARM_RUNNER.replace("max", cpu)).run(inputs)
    assert_same(found, exact(source, inputs))


def test_they_work_with_the_vm_and_a_back_end():
    for options in ({"executor": "vm"}, {"offload": ["dnnl"]}):
        assert_agrees(cnn_model(), {"x": noise(2, 3, 20, 20)}, target=ALL_LEVELS, **options)


def test_listings_have_each_level():
    lines = listing(cnn_model(), "host", "x86-64-v2,x86-64-v3").splitlines()
    assert [x for x in lines if x.startswith("#")] == ["# x86-64-v3", "# x86-64-v2"]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("x86-64-v3,aarch64", "cannot share an artefact"),
        ("c,host", "cannot share an artefact"),
        ("x86-64-v3,", "no target ''"),
        ("", "no target ''"),
    ],
)
def test_a_bad_list_is_refused(target, message):
    with pytest.raises(tenon.Error, match=message):
        tenon.compile(cnn_model(), target=target)


def test_tuning_takes_one_variant(tmp_path):
    with pytest.raises(tenon.Error, match="one variant at a time"):
        tenon.tune(cnn_model(1), tmp_path / "log", target=ALL_LEVELS)
