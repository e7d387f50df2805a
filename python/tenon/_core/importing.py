"""Finds the Python objects that users name in text."""

import pkgutil

from tenon._core.errors import Error


def imported(name: str, role: str) -> object:
    """Imports the object that `MODULE:NAME` names. `role` describes it in errors."""
    try:
        return pkgutil.resolve_name(name)
    except (AttributeError, ImportError, ValueError) as error:
        raise Error(f"cannot find {role} {name!r}: {error}") from None
