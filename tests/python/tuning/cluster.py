"""Tunes on two nodes of Ray, and loses one. Run it only where there is nothing but loopback."""

import json
import socket
import sys
import warnings
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

from tenon._tuning.job import Job

assert [name for _, name in socket.if_nameindex()] == ["lo"]
model, log = map(Path, sys.argv[1:])
cluster = Cluster()
cluster.add_node(num_cpus=1, include_dashboard=False, ray_client_server_port=10001)
doomed = cluster.add_node(num_cpus=1)
cluster.wait_for_nodes()

job = Job(model, {}, None, 1)
samples = job.samples([{"batch": 2}], [])
with job.tuner(log, samples, "random", "ray://127.0.0.1:10001", 0) as tuner:
    widths = [tuner._runner.width]
    tuner.step(100)
    trials = [tuner.progress.trials]
    cluster.remove_node(doomed, allow_graceful=False)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes:
        # A worker outlives its node for a moment, and may still finish a round.
        while tuner.step(100) and tuner._runner.width == widths[0]:
            pass
    widths.append(tuner._runner.width)
    trials.append(tuner.progress.trials)
    tuner.run(0, 0, lambda _: None)
print(json.dumps({"widths": widths, "trials": trials, "notes": [str(x.message) for x in notes]}))
ray.shutdown()
cluster.shutdown()
