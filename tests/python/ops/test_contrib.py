import numpy as np
import pytest
from support.cases import Case, each
from support.models import Net, ints, noise
from support.oracle import assert_agrees

import tenon

DOMAIN = "com.microsoft"


def contrib(op, *inputs, **attributes):
    return Case(op, *inputs, domain=DOMAIN, **attributes)


def int32(*values):
    return np.array(values, np.int32)


def group_query(*inputs, **attributes):
    return contrib(
        "GroupQueryAttention", *inputs, outputs=3, num_heads=4, kv_num_heads=2, **attributes
    )


X = noise(2, 3, 12)
IDS = int32(4, 0, 2, 1, 1, 3).reshape(2, 3)
TABLES = noise(9, 8), noise(9, 8, seed=1)
STEP = noise(2, 1, 64), noise(2, 1, 32), noise(2, 1, 32, seed=1)
CACHE = noise(2, 2, 7, 16), noise(2, 2, 7, 16, seed=1)

CASES = [
    contrib("Gelu", X),
    contrib("BiasGelu", X, noise(12)),
    contrib("FastGelu", X, noise(12)),
    contrib("QuickGelu", X),
    contrib("MatMulInteger16", (300 * X).astype(np.int16), (300 * noise(12, 5)).astype(np.int16)),
    contrib(
        "GatherBlockQuantized",
        np.arange(0, 240, 5, dtype=np.uint8).reshape(3, 16),
        np.int64([2, 0]),
        noise(3, 2),
        bits=4,
        block_size=16,
    ),
    contrib(
        "MatMulNBits",
        noise(2, 16),
        np.arange(0, 240, 10, dtype=np.uint8).reshape(3, 1, 8),
        noise(3),
        K=16,
        N=3,
        bits=4,
        block_size=16,
    ),
    contrib(
        "FusedMatMul", noise(5, 2, 3), noise(2, 7, 5), transA=1, transB=1, transBatchA=1, alpha=0.5
    ),
    contrib("SkipLayerNormalization", X, noise(3, 12), *(noise(12, seed=i) for i in range(3))),
    contrib(
        "SkipSimplifiedLayerNormalization", X, X * X, noise(12), noise(12, seed=1), epsilon=0.1
    ),
    contrib(
        "EmbedLayerNormalization",
        *(IDS, IDS % 2, noise(5, 12), noise(4, 12), noise(2, 12), noise(12), noise(12, seed=1)),
        int32(1, 1, 0, 1, 0, 0).reshape(2, 3),
        outputs=3,
    ),
    contrib(
        "Attention",
        X,
        noise(12, 26),
        noise(26),
        int32(3, 2, 1, 0),
        num_heads=2,
        qkv_hidden_sizes=[8, 8, 10],
    ),
    contrib(
        "Attention",
        *(X, noise(12, 24), noise(24), np.int32(noise(2, 8) > -0.5), noise(2, 2, 2, 5, 4)),
        outputs=2,
        num_heads=2,
        unidirectional=1,
    ),
    contrib(
        "MultiHeadAttention",
        *(X, noise(2, 5, 12), noise(2, 5, 8), noise(32), int32(5, 2), noise(1, 2, 3, 5)),
        num_heads=2,
        scale=0.3,
    ),
    contrib(
        "MultiHeadAttention",
        X,
        noise(2, 2, 5, 6),
        noise(2, 2, 5, 6, seed=1),
        noise(36),
        num_heads=2,
    ),
    contrib(
        "MultiHeadAttention",
        *(X, X * X, -X, "", "", "", noise(2, 2, 5, 6), noise(2, 2, 5, 6, seed=1)),
        outputs=3,
        num_heads=2,
        unidirectional=1,
    ),
    contrib("RotaryEmbedding", noise(2, 3, 32), ints(4), *TABLES),
    contrib(
        "RotaryEmbedding",
        noise(2, 4, 3, 20),
        np.int64(IDS),
        *TABLES,
        interleaved=1,
        num_heads=4,
        rotary_embedding_dim=16,
    ),
    group_query(
        *STEP, *CACHE, int32(5, 2), np.array(6, np.int32), *TABLES, do_rotary=1, local_window_size=3
    ),
    group_query(
        *(noise(2, 3, 64), "", "", "", "", int32(2, 2), np.array(3, np.int32), "", "", ""),
        *(noise(2, 1, 3, 3), noise(4)),
        softcap=0.7,
    ),
]


@each(CASES)
def test_operator(case):
    case.check()


def test_the_sum_before_normalisation_is_the_fourth_output():
    net = Net()
    inputs = net.input("x", X.shape), noise(2, 3, 12, seed=1), noise(12)
    outputs = net.SkipLayerNormalization(*inputs, outputs=4, domain=DOMAIN)
    net.nodes[0].output[1:3] = "", ""
    assert_agrees(net.model(outputs[0], outputs[3]), {"x": X})


def test_one_artefact_reads_a_prompt_and_then_decodes():
    net = Net()
    inputs = [net.input("x", [1, "length", 128]), "", ""]
    inputs += [net.input(name, [1, 2, "past", 16]) for name in ("keys", "values")]
    inputs += [net.input("last", [1], np.int32), net.input("total", [], np.int32), *TABLES]
    attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "domain": DOMAIN}
    model = net.model(*net.GroupQueryAttention(*inputs, outputs=3, **attributes))
    samples = [
        {
            "x": noise(1, length, 128),
            "keys": noise(1, 2, past, 16),
            "values": noise(1, 2, past, 16, seed=1),
            "last": int32(past + length - 1),
            "total": np.array(past + length, np.int32),
        }
        for past, length in [(0, 5), (5, 1), (6, 3)]
    ]
    assert_agrees(model, *samples)


def test_a_length_beyond_the_cache_stops_the_run():
    model, feed = group_query(*STEP, *CACHE, int32(8, 2), np.array(9, np.int32)).build()
    with pytest.raises(tenon.InputError, match="seqlens_k is out of range"):
        tenon.compile(model).run(feed)


def test_options_that_are_left_out_are_refused():
    case = contrib("Attention", X, noise(12, 24), noise(24), num_heads=2, do_rotary=1)
    with pytest.raises(tenon.UnsupportedError, match="do_rotary"):
        tenon.compile(case.build()[0])


def test_causal_attention_with_more_keys_than_queries_is_refused():
    def model(queries, keys):
        net = Net()
        q, k = net.input("q", [1, queries, 8]), net.input("k", [1, keys, 8])
        options = {"domain": "com.microsoft", "num_heads": 2, "unidirectional": 1}
        return net.model(net.MultiHeadAttention(q, k, k, **options))

    def inputs(queries, keys):
        return {"q": noise(1, queries, 8), "k": noise(1, keys, 8, seed=1)}

    with pytest.raises(tenon.UnsupportedError, match="more new keys than queries"):
        tenon.compile(model(3, 5))
    with pytest.raises(tenon.InputError, match="more new keys than queries"):
        tenon.compile(model("m", "n")).run(inputs(3, 5))
    assert_agrees(model("m", "n"), inputs(4, 4), inputs(1, 5), inputs(5, 3))
