"""The operators that `linear_cross_entropy` calls when it is given options."""

from typing import Any

import torch

from tenon._frontends.pytorch.call import Call, Value, converts, refuse_if
from tenon._frontends.pytorch.terms import Term, term

_CHUNKED = "torch_nn::_linear_cross_entropy_batch_chunked"


def _losses(call: Call, x: Value, weight: Value, target: Value, *options: Any) -> tuple[Term, Term]:
    """Each row's loss, and its share of the divisor of a mean."""
    bias, class_weights, ignored = options
    logits = Term(call, call.wide(x)).op("MatMul", call.op("Transpose", call.wide(weight)))
    surprisals = -(logits + call.wide(bias) if bias else logits).op("LogSoftmax", axis=1)
    factors = Term(call, call.wide(class_weights or 1)).op("Expand", [logits.size(1)])
    if target.dtype.is_floating_point:
        losses = (surprisals * factors * call.wide(target)).reduce("Sum", 1)
        return losses, losses.like(1).op("Expand", [logits.size(0)])
    classes = term(call, target, torch.int64)
    is_ignored = classes.equals(ignored)
    classes = classes.unless(is_ignored, 0)
    call.not_negative(Value(classes, target.meta.long()))
    picked = surprisals.op("GatherElements", classes.unsqueeze(1), axis=1).op("Squeeze", [1])
    shares = factors.op("Gather", classes).unless(is_ignored, 0)
    return (picked * shares).unless(is_ignored, 0), shares


@converts(_CHUNKED)
def _reduced_loss(call: Call, *arguments: Any) -> list[str]:
    reduction, ignored, smoothing = arguments[5:8]
    refuse_if(smoothing, "label_smoothing with options (leave them out)")
    losses, shares = _losses(call, *arguments[:5], ignored)
    total = losses.reduce("Sum")
    return [total / shares.reduce("Sum") if reduction == "mean" else total]


converts(f"{_CHUNKED}_no_reduction")(lambda call, *arguments: _losses(call, *arguments[:6])[0])
