"""State that is only ever appended to, which a session keeps in a buffer with room to spare."""

import numpy as np
import pytest
from support.decoder import WORDS, decoder, start, words
from support.low_precision import stage
from support.models import Net, ints, noise
from support.oracle import assert_agrees, assert_same, reference
from support.text_models import parse

import tenon

F = np.float32


class Mirror:
    """A session, beside a model with no state whose outputs are fed back by hand."""

    def __init__(self, model, plain, state):
        self.session, self.plain, self.state = model.session(state), plain, dict(state)
        self.sources = model.state

    def step(self, inputs):
        names = [info.name for info in self.plain.outputs]
        outputs = dict(zip(names, self.plain.run(inputs | self.state), strict=True))
        self.state = {name: outputs[source] for name, source in self.sources.items()}
        rest = [y for name, y in outputs.items() if name not in self.sources.values()]
        assert_same(self.session.run(inputs), rest)

    def check_state(self):
        state = self.session.state
        assert state.keys() == self.state.keys()
        assert_same([state[name] for name in self.state], list(self.state.values()))


@pytest.fixture(scope="module")
def plain():
    return tenon.compile(decoder()[0])


@pytest.fixture(scope="module", params=["aot", "vm", "interpreter", "unoptimised", "loaded"])
def model(request, tmp_path_factory):
    source, state = decoder()
    if request.param == "unoptimised":
        return tenon.compile(source, state=state, opt_level=0)
    if request.param == "loaded":
        path = tmp_path_factory.mktemp("cache") / "m.so"
        tenon.compile(source, state=state).save(path)
        return tenon.load(path)
    return tenon.compile(source, state=state, executor=request.param)


def test_many_steps_across_regrowth(model, plain):
    mirror = Mirror(model, plain, start())
    for step in range(300):
        mirror.step(words(1, seed=step))
    mirror.check_state()


def test_few_steps_copy_the_cache():
    source, state = decoder()
    session, copying = tenon.compile(source, state=state).session(start()), 0
    for _ in range(1000):
        session.run(words(1))
        copying += not session._state.has_appended
    assert 1 <= copying <= 10


def test_several_rows_at_a_time_after_a_prompt(model, plain):
    mirror = Mirror(model, plain, start(batch=2, seen=5))
    mirror.check_state()
    for count in (3, 0, 1, 17, 1, 150, 2):
        mirror.step(words(count, batch=2, seed=count))
        mirror.check_state()


@pytest.mark.parametrize(
    "bad",
    [{"ids": ints(1, WORDS)[None]}, {"ids": np.full((1, 999), WORDS)}, words(1, batch=2), {}],
    ids=["index", "index-after-growth", "batch", "missing"],
)
def test_a_failed_run_leaves_the_state(model, plain, bad):
    mirror = Mirror(model, plain, start(seen=2))
    mirror.step(words(3))
    with pytest.raises(tenon.InputError):
        mirror.session.run(bad)
    mirror.check_state()
    mirror.step(words(1))
    mirror.check_state()


def test_caches_of_unequal_length_are_refused(model):
    with pytest.raises(tenon.InputError):
        model.session(start(seen=3) | {"keys": start(seen=2)["keys"]}).run(words(1))


def test_sessions_share_nothing_with_each_other_or_the_caller(model, plain):
    given = start(seen=4)
    first = Mirror(model, plain, given)
    first.step(words(2))
    given["values"][:] = first.session.state["values"][:] = np.nan
    second = Mirror(model, plain, first.session.state)
    for step in range(5):
        first.step(words(1, seed=step))
        second.step(words(2, seed=10 + step))
    first.check_state()
    second.check_state()


def test_a_plain_run_still_takes_and_gives_everything(model, plain):
    assert (model.inputs, model.outputs, model.entries) == (
        plain.inputs,
        plain.outputs,
        plain.entries,
    )
    inputs = words(3, batch=2) | start(batch=2, seen=4)
    assert_same(model.run(inputs), reference(decoder()[0], inputs))
    np.testing.assert_array_equal(inputs["keys"], start(batch=2, seen=4)["keys"])


def assert_mirrors(source, state, initial, steps):
    mirror = Mirror(tenon.compile(source, state=state), tenon.compile(source), initial)
    for inputs in steps:
        mirror.step(inputs)
        mirror.check_state()


def test_a_model_that_also_reads_the_past():
    assert_mirrors(*decoder(reads_past=True), start(), [words(n) for n in (2, 1, 1, 70, 1)])


def appended(net, past, new):
    return net.Concat(past, new, axis=1)


def prepended(net, past, new):
    return net.Concat(new, past, axis=1)


def appended_twice(net, past, new):
    return net.Concat(past, new, net.Neg(new), axis=1)


def doubled(net, past, new):
    return net.Concat(past, past, new, axis=1)


def appended_from_the_past(net, past, new):
    return appended(net, past, net.Add(new, net.ReduceMax(past, ints(1))))


def appended_to_a_window(net, past, new):
    return appended(net, net.Slice(past, ints(-3), ints(2**62), ints(1)), new)


@pytest.mark.parametrize(
    "update",
    [appended, prepended, appended_twice, doubled, appended_from_the_past, appended_to_a_window],
)
def test_other_updates(update):
    net = Net()
    present = update(net, net.input("past", [2, "seen", 3]), net.input("new", [2, "n", 3]))
    source = net.model(present, net.Reshape(net.Neg(present), ints(-1)))
    steps = [{"new": noise(2, n, 3)} for n in (1, 2, 40, 1, 3)]
    assert_mirrors(source, {"past": present}, {"past": noise(2, 2, 3)}, steps)


def test_two_inputs_that_one_cache_feeds():
    net = Net()
    past, other = net.input("past", ["seen"]), net.input("other", ["count"])
    present = net.Concat(past, net.input("new", ["n"]), axis=0)
    source = net.model(present, net.Neg(other))
    steps = [{"new": noise(n)} for n in (1, 2, 70)]
    initial = {"past": noise(0), "other": noise(3)}
    assert_mirrors(source, {"past": present, "other": present}, initial, steps)


def test_caches_that_trade_places():
    net = Net()
    new = net.input("new", ["n"])
    first, second = (net.Concat(net.input(name, [f"{name}_seen"]), new, axis=0) for name in "ab")
    source = net.model(first, second, net.Neg(first))
    steps = [{"new": noise(n)} for n in (1, 2, 70)]
    assert_mirrors(source, {"a": second, "b": first}, {"a": noise(1), "b": noise(5)}, steps)


def test_an_output_that_is_the_cache_itself_is_never_overwritten():
    net = Net()
    present = net.Concat(net.input("past", ["seen", 2]), net.input("new", [1, 2]), axis=0)
    model = tenon.compile(net.model(present, net.Identity(present)), state={"past": present})
    session, rows = model.session({"past": noise(0, 2)}), noise(4, 2)
    for count in range(1, 5):
        (seen,) = session.run({"new": rows[count - 1 : count]})
        np.testing.assert_array_equal(seen, rows[:count])
        seen[:] = F(0)


def test_heads_that_share_a_cache_read_it_where_it_lies():
    net = Net()
    keys = net.Concat(
        net.input("past", [2, 1, "seen", 16]), net.input("k", [2, 1, "n", 16]), axis=2
    )
    scores = net.MatMul(net.input("q", [2, 3, "n", 16]), net.Transpose(keys, perm=[0, 1, 3, 2]))
    source = net.model(net.MatMul(net.Softmax(scores), keys), keys)
    state = {"past": source.graph.output[1].name}
    steps = [{"q": noise(2, 3, n, 16), "k": noise(2, 1, n, 16, seed=n)} for n in (4, 1, 1, 2, 1)]
    assert_mirrors(source, state, {"past": noise(2, 1, 5, 16)}, steps)
    assert_agrees(source, steps[1] | {"past": noise(2, 1, 5, 16)})
    assert "unpacked" in stage(source, "fused")
    assert "update" in stage(source, "host", state=state)
    assert "update" not in stage(source, "host", state=state, disable_passes=["append"])


@pytest.mark.parametrize("order", [1, -1])
def test_a_cache_inside_an_if(order):
    """As in a merged decoder, one branch starts the cache and the other extends it."""
    branches = [
        "a () => (float[2,?] grown, float sum) {"
        " grown = Concat<axis = 1>(past, new) sum = ReduceSum<keepdims = 0>(grown) }",
        "b () => (float[2,?] fresh, float top) {"
        " fresh = Neg(new) top = ReduceMax<keepdims = 0>(fresh) }",
    ][::order]
    source = parse(f"""(float[2,seen] past, float[2,n] new, bool first)
        => (float[2,?] present, float y) {{
        present, y = If(first) <then_branch = {branches[0]}, else_branch = {branches[1]}>
    }}""")
    model = tenon.compile(source, state={"past": "present"})
    mirror, in_place = Mirror(model, tenon.compile(source), {"past": noise(2, 0)}), []
    for n, extends in [(3, False), (1, True), (2, True), (4, False), (1, True)]:
        mirror.step({"new": noise(2, n), "first": np.array(extends == (order == 1))})
        mirror.check_state()
        in_place.append(mirror.session._state.has_appended)
    assert in_place == [False, True, True, False, True]
