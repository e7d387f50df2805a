import numpy as np
import pytest
from onnx import TensorProto
from support.cases import Case, Fixed, each, floats
from support.models import Net, noise

import tenon

X = noise(3, 19)
COUNT = 100_000
CERTAIN = floats([-np.inf, 0, -np.inf], [1e9, 0, -1e9])

CASES = [
    Case("Dropout", X, Fixed(np.float32(0.5)), Fixed(np.False_), outputs=2),
    Case("Dropout", X, ratio=0.5, opset=7),
    Case("Dropout", X, np.float32(0.5), np.False_, expect=X),
    Case("Dropout", X, np.float32(0), np.True_, expect=X),
    Case("Bernoulli", floats(0, 1, 1, 0), expect=floats(0, 1, 1, 0)),
    Case("Multinomial", CERTAIN, sample_size=2, expect=np.int32([[1, 1], [0, 0]])),
    Case("RandomNormal", shape=[2], mean=3.0, scale=0.0, expect=floats(3, 3)),
    Case("RandomUniform", shape=[0, 2], expect=noise(0, 2)),
    Case("RandomNormalLike", X, scale=0.0, dtype=TensorProto.FLOAT16, expect=np.float16(0 * X)),
    Case("RandomUniformLike", X, low=2.0, high=2.0, expect=0 * X + 2),
]


@each(CASES)
def test_operator(case):
    case.check()


def run(case, **options):
    model, feed = case.build(symbolic=True)
    return tenon.compile(model, **options).run(feed)


@pytest.mark.parametrize("executor", ["aot", "vm", "interpreter"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distributions(dtype, executor):
    like = np.zeros(COUNT, dtype)
    [uniform] = run(Case("RandomUniformLike", like, low=-1.0, high=3.0), executor=executor)
    [normal] = run(Case("RandomNormalLike", like, mean=1.0, scale=2.0), executor=executor)
    assert -1 <= uniform.min() <= uniform.max() <= 3
    np.testing.assert_allclose(np.quantile(uniform, [0.25, 0.5, 0.75]), [0, 1, 2], atol=0.05)
    shares = [0.02275, 0.15866, 0.5, 0.84134, 0.97725]
    np.testing.assert_allclose(np.quantile(normal, shares), [-3, -1, 1, 3, 5], atol=0.12)


def test_nodes_runs_and_neighbours_are_independent():
    net = Net()
    model = tenon.compile(net.model(*(net.RandomNormal(shape=[COUNT]) for _ in range(2))))
    series = [*model(), *model()]
    correlations = np.corrcoef([*series, np.roll(series[0], 1)])
    np.testing.assert_allclose(correlations, np.eye(5), atol=0.025)


def test_draws_follow_their_odds():
    odds = floats(0.1, 0.6, 0.3)
    [classes] = run(Case("Multinomial", np.log(odds)[None] + 50, sample_size=COUNT))
    np.testing.assert_allclose(np.bincount(classes[0]) / COUNT, odds, atol=0.012)
    [coins] = run(Case("Bernoulli", np.tile(odds, (COUNT, 1))))
    np.testing.assert_allclose(coins.mean(0), odds, atol=0.012)


def test_dropout_scales_what_its_mask_keeps():
    x = noise(COUNT)
    y, mask = run(Case("Dropout", x, np.float32(0.75), np.True_, outputs=2))
    np.testing.assert_array_equal(y, 4 * x * mask)
    assert mask.mean() == pytest.approx(0.25, abs=0.012)


def test_dropout_checks_its_ratio():
    with pytest.raises(tenon.InputError, match="ratio"):
        run(Case("Dropout", X, np.float32(1), np.True_))
