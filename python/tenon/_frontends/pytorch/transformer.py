"""The fused operators of `nn.MultiheadAttention` and `nn.TransformerEncoderLayer`.

Only graphs from `torch.compile` hold them, since exporting turns these fast paths off.
"""

from typing import Any

import torch

from tenon._frontends.pytorch.call import Call, Value, converts
from tenon._frontends.pytorch.layers import linear

# ONNX's `qk_matmul_output_mode` for the scores after the softmax.
_PROBABILITIES = 3


def _visible(call: Call, mask: Value | None) -> str | None:
    """Inverts PyTorch's mask, which hides the positions where it is not 0."""
    return call.op("Not", call.cast(mask, torch.bool)) if mask else None


@converts("_native_multi_head_attention")
def _attention(call: Call, query: Any, key: Any, value: Any, *options: Any) -> list[str]:
    width, heads, weight, bias, *projection, mask, with_weights, averaged, mask_type = options
    weights, biases = (call.ops("Split", 3, each, [width] * 3) for each in (weight, bias))
    thirds = zip((query, key, value), weights, biases, strict=True)
    operands = [linear(call, x, weight, shift, part) for x, part, shift in thirds]
    visible = _visible(call, mask)
    if visible and mask_type == 1:
        # A key padding mask has a row for each sequence, not for each query.
        visible = call.unsqueeze(visible, [1, 2])
    scored = with_weights and 1 in call.used
    attributes = {"qk_matmul_output_mode": _PROBABILITIES} if scored else {}
    attributes |= {"q_num_heads": heads, "kv_num_heads": heads}
    mixed, *rest = call.ops("Attention", 4 if scored else 1, *operands, visible, **attributes)
    scores = [call.op("ReduceMean", x, [1], keepdims=0) if averaged else x for x in rest[2:]]
    return [linear(call, mixed, *projection), *scores]


@converts("_transformer_encoder_layer_fwd")
def _encoder_layer(call: Call, x: Value, *options: Any) -> str:
    gelu, norm_first, epsilon = options[6:9]
    norms, dense, (mask, mask_type) = options[9:13], options[13:17], options[17:]

    def attend(y: str) -> str:
        return _attention(call, y, y, y, *options[:6], mask, False, False, mask_type)[0]

    def feed_forward(y: str) -> str:
        hidden = call.op("Gelu" if gelu else "Relu", linear(call, y, *dense[:2]))
        return linear(call, hidden, *dense[2:])

    result = x.name
    for block, affine in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            normal = call.op("LayerNormalization", result, *affine, epsilon=epsilon)
            result = call.op("Add", result, block(normal))
        else:
            total = call.op("Add", result, block(result))
            result = call.op("LayerNormalization", total, *affine, epsilon=epsilon)
    return result
