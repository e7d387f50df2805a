"""Long chains and deep nesting, on a thread whose stack is as small as musl's."""

import re
import textwrap

import numpy as np
import pytest
from support.models import Net, ints
from support.oracle import listing
from support.processes import run_alone
from support.programs import EXECUTORS, compiled

import tenon

each_executor = pytest.mark.parametrize("executor", EXECUTORS)


def on_a_small_stack(code, **values):
    """The thread also frees all that the code makes."""
    run_alone(f"""
from concurrent.futures import ThreadPoolExecutor
globals().update({values!r})
def work():
{textwrap.indent(code, "    ")}
threading.stack_size(128 << 10)
with ThreadPoolExecutor(1) as pool:
    pool.submit(lambda: (work(), gc.collect())).result()
""")


@each_executor
@pytest.mark.parametrize("opt_level", [0, 2])
def test_a_chain_of_nodes(executor, opt_level, tmp_path):
    on_a_small_stack(
        """
net = Net()
x = net.input("x", ["n", 3])
for _ in range(3000):
    x = net.Add(net.Transpose(x), np.float32(1))
model = tenon.compile(net.model(x), executor=executor, opt_level=opt_level)
if executor != "interpreter":
    model.save(path)
    model = tenon.load(path)
assert model(np.zeros((2, 3), np.float32)).tolist() == [[3000] * 3] * 2
""",
        executor=executor,
        opt_level=opt_level,
        path=str(tmp_path / "m.so"),
    )


def test_a_long_host_program_has_small_frames():
    """As one function, it took 16 bytes of stack for each layer."""
    net = Net()
    x = net.input("x", ["n"])
    for _ in range(300):
        x = net.CumSum(net.Pad(x, ints(1, 0)), np.array(0))
    code = listing(net.model(x), "asm", "x86-64-v3")
    assert 0 < max(map(int, re.findall(r"subq\s+\$(\d+), %rsp", code))) < 3000


def test_calls_and_failures_cross_the_parts_of_a_long_host_program():
    steps = "let x = gather(same(x, 1), at) + 1.0; " * 150
    model = compiled(f"""
        def same(x: float32[3], n: int64) -> float32[3] {{
          if n == 0 {{ x }} else {{ same(x, n - 1) }}
        }}
        def go(x: float32[3], at: int64[3], n: int64) -> float32[3] {{
          if n == 0 {{ x }} else {{ {steps} go(x, at, n - 1) }}
        }}
        export def f(x: float32[3], at: int64[3]) {{ go(x, at, 3) }}
    """)
    assert model(np.float32([1, 2, 3]), ints(0, 2, 2)).tolist() == [451, 453, 453]
    with pytest.raises(tenon.InputError, match="out of range"):
        model(np.float32([1, 2, 3]), ints(0, 1, 3))


@each_executor
def test_the_deepest_terms_and_types(executor):
    on_a_small_stack(
        """
term = "(1.0 + " * 120 + "x" + ")" * 120
lets = "let x = x + 1.0; " * 300
kind = "List[" * 25 + "float32" + "]" * 25
text = f"export def f(x: float32, unused: {kind}) {{ {lets} {term} }}"
module = tenon.ir.parse(str(tenon.ir.parse("tenon 1\\n" + text)))
assert tenon.compile(module, executor=executor)(np.float32(0), []) == 420
""",
        executor=executor,
    )


@each_executor
def test_a_deep_tensor_expression_and_its_gradient(executor):
    on_a_small_stack(
        """
from tenon import te
x = te.placeholder((4,), "float32", name="x")
def body(i):
    value = x[i]
    for _ in range(240):
        value = te.maximum(value, -1.0) + 1.0
    return value
k = te.reduce_axis(4)
each = te.compute((4,), body)
function = te.Function([x], te.compute((), lambda: te.sum(each[k], k)))
zeros = np.zeros(4, np.float32)
assert tenon.compile(function, executor=executor)(zeros) == 960
assert tenon.compile(tenon.grad(function, ["x"]), executor=executor)(zeros)[-1].tolist() == [1] * 4
""",
        executor=executor,
    )


@each_executor
def test_a_long_chain_of_objects_crosses_both_ways(executor):
    on_a_small_stack(
        """
model = compiled('''
type Count = Zero | Next(Count)
def grow(count: Count, n: int64) -> Count { if n == 0 { count } else { grow(Next(count), n - 1) } }
export def f(count: Count, n: int64) { grow(count, n) }
''', executor=executor)
count = model(model(tenon.Data("Zero"), np.int64(20_000)), np.int64(1))
assert repr(count) == "Data('Next', " * 20_001 + "Data('Zero')" + ")" * 20_001
""",
        executor=executor,
    )


def test_a_kernel_of_each_template():
    on_a_small_stack("""
scores = tenon.compile(cnn_model(size=64), threads=1)(noise(2, 3, 64, 64))
assert scores.sum() == pytest.approx(2)
""")
