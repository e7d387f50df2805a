"""TFLite's operators on floats and plain integers, beside LiteRT's reference kernels."""

import itertools

import numpy as np
import pytest
from support.tflite_files import (
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    VALID,
    File,
    OpResolverType,
    assert_agrees,
    given,
    options,
    result,
    sample,
)

import tenon

F, I32, I64 = np.float32, np.int32, np.int64
X, Y = given(3 * sample((2, 3, 4))), given(sample((3, 1), seed=1))
POSITIVE, HALVES = given(np.abs(X.data) + F(0.1)), given(np.arange(-6, 6, dtype=F) / 2)
N, M = given(sample((2, 3, 4), I32)), given(I32([7, -3, 2, -50]))
P, Q = given(sample((2, 3, 4), bool)), given(sample((2, 3, 4), bool, seed=1))
IMAGE, INDICES = given(sample((2, 7, 10, 4))), given(I32([[2, 0], [1, 1]]))


def op(kind, *inputs, to=None, count=1, by=None):
    dtype = to or inputs[0].data.dtype
    return kind, inputs, [result(dtype) for _ in range(count)], by


def windows(kind, **values):
    for padding, stride, fused in [(SAME, 1, 0), (SAME, 2, RELU6), (VALID, 3, RELU_N1_TO_1)]:
        strides = {"strideH": 2, "strideW": stride}
        yield options(kind, padding=padding, fusedActivationFunction=fused, **strides, **values)


def strided(begin, end, strides, /, **masks):
    masks = {f"{name}Mask": mask for name, mask in masks.items()}
    return op("STRIDED_SLICE", X, begin, end, strides, by=options("StridedSlice", **masks))


def transposed(height, width, taps, padding, stride):
    by = options("TransposeConv", padding=padding, strideH=stride, strideW=2)
    inputs = [2, height, width, 3], sample((3, *taps, 4)), IMAGE, sample((3,))
    return op("TRANSPOSE_CONV", *inputs, to=F, by=by)


def resizings(kind, table):
    for size, (corners, centres) in itertools.product(
        [(14, 20), (13, 4), (1, 25)], [(False, False), (True, False), (False, True)]
    ):
        by = options(table, alignCorners=corners, halfPixelCenters=centres)
        yield op(kind, IMAGE, size, by=by)


UNARY = """ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1
    SIN SQUARE TANH ZEROS_LIKE"""
ARITHMETIC = "ADD SUB MUL DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM SQUARED_DIFFERENCE"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
REDUCTIONS = "SUM MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD"
KEEP, DROP = options("Reducer", keepDims=True), options("Reducer")

# The operators of each family make one model.
FAMILIES = {
    "unary": [
        *(op(kind, X) for kind in UNARY.split()),
        *(op(kind, POSITIVE) for kind in ("LOG", "SQRT", "RSQRT")),
        *(op(kind, HALVES) for kind in ("ROUND", "SIGN")),
        *(op("GELU", X, by=options("Gelu", approximate=flag)) for flag in (False, True)),
        op("LEAKY_RELU", X, by=options("LeakyRelu", alpha=0.3)),
        *(op("CAST", x, to=to) for x, to in [(X, I32), (N, F), (P, F), (N, bool), (N, I64)]),
    ],
    "binary": [
        *(op(kind, *pair) for kind in ARITHMETIC.split() for pair in [(X, Y), (N, M)]),
        op("ADD", X, Y, by=options("Add", fusedActivationFunction=RELU)),
        op("MUL", N, M, by=options("Mul", fusedActivationFunction=RELU6)),
        op("POW", POSITIVE, Y),
        op("PRELU", X, Y),
        op("ADD_N", X, POSITIVE, X),
        op("BITWISE_XOR", N, M),
    ],
    "logic": [
        *(op(kind, HALVES, F([1]), to=bool) for kind in COMPARISONS.split()),
        *(op(kind, P, Q) for kind in ("LOGICAL_AND", "LOGICAL_OR")),
        op("LOGICAL_NOT", P),
        op("SELECT", given([True, False]), X, POSITIVE, to=F),
        op("SELECT_V2", P, X, Y, to=F),
        op("WHERE", P, to=I64),
    ],
    "convolutions": [
        *(
            op("CONV_2D", IMAGE, sample((5, 2, 3, 4)), sample((5,)), by=x)
            for x in windows("Conv2D")
        ),
        *(
            op("CONV_2D", IMAGE, sample((6, 3, 2, 2)), sample((6,)), by=by)
            for by in windows("Conv2D", dilationHFactor=2, dilationWFactor=3)
        ),
        *(
            op("DEPTHWISE_CONV_2D", IMAGE, sample((1, 3, 3, 12)), sample((12,)), by=by)
            for by in windows("DepthwiseConv2D", depthMultiplier=3, dilationWFactor=2)
        ),
        *(
            op("CONV_3D", given(sample((1, 4, 5, 6, 2))), sample((2, 3, 2, 2, 3)), None, by=by)
            for by in windows("Conv3D", strideD=2)
        ),
    ],
    "transposed": [
        transposed(14, 20, (3, 4), SAME, 2),
        transposed(13, 19, (5, 2), SAME, 2),
        transposed(21, 20, (2, 1), SAME, 3),
        transposed(9, 22, (3, 3), VALID, 1),
        op(
            *("CONV_3D_TRANSPOSE", [1, 5, 4, 6, 3], sample((3, 2, 2, 3, 2))),
            *(given(sample((1, 3, 4, 2, 2))), sample((3,))),
            to=F,
            by=options("Conv3D", padding=SAME, strideD=2, strideH=1, strideW=3, dilationHFactor=2),
        ),
    ],
    "products": [
        op("FULLY_CONNECTED", X, sample((5, 12)), sample((5,))),
        op(
            *("FULLY_CONNECTED", X, sample((5, 4)), None),
            by=options("FullyConnected", keepNumDims=True, fusedActivationFunction=RELU),
        ),
        op("BATCH_MATMUL", X, sample((4, 5)), by=options("BatchMatMul")),
        op("BATCH_MATMUL", X, POSITIVE, by=options("BatchMatMul", adjX=True)),
        op("BATCH_MATMUL", X, sample((3, 1, 5, 4)), by=options("BatchMatMul", adjY=True)),
    ],
    "pooling": [
        op(kind, IMAGE, by=by)
        for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
        for by in windows("Pool2D", filterHeight=2, filterWidth=3)
    ],
    "resizing": [
        *resizings("RESIZE_BILINEAR", "ResizeBilinear"),
        *resizings("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
    ],
    "blocks": [
        op("DEPTH_TO_SPACE", given(sample((1, 2, 3, 8))), by=options("DepthToSpace", blockSize=2)),
        op("SPACE_TO_DEPTH", given(sample((1, 4, 6, 3))), by=options("SpaceToDepth", blockSize=2)),
        op("SPACE_TO_BATCH_ND", IMAGE, [2, 3], [[1, 0], [0, 2]]),
        op("SPACE_TO_BATCH_ND", X, [2], [[0, 1]]),
        op("BATCH_TO_SPACE_ND", given(sample((12, 3, 2, 2))), [2, 3], [[1, 0], [0, 2]]),
        op("BATCH_TO_SPACE_ND", X, [2], [[0, 1]]),
    ],
    "reductions": [
        *(op(kind, X, [0, -1, 2], by=KEEP) for kind in REDUCTIONS.split()),
        *(op(kind, N, 1, by=DROP) for kind in REDUCTIONS.split()),
        op("SUM", X, I32([]), by=DROP),
        *(op(kind, P, [1], by=DROP) for kind in ("REDUCE_ANY", "REDUCE_ALL")),
        op("ARG_MAX", X, -1, to=I64, by=options("ArgMax", outputType=4)),
        op("ARG_MIN", X, [1], to=I32, by=options("ArgMin", outputType=2)),
        op("CUMSUM", X, 1, by=options("Cumsum", exclusive=True, reverse=True)),
        ("TOPK_V2", [X, 2], [result(), result(I32)]),
    ],
    "normalisation": [
        *(op("SOFTMAX", X, by=options("Softmax", beta=beta)) for beta in (1, 0.4)),
        op("LOG_SOFTMAX", X),
        *(op("L2_NORMALIZATION", x, by=options("L2Norm")) for x in (X, given(X.data * F(1e-8)))),
    ],
    "shapes": [
        op("RESHAPE", X, [4, -1]),
        op("RESHAPE", X, by=options("Reshape", newShape=[6, 4])),
        op("RESHAPE", given(F([3])), I32([])),
        *(op("SQUEEZE", Y, by=options("Squeeze", squeezeDims=axes)) for axes in ([], [-1])),
        op("EXPAND_DIMS", X, -2),
        op("TRANSPOSE", X, [-1, 0, 1]),
        op("SHAPE", X, to=I32, by=options("Shape", outType=2)),
        op("RANK", X, to=I32),
        op("FILL", [2, 3], given(F(1.5)), to=F),
        op("RANGE", given(I32(9)), 2, -3),
        op("TILE", X, [2, 1, 3]),
        op("BROADCAST_TO", Y, [2, 3, 4]),
        op("BROADCAST_ARGS", [3, 1], [2, 1, 4], to=I32),
    ],
    "joining": [
        op("CONCATENATION", X, POSITIVE, by=options("Concatenation", axis=-2)),
        op("PACK", X, POSITIVE, by=options("Pack", valuesCount=2, axis=-1)),
        op("UNPACK", X, count=3, by=options("Unpack", num=3, axis=-2)),
        op("SPLIT", -1, X, to=F, count=2, by=options("Split", numSplits=2)),
        op("SPLIT_V", X, [1, -1, 1], 2, count=3, by=options("SplitV", numSplits=3)),
        op("PAD", X, [[0, 1], [2, 0], [1, 3]]),
        op("PADV2", X, [[0, 1], [2, 0], [1, 3]], F([7])),
        *(
            op("MIRROR_PAD", X, [[0, 0], [2, 1], [1, 3]], by=options("MirrorPad", mode=mode))
            for mode in (0, 1)
        ),
    ],
    "slicing": [
        op("SLICE", X, [1, 0, 1], [1, -1, 2]),
        op("SLICE", X, given(I32([1, 0, 1])), [1, -1, 2]),
        strided([0, -2, 3], [9, 3, 0], [1, 1, -2]),
        strided([1, 1, 1], [1, 1, 1], [1, -1, -1], begin=0b011, end=0b101),
        strided([-1, 1], [0, 2], [1, 1], shrinkAxis=0b01),
        strided([0, 0, 0, 2], [0, 0, 0, 3], [1] * 4, newAxis=0b0101, ellipsis=2, shrinkAxis=8),
        strided([1, 0, 1], [2, 0, 4], [1, 1, 2], ellipsis=0b010),
        strided([0, -9], [2, 0], [1, -1], end=0b10),
        op("REVERSE_V2", X, [1]),
        op("REVERSE_SEQUENCE", X, [2, 4, 1], by=options("ReverseSequence", batchDim=1, seqDim=2)),
        op("DYNAMIC_UPDATE_SLICE", X, sample((1, 2, 2)), given(I32([1, 5, -1]))),
    ],
    "gathering": [
        op("GATHER", X, INDICES, by=options("Gather", axis=-2)),
        op("GATHER", X, INDICES, by=options("Gather", axis=1, batchDims=1)),
        op("GATHER_ND", given(sample((3, 2, 4))), INDICES),
        op("EMBEDDING_LOOKUP", given(I32([2, 0, 2])), sample((3, 5)), to=F),
        op("SCATTER_ND", given(I32([[1], [1]])), X, [3, 3, 4], to=F),
        *(
            op("ONE_HOT", given(I32([[2, -1, 9]])), 4, F(5), F(1), to=F, by=by)
            for by in (options("OneHot", axis=axis) for axis in (-1, 0, 1))
        ),
    ],
}


@pytest.mark.parametrize("family", FAMILIES)
def test_operators(family, tmp_path):
    operators = FAMILIES[family]
    file = File(*operators, outputs=[y for operator in operators for y in operator[2]])
    assert_agrees(file.save(tmp_path), file.samples)


def test_local_response_normalization(tmp_path):
    """The reference kernel drops the last channel of each window, unlike the one that users run."""
    by = options("LocalResponseNormalization", radius=1, bias=2, alpha=0.3, beta=0.7)
    file = File(op("LOCAL_RESPONSE_NORMALIZATION", IMAGE, by=by))
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    assert_agrees(file.save(tmp_path), file.samples, resolver=resolver)


def test_the_sign_of_larq(tmp_path):
    first, moved = result(), result()
    file = File(
        ("SIGN", [HALVES], [first]), ("ADD", [first, F(0.1)], [moved]), op("SIGN", moved, to=F)
    )
    model = assert_agrees(file.save(tmp_path), file.samples)
    assert set(model(HALVES.data)) == {-1, 1}


def test_if(tmp_path):
    by = options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    file = File(op("IF", given([True]), X, to=F, by=by))
    file.subgraph(op("NEG", X))
    file.subgraph(op("ADD", X, F(2)))
    assert_agrees(file.save(tmp_path), *([np.array([flag]), X.data] for flag in (True, False)))


def test_while(tmp_path):
    counter, by = given(I32(0)), options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    file = File(("WHILE", [counter, X], [result(I32), result()], by))
    file.subgraph(op("LESS", counter, 3, to=bool), inputs=[counter, X])
    steps = op("ADD", counter, 1), op("MUL", X, F(1.5))
    file.subgraph(*steps, outputs=[step[2][0] for step in steps])
    assert_agrees(file.save(tmp_path), *([np.array(start, I32), X.data] for start in (0, 5)))


def test_a_composite_is_its_decomposition(tmp_path):
    by = options("StableHLOComposite", name="mine", decompositionSubgraphIndex=1)
    by.compositeAttributes = [0]
    file = File(op("STABLEHLO_COMPOSITE", X, by=by))
    file.subgraph(op("NEG", X))
    assert_agrees(file.save(tmp_path), file.samples)


@pytest.mark.parametrize("kind", ["GATHER", "GATHER_ND", "EMBEDDING_LOOKUP"])
def test_a_negative_index_is_an_error(kind, tmp_path):
    table, indices = sample((4, 2)), np.int32([[1], [3]] if kind == "GATHER_ND" else [1, 3])
    operands = [given(indices), table] if kind == "EMBEDDING_LOOKUP" else [table, given(indices)]
    model = assert_agrees(File((kind, operands, [result()])).save(tmp_path), [indices])
    with pytest.raises(tenon.InputError, match="negative"):
        model(indices - 2)
