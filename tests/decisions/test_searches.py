"""Every reader of the record, on lines of WhatWouldChange. Never rewrite that fixture.

The sample's model is that of tests/conformance, whose README has its arithmetic.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.records import chained, files_of, records_in, run_record, run_replay

SAMPLE = Path(__file__).parents[1] / "fixtures/record-2-searches"
OFFER = records_in(SAMPLE)[1]
LINES = files_of(SAMPLE)[0].read_bytes().splitlines(keepends=True)
# The advised value of one field, which is also the bound that the request gave.
ADVISED = "18000000"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "record")


def test_the_sample_is_reproduced(capsys):
    status, printed = run_replay(capsys, SAMPLE)
    assert status == 0 and "6 found: 5 reproduced, 0 different, 1 refused." in printed


def test_an_offer_is_found_by_its_id_and_its_values_are_shown_only_when_asked_for(capsys):
    found = SAMPLE, "--decision-id", OFFER["decision_id"]
    status, printed = run_replay(capsys, *found)
    assert status == 0 and "1 found" in printed and ADVISED not in printed
    assert "change année and 職業, for a raw score of -0.75" in printed
    assert "letter    none" in printed
    assert f'"number": {ADVISED}' in run_replay(capsys, *found, "--inputs")[1]


@pytest.mark.parametrize(
    ("old", "new", "difference"),
    [
        (f'"number":{ADVISED}', '"number":19000000', "plans[0].changes[0].number differs"),
        (f'"least":{ADVISED}', '"least":19000000', "plans[0].changes[0].number differs"),
        ('"field":"職業","levels"', '"field":"debt","x"', "malformed"),
        ('"least":', '"least":"x","most":', "malformed"),
        ('"levers":', '"other":', "malformed"),
        ('"counteroffer":', '"other":', "malformed"),
        ('"plans":', '"other":', "counteroffer.plans differs"),
        ("STATUS_PROVED_LEAST", "STATUS_VALID", 'status was "CHANGE_STATUS_VALID", and is now'),
    ],
)
def test_a_forged_offer_differs_though_its_hashes_fit(folder, capsys, old, new, difference):
    assert old.encode() in LINES[1]
    (path,) = files_of(folder)
    path.with_suffix(".seal").unlink()
    path.write_bytes(chained([LINES[1].replace(old.encode(), new.encode())])[0])
    status, printed = run_replay(capsys, folder)
    assert status == 1 and difference in printed and "000000" not in printed


def test_erasing_a_request_erases_its_letter_its_levers_and_its_plans(folder, capsys):
    assert run_record(capsys, "erase", folder, "--request-id", "offer")[0] == 0
    text = files_of(folder)[0].read_text(encoding="utf-8")
    erased = json.loads(text.splitlines()[1])
    assert ADVISED not in text and not erased.keys() & {"counteroffer", "options", "inputs"}
    assert erased["decision_id"] == OFFER["decision_id"]
    status, printed = run_replay(capsys, folder)
    assert status == 0 and "4 found" in printed and "Erased: 2." in printed


def test_pruning_removes_searches_and_their_bundle(folder, capsys):
    assert run_record(capsys, "prune", folder, "--before", "9999-01-01")[0] == 0
    assert not [*folder.rglob("*.jsonl"), *folder.rglob("*.triad")]
