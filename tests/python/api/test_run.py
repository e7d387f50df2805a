from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.models import Net, cnn_model, dense_model, embedding_model, ints, noise
from support.oracle import assert_same, reference

import tenon

IDS, MASK = ints(0, 9, -10, 3, 4, -1).reshape(2, 3), noise(2, 3)


@pytest.fixture(scope="module", params=["aot", "vm", "interpreter"])
def executor(request):
    return request.param


@pytest.fixture(scope="module")
def embedding(executor):
    return tenon.compile(embedding_model(), executor=executor)


@pytest.fixture(scope="module")
def dense(executor):
    return tenon.compile(dense_model(), executor=executor)


def test_a_call_takes_inputs_in_order_or_by_name(embedding):
    expected = reference(embedding_model(), {"ids": IDS, "mask": MASK})
    found = [embedding(IDS, MASK), embedding(IDS, mask=MASK), embedding(mask=MASK, ids=IDS)]
    assert_same(found, expected * 3)
    with pytest.raises(tenon.InputError, match="twice"):
        embedding(IDS, ids=IDS)
    with pytest.raises(tenon.InputError, match="takes 2 inputs"):
        embedding(IDS, MASK, MASK)


def test_outputs_share_no_memory_with_inputs_weights_or_each_other(executor):
    net = Net()
    x, weight = net.input("x", [3], np.int64), net.weight(ints(7, 8))
    model = tenon.compile(net.model(x, net.Identity(x), weight), executor=executor)
    given = ints(1, 2, 3)
    for _ in range(2):
        results = model(given)
        assert isinstance(results, tuple)
        for result, expected in zip(results, [[1, 2, 3], [1, 2, 3], [7, 8]], strict=True):
            assert result.tolist() == expected
            result[:] = 0


def test_results_outlive_later_runs_and_the_model():
    model = tenon.compile(dense_model())
    samples = [{"x": noise(4, 24, seed=seed)} for seed in range(3)]
    results = [model.run(sample) for sample in samples]
    del model
    for sample, result in zip(samples, results, strict=True):
        assert_same(result, reference(dense_model(), sample))


class Foreign:
    """A tensor that offers DLPack alone."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def in_records(x):
    records = np.zeros(x.shape, [("value", np.float32), ("tag", np.uint8)])
    records["value"] = x
    return records["value"]


LAYOUTS = {
    "column-major": np.asfortranarray,
    "stepped": lambda x: x.repeat(2, axis=1)[:, ::2],
    "backward": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "unaligned": lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "odd-strides": in_records,
    "one-odd-row": lambda x: np.ndarray((1, 24), x.dtype, x, strides=(97, 4)),
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_inputs_may_have_any_layout(dense, layout):
    x = LAYOUTS[layout](noise(5, 24))
    assert_same([dense(x)], reference(dense_model(), {"x": x.copy()}))


def test_inputs_may_be_dlpack_tensors(dense):
    x = noise(24, 5).T
    assert_same([dense(Foreign(x))], reference(dense_model(), {"x": x.copy()}))


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"ids": IDS}, "'mask' is missing"),
        ({"ids": IDS, "mask": MASK, "more": MASK}, "no input 'more'"),
        ([IDS, MASK], "dict"),
        ({"ids": IDS.astype(np.int32), "mask": MASK}, "'ids' is int32"),
        ({"ids": IDS.astype(">i8"), "mask": MASK}, "'ids'"),
        ({"ids": None, "mask": MASK}, "'ids'"),
        ({"ids": [[1], [2, 3]], "mask": MASK}, "'ids'"),
        ({"ids": IDS[0], "mask": MASK}, r"int64\[3\]"),
        ({"ids": IDS, "mask": noise(2, 4)}, "'mask'"),
        *(
            ({"ids": np.full((2, 3), i), "mask": MASK}, "'lookup'.*out of range")
            for i in (10, -11, 2**32, 2**63 - 1, -(2**63))
        ),
    ],
)
def test_a_bad_input_is_refused_and_the_model_still_runs(embedding, inputs, words):
    with pytest.raises(tenon.InputError, match=words):
        embedding.run(inputs)
    good = {"ids": IDS, "mask": MASK}
    assert_same(embedding.run(good), reference(embedding_model(), good))


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND"])
@pytest.mark.parametrize("rows", [0, 3])
def test_an_index_is_checked_against_a_symbolic_size(executor, op, rows):
    net = Net()
    result = net.node(op, net.input("x", ["n", 4]), net.input("at", [1, 1], np.int64))
    model = tenon.compile(net.model(net.Relu(result)), executor=executor)
    with pytest.raises(tenon.InputError, match="out of range"):
        model(noise(rows, 4), ints(rows)[None])


def test_an_output_too_large_for_memory_is_an_error(executor):
    net = Net()
    sizes = net.Shape(net.input("x", ["a", "b", 0]), end=2)
    model = tenon.compile(net.model(net.ConstantOfShape(sizes)), executor=executor)
    with pytest.raises(tenon.Error, match=r"memory|large"):
        model(np.empty((2**30, 2**30, 0), np.float32))


def test_many_threads_may_run_one_model():
    model = tenon.compile(cnn_model(), threads=2)
    samples = [noise(1 + seed % 4, 3, 20, 20, seed=seed) for seed in range(8)]
    expected = [model(x) for x in samples]
    with ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(model, samples * 10)), expected * 10, tolerance=0)


@pytest.mark.parametrize(
    ("source", "shape"),
    [(cnn_model(size=48), (3, 3, 48, 48)), (dense_model(depth=700, columns=300), (77, 700))],
)
def test_results_do_not_depend_on_the_number_of_threads(tmp_path, source, shape):
    tenon.compile(source).save(tmp_path / "m.so")
    alone, *others = (tenon.load(tmp_path / "m.so", threads=n)(noise(*shape)) for n in (1, 2, 3, 7))
    assert_same(others, [alone] * 3, tolerance=0)
