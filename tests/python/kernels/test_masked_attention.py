"""Attention whose mask bounds the keys, which one kernel computes without the hidden ones."""

import numpy as np
import pytest
from onnx import TensorProto
from support.low_precision import MICROSOFT, native, results
from support.models import Net, ints, noise
from support.oracle import assert_agrees, assert_same, kernel_calls, reference

import tenon

F = np.float32
HIDDEN = F(-np.inf)


def operands(net, heads, key_heads, width, value_width=None, dtype=F):
    return (
        net.input("q", ["batch", heads, "n", width], dtype),
        net.input("k", ["batch", key_heads, "m", width], dtype),
        net.input("v", ["batch", key_heads, "m", value_width or width], dtype),
    )


def sample(source, n, m, batch=1):
    sizes = {"batch": batch, "n": n, "m": m}
    inputs = {}
    for seed, port in enumerate(source.graph.input[:3]):
        shape = [x.dim_value or sizes[x.dim_param] for x in port.type.tensor_type.shape.dim]
        dtype = np.float16 if port.type.tensor_type.elem_type == TensorProto.FLOAT16 else F
        inputs[port.name] = 3 * noise(*shape, seed=seed, dtype=dtype)
    return inputs


def causal(*shape, **attributes):
    net = Net(23)
    return net.model(net.Attention(*operands(net, *shape), is_causal=1, **attributes))


@pytest.mark.parametrize(
    "shape", [(2, 2, 64), (6, 2, 32), (5, 1, 16), (16, 2, 8), (4, 2, 24, 40), (18, 1, 128)], ids=str
)
def test_every_length_of_every_shape(shape):
    source = causal(*shape)
    assert kernel_calls(source).count("attend") == 1
    lengths = [(1, 1), (2, 2), (5, 5), (9, 70), (17, 17), (33, 20), (150, 150), (0, 3)]
    assert_agrees(source, *(sample(source, n, m, 1 + n % 2) for n, m in lengths[:-1]))
    assert tenon.compile(source).run(sample(source, *lengths[-1]))[0].shape[2] == 0


@pytest.mark.parametrize(
    "target", ["x86-64-v2", "aarch64", "wasm", native("x86-64-v4", "avx512bw", "avx512vl")]
)
def test_other_targets(target):
    source = causal(6, 2, 32, softcap=2.5)
    samples = [sample(source, n, n) for n in (1, 4, 75)]
    for inputs, found in zip(samples, results(source, samples, target), strict=True):
        assert_same(found, reference(source, inputs))


def positions(net, x):
    return net.Range(np.int64(0), net.Gather(net.Shape(x), np.int64(2)), np.int64(1))


def distance(net, q, k):
    """How far each key lies before its query, if the last query is at the last key."""
    past = net.Sub(*(net.Gather(net.Shape(x), np.int64(2)) for x in (k, q)))
    return net.Sub(net.Unsqueeze(net.Add(positions(net, q), past), ints(1)), positions(net, k))


def by_triangle(net, scores, q, k):
    size = net.Concat(*(net.Shape(x, start=2, end=3) for x in (q, k)), axis=0)
    allowed = net.Trilu(net.Expand(F(1), size), upper=0)
    return net.Where(net.Equal(allowed, F(0)), HIDDEN, scores)


def by_added_triangle(net, scores, q, k):
    size = net.Concat(*(net.Shape(x, start=2, end=3) for x in (q, k)), axis=0)
    return net.Add(scores, net.Trilu(net.Expand(HIDDEN, size), np.int64(1), upper=1))


def by_window(net, scores, q, k):
    back = distance(net, q, k)
    allowed = net.And(net.GreaterOrEqual(back, np.int64(0)), net.Less(back, np.int64(40)))
    return net.Where(allowed, scores, HIDDEN)


def before_the_scale(net, scores, q, k):
    return net.Div(net.Where(net.Less(distance(net, q, k), np.int64(0)), HIDDEN, scores), F(3))


def with_holes(net, scores, q, k):
    is_odd = net.Cast(net.Mod(positions(net, k), np.int64(3)), to=TensorProto.BOOL)
    bias = net.Where(is_odd, net.ReduceMean(k, ints(1, 3), keepdims=0), F(0))
    return by_window(net, net.Add(scores, net.Unsqueeze(bias, ints(1, 2))), q, k)


def textbook(mask):
    net = Net()
    q, k, v = operands(net, 3, 3, 16)
    scores = net.Mul(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])), F(0.25))
    return net.model(net.MatMul(net.Softmax(mask(net, scores, q, k)), v))


@pytest.mark.parametrize(
    "mask", [by_triangle, by_added_triangle, by_window, before_the_scale, with_holes]
)
def test_spellings_of_a_mask(mask):
    source = textbook(mask)
    assert "attend" in kernel_calls(source)
    samples = [sample(source, n, m, 2) for n, m in [(1, 1), (1, 300), (3, 90), (130, 130)]]
    assert_agrees(source, *samples)
    assert_agrees(source, samples[2], opt_level=0)


def test_a_query_that_sees_no_key_gives_what_the_model_says():
    source = textbook(by_window)
    inputs = sample(source, 30, 20)
    (found,) = tenon.compile(source).run(inputs)
    assert np.isnan(found[:, :, :10]).all()
    assert_same([found], reference(source, inputs))


@pytest.mark.parametrize("n", [1, 40])
def test_a_nan_reaches_the_queries_that_see_it(n):
    source = textbook(by_window)
    inputs = sample(source, n, 100)
    inputs["k"][0, 1, 80, 3] = np.nan
    assert_same(tenon.compile(source).run(inputs), reference(source, inputs))


def test_no_keys_give_an_empty_sum():
    source = textbook(by_window)
    (found,) = tenon.compile(source).run(sample(source, 3, 0))
    np.testing.assert_array_equal(found, np.zeros((1, 3, 3, 16), F))


@pytest.mark.parametrize("fill", [F(0), HIDDEN])
def test_padded_scores_have_no_keys_behind_them(fill):
    net = Net()
    q, k, v = operands(net, 2, 2, 16)
    scores = net.MatMul(q, net.Transpose(net.Neg(k), perm=[0, 1, 3, 2]))
    scores = net.Pad(scores, ints(0, 0, 0, 0, 0, 0, 0, 20000), fill)
    v = net.Pad(v, ints(0, 0, 0, 0, 0, 0, 20000, 0))
    sees = net.GreaterOrEqual(positions(net, v), net.Unsqueeze(positions(net, q), ints(1)))
    source = net.model(net.MatMul(net.Softmax(net.Where(sees, scores, HIDDEN)), v))
    assert_agrees(source, sample(source, 4, 32), tolerance=2e-4)


@pytest.mark.parametrize(
    ("start", "last"), [(7, 7), (2**61, 2**61), (-(2**62), 2**63 - 9), (5, 2**63 - 9)]
)
def test_positions_may_be_huge(start, last):
    def by_time(net, scores, q, k):
        times = net.Add(positions(net, k), net.input("start", [], np.int64))
        sees = net.LessOrEqual(times, net.input("last", ["n", 1], np.int64))
        return net.Where(sees, scores, HIDDEN)

    source = textbook(by_time)
    assert "attend" in kernel_calls(source)
    times = {"start": np.array(start), "last": last + np.arange(5)[:, None]}
    assert_agrees(source, sample(source, 5, 9) | times)


def test_a_mask_for_each_query_is_left_to_the_chain():
    net = Net(23)
    mask = net.input("mask", ["n", "m"])
    source = net.model(net.Attention(*operands(net, 2, 2, 16), mask, is_causal=1))
    assert "attend" not in kernel_calls(source)


def test_results_do_not_depend_on_the_threads():
    source = textbook(before_the_scale)
    one, two = (tenon.compile(source, threads=threads) for threads in (1, 2))
    for n in (1, 100):
        inputs = sample(source, n, 5000)
        np.testing.assert_array_equal(one.run(inputs)[0], two.run(inputs)[0])


def grouped_query(**attributes):
    net = Net()
    sizes = {"q": 6, "k": 2, "v": 2}
    inputs = [net.input(name, ["batch", "n", heads * 16]) for name, heads in sizes.items()]
    inputs += [net.input(name, ["batch", 2, "past", 16]) for name in ("keys", "values")]
    inputs += [net.input("last", ["batch"], np.int32), net.input("total", [], np.int32)]
    settings = {"num_heads": 6, "kv_num_heads": 2, "domain": MICROSOFT} | attributes
    outputs = net.node("GroupQueryAttention", *inputs, outputs=3, **settings)
    return net.model(*outputs), {"keys": outputs[1], "values": outputs[2]}


def step(n, lengths):
    sizes = {"q": 96, "k": 32, "v": 32}
    new = {x: noise(len(lengths), n, size, seed=ord(x) + lengths[0]) for x, size in sizes.items()}
    return new | {"last": np.int32(lengths) - 1, "total": np.array(max(lengths), np.int32)}


@pytest.mark.parametrize(
    "attributes", [{}, {"local_window_size": 9}, {"smooth_softmax": 1}], ids=str
)
def test_grouped_query_attention_appends_to_its_cache(attributes):
    source, state = grouped_query(**attributes)
    assert "attend" in kernel_calls(source)
    held = {name: noise(2, 2, 0, 16) for name in state}
    session, in_place = tenon.compile(source, state=state).session(held), []
    # The second sequence of the last two steps is shorter, so it writes within the past.
    for n, lengths in [(20, [20, 20]), (1, [21, 21]), (1, [22, 22]), (1, [23, 9]), (1, [24, 10])]:
        result, *present = reference(source, step(n, lengths) | held)
        assert_same(session.run(step(n, lengths)), [result])
        held = dict(zip(state, present, strict=True))
        assert_same(list(session.state.values()), present)
        in_place.append(session._state.has_appended)
    assert in_place == [False, True, True, False, False]
