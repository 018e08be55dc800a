"""docs/changes.md on hmeq.csv: from levers to a counteroffer in real grpcurl."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import lightgbm
import pandas as pd
from pytest import approx

from tests.support.processes import Server, run_triad
from tests.system.support.pages import blocks
from tests.system.support.sandbox import output, run


def shell(script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", script], env=os.environ | {"PATH": path}, check=True)


def assert_shortens(shown, answer):
    """The page leaves out some members, and rounds to two decimals."""
    if isinstance(shown, dict):
        for name, member in shown.items():
            assert_shortens(member, answer[name])
    elif isinstance(shown, list):
        for pair in zip(shown, answer, strict=True):
            assert_shortens(*pair)
    else:
        assert answer == (shown if isinstance(shown, str) else approx(shown, abs=0.005))


def test_the_page_gives_what_it_shows_and_lightgbm_agrees(data_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("hmeq.csv").symlink_to(data_dir.resolve() / "hmeq.csv")
    build, ask, on_files = blocks("changes.md", "sh")
    shell(build)
    with Server(tmp_path / "hmeq.triad") as server:
        call = shlex.split(re.sub(r"127.0.0.1:\d+", server.address, ask))
        offer = json.loads(output(run(*call)))["counteroffer"]
    assert_shortens(json.loads(*blocks("changes.md", "json")), offer)

    output(run_triad("export", "hmeq.triad", "--out", tmp_path))
    booster, X = lightgbm.Booster(model_file="model.txt"), pd.read_csv("hmeq.csv")
    types = dict.fromkeys(["REASON", "JOB"], "category") | {"DEBTINC": float}

    def approved(rows):
        return (booster.predict(rows[booster.feature_name()].astype(types)) <= 0.3).tolist()

    applicant, loan = json.loads(call[3])["features"], offer["plans"][0]["changes"][0]
    low, high = (loan["if_others_hold"][end] for end in ("low", "high"))
    amounts = [17000, low - 1, low, loan["number"], high, high + 1]
    tried = pd.DataFrame([applicant | {"LOAN": amount} for amount in amounts])
    assert approved(tried) == [False, False, True, True, True, False]

    exec(*blocks("changes.md", "python"), names := {})
    shell(on_files)
    assert Path("loan.png").read_bytes().startswith(b"\x89PNG")
    for lines in names["plans"], pd.read_csv("changes.csv"):
        plans = lines.pivot(index=["row", "plan"], columns="field", values="value")
        plans = plans.dropna(how="all").dropna(how="all", axis="columns")
        changed = (
            X.iloc[plans.index.get_level_values("row")]
            .reset_index(drop=True)
            .astype(types | {"LOAN": float})
        )
        changed.update(plans.reset_index(drop=True))
        assert plans["LOAN"].min() >= 20000 and all(approved(changed))
