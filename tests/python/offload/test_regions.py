"""Which composites and regions a back end is given, and that the model stays right."""

import numpy as np
import pytest
from support.backends import backend
from support.models import Net, ints, noise
from support.oracle import assert_agrees
from support.text_models import branching_loop, parse

from tenon.offload import constant, operator, wildcard

SAMPLES = [{"x": noise(3, 4)}]


def regions_of(model, *backends, samples=SAMPLES, **settings):
    """Each back end is a name and its patterns."""
    for options in ({"opt_level": 0, "executor": "vm"}, {}):
        regions = []
        chosen = [backend(*each, regions, **settings) for each in backends]
        assert_agrees(model, *samples, offload=chosen, **options)
    return regions


def names(regions):
    return [[composite.name for composite in region.composites] for region in regions]


def start(shape=(3, 4)):
    net = Net()
    return net, net.input("x", shape)


def diamond():
    net, x = start()
    top = net.Tanh(x)
    return net.model(net.Add(net.Relu(top), net.Sin(top)))


def test_a_chain_is_one_region():
    net, x = start()
    (region,) = regions_of(net.model(net.Neg(net.Relu(net.Tanh(x)))), ("a", "tanh relu neg"))
    assert names([region]) == [["a.tanh", "a.relu", "a.neg"]]
    assert (region.backend, region.symbol) == ("a", "a_region_0")
    assert region.inputs == region.composites[0].inputs
    assert region.outputs == (region.composites[-1].value,)


def test_regions_have_the_same_form_without_merging():
    regions = regions_of(diamond(), ("a", "tanh relu sin add"), merges=False)
    assert names(regions) == [["a.tanh"], ["a.relu"], ["a.sin"], ["a.add"]]
    assert [region.symbol for region in regions] == [f"a_region_{i}" for i in range(4)]
    for region in regions:
        (composite,) = region.composites
        assert (region.inputs, region.outputs) == (composite.inputs, (composite.value,))


def test_a_diamond_is_one_region():
    assert names(regions_of(diamond(), ("a", "tanh relu sin add"))) == [
        ["a.tanh", "a.relu", "a.sin", "a.add"]
    ]


def test_an_arm_on_another_back_end_splits_a_diamond():
    regions = regions_of(diamond(), ("a", "tanh relu add"), ("b", "sin"))
    assert names(regions) == [["a.tanh", "a.relu"], ["b.sin"], ["a.add"]]


def test_an_arm_that_is_left_over_splits_a_diamond():
    assert names(regions_of(diamond(), ("a", "tanh relu add"))) == [["a.tanh", "a.relu"], ["a.add"]]


def test_two_back_ends_that_cross_make_no_cycle():
    net, x = start()
    first, second = net.Tanh(x), net.Sin(x)
    model = net.model(net.Add(first, second), net.Mul(first, second))
    regions = regions_of(model, ("a", "tanh add"), ("b", "sin mul"))
    assert names(regions) == [["b.sin"], ["a.tanh", "a.add"], ["b.mul"]]


def test_several_producers_join_their_reader():
    net, x = start()
    model = net.model(net.Concat(net.Tanh(x), net.Cos(x), net.Relu(x), net.Neg(x), axis=1))
    (region,) = regions_of(model, ("a", "tanh relu neg concat"))
    assert (len(region.composites), len(region.inputs), len(region.outputs)) == (4, 2, 1)


def test_a_region_gives_all_that_is_used_outside():
    net, x = start()
    first = net.Tanh(x)
    second = net.Relu(first)
    last = net.Neg(net.Sin(second))
    (region,) = regions_of(net.model(last, first, net.Cos(second)), ("a", "tanh relu sin neg"))
    assert region.outputs == tuple(region.composites[i].value for i in (0, 1, 3))


@pytest.mark.parametrize("use", [lambda net, inner: inner, lambda net, inner: net.Cos(inner)])
def test_a_match_is_shortened_if_its_inner_value_is_used_outside(use):
    net, x = start()
    inner = net.Tanh(x)
    patterns = {"both": operator("tanh").optional(lambda y: operator("relu", y))}
    (region,) = regions_of(net.model(net.Relu(inner), use(net, inner)), ("a", patterns))
    assert [node.operator for node in region.composites[0].nodes] == ["tanh"]


def test_priority_goes_to_the_first_back_end_and_its_first_pattern():
    net, x = start()
    model = net.model(net.Relu(net.Tanh(x)))
    pair, single = {"pair": operator("relu", operator("tanh"))}, {"single": operator("tanh")}
    assert names(regions_of(model, ("a", pair | single))) == [["a.pair"]]
    assert names(regions_of(model, ("a", single | pair))) == [["a.single"]]
    assert names(regions_of(model, ("a", "relu"), ("b", pair | single))) == [
        ["b.single"],
        ["a.relu"],
    ]


@pytest.mark.parametrize("binds", [False, True])
def test_constants_are_bound_or_passed(binds):
    net, x = start()
    model = net.model(net.MatMul(x, net.Transpose(noise(5, 4))))
    patterns = {"dense": operator("matmul", wildcard("x"), constant("w"))}
    (region,) = regions_of(model, ("a", patterns), binds_constants=binds)
    (dense,) = region.composites
    assert region.inputs == (dense["x"], dense["w"])[: 1 if binds else 2]
    np.testing.assert_array_equal(dense["w"].constant, noise(5, 4).T)
    assert dense["x"].constant is None


def test_a_constant_does_not_match_an_input():
    net, x = start((4, 4))
    patterns = {"dense": operator("matmul", wildcard(), constant())}
    samples = [{"x": noise(4, 4)}]
    assert not regions_of(net.model(net.MatMul(x, x)), ("a", patterns), samples=samples)


def test_one_name_is_one_value():
    net, x = start()
    model = net.model(net.Mul(x, x), net.Mul(x, net.Cos(x)))
    (region,) = regions_of(model, ("a", {"square": operator("mul", wildcard("y"), wildcard("y"))}))
    assert region.inputs == (region.composites[0]["y"],)


def test_one_composite_is_called_twice():
    net, x = start()
    weights = net.weight(noise(4, 4))
    model = net.model(net.Relu(net.MatMul(net.Relu(net.MatMul(x, weights)), weights)))
    (region,) = regions_of(model, ("a", {"layer": operator("relu", operator("matmul"))}))
    first, second = region.composites
    assert (first.name, second.name) == ("a.layer", "a.layer")
    assert second.inputs == (first.value, first.inputs[1])


def test_symbolic_sizes_are_passed():
    net, x = start(["n", "m"])
    joined = net.Concat(x, net.Slice(x, ints(1), ints(99), ints(0)), axis=0)
    model = net.model(net.Softmax(net.MatMul(joined, net.Transpose(x))))
    samples = [{"x": noise(*shape)} for shape in [(3, 4), (1, 1), (9, 2), (2, 0)]]
    (region,) = regions_of(model, ("a", "slice concat transpose matmul softmax"), samples=samples)
    assert [size.name for size in region.inputs[0].shape] == ["n", "m"]


def test_a_region_waits_for_a_size_that_comes_from_data():
    net, x = start([6])
    first = net.Tanh(x)
    picked = net.Compress(first, net.Greater(first, np.float32(0)), axis=0)
    model = net.model(net.Concat(net.Relu(first), net.Sin(picked), axis=0))
    samples = [{"x": noise(6, seed=seed)} for seed in range(3)]
    regions = regions_of(model, ("a", "tanh relu sin concat"), samples=samples)
    assert sum(len(region.composites) for region in regions) == 4


def test_operators_that_are_left_over_still_fuse_around_regions():
    net, x = start()
    model = net.model(net.Exp(net.Cos(net.Relu(net.Cos(net.Exp(net.Relu(net.Cos(x))))))))
    assert names(regions_of(model, ("a", "relu"))) == [["a.relu"]] * 2


def test_a_back_end_that_matches_nothing_is_not_called():
    assert not regions_of(diamond(), ("a", "matmul"))


def test_bodies_have_regions():
    samples = [
        {"x": noise(8), "turns": np.array(turns), "flag": np.array(turns > 1)} for turns in (0, 3)
    ]
    regions = regions_of(branching_loop(), ("a", "tanh sin"), samples=samples)
    assert sorted(names(regions)) == [["a.sin"], ["a.tanh"]]


def test_a_region_may_give_one_value_as_two_outputs():
    model = parse("(float[3,4] x) => (float[3,4] y, float[3,4] z) { y = Tanh(x) z = Identity(y) }")
    assert len(regions_of(model, ("a", "tanh"))[0].outputs) == 1
