"""Products that a loop can compute for all its turns at once."""

import numpy as np
import onnx.numpy_helper
import pytest
from support.models import noise
from support.oracle import assert_agrees, listing
from support.text_models import EXECUTIONS, parse

import tenon

WIDTH = 32


def cell(position="i", count="length", parts="row, h", going="Identity(on)", weights=True):
    """Each turn multiplies a row of x, joined with its state, by one matrix."""
    matrix = "" if weights else f", float[{2 * WIDTH},{WIDTH}] w"
    model = parse(f"""(float[n,b,{WIDTH}] x, float[b,{WIDTH}] start, int64 turns {matrix})
        => (float[m,b,{WIDTH}] y) <bool go = {{1}}, int64 zero = {{0}}, int64 one = {{1}}> {{
        shape = Shape(x)
        length = Gather(shape, zero)
        last, y = Loop({count}, go, start) <body = step (int64 i, bool on, float[b,{WIDTH}] h)
        => (bool still, float[b,{WIDTH}] next, float[b,{WIDTH}] shown) {{
            still = {going}
            later = Add(i, one)
            back = Sub(length, later)
            picked = Gather(x, {position})
            row = Relu(picked)
            joined = Concat<axis = 1>({parts})
            sum = MatMul(joined, w)
            next = Tanh(sum)
            shown = Identity(next)
        }}>
    }}""")
    if weights:
        model.graph.initializer.append(onnx.numpy_helper.from_array(matrix_of_cell(), "w"))
    return model


def matrix_of_cell():
    return noise(2 * WIDTH, WIDTH) / 4


def sample(length, batch=1):
    return {"x": noise(length, batch, WIDTH), "start": noise(batch, WIDTH), "turns": np.array(1)}


def with_one_row(model):
    for value, axis in zip(model.graph.input, (1, 0), strict=False):
        value.type.tensor_type.shape.dim[axis].dim_value = 1
    return model


def is_batched(model):
    return listing(model, "formulas") != listing(
        model, "formulas", disable_passes=["hoist-matmuls"]
    )


@pytest.mark.parametrize("options", EXECUTIONS, ids=str)
@pytest.mark.parametrize("form", [{}, {"position": "back"}, {"parts": "h, row"}], ids=str)
def test_the_inputs_share_of_a_cell_is_batched(form, options):
    model = with_one_row(cell(**form))
    assert is_batched(model)
    assert_agrees(model, sample(1), sample(23), **options)


def test_weights_and_the_batch_may_come_at_run_time():
    samples = [sample(7, batch) | {"w": matrix_of_cell()} for batch in (1, 3)]
    assert_agrees(cell(weights=False), *samples)
    assert is_batched(with_one_row(cell(weights=False)))
    assert_agrees(with_one_row(cell(weights=False)), samples[0])


@pytest.mark.parametrize("form", [{"count": "turns"}, {"going": "Less(i, one)"}], ids=str)
def test_a_loop_whose_turns_no_tensor_bounds_is_left(form):
    model = with_one_row(cell(**form))
    assert not is_batched(model)
    assert_agrees(model, sample(5))


def test_no_turns_give_no_rows():
    (result,) = tenon.compile(with_one_row(cell())).run(sample(0))
    assert result.shape == (0, 1, WIDTH)


def test_a_row_past_the_end_is_still_an_error():
    model = with_one_row(cell(position="later"))
    assert is_batched(model)
    with pytest.raises(tenon.InputError, match="out of range for an axis of size 4"):
        tenon.compile(model).run(sample(4))
