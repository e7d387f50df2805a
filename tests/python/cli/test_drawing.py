import itertools
import random
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from support.models import AWKWARD_NAME_AS_SHOWN, Net, awkwardly_named_model, cnn_model, noise
from support.text_models import branching_loop

from tenon._cli.render.folding import folded
from tenon._cli.render.picture import Kind, picture_of
from tenon._cli.render.svg import svg_of
from tenon._tools.call_graph import Call, CallGraph, Tensor


@pytest.fixture(autouse=True)
def files(tmp_path):
    onnx.save(cnn_model(), tmp_path / "cnn.onnx")


def groups(kind):
    found = ElementTree.parse("g.svg").iterfind(".//{*}g")
    return [group for group in found if kind in group.get("class", "").split()]


def words(group):
    return [text.text for text in group.iterfind("{*}text")]


def test_the_drawing_has_kernels_nodes_and_stored_types(command):
    assert command("show cnn.onnx --svg g.svg").out == ""
    calls = command("show cnn.onnx --stage host").out.count("call ")
    assert len(groups("kernel")) == calls
    assert ["n0 (Conv)", "n1 (Relu)"] in [words(group)[1:] for group in groups("kernel")]
    assert [words(x) for x in groups("input") + groups("output")] == [["x"], ["v10_0"]]
    types = [words(group)[0] for group in groups("type")]
    assert {"float32[batch,3,20,20]", "float32[batch,20,20,24]"} <= set(types)
    assert not groups("legend")


@pytest.mark.parametrize("line", ["show cnn.onnx --profile", "profile cnn.onnx --seconds 0"])
def test_a_profiled_drawing_is_shaded_as_its_legend_says(command, line):
    command(f"{line} --svg g.svg --threads 1")
    (legend,) = groups("legend")
    hottest = legend.findall("{*}rect")[-1].get("fill")
    slowest = [x for x in groups("kernel") if x.find("{*}rect").get("fill") == hottest]
    assert any(f": {words(legend)[-2]} ms" in words(group)[0] for group in slowest)


def test_kernels_in_loops_and_branches_are_marked(command):
    onnx.save(branching_loop(), "m.onnx")
    np.savez("in.npz", x=noise(8), turns=np.int64(7), flag=True)
    command("show m.onnx --svg g.svg --profile --inputs in.npz")
    titles = {words(group)[-1]: words(group)[0] for group in groups("nested")}
    assert titles["b (Tanh)"].endswith("7 times")
    assert "c (Cos)" not in titles
    command("show m.onnx --svg g.svg")
    assert "c (Cos)" in [words(group)[-1] for group in groups("nested")]


def test_layers_that_repeat_are_drawn_once_with_their_total_time(command):
    net = Net()
    x = net.input("x", ["n", 128])
    for layer in range(7):
        x = net.Softmax(net.MatMul(x, noise(128, 128, seed=layer)))
    onnx.save(net.model(x), "m.onnx")
    np.savez("in.npz", x=noise(5, 128))
    unchained = "--disable-pass chain"
    printed = command(f"profile m.onnx --svg g.svg --inputs in.npz --seconds 0 {unchained}").out
    assert re.search(r"By operator: (MatMul|Softmax) \S+%, (MatMul|Softmax) \S+%\.", printed)
    titles = [words(group)[0] for group in groups("kernel")]
    assert [title.endswith("in 7 layers") for title in titles] == [True, True]
    assert sum(float(re.search(r"([\d.]+)%", x)[1]) for x in titles) == pytest.approx(100, abs=0.2)


def test_names_stay_text(command):
    onnx.save(awkwardly_named_model(), "<&\x01.onnx")
    command("show <&\x01.onnx --svg g.svg")
    (kernel,) = groups("kernel")
    assert words(kernel)[1] == f"{AWKWARD_NAME_AS_SHOWN} (Tanh)"
    assert words(groups("input")[0])[0].startswith("in</text><b>&[red]")
    assert words(groups("output")[0])[0].startswith("out</text><b>&[red]")


def graph_of(sources):
    """Call `i` reads the calls `sources[i]`, or else the input."""
    calls = []
    for number, read in enumerate(sources):
        tensors = [Tensor("t", (source,), ()) for source in read] or [Tensor("t", (), ("x",))]
        nodes = tuple("n" * (number * 7 % 90) + str(i) for i in range(number % 9))
        calls.append(Call(number, f"kernel{number}", nodes, False, 0, tuple(tensors)))
    return CallGraph(tuple(calls), (("y", Tensor("t", (len(calls) - 1,), ())),))


@pytest.mark.parametrize("seed", range(10))
def test_no_box_overlaps_another_and_edges_go_down(seed):
    draw = random.Random(seed)
    sources = [draw.sample(range(i), min(i, draw.randrange(4))) for i in range(40)]
    picture = picture_of(folded(graph_of(sources), None), None)
    places = [box.place for box in picture.boxes]
    for a, b in itertools.combinations(places, 2):
        assert 2 * abs(a.x - b.x) > a.width + b.width or 2 * abs(a.y - b.y) > a.height + b.height
    assert all(-1e-6 < x.x - x.width / 2 < picture.layout.width - x.width + 1e-6 for x in places)
    assert all(link.start[1] < link.end[1] for link in picture.layout.links)

    boxes = {box.place: box for box in picture.boxes}

    def maker(place):
        while place not in boxes or boxes[place].kind == Kind.type:
            (place,) = place.above
        return boxes[place].lines[0].removeprefix("from ")

    for box in picture.boxes:
        if box.call:
            expected = {f"#{source} kernel{source}" for source in sources[box.call.number]} or {"x"}
            assert set(map(maker, box.place.above)) == expected


def test_the_drawing_grows_only_linearly_with_long_edges():
    def size(count):
        chain = [[]] + [[i - 1, i // 2] for i in range(1, count)]
        return len(svg_of("m", graph_of([*chain, range(count)])))

    assert size(2000) < 11 * size(200)


def test_what_is_cut_short_is_whole_in_the_tooltip():
    graph = graph_of([[]] * 27)
    box = next(x for x in picture_of(folded(graph, None), None).boxes if x.call == graph.calls[-2])
    assert box.lines[-1] == "and 2 more"
    assert box.lines[1].endswith("n0")
    assert len(box.lines[1]) < len(box.call.nodes[0])
    assert box.tooltip.split("\n")[1:] == list(box.call.nodes)


@pytest.mark.parametrize(
    ("what", "status", "message"),
    [
        ("cnn.onnx --svg cnn.onnx", 1, "reads that file"),
        ("cnn.onnx --svg nowhere/g.svg", 1, "cannot write"),
        ("cnn.onnx --svg g.svg --target z80", 1, "z80"),
        ("missing.onnx --svg g.svg", 1, "missing.onnx"),
        ("m.so --svg g.svg", 2, "needs the ONNX file"),
        ("cnn.onnx --svg g.svg --stage asm", 2, "fused"),
        ("cnn.onnx --profile", 2, "needs --svg"),
        ("cnn.onnx --svg g.svg --threads 2", 2, "need --profile"),
    ],
)
def test_a_fault_changes_no_file(command, what, status, message):
    Path("m.so").write_bytes(b"\x7fELF")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in command(f"show {what}", status=status).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
