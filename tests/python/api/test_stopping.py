"""Ctrl-C ends a run or a compilation. Left alone, each of these runs would take hours."""

import signal

import numpy as np
import pytest
from support.models import Net, ints, noise
from support.programs import EXECUTORS
from support.signals import interrupted_soon

import tenon
from tenon._driver.compilation import Compilation

LONG = 2**22


def all_pairs(net, axes):
    x = net.input("x", ["n"])
    gaps = net.Abs(net.Sub(net.Unsqueeze(x, ints(1)), net.Unsqueeze(x, ints(0))))
    return net.ReduceSum(gaps, axes, keepdims=0)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("axes", [(1,), (0,), (0, 1)], ids=["rows", "columns", "one task"])
def test_one_long_kernel(axes, executor, threads):
    net = Net()
    model = tenon.compile(
        net.model(all_pairs(net, ints(*axes))), executor=executor, threads=threads
    )
    with interrupted_soon():
        model(noise(LONG))
    x = noise(700)
    np.testing.assert_allclose(model(x), abs(x[:, None] - x).sum(axes), 1e-3)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_sweep_of_boxes_that_never_overlap(executor):
    net = Net()
    boxes, scores = net.input("boxes", [1, "n", 4]), net.input("scores", [1, 1, "n"])
    kept = net.NonMaxSuppression(boxes, scores, ints(LONG), np.float32([0.5]))
    model = tenon.compile(net.model(kept), executor=executor)
    corners = np.arange(LONG, dtype=np.float32)[None, :, None] + np.float32([0, 0, 1, 1])
    with interrupted_soon():
        model(corners, np.ones((1, 1, LONG), np.float32))
    assert model(corners[:, :3], np.float32([[[1, 3, 2]]]))[:, 2].tolist() == [1, 2, 0]


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_session_keeps_its_state(executor):
    net = Net()
    past, turns = net.input("past", ["length"]), net.input("turns", [])
    present = net.Concat(past, net.Slice("x", ints(0), ints(1)), axis=0)
    slow = net.Add(all_pairs(net, ints(0, 1)), net.ReduceSum(present))
    later = net.Add(turns, np.float32(1))
    state = {"past": present, "turns": later}
    model = tenon.compile(net.model(present, later, slow), state=state, executor=executor)
    session = model.session({"past": np.float32([]), "turns": np.float32(0)})
    session.run({"x": np.float32([1])})
    with interrupted_soon():
        session.run({"x": np.full(LONG, 7, np.float32)})
    assert session.run({"x": np.float32([2])}) == [3]
    assert (session.state["past"].tolist(), session.state["turns"]) == ([1, 2], 2)


def many_kernels(count):
    net = Net()
    x = net.input("x", ["n", 8])
    for width in range(9, 9 + count):
        x = net.Softmax(net.MatMul(x, noise(width - 1, width)))
    return net.model(x)


@pytest.mark.parametrize("step", ["schedule", "generate-code"])
def test_a_compilation_ends_within_the_step(step):
    """The timer runs no Python, so only the compiler's own polls can see it."""
    compilation, reports = Compilation(many_kernels(400)), []

    def report(*progress):
        reports.append(progress)
        if progress == (step, 0, 1):
            signal.setitimer(signal.ITIMER_REAL, 0.01)

    compilation.options.progress = report
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as raised:
            compilation.artefact(1)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert raised.traceback[-1].name != "report"
    assert reports[-1][0] == step
    assert tenon.compile(many_kernels(2))(noise(3, 8)).sum() == pytest.approx(3)
