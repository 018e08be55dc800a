"""What a message says about a user's file, and how it reaches the terminal."""

import numpy as np
import pandas as pd
import pytest

from triad_server import TriadError, fit_lgbm_gam, notices
from triad_server.cli.console import say

STEERING = "a\x1b[2J\x9b\u202e\nerror: b"
ESCAPED = r"a\x1b[2J\x9b\u202e\nerror: b"
ROWS = pd.DataFrame({"debt": np.arange(200) % 37 / 10, "bad": np.arange(200) % 37 // 25})


def test_a_name_in_a_note_or_an_error_stays_text_on_one_line(triad):
    ROWS.assign(**{STEERING: 1}).to_csv("d.csv", index=False)
    done = triad("fit d.csv --target bad --adverse 1 --bags 2 --out m.triad")
    assert done.status == 0 and f"'{ESCAPED}'" in done.err
    triad(f"fit d.csv --target '{STEERING}' --adverse 1 --out m.triad").refused(ESCAPED)


def test_a_name_cannot_start_a_line_of_standard_output(capsys):
    say(STEERING)
    assert capsys.readouterr().out == ESCAPED + "\n"


def test_python_escapes_names_in_warnings_and_errors(caplog):
    X = ROWS[["debt"]].assign(**{STEERING: 1.0})
    fit_lgbm_gam(X, ROWS["bad"], n_bags=2, n_rounds=5)
    with pytest.raises(TriadError) as caught:
        fit_lgbm_gam(X, ROWS["bad"], categorical=["no" + STEERING])
    notices.warn(STEERING)
    assert ESCAPED in str(caught.value) and caplog.messages[-1] == ESCAPED
    assert all(message.isprintable() for message in caplog.messages)


def test_nobody_is_told_to_drop_the_target(triad):
    target = ROWS["bad"].astype(object).where(ROWS.index < 190, "pending")
    ROWS.assign(bad=target).to_excel("d.xlsx", index=False)
    done = triad("fit d.xlsx --target BAD --adverse 1 --out m.triad")
    done.refused("row 192", "'bad'", "--missing")
    assert "--drop" not in done.err


@pytest.mark.parametrize("first_bad_row", [0, 190])
def test_a_bad_weight_is_located_and_gets_only_advice_that_can_work(triad, first_bad_row):
    weights = ["1"] * first_bad_row + ["heavy"] * (len(ROWS) - first_bad_row)
    ROWS.assign(w=weights).to_csv("d.csv", index=False)
    done = triad("fit d.csv --target bad --adverse 1 --weight W --out m.triad")
    done.refused(f"line {first_bad_row + 2}", "'w'", "--missing")
    assert "--drop" not in done.err
    assert "--categorical" not in done.err


def test_the_null_that_spss_writes_is_a_missing_target(triad):
    target = ROWS["bad"].astype(object).where(ROWS.index < 190, "#NULL!")
    ROWS.assign(bad=target).to_excel("d.xlsx", index=False)
    done = triad("fit d.xlsx --target bad --adverse 1 --bags 2 --out m.triad")
    assert done.status == 0 and "left out 10 rows whose 'bad' is missing" in done.err
