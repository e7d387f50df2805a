"""Worker threads, across forks and beyond the number of CPUs."""

import os

import pytest
from support.processes import run_alone

from tenon import _loader

needs_two_cpus = pytest.mark.skipif(_loader.usable_cpu_count() < 2, reason="it needs two CPUs")

FOR_EVER = """
def for_ever(work):
    started = threading.Event()
    def repeat():
        while True:
            work()
            started.set()
    threading.Thread(target=repeat, daemon=True).start()
    started.wait()
"""


@needs_two_cpus
def test_a_child_forked_during_a_run_has_workers_at_its_first():
    run_alone(f"""{FOR_EVER}
model, x = tenon.compile(dense_model(depth=512, columns=512), threads=2), noise(1000, 512)
expected = model(x)
for_ever(lambda: model(x))
def check():
    assert (model(x) == expected).all()
    return bytes([thread_count()])
assert [in_a_child(check)[0] for _ in range(10)] == [2] * 10
""")


def test_a_child_forked_during_a_session_s_run_can_go_on_with_it():
    run_alone(f"""{FOR_EVER}
net = Net()
turns = net.Add(net.input("turns", []), np.float32(1))
product = net.MatMul(net.input("x", [1000, 512]), noise(512, 512))
model = tenon.compile(net.model(turns, product), state={{"turns": turns}})
session, inputs = model.session({{"turns": np.float32(0)}}), {{"x": noise(1000, 512)}}
for_ever(lambda: session.run(inputs))
def step():
    before = session.state["turns"]
    session.run(inputs)
    return bytes([int(session.state["turns"] - before)])
assert [in_a_child(step)[0] for _ in range(5)] == [1] * 5
""")


@needs_two_cpus
def test_onednn_runs_on_both_sides_of_a_fork():
    run_alone("""
source, x = dense_model(depth=512, columns=512), noise(1000, 512)
model = tenon.compile(source, offload=["dnnl"], threads=2)
expected = model(x)
def check(model):
    np.testing.assert_allclose(model(x), expected, atol=1e-4)
    return bytes([thread_count()])
assert in_a_child(lambda: check(model)) == bytes([2])
check(model)
del model
gc.collect()
in_a_child(lambda: check(tenon.compile(source, offload=["dnnl"], threads=2)))
""")


def test_a_child_forked_during_a_run_on_a_gpu_gets_an_error():
    run_alone(f"""{FOR_EVER}
model, x = tenon.compile(dense_model(depth=256, columns=256), target="vulkan"), noise(200, 256)
for_ever(lambda: model(x))
def refusal():
    with pytest.raises(tenon.Error) as raised:
        model(x)
    return str(raised.value).encode()
assert all(b"forked" in in_a_child(refusal) for _ in range(3))
os._exit(0)
""")


@pytest.mark.parametrize("cpus", [1, 2])
def test_there_are_no_more_threads_than_cpus(cpus):
    allowed = sorted(os.sched_getaffinity(0))[:cpus]
    run_alone(f"""
os.sched_setaffinity(0, {allowed})
source, x = dense_model(depth=512, columns=512), noise(1000, 512)
alone, model = (tenon.compile(source, threads=count) for count in (1, 64))
expected, before = alone(x), thread_count()
assert (model(x) == expected).all()
assert thread_count() - before == tenon._loader.usable_cpu_count() - 1
""")


def test_a_child_forked_while_a_model_loads_can_load_it():
    run_alone("""
from tenon._runtime.machines import ThisProcess
model, x = tenon.compile(dense_model()), noise(3, 24)
parent, is_loading, load = os.getpid(), threading.Event(), ThisProcess.load
def load_for_ever(*arguments):
    if os.getpid() == parent:
        is_loading.set()
        threading.Event().wait()
    return load(*arguments)
ThisProcess.load = load_for_ever
threading.Thread(target=model, args=[x], daemon=True).start()
is_loading.wait()
assert in_a_child(lambda: bytes(model(x).shape)) == bytes([3, 40])
""")
