import gc
import os
import sys

import pytest

from tenon._cli import main

# No test reads or fills the user's compile cache. One that wants a cache takes `cache_folder`.
os.environ["TENON_CACHE_GB"] = "0"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector from rescanning every object of the imported frameworks."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture
def cache_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("TENON_CACHE_GB")
    monkeypatch.setenv("TENON_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs a command line in this process, checks its exit status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["tenon", *line.split()])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)
        with pytest.raises(SystemExit) as caught:
            main()
        printed = capsys.readouterr()
        assert caught.value.code == status, printed.err
        return printed

    return run
