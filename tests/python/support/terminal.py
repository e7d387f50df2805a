"""Runs a program on a pseudo-terminal."""

import os
import pty
import subprocess
import sys
import tempfile
import termios
from contextlib import suppress

TENON = "from tenon._cli import main; main()"


def on_terminal(line, stream, columns=80, program=TENON):
    """Puts `stream` on the terminal. Returns the status, what was shown, and the other stream."""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, columns))
    environment = os.environ | {"TERM": "xterm", "COLUMNS": str(columns)}
    command = [sys.executable, "-c", program, *line.split()]
    # Not a pipe, which could fill up while the terminal is being read.
    with tempfile.TemporaryFile() as other, os.fdopen(screen, "rb", buffering=0) as reader:
        streams = {"stdout": other, "stderr": other, stream: terminal}
        process = subprocess.Popen(command, env=environment, **streams)
        os.close(terminal)
        shown = b""
        # Reading fails once the program has closed its end.
        with suppress(OSError):
            while chunk := reader.read(4096):
                shown += chunk
        status = process.wait()
        other.seek(0)
        return status, shown.decode(), other.read().decode()
