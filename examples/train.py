"""Trains a small CNN with compiled gradients, to tell which way the stripes of an image run."""

import numpy as np
import numpy.typing as npt
import onnx

import tenon

NETWORK = """
<ir_version: 10, opset_import: ["" : 20]>
cnn (
    float[n, 1, 12, 12] images, int64[n] labels,
    float[8, 1, 3, 3] first, float[16, 8, 3, 3] second, float[2, 16] last, float[2] bias
) => (float loss, float[n, 2] scores) {
    a = Conv<pads=[1, 1, 1, 1]>(images, first)
    b = Relu(a)
    c = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(b)
    d = Conv(c, second)
    e = Relu(d)
    f = GlobalAveragePool(e)
    features = Flatten(f)
    scores = Gemm<transB=1>(features, last, bias)
    loss = SoftmaxCrossEntropyLoss(scores, labels)
}
"""
SHAPES = {"first": (8, 1, 3, 3), "second": (16, 8, 3, 3), "last": (2, 16), "bias": (2,)}
STEPS = 150
RATE = 0.1


def stripes(random: np.random.Generator, count: int) -> dict[str, npt.NDArray[np.generic]]:
    labels = random.integers(2, size=count)
    waves = np.sin(np.arange(12) * 1.3 + random.uniform(0, 7, (count, 1, 1, 1)))
    images = np.where(labels[:, None, None, None], waves, waves.swapaxes(2, 3))
    images += random.normal(0, 0.7, images.shape)
    return {"images": images.astype(np.float32), "labels": labels}


def main() -> None:
    random = np.random.default_rng(0)
    network = onnx.parser.parse_model(NETWORK)
    step = tenon.compile(tenon.grad(network, list(SHAPES), of="loss"))
    weights = {
        name: random.normal(0, 0.2, size).astype(np.float32) for name, size in SHAPES.items()
    }
    for number in range(STEPS):
        loss, _, *gradients = map(np.asarray, step.run(stripes(random, 32) | weights))
        for weight, gradient in zip(weights.values(), gradients, strict=True):
            weight -= RATE * gradient
        if number % 25 == 0:
            print(f"step {number}: loss {loss:.3f}")

    unseen = stripes(random, 500)
    _, scores = map(np.asarray, tenon.compile(network).run(unseen | weights))
    print(f"accuracy on new images: {np.mean(scores.argmax(1) == unseen['labels']):.3f}")


if __name__ == "__main__":
    main()
