import re

import numpy as np
import pytest
from onnx import TensorProto
from support.low_precision import CPU_FEATURES, assert_right, codes, results, stage
from support.models import Net, dense_model, noise
from support.systems import Linux, drive
from support.targets import ON_THE_STACK, QEMU_ARM, innermost_loops

import tenon

DEPTH, COLUMNS = 256, 192
ALL_OF_V4 = "x86-64-v4+vnni+bf16+vpopcnt"


def bytes_product(limit=128, dtype=np.uint8):
    net = Net()
    x = net.input("x", [96, DEPTH], dtype)
    return net.model(net.MatMulInteger(x, codes(np.int8, DEPTH, COLUMNS, limit=limit), dtype(3)))


def words_product():
    net = Net()
    factors = net.input("x", [96, DEPTH], np.int16), codes(np.int16, DEPTH, COLUMNS)
    return net.model(net.MatMul(*(net.Cast(x, to=TensorProto.INT32) for x in factors)))


def depthwise(dtype):
    net = Net(21)
    x = net.Transpose(net.input("x", [1, 30, 30, 32], dtype), perm=[0, 3, 1, 2])
    x = net.DequantizeLinear(x, np.float32(0.1), dtype(3))
    w = net.DequantizeLinear(codes(np.int8, 32, 1, 3, 3), np.float32(0.1))
    return net.model(net.Transpose(net.Conv(x, w, group=32), perm=[0, 2, 3, 1]))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
def test_a_depthwise_window_of_integers_gives_the_same_bits_on_arm(dtype):
    inputs = {"x": codes(dtype, 1, 30, 30, 32)}
    assert_right(depthwise(dtype), inputs, target="aarch64")
    (theirs,), (ours,) = (results(depthwise(dtype), [inputs], x)[0] for x in ("aarch64", "host"))
    np.testing.assert_array_equal(theirs, ours)


def bits_product():
    net = Net()
    x = net.GreaterOrEqual(net.input("x", [96, 8 * DEPTH]), np.float32(0))
    x = net.Where(x, np.float32(1), np.float32(-1))
    return net.model(net.MatMul(x, np.sign(noise(8 * DEPTH, COLUMNS))))


def assert_inner_loops(model, target, instruction, **options):
    assembly = stage(model, "asm", target=target, **options)
    loops = [loop for loop in innermost_loops(assembly) if re.search(instruction, loop)]
    assert max((len(re.findall(instruction, loop)) for loop in loops), default=0) >= 8
    for loop in loops:
        assert not re.search(ON_THE_STACK, loop)
    return assembly


@pytest.mark.parametrize("limit", [65, 128])
def test_weights_that_could_saturate_are_multiplied_as_words(limit):
    assembly = assert_inner_loops(bytes_product(limit), "x86-64-v3", "vpmaddwd.*%ymm")
    assert "vpmaddubsw" not in assembly


@pytest.mark.parametrize(
    ("model", "target", "instruction"),
    [
        (bytes_product(64), "x86-64-v3", "vpmaddubsw.*%ymm"),
        (bytes_product(64), "x86-64-v4", "vpmaddubsw.*%zmm"),
        (bytes_product(), "x86-64-v2", "pmaddwd.*%xmm"),
        (bytes_product(), "x86-64-v3+vnni", "vpdpbusd.*%ymm"),
        (bytes_product(dtype=np.int8), "x86-64-v3+vnni", "vpdpbusd.*%ymm"),
        (bytes_product(), ALL_OF_V4, "vpdpbusd.*%zmm"),
        (bytes_product(), "aarch64+i8mm+bf16", r"usmmla\s+v\d+\.4s"),
        (bytes_product(), "aarch64", r"smlal2?\s+v\d+\.4s"),
        (bytes_product(), "aarch64+dotprod", r"sdot(?<!usdot)\s+v\d+\.4s"),
        (words_product(), "aarch64", r"smlal2?\s+v\d+\.4s"),
        (depthwise(np.uint8), "aarch64", r"smlal2?\s+v\d+\.4s"),
        (depthwise(np.int16), "aarch64+dotprod", r"smlal2?\s+v\d+\.4s"),
        (words_product(), "x86-64-v3", "vpmaddwd.*%ymm"),
        (words_product(), "x86-64-v3+vnni", "vpdpwssd.*%ymm"),
        (words_product(), "x86-64-v4+vnni", "vpdpwssd.*%zmm"),
        (bits_product(), ALL_OF_V4, "vpopcnt[dq].*%zmm"),
    ],
    ids=lambda value: re.match(r"[\w+-]+", value)[0] if isinstance(value, str) else "",
)
def test_the_inner_loop_of_an_integer_product_stays_in_registers(model, target, instruction):
    assert_inner_loops(model, target, instruction)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("x86-64-v4+bf16", "vdpbf16ps.*%zmm"),
        ("aarch64+i8mm+bf16", r"bfmmla\s+v\d+\.4s"),
        ("aarch64+fp16", r"fmla\s+v\d+\.8h"),
    ],
    ids=["v4", "bf16", "fp16"],
)
def test_16_bit_instructions_are_used_only_on_request(target, instruction):
    model = dense_model(96, DEPTH, COLUMNS)
    assert_inner_loops(model, target, instruction, precision="auto")
    assert not re.search(instruction, stage(model, "asm", target=target))


@pytest.mark.parametrize(
    ("target", "known"),
    [
        ("x86-64-v3+sme", ["vnni", "amx"]),
        ("x86-64-v3+", ["vnni"]),
        ("x86-64-v3+bf16", ["vnni"]),
        ("x86-64-v4+vnni+i8mm", ["vnni", "bf16", "vpopcnt"]),
        ("aarch64+vnni", ["i8mm", "bf16"]),
        ("riscv+vnni", ["x86-64-v3", "aarch64"]),
    ],
)
def test_an_unknown_option_is_refused_with_the_known_ones(target, known):
    with pytest.raises(tenon.Error) as caught:
        tenon.compile(dense_model(), target=target)
    assert not isinstance(caught.value, tenon.InternalError)
    assert all(name in str(caught.value).replace(target, "") for name in known)


@pytest.mark.parametrize(
    ("target", "emulator", "feature"),
    [
        ("x86-64-v3+vnni", ["qemu-x86_64", "-cpu", "Haswell"], "avx_vnni"),
        ("aarch64+i8mm", [*QEMU_ARM, "cortex-a53"], "i8mm"),
        ("aarch64+dotprod", [*QEMU_ARM, "cortex-a53"], "asimddp"),
        ("aarch64+bf16", [*QEMU_ARM, "cortex-a53"], "bf16"),
        ("aarch64+fp16", [*QEMU_ARM, "cortex-a53"], "asimdhp"),
    ],
    ids=["vnni", "i8mm", "dotprod", "bf16", "fp16"],
)
def test_a_cpu_that_lacks_an_option_is_told_which(target, emulator, feature):
    compiled = tenon.compile(bytes_product(), target=target)
    with pytest.raises(RuntimeError, match=f"CPU feature that this one lacks: {feature}"):
        drive(compiled, [{"x": codes(np.uint8, 96, DEPTH)}], Linux(target, emulator))


@pytest.mark.skipif("avx_vnni" in CPU_FEATURES, reason="this CPU has the feature")
def test_a_model_for_a_better_cpu_saves_but_does_not_run(tmp_path):
    tenon.compile(bytes_product(), target="x86-64-v3+vnni").save(tmp_path / "m.so")
    with pytest.raises(tenon.Error, match="avx_vnni"):
        tenon.load(tmp_path / "m.so")(codes(np.uint8, 96, DEPTH))
