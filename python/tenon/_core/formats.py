"""Refuses what a failed download leaves in place of a file."""

from io import BufferedReader

from tenon import _loader
from tenon._core.errors import Error


def refuse_bad_download(file: BufferedReader, kind: type[Error] = Error) -> None:
    """Takes a file that has just been opened, and whose format has a fixed start."""
    if found := _loader.bad_download(file.peek(64)[:64]):
        raise kind(f"the file is {found}")
