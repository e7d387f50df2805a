import sys

import pytest

from tenon._cli import main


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
