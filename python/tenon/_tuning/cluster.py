"""Spreads building and measuring over the nodes of a Ray cluster."""

import fcntl
import logging
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tenon._core.errors import Error, error_context
from tenon._core.files import temporary_folder
from tenon._core.model_files import external_data
from tenon._driver.compilation import Compilation
from tenon._tuning.bench import Bench, Benchmark, Duel, Workload
from tenon._tuning.runner import LocalRunner

# Each job holds a lock on this file, since several nodes or tuners may share a machine.
MACHINE = "/dev/null"


class Worker:
    """The Ray actor that builds and measures on one node."""

    def start(
        self, source: object, files: Mapping[str, bytes], keywords: Any, workload: Workload
    ) -> tuple[list[str], list[str]] | Error:
        self._cleanup = ExitStack()
        folder = self._cleanup.enter_context(temporary_folder())
        for name, data in files.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        try:
            own = folder / str(source) if files else source
            compilation = Compilation(own, **keywords)
            self._runner = LocalRunner(Bench(compilation, workload))
            return _fingerprint(compilation)
        except Error as error:
            return error

    def run(self, job: Duel | Benchmark, limit: float) -> Any:
        with Path(MACHINE).open("wb") as file:
            # Unlike `flock`, this is not passed on to a forked child.
            fcntl.lockf(file, fcntl.LOCK_EX)
            return self._runner.run([job], limit)[0]

    def close(self) -> None:
        self._runner.close()
        self._cleanup.close()


def _fingerprint(compilation: Compilation) -> tuple[list[str], list[str]]:
    tasks = compilation.tasks()
    return sorted({task.target for task in tasks}), [task.key for task in tasks]


def _files_of(model: Path) -> dict[str, bytes]:
    paths = {model.name: model, **external_data(model)}
    with error_context(model):
        return {name: path.read_bytes() for name, path in paths.items()}


def _connect(address: str, attempts: int = 3) -> Any:
    try:
        return ray.init(address, allow_multiple=True, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        # The cluster starts a server for each client, which sometimes fails to come up.
        if isinstance(error, ConnectionAbortedError) and attempts > 1:
            return _connect(address, attempts - 1)
        raise Error(f"cannot use the Ray cluster at {address}: {error}") from None


class RayRunner:
    def __init__(
        self, address: str, source: object, keywords: Any, own: Compilation, workload: Workload
    ) -> None:
        self._client = _connect(address)
        # The workers, by the names of their nodes.
        self._workers: dict[str, Any] = {}
        try:
            with self._client:
                self._start(source, keywords, _fingerprint(own), workload)
        except BaseException:
            self.close()
            raise

    @property
    def width(self) -> int:
        return len(self._workers)

    def _start(
        self, source: object, keywords: Any, wanted: tuple[list[str], list[str]], workload: Workload
    ) -> None:
        files = _files_of(source) if isinstance(source, Path) else {}
        source = source.name if isinstance(source, Path) else source
        try:
            arguments = [ray.put(each) for each in (source, files, keywords, workload)]
        except TypeError:
            raise Error("this model cannot be sent to a cluster: save it as a file") from None
        for node in ray.nodes():
            if node["Alive"] and node["Resources"].get("CPU", 0) >= workload.threads:
                place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                actor = ray.remote(Worker).options(num_cpus=0, scheduling_strategy=place)
                self._workers[f"{node['NodeName']} ({node['NodeID'][:8]})"] = actor.remote()
        started = {name: one.start.remote(*arguments) for name, one in self._workers.items()}
        for name, future in started.items():
            found = self._result(name, future)
            if isinstance(found, Error):
                self._drop(name, str(found))
            elif found not in (None, wanted):
                self._drop(name, f"it has other kernels, for {', '.join(found[0])}")
        self._require_a_worker()

    def run(self, jobs: Sequence[Duel | Benchmark], limit: float) -> list[Any]:
        """A job whose worker is lost goes to another."""
        results: list[Any] = [None] * len(jobs)
        while waiting := [i for i, result in enumerate(results) if result is None]:
            self._require_a_worker()
            with self._client:
                pairs = zip(waiting, self._workers.items(), strict=False)
                sent = [(i, name, one.run.remote(jobs[i], limit)) for i, (name, one) in pairs]
                for i, name, future in sent:
                    results[i] = self._result(name, future)
        return results

    def close(self) -> None:
        with self._client:
            if self._workers:
                closing = [worker.close.remote() for worker in self._workers.values()]
                ray.wait(closing, num_returns=len(closing), timeout=0.5)
        self._client.disconnect()

    def _result(self, name: str, future: Any) -> Any:
        try:
            return ray.get(future)
        except ray.exceptions.RayError as error:
            self._drop(name, str(error).strip().splitlines()[-1])
        except ConnectionError as error:
            self._workers.clear()
            raise Error(f"lost the Ray cluster: {error}") from None
        return None

    def _drop(self, name: str, reason: str) -> None:
        del self._workers[name]
        warnings.warn(f"tuning goes on without the node {name}: {reason}", stacklevel=1)

    def _require_a_worker(self) -> None:
        if not self._workers:
            raise Error("the cluster has no node that can measure this model on so many threads")
