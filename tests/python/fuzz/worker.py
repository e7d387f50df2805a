"""Checks cases in another process, so that a crash or a hang is a finding like any other."""

import multiprocessing

from fuzz.check import REFERENCE, Finding, Variant, check

# Bounds the memory that a long search takes.
CASES_IN_A_PROCESS = 500


def serve(connection, parents_end):
    parents_end.close()
    try:
        while True:
            connection.send(check(*connection.recv(), connection.send))
    except (EOFError, ConnectionError):
        return


class Worker:
    def __init__(self, patience=30):
        """`patience` is in seconds, for one variant."""
        self.patience = patience
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        context = multiprocessing.get_context("fork")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, self.connection), daemon=True)
        self.process.start()
        theirs.close()
        self.cases = 0

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.join()
            self.connection.close()
        self.process = None

    def check(self, case, variants):
        if not self.process:
            self.start()
        self.cases += 1
        self.connection.send((case, variants))
        reply = REFERENCE
        while isinstance(reply, Variant):
            reply = self.next_reply(reply)
        # After a finding, its memory may be damaged.
        if reply or self.cases == CASES_IN_A_PROCESS:
            self.stop()
        return reply

    def next_reply(self, variant):
        if not self.connection.poll(self.patience):
            return Finding(variant, "hang", f"no result in {self.patience} seconds")
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            return Finding(variant, "crash", f"crashed with status {self.process.exitcode}")
