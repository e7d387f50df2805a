import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support.cases import Case, each
from support.models import ints, noise

import tenon


def evaluated(*arguments, **attributes):
    """A case whose oracle is ONNX's own evaluator."""
    case = Case(*arguments, **attributes)
    model, feed = case.build()
    case.expect = ReferenceEvaluator(model).run(None, feed)[0]
    return case


QUERY, KEY, VALUE = noise(2, 6, 5, 7), noise(2, 3, 19, 7), noise(2, 3, 19, 9)
GROUPS = ints(2, 0, 1, 1, 0, 2).reshape(3, 2)

CASES = [
    Case(
        "Attention",
        *(noise(2, 3, 20), noise(2, 3, 10), noise(2, 3, 14), noise(3, 20, seed=1)),
        *(noise(2, 2, 17, 5), noise(2, 2, 17, 7)),
        opset=23,
        outputs=3,
        q_num_heads=4,
        kv_num_heads=2,
        is_causal=1,
    ),
    evaluated(
        "Attention",
        *(QUERY, KEY, VALUE, noise(6, 1, 18) > -0.5, "", "", ints(3, 18)),
        opset=25,
        left_window_size=4,
        is_causal=1,
        softcap=0.5,
    ),
    Case(
        "Attention", QUERY, KEY[:, :, :0], VALUE[:, :, :0], opset=23, expect=noise(2, 6, 5, 9) * 0
    ),
    evaluated(
        "RotaryEmbedding",
        *(noise(3, 2, 22), noise(4, 3), noise(4, 3, seed=1), GROUPS),
        opset=23,
        num_heads=2,
        rotary_embedding_dim=6,
        interleaved=1,
    ),
    evaluated(
        "LinearAttention",
        *(noise(2, 5, 6), noise(2, 5, 6, seed=1), noise(2, 5, 28), noise(2, 4, 3, 7)),
        *(noise(2, 5, 12), noise(2, 5, 1)),
        opset=29,
        q_num_heads=2,
        kv_num_heads=2,
        v_num_heads=4,
    ),
    evaluated(
        "CausalConvWithState",
        *(noise(2, 5, 19), noise(5, 1, 3), noise(5), noise(2, 5, 4)),
        opset=29,
        dilation=2,
        activation="silu",
    ),
    Case(
        "GroupedMatMul",
        *(noise(3, 5), noise(4, 19, 5), GROUPS),
        opset=29,
        transB=1,
        expect=np.einsum("mk,msnk->msn", noise(3, 5), noise(4, 19, 5)[GROUPS]),
    ),
    evaluated(
        "TensorScatter",
        noise(2, 3, 19),
        noise(2, 3, 4),
        ints(-2, 2**62),
        opset=24,
        axis=2,
        mode="circular",
    ),
]


@each(CASES)
def test_operator(case):
    case.check()


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (
            Case("Attention", QUERY, KEY, VALUE, "", "", "", ints(3, 20), opset=24),
            "nonpad_kv_seqlen",
        ),
        (Case("GroupedMatMul", noise(3, 5), noise(4, 5, 9), GROUPS - 2**40, opset=29), "a group"),
        (Case("TensorScatter", noise(2, 5, 3), noise(2, 2, 3), ints(0, 4), opset=24), "a write"),
    ],
)
def test_a_position_out_of_range_stops_the_run(case, message):
    model, feed = case.build()
    with pytest.raises(tenon.InputError, match=message):
        tenon.compile(model).run(feed)


def test_heads_must_divide():
    with pytest.raises(tenon.ModelError, match="4 query heads cannot share 3 key heads"):
        tenon.compile(Case("Attention", QUERY[:, :4], KEY, VALUE, opset=23).build()[0])
