import json
import logging
import subprocess
import sys

import onnx
import pytest
from support.models import cnn_model, dense_model, noise
from support.oracle import assert_agrees

import tenon

MODEL = dense_model(rows=12)
TARGET = {"target": "x86-64-v2"}
(KERNEL,) = tenon.kernels(MODEL, **TARGET)


def line(unroll, time=1.0, **changes):
    record = {"format": 1, "kind": "choice", "kernel": KERNEL.key, **TARGET, "time": time}
    return json.dumps(record | {"parameters": {"unroll": unroll}} | changes) + "\n"


@pytest.fixture
def unroll_with(tmp_path):
    def apply(text):
        (tmp_path / "log").write_text(text)
        return tenon.kernels(MODEL, tuning=tmp_path / "log", **TARGET)[0].parameters["unroll"]

    return apply


def test_a_choice_is_applied_and_counted(unroll_with, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "tenon"):
        assert unroll_with(line(2) + line(8, kernel="another") + line(8, target="aarch64")) == 2
    assert "1 of 1 kernels matched, and 1 of those are tuned" in caplog.text
    assert_agrees(MODEL, {"x": noise(12, 24)}, tuning=tmp_path / "log", **TARGET)


def test_the_latest_choice_wins_in_either_order(unroll_with):
    assert unroll_with(line(1, time=5) + line(8, time=7)) == 8
    assert unroll_with(line(8, time=7) + line(1, time=5)) == 8


def test_a_log_may_be_saved_on_windows(unroll_with):
    assert unroll_with("\ufeff" + (line(1) + line(2, time=9)).replace("\n", "\r\n")) == 2


def test_a_line_may_be_cut_anywhere_even_before_joining(unroll_with):
    later = line(8, time=9)
    for end in range(len(later) - 1):
        assert unroll_with(line(2) + later[:end]) == 2
        assert unroll_with(later[:end] + line(2)) == 2
        assert unroll_with(later[:end] + "\n" + line(2)) == 2
    assert unroll_with(later[:-1] + line(2)) == 8


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (line(3, time=9), f"skipped the record of kernel {KERNEL.key}: unroll cannot be 3"),
        (line(2, time=9, parameters={"gone": 1}), "no parameter 'gone'"),
        (line(2, format=2), "need a newer Tenon: 1"),
        (line("two") + line(2, time=None) + "[]\n\xff\n", "damaged: 4"),
        (line(2, kernel="gone"), "another version of Tenon: tune again"),
        (line(2, parameters={"unroll": 2**63}) + line(2, time=-1) + "[" * 10**5, "damaged: 3"),
        (line(2, target="aarch64"), "0 of 1 kernels matched; its choices are for 'aarch64'"),
    ],
)
def test_what_does_not_fit_is_skipped_with_a_note(unroll_with, text, note):
    with pytest.warns(UserWarning, match="log") as notes:
        assert unroll_with(line(1, kernel="another", target="aarch64") + text) == 4
    assert any(note in str(each.message) for each in notes)


def test_another_file_is_neither_read_nor_appended_to(tmp_path):
    onnx.save(MODEL, path := tmp_path / "m.onnx")
    for use in (lambda: tenon.compile(MODEL, tuning=path), lambda: tenon.tune(MODEL, path)):
        with pytest.raises(tenon.Error, match="not a tuning log"):
            use()
    assert onnx.load(path) == MODEL
    with pytest.raises(tenon.Error, match="missing: No such file"):
        tenon.compile(MODEL, tuning=tmp_path / "missing")


def test_keys_are_the_same_in_any_process(tmp_path):
    onnx.save(cnn_model(), path := tmp_path / "m.onnx")
    script = f"import tenon; print(*(x.key for x in tenon.kernels({str(path)!r})))"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == [kernel.key for kernel in tenon.kernels(path)]
