from xml.etree import ElementTree

import pytest

from networks.__main__ import PAGE, _arguments
from networks.cases import ALL_CASES
from networks.chart import chart
from networks.results import FLOAT32, Result
from networks.tables import BEGIN, END, tables, with_section


def result(title, tenon):
    times = {"tenon": tenon, "onnxruntime": 0.004, "openvino": 0.002}
    return Result(
        title,
        compile_seconds=0.5,
        load_seconds={"tenon": 0.0012, "onnxruntime": 0.25},
        peak_bytes={"tenon": 80e6, "onnxruntime": 1234e6},
        run_seconds={1: times, 2: times | {"tenon": tenon / 2}},
    )


RESULTS = [result("Win <&>", 0.001), result("Loss", 0.016)]


def rows(title, results=RESULTS):
    lines = tables(results).splitlines()
    cells = [[cell.strip(" *") for cell in line.strip("|").split("|")] for line in lines]
    return [row[1:] for row in cells if row[0] == title]


def test_the_tables_keep_losses():
    assert rows("Loss") == [
        ["16.0", "4.00", "2.00", "0.25", "0.12"],
        ["8.00", "4.00", "2.00", "0.50", "0.25"],
        ["0.50", "1.20", "250", "80.0", "1234"],
    ]


def test_the_means_are_geometric():
    one, two, _ = rows("Geometric mean")
    assert one == ["4.00", "4.00", "2.00", "1.00", "0.50"]
    assert two[3:] == ["2.00", "1.00"]


def test_errors_are_listed_only_for_models_of_low_precision():
    assert "error" not in tables(RESULTS)
    rounded = result("Rounded", 0.001)
    rounded.errors = {"tenon": 0, "onnxruntime": 0.125, "openvino": float("nan")}
    *_, rule, row = tables([*RESULTS, rounded]).splitlines()
    assert "---" in rule
    assert row.replace("|", " ").split() == ["Rounded", "0.00", "12.50", "nan"]


def test_tenons_float32_is_listed_only_where_it_was_timed():
    assert "float32" not in tables(RESULTS)
    narrow = result("Narrow", 0.002)
    narrow.run_seconds[1][FLOAT32], narrow.run_seconds[2][FLOAT32] = 0.006, 0.0005
    assert rows("Narrow", [*RESULTS, narrow])[2] == ["6.00", "0.50", "3.00", "0.50"]
    assert rows("Loss", [*RESULTS, narrow]) == rows("Loss")


@pytest.mark.parametrize("precision", ["auto", "bfloat16"])
def test_a_precision_names_six_networks(monkeypatch, precision):
    monkeypatch.setattr("sys.argv", ["run", "--cache", "unused", "--precision", precision])
    cases = [ALL_CASES[name] for name in _arguments().models]
    assert {case.precision for case in cases} == {precision}
    networks = ["resnet18", "resnet50", "mobilenet", "minilm", "bert", "vit"]
    assert [case.network for case in cases] == networks


def test_bars_are_in_proportion_and_inside_the_chart():
    root = ElementTree.fromstring(chart(RESULTS))
    bars = root.findall("{*}rect[@class='bar']")
    widths = [float(bar.get("width")) for bar in bars]
    one_thread = [4, 0.25, 1, 2, 0.125, 0.5]
    ratios = [*one_thread, *(2 * ratio for ratio in one_thread)]
    assert [width / widths[2] for width in widths] == pytest.approx(ratios, rel=0.02)
    assert all(float(x.get("x")) + float(x.get("width")) < int(root.get("width")) for x in bars)
    assert "Win <&>" in root.itertext()


def test_only_the_marked_section_is_replaced():
    page = with_section(f"before\n{BEGIN}\nold\n{END}\nafter\n", "new")
    assert page == f"before\n{BEGIN}\n\nnew\n\n{END}\nafter\n"
    assert with_section(page, "new") == page


@pytest.mark.parametrize("page", ["", BEGIN, END, END + BEGIN])
def test_a_page_without_its_markers_is_refused(page):
    with pytest.raises(ValueError, match="must have"):
        with_section(page, "new")


def test_the_real_page_has_its_markers():
    assert "the new figures" in with_section(PAGE.read_text(), "the new figures")
