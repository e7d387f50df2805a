"""Runs a program that uses Ray, with no network."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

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
