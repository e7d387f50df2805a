"""The packages of the extra `llm` are imported on first use, since they are slow to import."""

from collections.abc import Iterator
from contextlib import contextmanager

from tenon._core.errors import Error


@contextmanager
def importing_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise Error(f"{error.name} is missing: pip install 'tenon-compiler[llm]'") from None
