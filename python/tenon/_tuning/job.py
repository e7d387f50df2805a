"""Turns a user's request into a tuner that is ready to run."""

import hashlib
import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from numbers import Integral
from pathlib import Path
from typing import Any

from tenon._core.arrays import Array
from tenon._core.errors import Error, InputError
from tenon._core.files import StrPath
from tenon._driver.compilation import Compilation
from tenon._runtime.model import thread_count
from tenon._runtime.remote import machine_named
from tenon._runtime.signature import slots
from tenon._runtime.values import flattened, to_parts
from tenon._tools.synthetic_inputs import synthetic_inputs
from tenon._tuning.bench import Bench, Workload
from tenon._tuning.log import Log
from tenon._tuning.runner import LocalRunner, Runner
from tenon._tuning.space import Space
from tenon._tuning.strategies import strategy_named
from tenon._tuning.tuner import Progress, Tuner


class Job:
    def __init__(
        self, source: object, keywords: Mapping[str, Any], entry: str | None, threads: int | None
    ) -> None:
        if refused := keywords.keys() & {"executor", "parameters", "tuning"}:
            raise Error(f"tuning takes no {refused.pop()}")
        self._source = Path(source) if isinstance(source, str | os.PathLike) else source
        self._keywords = keywords
        self._threads = thread_count(threads)
        self._compilation = Compilation(source, **keywords)
        if self._compilation.settings.emits_c:
            raise Error("target c cannot be tuned")
        entries = self._compilation.signatures()
        names = [each.name for each in entries]
        if entry is not None and (not entry or entry not in names):
            raise Error(f"there is no entry {entry!r}")
        self._entry = 0 if entry is None else names.index(entry)
        self._slots = slots(entries[self._entry].inputs)
        self.inputs = [slot.info for slot in self._slots]

    def samples(
        self, sizes: Sequence[Mapping[str, int]], inputs: Sequence[Mapping[str, object]]
    ) -> list[list[Array]]:
        if not all(isinstance(each, Mapping) for each in (*sizes, *inputs)):
            raise InputError("sizes and inputs are lists, with a dict for each sample")
        symbols = {x for info in self.inputs for x in info.shape if isinstance(x, str)}
        given = [*inputs]
        for own in sizes or ([] if inputs else [{}]):
            if unknown := own.keys() - symbols:
                known = ", ".join(map(repr, sorted(symbols))) or "none"
                raise InputError(f"there is no size {unknown.pop()!r}; the model has {known}")
            if not all(isinstance(size, Integral) and size >= 0 for size in own.values()):
                raise InputError(f"sizes are whole numbers, unlike those of {dict(own)}")
            if nested := [x.name for x in self.inputs if x.data_type or x.is_sequence]:
                raise InputError(f"input {nested[0]!r} cannot be synthetic: give samples of inputs")
            chosen: dict[int | str, int] = {name: int(size) for name, size in own.items()}
            given.append(synthetic_inputs(self.inputs, {}, chosen))
            if guessed := [f"{x!r} as {chosen[x]}" for x in sorted(symbols - own.keys())]:
                warnings.warn(
                    f"with no size given, tuning takes {', '.join(guessed)}", stacklevel=3
                )
        return [[*flattened(self._slots, to_parts(self._slots, each))] for each in given]

    def run(
        self,
        log: StrPath,
        samples: Sequence[Sequence[Array]],
        minutes: float,
        trials: int | None,
        strategy: str,
        runner: str,
        seed: int,
        report: Callable[[Progress], None],
    ) -> Progress:
        if not minutes >= 0 or (trials or 0) < 0:
            raise Error("the minutes and the trials cannot be negative")
        with self.tuner(log, samples, strategy, runner, seed) as tuner:
            tuner.run(60 * minutes, math.inf if trials is None else trials, report)
            return tuner.progress

    @contextmanager
    def tuner(
        self, log: StrPath, samples: Sequence[Sequence[Array]], strategy: str, place: str, seed: int
    ) -> Iterator[Tuner]:
        search = strategy_named(strategy, seed)
        runner = "local" if place.startswith("ray://") else place
        machine = machine_named(runner)
        threads = self._threads or machine.cpu_count(self._compilation.settings.architecture)
        # The child that measures is forked, and cannot use a driver that its parent has started.
        # So on a GPU it has a runner, which is a new process, run the builds.
        if runner == "local" and self._compilation.settings.is_for_gpu:
            runner = "exec:"
        workload = Workload(self._entry, samples, threads, runner)
        shapes = [[array.shape for array in sample] for sample in samples]
        name = hashlib.sha256(repr((threads, shapes)).encode()).hexdigest()[:8]
        spaces = [*map(Space, self._compilation.tasks())]
        with closing(self._runner(place, workload)) as measurer:
            yield Tuner(spaces, measurer, search, Log(log, creates=True), name)

    def _runner(self, place: str, workload: Workload) -> Runner:
        if not place.startswith("ray://"):
            return LocalRunner(Bench(self._compilation, workload))
        try:
            from tenon._tuning.cluster import RayRunner
        except ImportError as error:
            raise Error(f"{error.name} is missing: pip install 'tenon-compiler[ray]'") from None
        return RayRunner(place, self._source, self._keywords, self._compilation, workload)
