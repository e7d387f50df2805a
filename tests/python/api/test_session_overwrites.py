"""State of which a run replaces a few rows, which a session updates in place."""

import numpy as np
import pytest
from support.models import Net, ints, noise
from support.oracle import assert_same, reference

import tenon


def tensor_scatter(net, past, new, at):
    return net.TensorScatter(past, new, at, axis=1)


def scatter_nd(net, past, new, at):
    """Both sequences write their rows from the first one's position."""
    count = net.Gather(net.Shape(new), np.int64(1))
    places = net.Add(net.Range(np.int64(0), count, np.int64(1)), net.Gather(at, np.int64(0)))
    grid = net.Add(
        net.Mul(net.Unsqueeze(places, ints(1)), ints(0, 1)), ints(0, 0, 1, 0).reshape(2, 1, 2)
    )
    return net.ScatterND(past, grid, new)


def scatter_elements(net, past, new, at):
    count = net.Gather(net.Shape(new), np.int64(1))
    places = net.Add(net.Range(np.int64(0), count, np.int64(1)), net.Unsqueeze(at, ints(1)))
    return net.ScatterElements(
        past, net.Expand(net.Unsqueeze(places, ints(2)), net.Shape(new)), new, axis=1
    )


def stateful(update, also=lambda net, past: []):
    """After its update, the model looks up `row` of the state, which may fail."""
    net = Net(24)
    past, new = net.input("past", [2, 50, 3]), net.input("new", [2, "n", 3])
    present = update(net, past, new, net.input("at", [2], np.int64))
    row = net.Cast(
        net.Add(net.Mul(net.ReduceSum(present, keepdims=0), np.float32(0)), net.input("row", [])),
        to=7,
    )
    return net.model(present, net.Gather(present, row, axis=1), *also(net, past)), {"past": present}


def step(n, *at, row=7):
    return {
        "new": noise(2, n, 3, seed=abs(at[0])),
        "at": ints(*at),
        "row": np.array(row, np.float32),
    }


def follow(source, session, held, inputs):
    """Runs a step, checks it, and returns the state."""
    present, *others = reference(source, inputs | {"past": held})
    assert_same(session.run(inputs), others)
    assert_same([session.state["past"]], [present])
    return present


UPDATES = [tensor_scatter, scatter_nd, scatter_elements]


@pytest.mark.parametrize("executor", ["aot", "vm"])
@pytest.mark.parametrize("update", UPDATES)
def test_rows_are_replaced_in_place(update, executor):
    source, state = stateful(update)
    held = given = noise(2, 50, 3)
    session = tenon.compile(source, state=state, executor=executor).session({"past": given})
    for number, inputs in enumerate([step(1, 0, 0), step(4, 5, 6), step(2, 48, 0), step(1, 7, 7)]):
        held = follow(source, session, held, inputs)
        assert session._state.has_appended == (number > 0)
    np.testing.assert_array_equal(given, noise(2, 50, 3))


@pytest.mark.parametrize("bad", [step(3, 6, 7, row=99), step(3, 49, 49), step(1, -99, 2**62)])
@pytest.mark.parametrize("update", UPDATES)
def test_a_failed_run_is_undone(update, bad):
    source, state = stateful(update)
    session = tenon.compile(source, state=state).session({"past": noise(2, 50, 3)})
    held = follow(source, session, noise(2, 50, 3), step(1, 0, 0))
    with pytest.raises(tenon.InputError):
        session.run(bad)
    follow(source, session, held, step(1, 20, 20))


def test_a_step_whose_state_is_dropped_is_undone():
    """That is what an interrupt does, if it comes as the run returns."""
    source, state = stateful(tensor_scatter)
    session = tenon.compile(source, state=state).session({"past": noise(2, 50, 3)})
    held = follow(source, session, noise(2, 50, 3), step(1, 0, 0))
    for _ in range(2):
        before = session._state
        session.run(step(5, 5, 5))
        session._state = before
    assert_same([session.state["past"]], [held])


@pytest.mark.parametrize("update", UPDATES)
def test_a_model_that_also_reads_the_old_rows_copies(update):
    source, state = stateful(update, lambda net, past: [net.Neg(past)])
    held = noise(2, 50, 3)
    session = tenon.compile(source, state=state).session({"past": held})
    for inputs in [step(1, 0, 0), step(4, 5, 6)]:
        held = follow(source, session, held, inputs)
    assert not session._state.has_appended


def test_one_state_grows_while_another_is_overwritten(tmp_path):
    net = Net(24)
    new = net.input("new", [1, 1, 2])
    table = net.TensorScatter(net.input("table", [1, 8, 2]), new, net.input("at", [1], np.int64))
    log = net.Concat(net.input("log", [1, "seen", 2]), new, axis=1)
    source = net.model(table, log, net.ReduceSum(net.Concat(table, log, axis=1)))
    tenon.compile(source, state={"table": table, "log": log}).save(tmp_path / "m.so")
    held = {"table": noise(1, 8, 2), "log": noise(1, 0, 2)}
    session = tenon.load(tmp_path / "m.so").session(held)
    for number in range(150):
        inputs = {"new": noise(1, 1, 2, seed=number), "at": ints(number * 3 % 8)}
        held["table"], held["log"], total = reference(source, inputs | held)
        assert_same(session.run(inputs), [total])
    assert_same(list(session.state.values()), list(held.values()))


def test_rows_that_are_drawn_at_random_are_undone_too():
    def at_random(net, past, new, at):
        drawn = net.Cast(net.RandomUniform(shape=[2], high=40.0, seed=3.0), to=7)
        return tensor_scatter(net, past, new, net.Add(drawn, at))

    source, state = stateful(at_random)
    session = tenon.compile(source, state=state).session({"past": noise(2, 50, 3)})
    session.run(step(1, 0, 0))
    before = session.state["past"]
    with pytest.raises(tenon.InputError):
        session.run(step(2, 1, 1, row=99))
    np.testing.assert_array_equal(session.state["past"], before)


@pytest.mark.parametrize("name", ["before", "later"])
def test_the_rows_may_depend_on_other_state(name):
    net = Net(24)
    log = net.Concat(
        net.input("history", ["seen"], np.int64), net.input("at", [1], np.int64), axis=0
    )
    past, new = net.input(name, [1, 8, 2]), net.input("new", [1, 1, 2])
    present = net.TensorScatter(past, new, net.ReduceMax(log))
    source = net.model(present, log, net.ReduceSum(present))
    held = {name: noise(1, 8, 2), "history": ints(0)}
    session = tenon.compile(source, state={name: present, "history": log}).session(held)
    for at in (1, 4, 2):
        inputs = {"at": ints(at), "new": noise(1, 1, 2, seed=at)}
        held[name], held["history"], total = reference(source, inputs | held)
        assert_same(session.run(inputs), [total])
