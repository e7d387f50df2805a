"""Finds the Python objects that users name in text."""

import pkgutil

from tenon._core.errors import Error


def imported(name: str, role: str) -> object:
    """From `MODULE:NAME`."""
    try:
        return pkgutil.resolve_name(name)
    except (AttributeError, ImportError, ValueError) as error:
        raise Error(f"cannot find {role} {name!r}: {error}") from None
