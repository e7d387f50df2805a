import gc

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector from rescanning every object of the imported frameworks."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
