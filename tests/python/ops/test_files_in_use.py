"""Files that bend ONNX's rules harmlessly, and those that ONNX Runtime's own tools write."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from support.models import Net, ints, noise
from support.oracle import assert_agrees, assert_same, reference
from support.text_models import EXECUTIONS, parse

import tenon

MICROSOFT = {"domain": "com.microsoft"}
every_execution = pytest.mark.parametrize("options", EXECUTIONS, ids=str)


def test_a_side_domain_needs_no_import():
    net = Net()
    model = net.model(net.Gelu(net.input("x", [5]), **MICROSOFT))
    del model.opset_import[1]
    assert_agrees(model, {"x": noise(5)})


def sparse_model(places):
    model = parse("(float[2,3] x) => (float[2,3] y) { y = Add(x, few) }")
    parts = numpy_helper.from_array(np.float32([7, 9]), "few"), numpy_helper.from_array(places)
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    return model


@pytest.mark.parametrize("places", [ints(1, 5), ints([0, 1], [1, 2])], ids=["flat", "by axis"])
def test_a_sparse_initializer(places):
    assert_agrees(sparse_model(places), {"x": noise(2, 3)})
    for wrong in (places + 1, places[:1]):
        with pytest.raises(tenon.ModelError, match=r"out of range|do not fit"):
            tenon.compile(sparse_model(wrong))


def test_a_sparse_output_is_refused():
    model = sparse_model(ints(1, 5))
    model.graph.output[0].CopyFrom(
        helper.make_sparse_tensor_value_info("y", TensorProto.FLOAT, [2, 3])
    )
    with pytest.raises(tenon.UnsupportedError, match="declare it as a dense tensor"):
        tenon.compile(model)


def test_opset_6():
    net, x, per_channel = Net(6), noise(2, 3, 3), noise(3)
    shifted = net.Add(net.input("x", x.shape), per_channel, broadcast=1, axis=1)
    bent = net.Dropout(net.PRelu(shifted, per_channel), is_test=1)
    found = tenon.compile(net.model(net.Mul(bent, per_channel, broadcast=1)))(x)
    y = x + per_channel[:, None]
    assert_same([found], [np.where(y < 0, y * per_channel[:, None], y) * per_channel])
    with pytest.raises(tenon.UnsupportedError, match=r"update it with onnx\.version_converter"):
        tenon.compile(net.model(net.Dropout("x")))


def test_stft_of_a_signal_with_two_axes():
    net = Net()
    spectra = net.STFT(net.input("x", [2, "n"]), np.array(4), noise(16), np.array(16))
    assert_agrees(net.model(spectra), {"x": noise(2, 50)})


def test_an_output_that_cannot_be_computed_matters_only_if_it_is_read():
    net = Net()
    x = net.input("x", [1, 4, 8])
    outputs = net.node("MultiHeadAttention", x, x, x, outputs=4, num_heads=2, **MICROSOFT)
    found = tenon.compile(net.model(outputs[0]))(noise(1, 4, 8))
    with pytest.raises(tenon.UnsupportedError, match=f"output '{outputs[3]}' is not supported"):
        tenon.compile(net.model(net.Neg(outputs[3])))
    del net.nodes[1], net.nodes[0].output[1:]
    assert_same([found], reference(net.model(outputs[0]), {"x": noise(1, 4, 8)}))


@pytest.mark.parametrize("op_type", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_the_statistics_of_a_skip_norm(op_type):
    net = Net()
    x = net.input("x", [2, 3, 8])
    outputs = net.node(op_type, x, noise(2, 3, 8, seed=1), noise(8), outputs=4, **MICROSOFT)
    assert_agrees(net.model(*outputs), {"x": noise(2, 3, 8)})


@every_execution
def test_a_squeeze_whose_rank_depends_on_the_run(options):
    model = parse("""(float[n,m] x) => (float[?] y, int64[1] rank) <int64[1] flat = {-1}> {
        squeezed = Squeeze(x)
        doubled = Add(squeezed, squeezed)
        y = Reshape(doubled, flat)
        shape = Shape(squeezed)
        rank = Shape(shape)
    }""")
    shapes = [(1, 1), (1, 3), (2, 1), (2, 3)]
    assert_agrees(model, *({"x": noise(*shape)} for shape in shapes), **options)


@every_execution
@pytest.mark.parametrize("count", ["count = Size(which)", "count = Identity(two)"])
def test_a_loop_slices_out_a_bound(count, options):
    model = parse(f"""(float[3,4] rows, int64[n] which) => (float[?,1,4] y)
        <int64 two = {{2}}, int64[1] one = {{1}}, int64[1] zero = {{0}}> {{
        {count}
        y = Loop(count, ) <body = turn (int64 i, bool go) => (bool on, float[1,4] row) {{
            on = Identity(go)
            here = Unsqueeze(i, zero)
            next = Add(here, one)
            start = Slice(which, here, next)
            end = Add(start, one)
            row = Slice(rows, start, end, zero)
        }}>
    }}""")
    model.graph.node[1].input.append("")
    del model.graph.node[1].input[2:]
    assert_agrees(model, {"rows": noise(3, 4), "which": ints(2, 0, 1)}, **options)


def test_a_slice_in_a_loop_still_ends_with_its_tensor():
    model = parse("""(float[3] x, int64 count) => (float y)
        <int64[1] one = {1}, int64[1] zero = {0}, float start = {0}, bool yes = {1}> {
        y = Loop(count, yes, start) <body = turn (int64 i, bool go, float a) => (bool on, float b) {
            on = Identity(go)
            here = Unsqueeze(i, zero)
            next = Add(here, one)
            piece = Slice(x, here, next)
            total = ReduceSum<keepdims = 0>(piece)
            b = Add(a, total)
        }>
    }""")
    for count in (3, 4, 9):
        compiled = tenon.compile(model, constants={"count": np.array(count)})
        assert compiled(np.float32([1, 2, 4])) == 7


@pytest.mark.parametrize(
    "activation",
    [
        {"activation": "Tanh"},
        {"activation": "LeakyRelu", "activation_alpha": 0.3},
        {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4},
    ],
    ids=str,
)
def test_a_fused_gemm(activation):
    net = Net()
    y = net.FusedGemm(
        net.input("x", ["n", 3]), noise(4, 3), noise(4), transB=1, **activation, **MICROSOFT
    )
    assert_agrees(net.model(y), {"x": 4 * noise(5, 3)})


def test_a_fused_conv_with_a_residual():
    net = Net()
    inputs = net.input("x", [1, 3, 5, 5]), noise(3, 3, 3, 3), noise(3), "x"
    clip = {"activation": "Clip", "activation_params": [-0.5, 1.0]}
    assert_agrees(
        net.model(net.FusedConv(*inputs, pads=[1] * 4, **clip, **MICROSOFT)),
        {"x": noise(1, 3, 5, 5)},
    )


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_tables_that_are_wider_than_the_rotation(interleaved):
    net = Net()
    inputs = net.input("x", [1, 2, 3, 8]), ints([4, 0, 2]), noise(5, 4), noise(5, 4, seed=1)
    settings = {"rotary_embedding_dim": 4, "num_heads": 2, "interleaved": interleaved}
    assert_agrees(
        net.model(net.RotaryEmbedding(*inputs, **settings, **MICROSOFT)), {"x": noise(1, 2, 3, 8)}
    )


def quantised(net, outputs, folder, **options):
    """Weights of 7 bits keep ONNX Runtime's sums from saturating on AVX2."""
    model = net.model(*outputs)
    for output in model.graph.output:
        output.type.tensor_type.elem_type = TensorProto.FLOAT
    quantization.quantize_dynamic(model, folder / "q.onnx", reduce_range=True, **options)
    return onnx.load(folder / "q.onnx")


@pytest.mark.parametrize(("per_channel", "options"), [(False, {}), (True, {"opt_level": 0})])
def test_a_dynamically_quantised_lstm(tmp_path, per_channel, options):
    net = Net()
    weights = noise(2, 32, 5), noise(2, 32, 8), noise(2, 64)
    outputs = net.LSTM(
        net.input("x", ["t", "b", 5]), *weights, hidden_size=8, direction="bidirectional", outputs=3
    )
    model = quantised(net, outputs, tmp_path, per_channel=per_channel)
    assert model.graph.node[0].op_type == "DynamicQuantizeLSTM"
    assert_agrees(model, {"x": noise(6, 1, 5)}, {"x": noise(3, 2, 5)}, tolerance=1e-4, **options)


@pytest.mark.parametrize("per_channel", [False, True])
def test_quantised_attention(tmp_path, per_channel):
    net = Net()
    x, mask = net.input("x", ["b", "n", 8]), net.input("mask", ["b"], np.int32)
    y = net.Attention(x, noise(8, 24), noise(24), mask, num_heads=2, unidirectional=1, **MICROSOFT)
    model = quantised(net, [y], tmp_path, per_channel=per_channel)
    assert model.graph.node[-1].op_type == "QAttention"
    assert_agrees(model, {"x": noise(2, 5, 8), "mask": np.int32([5, 3])})
