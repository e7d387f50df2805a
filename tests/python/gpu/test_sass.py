"""What NVIDIA's compiler makes of the kernels, for the H100."""

import re
from collections import Counter

import numpy as np
import pytest
from support.gpu_cases import attention, integers, nibbles
from support.low_precision import stage
from support.models import Net, cnn_model, dense_model, noise

import gpu_issue
import sass


def kernel_of(model, template, **options):
    kernels = sass.disassemble(model, **options)
    (kernel,) = (one for name, one in kernels.items() if name.startswith(template))
    return kernel


def names_in(code):
    return " ".join(one.name for one in code)


def share_of(opcode, code):
    return Counter(one.opcode for one in code)[opcode] / len(code)


def layer(dtype, rows=4096):
    net, w = Net(), noise(768, 768, dtype=dtype)
    return net.model(net.Relu(net.Add(net.MatMul(net.input("x", [rows, 768], dtype), w), w[0])))


def window(channels, side, size=3):
    net, w = Net(), noise(max(channels, 64), channels, size, size, dtype=np.float16)
    x = net.Transpose(net.input("x", [32, side, side, channels], np.float16), perm=[0, 3, 1, 2])
    return net.model(net.Transpose(net.Conv(x, w, pads=[1] * 4), perm=[0, 2, 3, 1]))


@pytest.mark.parametrize(
    "model",
    [
        lambda: layer(np.float16),
        lambda: layer(np.float16, 1024),
        lambda: window(64, 56),
        lambda: window(256, 14),
        lambda: window(3, 112, 7),
    ],
)
def test_tensor_cores_are_fed_by_few_instructions(model):
    kernel = kernel_of(model(), "contraction")
    loop = sass.main_loop(kernel, "HMMA")
    assert share_of("HMMA", loop) >= 1 / 4.5
    assert re.search(r"LDGSTS\S*\.128", names_in(loop))
    assert "LDSM" in names_in(loop)
    assert re.search(r"STG\S*\.128", names_in(kernel))
    assert "I2F" not in names_in(kernel)


def test_a_product_in_float32_is_mostly_multiplication():
    loop = sass.main_loop(kernel_of(layer(np.float32), "contraction"), "FFMA")
    assert share_of("FFMA", loop) >= 0.8
    assert re.search(r"LDG\S*\.128", names_in(loop))


def test_bfloat16_and_int8_use_tensor_cores():
    kernel = kernel_of(dense_model(64, 64, 64), "contraction", precision="bfloat16")
    assert re.search(r"HMMA\S*\.BF16", names_in(kernel))
    assert "IMMA" in names_in(kernel_of(integers()[0], "contraction"))


def test_attention_uses_tensor_cores_and_no_scratch_memory():
    model, _ = attention(512, 64, np.float16)
    assert "HMMA" in names_in(kernel_of(model, "attend"))
    assert "scratch" not in stage(model, "loops", target="cuda")
    assert not re.search(r"512, ?512|524288", stage(model, "host", target="cuda"))


def test_a_4_bit_weight_takes_under_four_instructions():
    size = 4096
    ((name, counts),) = gpu_issue.count_instructions(nibbles(1, size, size)).items()
    assert name.startswith("gemv")
    assert 32 * counts.total() / size**2 <= 4
    assert counts["SHFL"] > 0


def test_a_norm_shuffles_and_loads_by_chunks():
    net = Net()
    model = net.model(net.LayerNormalization(net.input("x", [4096, 768]), noise(768)))
    names = names_in(kernel_of(model, "rows"))
    assert "SHFL" in names
    assert re.search(r"LDG\S*\.128", names)


def test_the_count_of_instructions_follows_the_loops():
    (counts,) = gpu_issue.count_instructions(layer(np.float16)).values()
    assert counts["HMMA"] == 4096 * 768 * 768 // (16 * 8 * 16)


@pytest.mark.parametrize("precision", [None, "float16"])
@pytest.mark.parametrize(
    "model", [cnn_model, lambda: layer(np.float32), lambda: attention(512, 128)[0]]
)
def test_no_kernel_spills(model, precision):
    report = stage(model(), "asm", target="cuda+sm_80+sm_90", precision=precision)
    assert {*re.findall(r"for '(sm_\d+)'", report)} == {"sm_80", "sm_90"}
    assert {*re.findall(r"(\d+) bytes (?:spill|stack)", report)} == {"0"}
