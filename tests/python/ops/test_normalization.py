import numpy as np
from support.cases import Case, each, floats
from support.models import noise

import tenon

X = 3 * noise(2, 6, 19)
SCALE, BIAS, MEAN = (noise(6, seed=seed) for seed in range(3))
VARIANCE = abs(noise(6, seed=3))

CASES = [
    *(Case(op, X, axis=axis) for op in ("Softmax", "LogSoftmax") for axis in (0, 1, -1)),
    *(Case(op, X, opset=11) for op in ("Softmax", "LogSoftmax")),
    *(Case(op, 1000 * X) for op in ("Softmax", "LogSoftmax")),
    Case("Softmax", floats(-np.inf, 1, 2)),
    Case("Softmax", X.astype(np.float64)),
    Case("Softmax", noise(0, 4)),
    Case("Softmax", noise(4, 0)),
    Case("LayerNormalization", X, noise(19), noise(19, seed=1)),
    Case("LayerNormalization", X, noise(6, 19), axis=1, epsilon=0.1, outputs=3),
    Case("LayerNormalization", np.ones((2, 8), np.float32), noise(8)),
    Case("RMSNormalization", X, noise(19), opset=23),
    Case("RMSNormalization", X, noise(6, 19), axis=-2, epsilon=0.1, opset=23),
    Case("InstanceNormalization", X, SCALE, BIAS, epsilon=0.01),
    Case("GroupNormalization", X, SCALE, BIAS, num_groups=3, opset=21),
    Case("GroupNormalization", X, SCALE[:2], BIAS[:2], num_groups=2, opset=18),
    Case("BatchNormalization", X, SCALE, BIAS, MEAN, VARIANCE),
    Case("BatchNormalization", X[..., 0], SCALE, BIAS, MEAN, VARIANCE, epsilon=0.5, momentum=0.9),
    Case("BatchNormalization", X, SCALE, BIAS, MEAN, VARIANCE, spatial=1, opset=7),
    Case(
        "BatchNormalization", X, *(abs(noise(6, 19, seed=i)) for i in range(4)), spatial=0, opset=7
    ),
    Case("BatchNormalization", X, SCALE, BIAS, MEAN, VARIANCE, training_mode=1, outputs=3),
    Case("SimplifiedLayerNormalization", X, noise(19)),
    Case("Hardmax", X.round(), opset=11),
    Case("Hardmax", X.round(), axis=1),
    Case("LpNormalization", X * (X[..., :1] > 0), p=1),
    Case("LpNormalization", floats(3e30, -4e30), expect=floats(0.6, -0.8)),
    Case("MeanVarianceNormalization", X, axes=[0, -1]),
]


@each(CASES)
def test_operator(case):
    case.check()


def test_statistics_of_float16_keep_the_stash_type():
    case = Case("LayerNormalization", X.astype(np.float16), noise(19, dtype=np.float16), outputs=3)
    model, feed = case.build()
    assert [x.dtype for x in tenon.compile(model).run(feed)] == [np.float16, np.float32, np.float32]
