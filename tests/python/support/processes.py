"""Runs a test's code in a process of its own, which it may measure, limit, fork or crash."""

import os
import signal
import subprocess
import sys
from pathlib import Path

START = """
import gc, os, signal, threading, numpy as np, pytest, tenon
from support.models import *
from support.processes import *
from support.programs import compiled
"""


def python_command(code, *arguments):
    """The command that runs the code after `START`."""
    search_path = f"PYTHONPATH={Path(__file__).parents[1]}"
    return ["env", search_path, sys.executable, "-c", START + code, *map(str, arguments)]


def run_alone(code, *arguments):
    """Gives what it prints. The code has the tests' builders of models, and may assert."""
    command = python_command(code, *arguments)
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, (done.returncode, done.stderr)
    return done.stdout


def megabytes(field="VmRSS"):
    lines = Path("/proc/self/status").read_text().splitlines()
    (line,) = (x for x in lines if x.startswith(f"{field}:"))
    return int(line.split()[1]) // 1024


def thread_count():
    return len([*Path("/proc/self/task").iterdir()])


def in_a_child(work):
    """Gives the bytes that `work` returns in a forked child, which must not fail or hang."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            os.write(writer, work())
            os._exit(0)
        finally:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    os.close(writer)
    with os.fdopen(reader, "rb") as answer:
        result = answer.read()
    assert os.waitpid(child, 0)[1] == 0
    return result
