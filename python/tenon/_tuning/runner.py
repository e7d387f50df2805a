"""Runs a bench in a child process, which a candidate may crash or hang."""

import multiprocessing
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Protocol

from tenon._core.errors import Error
from tenon._runtime.link import Unreachable
from tenon._tuning.bench import Bench, Duel, Race, WrongResult


@dataclass(frozen=True)
class Failure:
    """Its status is `crashed`, `hung`, `wrong` or `failed`."""

    status: str
    error: Exception


class Runner(Protocol):
    @property
    def width(self) -> int:
        """How many jobs it can measure at once."""

    def run(self, jobs: Sequence[Duel | Race], limit: float) -> list[Any]:
        """What each gives, or its `Failure`. Each has `limit` seconds, unless that is 0."""

    def close(self) -> None: ...


def _serve(bench: Bench, connection: Connection, parents_end: Connection) -> None:
    parents_end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # It ends even a loop in native code, and even if the parent has been killed.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    # The thread that was forked may own OpenMP's threads, which a back end would wait for.
    threading.Thread(target=_answer, args=(bench, connection)).start()


def _answer(bench: Bench, connection: Connection) -> None:
    while True:
        try:
            job, limit = connection.recv()
            signal.setitimer(signal.ITIMER_REAL, limit)
            try:
                answer: object = bench.run(job)
            except (Error, MemoryError) as error:
                answer = Failure("wrong" if isinstance(error, WrongResult) else "failed", error)
            signal.setitimer(signal.ITIMER_REAL, 0)
            connection.send(answer)
        except (EOFError, ConnectionError):
            return


class LocalRunner:
    """The child is forked, so that it has the model, whatever that was read from."""

    width = 1

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._child: tuple[BaseProcess, Connection] | None = None

    def run(self, jobs: Sequence[Duel | Race], limit: float) -> list[Any]:
        return [self._run_one(job, limit) for job in jobs]

    def close(self) -> None:
        if self._child:
            process, connection = self._child
            process.kill()
            process.join()
            connection.close()
        self._child = None

    def _start(self) -> tuple[BaseProcess, Connection]:
        if multiprocessing.current_process().daemon:
            raise Error("tuning needs a child process, which a pool's daemonic worker cannot have")
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(self._bench, theirs, ours), daemon=True)
        process.start()
        theirs.close()
        return process, ours

    def _run_one(self, job: Duel | Race, limit: float) -> Any:
        process, connection = self._child = self._child or self._start()
        try:
            connection.send((job, limit))
            answer = connection.recv()
        except (EOFError, ConnectionError):
            process.join()
            status = "hung" if process.exitcode == -signal.SIGALRM else "crashed"
            answer = Failure(status, Error(f"the model {status}, with status {process.exitcode}"))
        # Its memory may be damaged.
        if isinstance(answer, Failure):
            self.close()
            # That is no fault of a candidate's.
            if isinstance(answer.error, Unreachable):
                raise answer.error
        return answer
