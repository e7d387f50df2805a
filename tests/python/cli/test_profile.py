import itertools
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from rich.cells import cell_len
from support.models import (
    AWKWARD_NAME_AS_SHOWN,
    Net,
    awkwardly_named_model,
    cnn_model,
    dense_model,
    embedding_model,
    ints,
    noise,
)
from support.terminal import on_terminal
from support.text_models import branching_loop

from tenon._tools.call_graph import Call
from tenon._tools.profile import profile_of
from tenon._tools.timing import CallTime, Timing, medians

X = noise(5, 24)
LONG_NAME = "/encoder/layer.0" * 9


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(dense_model(), "dense.onnx")
    onnx.save(cnn_model(), "cnn.onnx")
    onnx.save(branching_loop(), "loop.onnx")
    np.savez("in.npz", x=X)
    np.savez("loop.npz", x=noise(8), turns=np.int64(7), flag=True)


def figures(command, what):
    return json.loads(command(f"profile {what} --json --seconds 0").out)


def save_chain():
    net = Net()
    x = net.input("x", [4, 8])
    for layer in range(25):
        x = net.MatMul(x, noise(8, 8, seed=layer), name=f"{LONG_NAME}/{layer}")
    onnx.save(net.model(x), "chain.onnx")


def test_a_kernel_has_its_nodes_operations_and_bytes(command):
    profile = figures(command, "dense.onnx --inputs in.npz --threads 3")
    (kernel,) = profile["kernels"]
    assert (profile["threads"], profile["target"]) == (3, "host")
    assert {"n0 (MatMul)", "n2 (Relu)"} <= set(kernel["nodes"])
    assert kernel["operations"] == pytest.approx(2 * 5 * 24 * 40, rel=0.1)
    assert kernel["bytes"] == 4 * (5 * 24 + 24 * 40 + 40 + 5 * 40)
    assert kernel["gflop_per_s"] == pytest.approx(kernel["operations"] / kernel["ms"] / 1e6)
    assert kernel["gb_per_s"] == pytest.approx(kernel["bytes"] / kernel["ms"] / 1e6)
    assert profile["peak_gflop_per_s"] > 0
    assert profile["weights"]["gb_per_s"] > 0


def test_kernels_are_sorted_by_time_and_share_all_of_it(command):
    profile = figures(command, "cnn.onnx --shape x=2,3,20,20")
    times = [kernel["ms"] for kernel in profile["kernels"]]
    assert len(times) > 4
    assert times == sorted(times, reverse=True)
    assert sum(times) == pytest.approx(profile["kernels_ms"])
    assert sum(kernel["share"] for kernel in profile["kernels"]) == pytest.approx(1)


def test_a_loop_is_summed_and_a_branch_not_taken_is_left_out(command):
    kernels = figures(command, "loop.onnx --inputs loop.npz")["kernels"]
    counts = {node: kernel["count"] for kernel in kernels for node in kernel["nodes"]}
    assert (counts["b (Tanh)"], counts["s (Sin)"]) == (7, 1)
    assert "c (Cos)" not in counts


def call(number, weight_bytes=0):
    return Call(number, "kernel", (), False, weight_bytes, ())


def test_runs_may_differ_in_their_events():
    runs = [
        [[0, 10, 4, 0, 100]],
        [[0, 10, 4, 0, 100], [0, 10, 4, 100, 200], [1, 1, 1, 200, 900]],
        [[0, 10, 4, 0, 100]] * 3,
        [],
    ]
    found = medians([call(0), call(1), call(2)], [np.array(x, int).reshape(-1, 5) for x in runs])
    assert found == [CallTime(call(1), 1, 700e-9, 1, 1), CallTime(call(0), 2, 200e-9, 20, 8)]


class KnownRoofline:
    peak = 100.0

    def __init__(self):
        self.bandwidths = {64: 32.0, 1010: 10.0}

    def bandwidth(self, working_set):
        return self.bandwidths[working_set]


def test_the_roofline_reads_weights_and_activations_at_their_own_speeds():
    product = CallTime(call(0, 1000), 1, 204, operations=500, bytes=1064)
    looped = CallTime(call(1), 2, 40, operations=3000, bytes=128)
    lookup = CallTime(call(2, 10**9), 1, 4, operations=0, bytes=10)
    timing = Timing([product, looped, lookup], 3, 250, np.empty((0, 5)))
    profile = profile_of(timing, KnownRoofline(), "host", 1)
    found = [(kernel.roofline_share, kernel.bound) for kernel in profile.kernels]
    assert found == [(0.5, "memory"), (0.75, "compute"), (0.25, "memory")]
    assert profile.roofline_share == pytest.approx((102 + 30 + 1) / 248)


def test_piped_the_table_is_complete(command):
    save_chain()
    printed = command("profile chain.onnx --seconds 0").out
    assert "Measured peak" in printed
    assert "Measured bandwidth" in printed
    assert all(f"{LONG_NAME}/{layer} (MatMul)" in printed for layer in range(25))
    assert command("profile chain.onnx --seconds 0 --top 2").out.count(LONG_NAME) == 2


@pytest.mark.parametrize("columns", [80, 120])
def test_on_a_terminal_the_table_fits(columns):
    save_chain()
    status, shown, _ = on_terminal("profile chain.onnx --seconds 0", "stdout", columns)
    assert status == 0
    assert columns - 10 < max(map(cell_len, shown.splitlines())) <= columns
    assert "".join(shown.split()).count(LONG_NAME) == 20
    assert "5 more" in shown


def test_names_stay_text(command):
    onnx.save(awkwardly_named_model(), "m.onnx")
    printed = command("profile m.onnx --seconds 0").out
    assert f"{AWKWARD_NAME_AS_SHOWN} (Tanh)" in printed
    assert all(line.isprintable() for line in printed.split("\n"))


def test_a_model_may_have_no_kernel(command):
    net = Net()
    onnx.save(net.model(net.input("x", [0])), "m.onnx")
    printed = command("profile m.onnx --seconds 0 --trace t.json --svg g.svg").out
    assert "no kernel" in printed


def test_the_trace_has_a_slice_for_each_event(command):
    command("profile loop.onnx --inputs loop.npz --seconds 0 --trace t.json")
    slices = [x for x in json.loads(Path("t.json").read_text())["traceEvents"] if x["ph"] == "X"]
    names = [x["name"] for x in slices if x["name"].endswith(("(Tanh)", "(Sin)", "(Cos)"))]
    assert names == ["b (Tanh)"] * 7 + ["s (Sin)"]
    assert slices[0]["ts"] == 0
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in itertools.pairwise(slices))


def test_tensors_are_saved_although_their_nodes_are_fused(command):
    assert len(figures(command, "dense.onnx --inputs in.npz --tensors t.npz")["kernels"]) == 1
    product = X @ noise(24, 40)
    total = product + noise(40)
    expected = {"v0_0": product, "v1_0": total, "v2_0": np.maximum(total, 0)}
    with np.load("t.npz") as saved:
        assert saved.keys() == expected.keys()
        for name, array in expected.items():
            np.testing.assert_allclose(saved[name], array, atol=1e-5)


def test_a_sequence_among_the_tensors_is_reported(command):
    net = Net()
    pieces = net.SplitToSequence(net.input("x", [2, 3]))
    onnx.save(net.model(net.Tanh(net.SequenceAt(pieces, np.int64(1)))), "m.onnx")
    assert "'v0_0'" in command("profile m.onnx --seconds 0 --tensors t.npz").err
    with np.load("t.npz") as saved:
        assert set(saved) == {"v1_0", "v2_0"}


def test_an_artefact_is_refused(command):
    command("compile dense.onnx -o m.so")
    assert "needs the ONNX file" in command("profile m.so", status=2).err


@pytest.mark.parametrize("flag", ["--top 0", "--seconds -1", "--seconds nan", "--threads 0"])
def test_bad_usage_has_status_two(command, flag):
    assert "Usage" in command(f"profile dense.onnx {flag}", status=2).err


@pytest.mark.parametrize(
    ("what", "words"),
    [
        ("missing.onnx", "missing.onnx"),
        ("in.npz", "in.npz"),
        ("dense.onnx --target aarch64", "aarch64"),
        ("embedding.onnx --inputs far.npz", "out of range"),
        ("dense.onnx --tensors nowhere/t.npz", "cannot write"),
        ("dense.onnx --svg ./dense.onnx", "reads that file"),
        ("dense.onnx --inputs in.npz --tensors in.npz", "reads that file"),
        ("dense.onnx --constant x=x.npy --tensors x.npy", "reads that file"),
        ("apart.onnx --tensors weights", "reads that file"),
        ("dense.onnx --svg out", "two of the command's outputs"),
    ],
)
def test_a_fault_is_one_message_and_changes_no_file(command, what, words):
    onnx.save(embedding_model(), "embedding.onnx")
    onnx.save(dense_model(), "apart.onnx", save_as_external_data=True, location="weights")
    np.savez("far.npz", ids=ints(10)[None], mask=noise(1, 1))
    np.save("x.npy", X)
    Path("out").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    printed = command(f"profile {what} --seconds 0 --trace out", status=1)
    assert words in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
