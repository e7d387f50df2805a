"""Working memory goes back to the system, and a lack of it is a clear error."""

import re

import numpy as np
import pytest
from support.models import Net, ints
from support.processes import run_alone
from support.programs import EXECUTORS, compiled

import tenon

# Each defines `model`, and `run(n)`, which needs about n / 5,000 MB and checks its result.
ARENA = """
net = Net()
x = net.input("x", ["n"])
model = tenon.compile(net.model(net.ReduceMax(net.CumSum(net.Tile(x, ints(25)), np.array(0)))))
def run(n):
    assert model(np.ones(n, np.float32)) == min(25 * n, 2**24) or n > 2**19
"""
BLOCKS = """
net = Net()
count = net.ConstantOfShape(net.input("n", [1], np.int64))
total = net.ReduceMax(net.CumSum(net.Exp(count), np.array(0)))
model = tenon.compile(net.model(total), executor="vm")
def run(n):
    assert model(ints(25 * n)) == 25 * n or n > 2**19
"""
SCRATCH = """
net = Net()
# So many are not found by filtering, so the kernel sorts in its scratch memory.
x = net.input("x", ["n"])
largest = net.TopK(x, net.Div(net.Shape(x), ints(2)), outputs=2)[0]
model = tenon.compile(net.model(net.Slice(largest, ints(0), ints(2))), threads=1)
def run(n):
    assert model(np.ones(12 * n, np.float32)).tolist() == [1, 1]
"""
COPIES = """
net = Net()
model = tenon.compile(net.model(net.ReduceMax(net.input("x", ["n", 50]))))
def run(n):
    assert model(np.broadcast_to(np.arange(50, dtype=np.float32), (n, 50))) == 49
"""
OBJECTS = """
model = compiled("export def f(n: int64) { length(range(n)) }")
kept = []
def run(n):
    assert model(np.int64(2 * n)) == 2 * n
    # It lies above what the run has freed, so the C library's heap cannot just shrink.
    kept.append(bytearray(2000))
"""
OTHER_ENTRY = """
model = compiled('''
export def large(n: int64) { max(cumsum(full((n,), 1.0))) }
export def small(x: float32[4]) { x + x }
''')
def run(n):
    model["large"](np.int64(25 * n)) if n > 4 else model["small"](np.ones(4, np.float32))
"""
SESSION = """
net = Net()
x, total = net.input("x", ["n"]), net.input("total", [1])
after = net.Add(total, net.ReduceMax(net.CumSum(net.Tile(x, ints(25)), np.array(0))))
model = tenon.compile(net.model(after), state={"total": after})
session = model.session({"total": np.zeros(1, np.float32)})
def run(n):
    session.run({"x": np.ones(n, np.float32)})
"""
ONE_LARGE_RUN = """
run(4)
before = megabytes()
run(1_000_000)
assert megabytes() > before + 80
for _ in range(600):
    run(4)
assert megabytes() < before + 20, megabytes() - before
"""


@pytest.mark.parametrize(
    "kind", ["ARENA", "BLOCKS", "SCRATCH", "COPIES", "OBJECTS", "OTHER_ENTRY", "SESSION"]
)
def test_memory_goes_back_after_one_large_run(kind):
    code = ONE_LARGE_RUN
    if kind == "OBJECTS":
        # They are freed within the run, and the C library may return them at once.
        code = code.replace("assert megabytes() > before + 80", "")
    run_alone(globals()[kind] + code)


@pytest.mark.parametrize("callers", [1, 4])
def test_so_does_that_of_concurrent_runs(callers):
    run_alone(f"""{ARENA}
from concurrent.futures import ThreadPoolExecutor
run(4)
before = megabytes()
with ThreadPoolExecutor(4) as pool:
    [*pool.map(run, [1_000_000] * 8)]
assert megabytes() > before + 150
with ThreadPoolExecutor({callers}) as pool:
    [*pool.map(run, [4] * 1000)]
assert megabytes() < before + 40, megabytes() - before
""")


def test_a_size_that_keeps_coming_keeps_its_memory():
    run_alone(f"""{BLOCKS}
run(400_000)
held = megabytes()
for number in range(1500):
    run(400_000 if number % 200 == 0 else 4)
    assert megabytes() > held - 10
""")


def test_a_result_keeps_neither_working_memory_nor_weights():
    run_alone("""
net = Net()
product = net.MatMul(net.input("x", ["n", 4096]), np.ones((4096, 4096), np.float32))
source = net.model(net.ReduceMax(net.CumSum(product, np.array(0))))
model = tenon.compile(source)
kept = model(np.ones((3, 4096), np.float32))
before = megabytes()
del model
gc.collect()
assert megabytes() < before - 50
assert kept == 3 * 4096
""")


def test_a_part_of_a_data_value_keeps_only_itself():
    model = compiled("export def f(x: float32[n, 2]) { unstack(x) }")
    first = model(np.ones((1000, 2), np.float32))[0]
    assert first.tolist() == [1, 1]
    assert first.base is None


def vast_model(is_output):
    net = Net()
    noisy = net.RandomUniformLike(net.ConstantOfShape(net.input("shape", [2], np.int64)))
    return net.model(noisy if is_output else net.ReduceMax(net.CumSum(noisy, np.array(1))))


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("is_output", [False, True])
def test_a_run_says_how_much_it_wanted(executor, is_output):
    model = tenon.compile(vast_model(is_output), executor=executor)
    with pytest.raises(tenon.Error, match=r"out of memory while \w+ the model") as raised:
        model(ints(2**23, 2**23))
    assert int(re.search(r"cannot allocate (\d+) bytes for", str(raised.value))[1]) >= 2**48
    assert model(ints(1, 1)) < 1


@pytest.mark.parametrize("executor", EXECUTORS)
def test_an_input_that_cannot_be_copied(executor):
    net = Net()
    model = tenon.compile(net.model(net.ReduceMax(net.input("x", ["n"]))), executor=executor)
    with pytest.raises(tenon.Error, match="out of memory while running the model"):
        model(np.broadcast_to(np.float32(1), [2**46]))


def test_a_state_that_cannot_be_copied():
    net = Net()
    after = net.Neg(net.input("x", ["n"]))
    model = tenon.compile(net.model(after), state={"x": after})
    with pytest.raises(tenon.Error, match=r"out of memory while copying.* 281474976710656 bytes"):
        model.session({"x": np.broadcast_to(np.float32(1), [2**46])})


@pytest.mark.parametrize("executor", ["aot", "interpreter"])
def test_every_limit_on_memory_gives_a_result_or_a_clear_error(executor):
    """Each child has a little more room, so each fails at a later point in the compiler."""
    printed = run_alone(f"""
import resource
net = Net()
x = net.input("x", ["n", 64])
for layer in range(150):
    x = net.Tanh(net.MatMul(x, noise(64, 64, seed=layer)))
    x = net.Add(x, net.Transpose(net.Softmax(net.Transpose(x)))) if layer % 10 == 0 else x
source, inputs = net.model(x), noise(300, 64)
import tenon._driver.compilation

def attempt(room):
    limit = (megabytes("VmSize") << 20) + room
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    try:
        tenon.compile(source, executor={executor!r})(inputs)
    except tenon.Error as error:
        return str(error).encode()
    return b"fine"

for room in [2, 32, *range(64, 88, 2), 100, 150, 1000]:
    print(in_a_child(lambda: attempt(room << 20)).decode())
""").splitlines()
    assert printed[-1] == "fine"
    assert len({*printed}) > 2
    assert all(re.search("fine|out of memory while|allocate memory", x) for x in printed), printed
