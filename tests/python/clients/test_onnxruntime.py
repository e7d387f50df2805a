"""`tenon.onnxruntime`, beside the package that it stands for."""

import queue

import numpy as np
import onnx
import onnxruntime
import pytest
from support.models import Net, dense_model, embedding_model, ints, noise
from support.oracle import assert_same, reference
from support.processes import run_alone
from support.text_models import parse

import tenon
import tenon.onnxruntime as ort
from tenon._driver import api

ERRORS = ort.capi.onnxruntime_pybind11_state
both = pytest.mark.parametrize("engine", [ort, onnxruntime], ids=["tenon", "onnxruntime"])


@pytest.fixture
def compilations(monkeypatch):
    def record(source, **keywords):
        model = tenon.compile(source, **keywords)
        made.append(keywords)
        return model

    made = []
    monkeypatch.setattr(api, "compile", record)
    return made


def opened(model, *arguments, engine=ort):
    return engine.InferenceSession(model.SerializeToString(), *arguments)


def assert_serves(model, *feeds):
    session = opened(model)
    for feed in feeds:
        assert_same(session.run(None, feed), reference(model, feed))


def with_default():
    model = parse("""(float[batch,?] x, float[1] gain, seq(int64[?]) many)
        => (float[batch,?] y, int64 count) <float[1] gain = {2}> {
        y = Mul(x, gain)
        count = SequenceLength(many)
    }""")
    onnx.helper.set_model_props(model, {"rate": "16 kHz"})
    model.producer_name, model.doc_string, model.model_version = "me", "é", 7
    return model


def test_a_model_is_described_as_onnxruntime_does():
    def described(session):
        groups = session.get_inputs(), session.get_overridable_initializers(), session.get_outputs()
        fields = {
            name: getattr(session.get_modelmeta(), name)
            for name in ort.ModelMetadata.__annotations__
        }
        return [[(x.name, x.type, x.shape) for x in group] for group in groups], fields

    for model in (with_default(), dense_model(3)):
        assert described(opened(model)) == described(opened(model, engine=onnxruntime))


@both
def test_ways_to_give_inputs(engine):
    session, x = opened(with_default(), engine=engine), noise(2, 3)
    feed = {"x": x, "many": [ints(1), ints(2, 3)]}
    assert session.run(["count", "y"], feed)[0] == 2
    for given in (x.tolist(), np.asfortranarray(x), engine.OrtValue.ortvalue_from_numpy(x)):
        assert_same(session.run(["y"], feed | {"x": given}), [2 * x])
    assert_same(session.run(["y"], feed | {"gain": np.float32([3])}), [3 * x])
    assert_same(session.run([], feed)[:1], [2 * x])


@both
def test_errors_have_onnxruntimes_classes(engine, tmp_path):
    errors = engine.capi.onnxruntime_pybind11_state
    session = opened(embedding_model(), engine=engine)
    feed = {"ids": ints([1, 2]), "mask": noise(1, 2)}
    with pytest.raises(ValueError, match=r"Required inputs \(\['mask'\]\) are missing"):
        session.run(None, {"ids": feed["ids"]})
    for fault in (
        {"ids": noise(1, 2)},
        {"ids": ints(1, 2)},
        {"ids": ints([1, 99])},
        {"z": noise(1)},
    ):
        with pytest.raises(errors.InvalidArgument):
            session.run(None, feed | fault)
    with pytest.raises(errors.InvalidArgument):
        session.run(["nothing"], feed)
    stopped = engine.RunOptions()
    stopped.terminate = True
    with pytest.raises(errors.Fail):
        session.run(None, feed, stopped)
    with pytest.raises(errors.NoSuchFile):
        engine.InferenceSession(tmp_path / "none.onnx")
    with pytest.raises(errors.InvalidProtobuf):
        engine.InferenceSession(b"not a model")
    with pytest.raises(TypeError):
        engine.InferenceSession(3)


def test_what_tenon_lacks_is_refused_at_once():
    with pytest.raises(ERRORS.NotImplemented, match="Mystery") as caught:
        opened(parse("(float[1] x) => (float[1] y) { y = local.Mystery(x) }"))
    assert isinstance(caught.value, tenon.UnsupportedError)
    with pytest.raises(ERRORS.NotImplemented, match="tenon profile"):
        opened(dense_model(), ort.SessionOptions(enable_profiling=True))
    with pytest.warns(UserWarning, match="'CUDAExecutionProvider' is not available"):
        session = opened(
            dense_model(), None, [("CUDAExecutionProvider", {}), "CPUExecutionProvider"]
        )
    assert session.get_providers() == ort.get_available_providers()


def test_options_reach_the_compiler(compilations):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_free_dimension_override_by_name("rows", 3)
    options.add_session_config_entry("tenon.opt_level", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert opened(dense_model(), options).get_inputs()[0].shape == [3, 24]
    (keywords,) = compilations
    assert (keywords["threads"], keywords["opt_level"], keywords["shapes"]) == (
        1,
        1,
        {"x": [3, 24]},
    )
    options.add_session_config_entry("tenon.speed", "1")
    with pytest.raises(ERRORS.InvalidArgument, match=r"tenon\.precision"):
        opened(dense_model(), options)


@both
def test_io_binding(engine):
    model, x, y = dense_model(), noise(3, 24), np.zeros((3, 40), np.float32)
    session = opened(model, engine=engine)
    binding, name = session.io_binding(), model.graph.output[0].name
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output(name, "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert_same([y], reference(model, {"x": x}))
    binding.bind_cpu_input("x", x[:2])
    with pytest.raises(Exception, match=r"(?i)shape|buffer|dimension"):
        session.run_with_iobinding(binding)
    binding.bind_output(name)
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [y[:2]])
    (value,) = binding.get_outputs()
    assert (value.shape(), value.data_type(), value.device_name()) == (
        [2, 40],
        "tensor(float)",
        "cpu",
    )
    given = engine.OrtValue.ortvalue_from_shape_and_type([3, 24], np.float32)
    given.update_inplace(x)
    assert_same([session.run_with_ort_values([name], {"x": given})[0].numpy()], [y])


def test_a_run_in_the_background():
    answers, session = queue.Queue(), opened(dense_model())
    for x in (noise(1, 24), noise(1, 2)):
        session.run_async(None, {"x": x}, lambda *answer: answers.put(answer), "mine")
        results, data, error = answers.get(timeout=60)
        assert (len(results), data, "has shape" in error) == (x.size == 24, "mine", x.size != 24)


def test_sizes_that_only_share_a_name(compilations):
    model = parse("(float[n,4] a, float[n,4] b) => (float[?,?] y) { y = Gemm<transB = 1>(a, b) }")
    sizes = [(2, 2), (1, 5), (3, 4), (6, 6)]
    assert_serves(model, *({"a": noise(m, 4), "b": noise(n, 4)} for m, n in sizes))
    assert len(compilations) == 2


def test_an_input_that_decides_a_rank(compilations):
    net = Net()
    axes = net.Neg(net.input("axes", [1], np.int64))
    model = net.model(net.Unsqueeze(net.input("x", ["n"]), axes))
    cases = [(3, 0), (4, 1), (5, 0), (6, 1)]
    assert_serves(model, *({"x": noise(n), "axes": ints(axis)} for n, axis in cases))
    assert len(compilations) == 2


def test_an_input_of_any_rank(compilations):
    net = Net()
    model = net.model(net.Neg(net.input("x", None)))
    assert_serves(model, *({"x": noise(*shape)} for shape in [(2,), (2, 3), (5,), ()]))
    assert len(compilations) == 3


def test_a_size_that_decides_the_rank_of_an_output(compilations):
    net = Net()
    model = net.model(net.Squeeze(net.input("x", ["n", 1, 3])))
    assert_serves(model, *({"x": noise(n, 1, 3)} for n in (2, 1, 4, 1)))
    assert len(compilations) == 2


def test_a_file_may_be_removed_but_not_changed(tmp_path):
    net, path = Net(), tmp_path / "model.bin"
    onnx.save(net.model(net.Neg(net.input("x", None))), path, "protobuf")
    session = ort.InferenceSession(path)
    with path.open("r+b") as file:
        path.unlink()
        assert_same(session.run(None, {"x": noise(2)}), [-noise(2)])
        file.truncate(9)
    with pytest.raises(ERRORS.Fail, match="has changed since"):
        session.run(None, {"x": noise(2, 2)})


def test_install():
    run_alone("""
import onnxruntime as real
tenon.onnxruntime.install()
import onnxruntime.capi.onnxruntime_pybind11_state as errors
from onnxruntime import InferenceSession
assert InferenceSession is tenon.onnxruntime.InferenceSession is not real.InferenceSession
assert issubclass(errors.Fail, tenon.Error)
with pytest.raises(ModuleNotFoundError):
    import onnxruntime.quantization
""")
