import numpy as np
import pytest
from support.cases import Case, each, floats
from support.models import ints, noise

import tenon

LIKELIHOOD, ENTROPY = "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"

CASES = [
    Case(LIKELIHOOD, noise(3, 5), ints(4, -100, 0), noise(5), ignore_index=-100, opset=12),
    Case(LIKELIHOOD, noise(0, 5), ints(), reduction="sum", expect=np.float32(0)),
    Case(
        LIKELIHOOD,
        floats(-np.inf, -1, -2, -3).reshape(2, 2),
        np.array([0, 1], np.int32),
        ignore_index=0,
        reduction="none",
        expect=floats(0, 3),
    ),
    Case(ENTROPY, noise(2, 19, 3) * 50, ints(18, 2, 7, 0, 2, 1).reshape(2, 3), outputs=2),
]


@each(CASES)
def test_operator(case):
    case.check()


@pytest.mark.parametrize("label", [-1, 5, 2**62])
def test_a_label_out_of_range_stops_the_run(label):
    model, feed = Case(ENTROPY, noise(2, 5), ints(1, label), noise(5)).build()
    with pytest.raises(tenon.InputError, match="a label is out of range for 5 classes"):
        tenon.compile(model).run(feed)


def test_a_confident_prediction_keeps_its_small_loss():
    model, feed = Case(ENTROPY, floats(0, 30).reshape(1, 2), ints(1)).build()
    np.testing.assert_allclose(tenon.compile(model).run(feed)[0], np.exp(-30), rtol=1e-5)
