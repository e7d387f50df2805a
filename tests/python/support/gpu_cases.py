"""Small models that reach each of the GPU's templates, with inputs for them."""

import numpy as np
import onnx

from support.models import Net, cnn_model, dense_model, ints, noise
from support.text_models import branching_loop


def cnn():
    return cnn_model(), [{"x": noise(n, 3, 20, 20)} for n in (2, 1)]


def products():
    """One has a split depth, and the rows may be none, one or many."""
    return dense_model(depth=300, columns=70), [{"x": noise(n, 300)} for n in (0, 1, 67)]


def few_rows():
    """Rows of weights that are whole chunks, and others that are not."""
    net = Net()
    x, y = net.input("x", [2, 512]), net.input("y", [1, 37])
    outputs = net.MatMul(x, noise(512, 21)), net.MatMul(y, noise(37, 70))
    return net.model(*outputs), [{"x": noise(2, 512), "y": noise(1, 37)}]


def no_depth():
    net = Net()
    model = net.model(net.MatMul(net.input("x", [9, "k"]), net.input("y", ["k", 12])))
    return model, [{"x": noise(9, k), "y": noise(k, 12)} for k in (0, 1, 33)]


def doubles():
    net, wide = Net(), np.float64
    model = net.model(net.MatMul(net.input("x", [9, 40], wide), net.input("y", [40, 12], wide)))
    return model, [{"x": noise(9, 40, dtype=wide), "y": noise(40, 12, dtype=wide)}]


def nibbles(rows, depth, columns):
    net, random = Net(), np.random.default_rng(0)
    codes = random.integers(256, size=(columns, depth // 32, 16), dtype=np.uint8)
    sizes = {"K": depth, "N": columns, "bits": 4, "block_size": 32, "domain": "com.microsoft"}
    x = net.input("x", [rows, depth])
    return net.model(net.MatMulNBits(x, codes, noise(columns, depth // 32), **sizes))


def small_weights():
    return nibbles("n", 320, 67), [{"x": noise(n, 320)} for n in (1, 9)]


def convolution(dtype=np.float32):
    """Its windows are whole chunks, and their sum is long enough to be split."""
    net = Net()
    x = net.Transpose(net.input("x", [2, 9, 7, 32], dtype), perm=[0, 3, 1, 2])
    y = net.Conv(x, noise(64, 32, 3, 3, dtype=dtype) / 8, pads=[1] * 4, strides=[1, 2])
    pooled = net.MaxPool(net.Relu(y), kernel_shape=[2, 2], pads=[1] * 4)
    model = net.model(net.Transpose(pooled, perm=[0, 2, 3, 1]))
    return model, [{"x": noise(2, 9, 7, 32, dtype=dtype)}]


def pooling():
    """It has enough results for each thread to take a run of them."""
    net, shape = Net(), [1, 46, 46, 64]
    x = net.Transpose(net.input("x", shape), perm=[0, 3, 1, 2])
    pooled = net.MaxPool(x, kernel_shape=[2, 2], pads=[1] * 4)
    return net.model(net.Transpose(pooled, perm=[0, 2, 3, 1])), [{"x": noise(*shape)}]


def attention(length="n", width=24, dtype=np.float32):
    net = Net()
    q, k, v = (net.input(name, [2, length, width], dtype) for name in "qkv")
    model = net.model(net.MatMul(net.Softmax(net.MatMul(q, net.Transpose(k, perm=[0, 2, 1]))), v))
    lengths = (1, 70) if length == "n" else [length]
    return model, [
        {x: noise(2, n, width, seed=ord(x), dtype=dtype) for x in "qkv"} for n in lengths
    ]


def narrow_attention():
    """No chunk divides its width, so it stays three kernels."""
    return attention(19, 20)


def wide_attention():
    return attention(19, 256)


def masked_attention(dtype=np.float32):
    """Heads share their keys, and a mask for each query lies on top of the causal one."""
    net = Net(23)
    shapes = {"q": [1, 4, "n", 16], "k": [1, 2, "m", 16], "v": [1, 2, "m", 40], "mask": ["n", "m"]}
    inputs = [net.input(name, shape, dtype) for name, shape in shapes.items()]
    samples = [
        {
            name: noise(*(sizes.get(size, size) for size in shape), seed=ord(name[0]), dtype=dtype)
            for name, shape in shapes.items()
        }
        for sizes in ({"n": 3, "m": 9}, {"n": 70, "m": 90})
    ]
    return net.model(net.Attention(*inputs, is_causal=1)), samples


def half_convolution():
    return convolution(np.float16)


def half_image():
    """Its three channels are padded."""
    net, half = Net(), np.float16
    w = noise(16, 3, 5, 5, dtype=half) / 8
    y = net.Conv(net.input("x", ["n", 3, 13, 11], half), w, pads=[2] * 4, strides=[2, 2])
    return net.model(y), [{"x": noise(2, 3, 13, 11, dtype=half)}]


def half_attention():
    return attention("n", 64, np.float16)


def half_masked_attention():
    return masked_attention(np.float16)


def reductions():
    net = Net()
    x = net.input("x", ["n", 700])
    outputs = [
        net.ReduceSum(x),
        net.ReduceMax(x, ints(0)),
        net.LayerNormalization(x, noise(700)),
        net.ArgMin(x, axis=1),
        net.CumSum(x, np.array(1)),
    ]
    return net.model(*outputs), [{"x": noise(n, 700)} for n in (1, 9)]


def selections():
    net = Net()
    x = net.input("x", [2, "n"])
    rows = net.ScatterND(x, ints(1, 0, 1)[:, None], net.Gather(x, ints(0, 0, 1)), reduction="add")
    outputs = [*net.TopK(net.Round(net.Mul(x, np.float32(9))), ints(5), outputs=2), rows]
    outputs.append(net.NonZero(net.Greater(x, np.float32(0.5))))
    return net.model(*outputs), [{"x": noise(2, n)} for n in (5, 333)]


def boxes():
    net = Net()
    given = net.input("boxes", [1, "n", 4]), net.input("scores", [1, 2, "n"])
    model = net.model(net.NonMaxSuppression(*given, ints(20), np.float32([0.3])))
    return model, [{"boxes": noise(1, n, 4), "scores": noise(1, 2, n)} for n in (3, 150)]


def integers():
    net = Net()
    x = net.input("x", [9, 40], np.uint8)
    total = net.MatMulInteger(x, (noise(40, 20) * 127).astype(np.int8), np.uint8(3))
    model = net.model(
        net.Mod(total, np.int32(-7)), net.Div(total, np.int32(-7)), net.Max(x, np.uint8(9))
    )
    return model, [{"x": (noise(9, 40) * 60 + 64).astype(np.uint8)}]


def widened_integers():
    net = Net()
    x = net.input("x", [6], np.int32)
    wide, two = net.Cast(x, to=onnx.TensorProto.INT64), np.int64(2)
    names = ["Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Min", "Max", "Mod", "Div"]
    outputs = [net.node(name, wide, two) for name in names]
    model = net.model(*outputs, net.Abs(wide), net.Gather(noise(6, 3), x))
    return model, [{"x": np.int32([-3, -1, 0, 1, 2, 5])}]


def functions():
    net = Net()
    x = net.input("x", [99])
    names = ["Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh", "Erf", "Softplus"]
    wide = net.Mul(x, np.float32(50))
    outputs = [
        net.Acosh(wide),
        net.Mod(wide, x, fmod=1),
        net.Pow(wide, net.Round(net.Mul(x, np.float32(3)))),
    ]
    return net.model(*(net.node(name, x) for name in names), *outputs), [{"x": noise(99)}]


def control():
    runs = [{"x": noise(8), "turns": np.array(n), "flag": np.array(n > 2)} for n in (0, 2, 3)]
    return branching_loop(), runs


CASES = [
    cnn,
    products,
    few_rows,
    no_depth,
    doubles,
    small_weights,
    convolution,
    pooling,
    attention,
    narrow_attention,
    wide_attention,
    masked_attention,
    reductions,
    selections,
    boxes,
    integers,
    widened_integers,
    functions,
    control,
]
# These use tensor cores, and round.
HALF_CASES = [half_convolution, half_image, half_attention, half_masked_attention]


def layers_for_cutlass(dtype=np.float32):
    """Two convolutions share a region and both give outputs. Then come two dense layers."""
    net = Net()

    def weights(*shape):
        return noise(*shape, dtype=dtype) / 8

    x = net.input("x", ["n", 8, "h", 7], dtype)
    first = net.Relu(net.Conv(x, weights(16, 8, 3, 2), weights(16), pads=[1, 0, 2, 1]))
    second = net.Conv(first, weights(8, 16, 2, 3), strides=[2, 1], dilations=[1, 2])
    rows = net.Transpose(second, perm=[0, 2, 3, 1])
    hidden = net.Tanh(net.Add(net.MatMul(rows, weights(8, 24)), weights(24)))
    last = net.MatMul(hidden, net.input("w", [24, 16], dtype))
    samples = [
        {"x": noise(n, 8, h, 7, dtype=dtype), "w": weights(24, 16)} for n, h in [(2, 5), (1, 40)]
    ]
    return net.model(first, last), samples
