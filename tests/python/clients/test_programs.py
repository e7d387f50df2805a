import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from support.oracle import assert_same


@pytest.mark.parametrize("name", ["piper", "rapidocr", "silero_vad", "magika"])
def test_a_library_gives_its_own_results(name, tmp_path):
    def results(engine):
        program = Path(__file__).with_name("programs.py")
        environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
        subprocess.run(
            [sys.executable, program, engine, name, tmp_path / engine], env=environment, check=True
        )
        return pickle.loads((tmp_path / engine).read_bytes())

    (our_texts, ours), (their_texts, theirs) = results("tenon"), results("onnxruntime")
    assert our_texts == their_texts
    assert_same(ours, theirs, 2e-3)
