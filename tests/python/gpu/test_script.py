"""A rehearsal of `scripts/test-gpu`, on the mock driver."""

import os
import re
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[3] / "scripts" / "test-gpu"


def rehearse(folder, settings):
    own = {"PYTHON": sys.executable, "MOCK_LOG": os.devnull, "PYTEST_XDIST_AUTO_NUM_WORKERS": "0"}
    own |= {"VK_ICD_FILENAMES": "none", "OCL_ICD_VENDORS": "none"}
    command = [SCRIPT, folder / "no-wheels", folder]
    done = subprocess.run(command, env=os.environ | own | settings, capture_output=True)
    return done.returncode, re.sub(r", in \d+ s", "", (folder / "summary.txt").read_text())


def test_each_part_writes_its_results(driver, mock_compiler, tmp_path):
    chosen = {"LD_LIBRARY_PATH": str(driver), "ONLY": "session", "RACES": "tiny:32"}
    summary = "machine: passed\ncuda: passed\nrace-tiny-32: passed\n"
    assert rehearse(tmp_path, mock_compiler | chosen) == (0, summary)
    assert "test_a_session PASSED" in (tmp_path / "cuda.txt").read_text()
    race = (tmp_path / "race-tiny-32.txt").read_text()
    (error,) = re.findall(r"tiny, batch 32, torch.float16: Tenon [\d.]+ ms; error (\S+)", race)
    assert float(error) < 0.01


def test_it_stops_if_there_is_no_gpu(driver, tmp_path):
    settings = {"LD_LIBRARY_PATH": str(driver), "MOCK_DEVICES": "0"}
    assert rehearse(tmp_path, settings) == (1, "machine: passed\nThere is no CUDA device.\n")
