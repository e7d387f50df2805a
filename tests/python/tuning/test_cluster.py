import json
import sys
from pathlib import Path

import onnx
from support.isolation import isolated
from support.models import cnn_model, noise
from support.oracle import assert_agrees

from tenon._tuning.log import Log


def test_two_nodes_share_the_work_and_one_is_lost(tmp_path):
    model, log = tmp_path / "m.onnx", tmp_path / "log"
    onnx.save(cnn_model(), model, save_as_external_data=True)
    done = isolated(sys.executable, Path(__file__).with_name("cluster.py"), model, log)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout.splitlines()[-1])
    assert report["widths"] == [2, 1]
    assert any("goes on without the node" in note for note in report["notes"])

    # The round that was sent to the lost node is measured on the other.
    trials = Log(log).trials
    assert report["trials"][1] > report["trials"][0] > len({trial.kernel for trial in trials})
    assert len({(x.kernel, str(x.parameters)) for x in trials}) == report["trials"][1]
    assert {trial.status for trial in trials} == {"ok"}
    assert_agrees(cnn_model(), {"x": noise(1, 3, 20, 20)}, tuning=log)
