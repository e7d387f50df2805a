"""Runs the user's C compiler."""

import os
import shlex
import subprocess
from collections.abc import Sequence

from tenon._core.errors import Error
from tenon._core.files import temporary_folder


def run_c_compiler(
    owner: str, flags: Sequence[str], text: str = "", compiler: Sequence[str] | None = None
) -> bytes:
    """Returns the compiler's standard output. The default is `$CC`, or `cc`, with `-O2`."""
    try:
        command = compiler or [*shlex.split(os.environ.get("CC") or "cc"), "-O2"]
        # A compiler that is killed with this process cannot remove its own temporary files.
        with temporary_folder() as folder:
            done = subprocess.run(
                [*command, *flags],
                input=text.encode(),
                capture_output=True,
                env=os.environ | {"TMPDIR": str(folder)},
            )
    except (OSError, ValueError) as error:
        raise Error(f"{owner} needs a C compiler: {error}") from None
    if done.returncode != 0:
        raise Error(f"the C of {owner} does not compile:\n{done.stderr.decode(errors='replace')}")
    return done.stdout
