"""Sessions and language models, whose state stays on the device."""

import numpy as np
import pytest
from support.decoder import WORDS, decoder, start, words
from support.driver_log import steps_in
from support.language_models import logits_of, save_folder, save_gguf, small_model, some_tokens
from support.models import Net, ints, noise
from support.oracle import assert_same, reference

import tenon

each_target = pytest.mark.parametrize("target", ["vulkan", "opencl"])


def assert_is_one_replay(step):
    assert (step["replay"], step["wait"]) == (1, 1)
    assert not {"allocate", "free", "launch", "graph", "copy", "wait for all"} & step.keys()


def by_hand(model, state, initial, steps):
    """The first output of each step, and the last state, from runs that are given the state."""
    results = []
    for inputs in steps:
        y, *kept = reference(model, initial | inputs)
        initial = dict(zip(state, kept, strict=True))
        results.append(y)
    return results, initial


def test_a_token_is_one_replay_and_one_wait_and_the_cache_stays_on_the_device(mocked):
    model, state = decoder()
    steps = [words(3), *(words(1, seed=seed) for seed in range(5)), words(70), words(1)]
    samples = [start(), *steps[:4], {"ids": ints(WORDS)[None]}, *steps[4:]]
    (results, last), log = mocked(model, samples, use="in_a_session", state=state)
    assert "out of range" in results.pop(4)
    expected, expected_last = by_hand(model, state, start(), steps)
    assert_same([y for (y,) in results], expected)
    assert_same([*last.values()], [*expected_last.values()])
    for step in steps_in(log)[5:7]:
        assert_is_one_replay(step)
        # The token goes up. The result and the three checks of the token come down.
        assert (step["upload"], step["download"]) == (1, 4)
    assert (log.count("free"), log[-1]) == (log.count("allocate"), "release")


def rolling():
    """Its state is replaced whole, and has a row overwritten."""
    net = Net()
    hidden = net.Tanh(net.Add(net.input("hidden", [1, 4]), net.input("x", [1, 4])))
    table = net.ScatterND(net.input("table", [3, 4]), net.input("row", [1, 1], np.int64), hidden)
    model = net.model(net.ReduceSum(table), hidden, table)
    steps = [{"x": noise(1, 4, seed=i), "row": ints(i % 3)[None]} for i in range(5)]
    initial = {"hidden": noise(1, 4), "table": noise(3, 4)}
    return model, {"hidden": hidden, "table": table}, initial, steps


def growing():
    return *decoder(), start(2), [words(n, 2, seed=n) for n in (3, 1, 1, 70, 1)]


def test_other_state_stays_on_the_device_too(mocked):
    model, state, initial, steps = rolling()
    (results, _), log = mocked(model, [initial, *steps], use="in_a_session", state=state)
    assert_same([y for (y,) in results], by_hand(model, state, initial, steps)[0])
    assert_is_one_replay(steps_in(log)[-1])
    assert steps_in(log)[-1]["upload"] == len(steps[-1])


@pytest.mark.parametrize(
    ("case", "target"), [(growing, "vulkan"), (rolling, "vulkan"), (growing, "opencl")]
)
def test_sessions_on_other_devices(case, target):
    model, state, initial, steps = case()
    session = tenon.compile(model, target=target, state=state).session(initial)
    expected, last = by_hand(model, state, initial, steps)
    assert_same([session.run(inputs)[0] for inputs in steps], expected)
    assert_same([*session.state.values()], [*last.values()])


@pytest.fixture(scope="module")
def language(tmp_path_factory):
    """A folder, the steps of two sequences, and the logits after each."""
    sizes = {"hidden_size": 32, "intermediate_size": 48, "head_dim": 8, "sliding_window": 6}
    module, tokens = small_model("mistral", **sizes), [some_tokens(9, seed) for seed in (0, 1)]
    steps = np.split(np.array(tokens), [5, 6, 7, 8], axis=1)
    logits = np.stack([logits_of(module, each) for each in tokens])
    folder = save_folder(module, tmp_path_factory.mktemp("small"))
    return folder, steps, np.split(logits[:, 4:], 5, axis=1)


def test_a_language_model_replays_the_same_launches_for_each_token(
    language, mock_user, mock_compiler
):
    folder, steps, expected = language
    found, log = mock_user("in_sequences", (folder, steps), mock_compiler)
    assert_same(found, expected, 1e-4)
    for step in steps_in(log)[-2:]:
        assert_is_one_replay(step)
        assert (step["update"], step["download"]) == (0, 1)
    assert (log.count("free"), log[-1]) == (log.count("allocate"), "release")


def test_a_quantised_language_model(mock_user, mock_compiler, tmp_path):
    module, tokens = small_model("llama3", num_hidden_layers=1), some_tokens(6)
    path = save_gguf(module, tmp_path / "m.gguf", kind="Q4_0")
    found, _ = mock_user("in_sequences", (path, [[tokens[:5]], [tokens[5:]]]), mock_compiler)
    assert_same([logits[0, 0] for logits in found], [*logits_of(module, tokens)[4:]], 2e-3)


@each_target
def test_a_language_model_on_other_devices(target, language):
    folder, steps, expected = language
    model = tenon.LanguageModel(folder, target=target)
    sequences = [model.sequence(), model.sequence()]
    assert_same([model.feed(sequences, tokens) for tokens in steps], expected, 1e-4)
