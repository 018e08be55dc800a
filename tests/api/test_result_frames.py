"""The frames of an explanation are the caller's own, to change as they like."""

import gc

import pandas as pd
import pytest

from triad_server import TriadExplainer


def frames_of(result):
    return [result.channels, result.scores, result.decisions, result.reasons()]


@pytest.mark.parametrize("changed", range(4))
def test_changing_a_frame_changes_nothing_else(exact_bundle, portfolio, changed):
    explainer, rows = TriadExplainer.load(exact_bundle), portfolio[0].head(20)
    expected = [frame.copy(deep=True) for frame in frames_of(explainer.explain(rows))]
    result = explainer.explain(rows)
    frame = frames_of(result)[changed]
    for name in frame:
        frame.loc[:, name] = frame[name].to_numpy()[::-1].copy()
    frame.columns.name = "mine"
    assert not frame.equals(expected[changed])
    others = [at for at in range(4) if at != changed or at == 3]
    for found, wanted in (
        (frames_of(result), others),
        (frames_of(explainer.explain(rows)), range(4)),
    ):
        for at in wanted:
            pd.testing.assert_frame_equal(found[at], expected[at])


def test_no_rows_give_frames_with_the_usual_columns(exact_bundle, portfolio):
    explainer = TriadExplainer.load(exact_bundle)
    none, some = (frames_of(explainer.explain(portfolio[0].head(count))) for count in (0, 20))
    for empty, usual in zip(none, some, strict=True):
        assert empty.empty and empty.columns.equals(usual.columns)


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_garbage_collector_is_left_as_it_was(exact_bundle, portfolio, is_enabled):
    result = TriadExplainer.load(exact_bundle).explain(portfolio[0].head(20))
    try:
        gc.enable() if is_enabled else gc.disable()
        frames_of(result)
        assert gc.isenabled() is is_enabled
    finally:
        gc.enable()
