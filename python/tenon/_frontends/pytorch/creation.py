"""Operators that make tensors, or copy them."""

import torch

from tenon._frontends.pytorch.call import Call, Operand, Size, Value, converts, refuse_if


@converts("clone alias _to_copy lift_fresh_copy")
def _copy(call: Call, x: Value, *_: object) -> str:
    if not x.dtype.is_floating_point or call.dtype.is_floating_point or call.dtype == torch.bool:
        return x.name
    # PyTorch wraps a float into a narrow integer, where a direct cast would saturate.
    return call.cast(x, torch.int64) if call.dtype.itemsize < 4 else x.name


@converts("copy")
def _copy_into(call: Call, x: Value, source: Operand, *_: object) -> str:
    extra = source.rank - x.rank if isinstance(source, Value) else 0
    return call.op("Expand", call.squeeze(call.cast(source), range(extra)), call.sizes(x))


@converts("full full_like fill.Scalar fill.Tensor")
def _full(call: Call, shape: Value | list[Size], value: Operand, *_: object) -> str:
    """A tensor in place of the shape stands for its own shape."""
    fill = call.cast(value)
    return call.op("Expand", fill, call.sizes(shape) if isinstance(shape, Value) else shape)


@converts("arange.start_step")
def _arange(call: Call, start: Operand, end: Operand, step: Operand, *_: object) -> str:
    bounds = (start, end, step)
    if all(
        each.dtype == torch.int64 if isinstance(each, Value) else isinstance(each, int)
        for each in bounds
    ):
        return call.op("Range", *(call.cast(each, torch.int64) for each in bounds))
    refuse_if(not call.dtype.is_floating_point, "a range of integers with fractional bounds")
    first, last, stride = (call.cast(each, torch.float64) for each in bounds)
    count = call.op("Ceil", call.op("Div", call.op("Sub", last, first), stride))
    steps = call.cast(call.range(call.cast(count, torch.int64)), torch.float64)
    return call.op("Add", first, call.op("Mul", steps, stride))


converts("empty.memory_format empty_strided empty_permuted")(
    lambda call, shape, *_: _full(call, shape, 0)
)
converts("scalar_tensor")(lambda call, value, *_: call.cast(value))
