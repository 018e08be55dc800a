"""A lone row looks its channels up. They must be those that it gets in a batch, to the last bit."""

from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from triad_server import TriadExplainer, fit_bagged
from triad_server.bundle import file as bundle_file
from triad_server.data.frames import encode_all
from triad_server.engine import channel_table

RELEASED = sorted((Path(__file__).parents[1] / "fixtures").glob("format-*.triad"))


def arrays_of(parts):
    states = parts.states
    by_term = parts.term_contribution, parts.term_weight
    return *parts.channels, parts.weight, *by_term, states.run, states.missing, states.oov


def rows_at_every_edge(model, ordinary):
    """Each has one value changed: to a blank, or to an edge of a bin or a run, or just past it."""
    rows = []
    for at, (term, facts) in enumerate(zip(model.attribution.terms, model.facts, strict=True)):
        edges = np.union1d(term.axes[0].keys, facts.runs.keys)[1:]
        with np.errstate(over="ignore"):
            values = np.concatenate(([np.nan], edges, np.nextafter(edges, np.inf)))
        rows.append(np.tile(ordinary, (len(values), 1)))
        rows[-1][:, at] = values
    return np.concatenate(rows)


def assert_looked_up_as_in_a_batch(model, ordinary):
    rows = rows_at_every_edge(model, ordinary)
    batch = model.explain(rows).parts
    in_range = ~batch.states.oov.any(axis=1)
    assert 0 < in_range.sum() < len(rows)
    for at in range(len(rows)):
        alone = model._channel_table.look_up(rows[at : at + 1])
        assert (alone is not None) == in_range[at]
        if alone:
            looked_up = [each[0].tobytes() for each in arrays_of(alone)]
            assert looked_up == [each[at].tobytes() for each in arrays_of(batch)]


def test_every_slot_holds_what_a_batch_gets(exact_bundle, portfolio):
    model = bundle_file.load(exact_bundle).model
    assert_looked_up_as_in_a_batch(model, encode_all(portfolio[0][:1], model.encoders))


def test_so_do_those_of_released_bundles():
    models = [bundle_file.load(path).model for path in RELEASED]
    tabulated = [model for model in models if model._channel_table]
    assert {model.reference.profile is None for model in tabulated} == {True, False}
    for model in tabulated:
        ordinary = [facts.runs.points[~facts.runs.oov][-1] for facts in model.facts]
        assert_looked_up_as_in_a_batch(model, np.array(ordinary))


def test_a_line_or_a_very_wide_model_has_no_table(exact_bundle, portfolio, monkeypatch):
    X, y = portfolio[0].select_dtypes("number").fillna(0), portfolio[1]
    fitted = fit_bagged(LogisticRegression(max_iter=1000).fit(X, y), X, y, n_bags=2)
    explainer = TriadExplainer(fitted, X, adverse="high")
    assert explainer._model._channel_table is None
    monkeypatch.setattr(channel_table, "_MOST_CELLS", 10)
    model = bundle_file.load(exact_bundle).model
    assert model._channel_table is None
    assert model.explain(encode_all(portfolio[0][:1], model.encoders)).reconciled.all()
