"""Models for the GPU's back ends. Each function gives one, and samples of its inputs."""

import numpy as np
from onnx import helper

from support.models import Net, ints, noise

# TensorRT, with a range for every symbol of these models.
RANGES = "tensorrt:n=1..2..3,h=4..6..9,length=1..4..7"


def residual_network(dtype=np.float32, batch="n"):
    """ResNet in small: a stem, blocks with and without a projection, and a classifier."""
    net = Net()

    def conv(x, filters, channels, side, stride=1):
        seed, window = len(net.nodes), (filters, channels, side, side)
        weights = noise(*window, seed=seed, dtype=dtype) / (side * 2)
        bias = noise(filters, seed=seed, dtype=dtype)
        return net.Conv(x, weights, bias, pads=[side // 2] * 4, strides=[stride] * 2)

    x = net.Relu(conv(net.input("x", [batch, 3, 12, 12], dtype), 8, 3, 3))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for channels, filters, stride in [(8, 16, 1), (16, 16, 1), (16, 24, 2), (24, 24, 1)]:
        y = conv(net.Relu(conv(x, 8, channels, 3, stride)), filters, 8, 1)
        x = net.Relu(
            net.Add(y, x if channels == filters else conv(x, filters, channels, 1, stride))
        )
    features = net.Flatten(net.GlobalAveragePool(x))
    logits = net.Gemm(features, noise(8, 24, dtype=dtype) / 8, noise(8, dtype=dtype), transB=1)
    sizes = [2, 1, 3] if batch == "n" else [batch]
    return net.model(logits), [{"x": noise(n, 3, 12, 12, dtype=dtype)} for n in sizes]


def encoder(dtype=np.float32):
    """BERT in small, as PyTorch exports it, with two heads of four elements."""
    net = Net()

    def weights(*shape):
        return noise(*shape, seed=len(net.nodes), dtype=dtype) / 2

    def dense(x, depth=8, columns=8):
        return net.Add(net.MatMul(x, weights(depth, columns)), weights(columns))

    def heads(x, order):
        return net.Transpose(net.Reshape(dense(x), ints(0, 0, 2, 4)), perm=order)

    def norm(x):
        return net.LayerNormalization(x, weights(8), weights(8))

    ids, mask = (net.input(name, ["n", "length"], np.int64) for name in ("ids", "mask"))
    visible = net.Cast(net.Unsqueeze(mask, ints(1, 2)), to=helper.TensorProto.BOOL)
    bias = net.Where(visible, dtype(0), dtype(-60000))
    x = norm(net.Gather(weights(10, 8), ids))
    for _ in range(2):
        scores = net.MatMul(heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1]))
        shares = net.Softmax(net.Add(net.Div(scores, dtype(2)), bias))
        shares = net.Where(net.IsNaN(shares), dtype(0), shares)
        mixed = net.Transpose(net.MatMul(shares, heads(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = norm(net.Add(dense(net.Reshape(mixed, ints(0, 0, 8))), x))
        x = norm(net.Add(dense(net.Gelu(dense(x, 8, 16)), 16, 8), x))
    samples = [
        {
            "ids": np.random.default_rng(length).integers(10, size=(n, length)),
            "mask": np.tri(n, length, length // 2, dtype=np.int64),
        }
        for n, length in [(2, 5), (1, 1), (3, 7)]
    ]
    return net.model(x), samples


def elementwise():
    net = Net(22)
    x, row = net.input("x", ["n", 3, 4]), net.input("row", [4])
    positive = net.Add(net.Abs(x), np.float32(0.5))
    functions = "Neg Exp Erf Sin Cos Floor Ceil Relu Sigmoid Tanh Softsign Gelu HardSwish Mish Selu"
    results = [net.node(name, x) for name in functions.split()]
    results += [net.node(name, positive) for name in ("Sqrt", "Log", "Reciprocal")]
    results += [net.node(name, x, row) for name in ("Sub", "Mul", "Min", "Max", "PRelu")]
    results += [
        net.Gelu(x, approximate="tanh"),
        net.LeakyRelu(x, alpha=0.3),
        net.Elu(x, alpha=0.7),
        net.HardSigmoid(x, alpha=0.9, beta=0.0),
        net.Div(net.Softplus(net.Mul(x, np.float32(200))), np.float32(200)),
        net.Pow(x, np.int64(3)),
        net.Pow(positive, row),
        net.Where(net.Less(x, row), x, row),
        net.Cast(net.Equal(net.Floor(x), net.Floor(row)), to=helper.TensorProto.FLOAT),
    ]
    model = net.model(net.Concat(*results, axis=1), net.LessOrEqual(net.Floor(x), net.Floor(row)))
    return model, [{"x": noise(n, 3, 4) * 2, "row": noise(4)} for n in (1, 3)]


def windows():
    net = Net()
    x = net.Tanh(net.input("x", ["n", 4, "h", 6]))
    line = net.ReduceMax(x, ints(2), keepdims=0)
    pool = {"kernel_shape": [3, 2], "pads": [1, 1, 1, 1], "strides": [2, 1]}
    twice = np.float32([1, 1, 2, 3])
    results = [
        net.Conv(x, noise(6, 2, 2, 2), noise(6), group=2, dilations=[2, 1], pads=[0, 1, 2, 0]),
        net.Conv(line, noise(5, 4, 3), strides=[2], pads=[2, 0]),
        net.Conv(net.Unsqueeze(x, ints(1)), noise(2, 1, 2, 3, 1)),
        net.ConvTranspose(
            x, noise(4, 3, 3, 2), noise(6), group=2, strides=[2, 3], pads=[1, 0, 0, 1]
        ),
        net.MaxPool(line, kernel_shape=[3], strides=[2], ceil_mode=1),
        net.AveragePool(x, **pool),
        net.AveragePool(x, count_include_pad=1, **pool),
        net.Resize(x, "", twice, coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
        net.Resize(x, "", twice),
        net.Resize(x, "", twice, mode="linear"),
        net.Resize(x, "", twice, mode="linear", coordinate_transformation_mode="align_corners"),
    ]
    return net.model(*results), [{"x": noise(n, 4, h, 6)} for n, h in [(1, 4), (2, 7)]]


def norms_and_movement():
    net = Net(21)
    x = net.Tanh(net.input("x", ["n", 4, "h", 6]))
    batch = net.Shape(x, end=1)
    token = net.Expand(noise(1, 1, 6), net.Concat(batch, ints(1, 1), axis=0))
    pads = ints(0, 0, 1, 2, 0, 1, 3, 0)
    results = [
        net.InstanceNormalization(x, noise(4), noise(4)),
        net.GroupNormalization(x, noise(4), noise(4), num_groups=2),
        net.BatchNormalization(x, noise(4), noise(4, seed=1), noise(4, seed=2), noise(4) + 2),
        net.Softmax(x, axis=2),
        *(net.node(f"Reduce{by}", x, ints(1, 2)) for by in ("Sum", "Prod", "Min", "Mean")),
        net.Concat(token, net.Reshape(x, ints(0, -1, 6)), axis=1),
        net.Slice(x, ints(-2, 5), ints(99, 0), ints(2, 3), ints(1, -2)),
        net.Pad(x, pads, np.float32(1.5)),
        net.Pad(x, pads, mode="edge"),
        net.Pad(x, pads, mode="reflect"),
    ]
    return net.model(*results), [{"x": noise(n, 4, h, 6)} for n, h in [(1, 4), (3, 9)]]


def hidden_size():
    """The region's input has only the product of the sizes that its output has."""
    net = Net()
    ids = net.input("ids", ["n", "length"], np.int64)
    rows = net.MatMul(net.Gather(noise(10, 4), net.Reshape(ids, ints(-1))), noise(4, 6))
    model = net.model(net.Reshape(rows, net.Concat(net.Shape(ids), ints(6), axis=0)))
    return model, [{"ids": np.arange(n * m).reshape(n, m)} for n, m in [(2, 3), (3, 2)]]


CASES = [residual_network, encoder, elementwise, windows, norms_and_movement, hidden_size]
