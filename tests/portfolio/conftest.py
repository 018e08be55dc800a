import pytest
from typer.testing import CliRunner

from triad_server.cli.commands import app


@pytest.fixture
def triad(monkeypatch):
    """The command in this process, which is quick. Its errors are raised, not printed."""
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return lambda *arguments: CliRunner().invoke(
        app, list(map(str, arguments)), catch_exceptions=False
    )


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("triad_server.portfolio.scoring._CHUNK_ROWS", 7)
    monkeypatch.setattr("triad_server.portfolio.output._ROW_GROUP_BYTES", 4000)


@pytest.fixture
def applicants(portfolio):
    frame = portfolio[0].head(60).astype({"job": object})
    frame.loc[3, "job"], frame.loc[4, "income"] = "astronaut", 1e9
    return frame.assign(ID=[f"{at:03}" for at in range(len(frame))])


@pytest.fixture
def data(applicants, tmp_path):
    applicants.to_csv(tmp_path / "in.csv", index=False)
    return tmp_path / "in.csv"
