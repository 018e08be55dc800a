import logging
import shlex
import sys
from dataclasses import dataclass

import pytest

from triad_server.cli.main import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def refused(self, *phrases):
        """A user's mistake: status 2 and one message."""
        errors = [line for line in self.err.splitlines() if not line.startswith("note: ")]
        assert (self.status, len(errors)) == (2, 1), self.err
        assert all(phrase in errors[0] for phrase in phrases), errors[0]


@pytest.fixture
def triad(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.root, "handlers", [])

    def run(line):
        monkeypatch.setattr(sys, "argv", ["triad", *shlex.split(line)])
        logging.root.handlers.clear()
        with pytest.raises(SystemExit) as stopped:
            main()
        return Outcome(stopped.value.code, *capsys.readouterr())

    return run
