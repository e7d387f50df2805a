import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
from support.models import cnn_model, noise
from support.oracle import assert_agrees

from tenon._driver.tuning_log import Log

# Left alone, Ray calls outside addresses. Every process ends with the first.
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
]
SETTINGS = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


def isolated(*command):
    # Its sockets need short paths.
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        path = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin"
        env = os.environ | SETTINGS | {"HOME": home, "RAY_TMPDIR": home, "PATH": path}
        line = [*ISOLATED, "sh", "-c", 'ip link set lo up && "$@"', "sh", *command]
        return subprocess.run(line, env=env, capture_output=True, text=True, timeout=400)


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
