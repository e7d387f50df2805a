"""`tenon cache`."""

import time
from typing import Annotated

import typer

from tenon._core.errors import error_context
from tenon._runtime import cache as store
from tenon._tools.call_graph import printable


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove all entries.")] = False,
) -> None:
    """Show the cache of compiled models, or clear it."""
    place = printable(str(store.folder()))
    with error_context(place):
        entries = store.entries()
        if clear:
            store.shrink_to(0)
    models = [entry for entry in entries if entry.path.suffix == ".so"]
    total = f"{len(models)} compiled, in {sum(entry.size for entry in entries) / 1e6:,.1f} MB"
    if clear:
        print(f"{place}: removed {total}")
        return
    print(f"{place}: {total} of at most {store.most_bytes() / 1e6:,.0f}")
    for entry in reversed(models):
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_use))
        print(f"  {entry.path.name[:12]}  {entry.size / 1e6:10,.1f} MB  last used {used}")
