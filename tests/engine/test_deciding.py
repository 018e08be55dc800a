"""`decide` keeps nothing of a row that failed, and its result can be sliced."""

import os
import threading
from dataclasses import fields, is_dataclass

import numpy as np
import pytest

from triad_server import TriadExplainer
from triad_server.bundle import file as bundle_file
from triad_server.data.frames import encode_all
from triad_server.engine.deciding import ScoreCheck, decide
from triad_server.errors import InputError, Reason
from triad_server.model.scoring_model import ScoringModel
from triad_server.reasons.rulebook import Rulebook


@pytest.fixture(params=["exact_bundle", "approximate_bundle"])
def case(request, portfolio):
    model = bundle_file.load(request.getfixturevalue(request.param)).model
    return model, encode_all(portfolio[0][:9], model.encoders)


def arrays_in(value):
    if is_dataclass(value):
        return [each for field in fields(value) for each in arrays_in(getattr(value, field.name))]
    return [value]


def assert_same(ours, theirs):
    for name in "rows", "raw_scores", "parts", "summary", "reasons":
        pairs = zip(arrays_in(getattr(ours, name)), arrays_in(getattr(theirs, name)), strict=True)
        for own, other in pairs:
            np.testing.assert_allclose(own, other, rtol=0, atol=1e-12, strict=True)


def test_a_failed_row_leaves_only_its_error(case, monkeypatch):
    model, rows = case
    limits, sound = np.arange(9) % 3, [0, 2, 3, 6, 7, 8]
    wanted, sent = (
        decide(model, rows[sound], max_reasons=limits[sound]),
        decide(model, rows).raw_scores,
    )
    sent[[4, 5]] += 1
    sent[0] = np.nan
    true = ScoringModel.raw_scores
    monkeypatch.setattr(ScoringModel, "raw_scores", lambda *a: true(*a) + (np.arange(9) == 1))

    refused, expected = {5: InputError("refused")}, ScoreCheck(sent, 1e-9, {})
    decisions = decide(model, rows, refused=refused, expected=expected, max_reasons=limits)
    assert decisions.positions.tolist() == sound
    assert_same(decisions, wanted)
    assert [getattr(each, "reason", each) for each in decisions.in_input_order("abcdef")] == [
        *("a", Reason.RECONCILIATION_FAILED, "b", "c", Reason.SCORE_MISMATCH),
        *(refused[5].reason, "d", "e", "f"),
    ]


@pytest.mark.parametrize("chosen", [slice(2, 5), np.arange(9) % 2 == 0, [7, 1], slice(0, 0)])
def test_a_slice_equals_deciding_on_those_rows(case, chosen):
    model, rows = case
    sliced = decide(model, rows)[chosen]
    assert sliced.positions.tolist() == np.arange(9)[chosen].tolist()
    assert_same(sliced, decide(model, rows[chosen]))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_while_a_thread_builds_a_frame_builds_its_own(exact_bundle, portfolio):
    explainer, inside, release = (
        TriadExplainer.load(exact_bundle),
        threading.Event(),
        threading.Event(),
    )
    first, second = explainer.explain(portfolio[0][:3]), explainer.explain(portfolio[0][:3])

    class Stalling(Rulebook):
        def reasons(self, *arguments):
            inside.set()
            release.wait()
            return super().reasons(*arguments)

    own = first._decisions.rulebook
    first._decisions.rulebook = Stalling(*(getattr(own, field.name) for field in fields(own)))
    (thread := threading.Thread(target=lambda: first.decisions)).start()
    inside.wait()
    if not (child := os.fork()):
        threading.Timer(30, os._exit, [1]).start()
        os._exit(len(second.decisions))
    release.set()
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
