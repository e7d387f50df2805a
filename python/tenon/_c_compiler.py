"""Runs the user's C compiler."""

import os
import shlex
import subprocess
from collections.abc import Sequence

from tenon._errors import Error


def run_c_compiler(
    owner: str, flags: Sequence[str], text: str = "", compiler: Sequence[str] | None = None
) -> bytes:
    """Gives what it prints. By default it is `$CC`, or `cc`, with `-O2`."""
    try:
        command = compiler or [*shlex.split(os.environ.get("CC") or "cc"), "-O2"]
        done = subprocess.run([*command, *flags], input=text.encode(), capture_output=True)
    except (OSError, ValueError) as error:
        raise Error(f"{owner} needs a C compiler: {error}") from None
    if done.returncode != 0:
        raise Error(f"the C of {owner} does not compile:\n{done.stderr.decode(errors='replace')}")
    return done.stdout
