"""Grouped convolutions whose groups are too narrow to fill a vector."""

import pytest
from support.models import Net, noise
from support.oracle import assert_agrees, kernel_calls


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize(
    ("weights", "attributes"),
    [
        ((64, 4, 3, 3), {"group": 16, "pads": [1, 1, 1, 1]}),
        ((20, 3, 3, 2), {"group": 10, "strides": [2, 1]}),
        ((12, 6, 5, 5), {"group": 3, "pads": [4, 0, 4, 3], "dilations": [2, 1]}),
    ],
)
def test_vectors_run_across_the_groups(weights, attributes, is_symbolic):
    net, channels = Net(), weights[1] * attributes["group"]
    x = net.input("x", ["n", channels, "h", "w"] if is_symbolic else [2, channels, 13, 11])
    model = net.model(net.Relu(net.Conv(x, noise(*weights), noise(weights[0]), **attributes)))
    assert "window" in kernel_calls(model, target="x86-64-v3")
    assert_agrees(model, {"x": noise(2, channels, 13, 11)}, threads=2)
