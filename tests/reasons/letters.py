"""One applicant, described by hand, taken through both the plain rules and the array version."""

from dataclasses import dataclass, fields

import numpy as np

from triad_server.method.channels import Decomposition
from triad_server.model.membership import Membership
from triad_server.model.states import InputStates
from triad_server.reasons.baselines import Baseline
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.ranking import Ranker
from triad_server.reasons.rules import Rulebook
from triad_server.reasons.values import VALUE, Value

A, MISSING, DENSITY = "none", "missing", "density"


@dataclass
class Input:
    information: float = 0
    density: float = 0
    missing: bool = False
    code: str | None = None
    missing_code: str | None = None
    density_code: str | None = None
    baseline: float = 0
    where_observed: float = 0
    cutoff_baseline: float | None = None
    thin: bool = False
    borne_out: bool = False
    clean: bool = False
    worded_for_other_end: bool = False


def assert_same_reasons(ours, theirs):
    for field in fields(ours):
        own, other = getattr(ours, field.name), getattr(theirs, field.name)
        assert np.array_equal(own, other) and np.shape(own) == np.shape(other), field.name


def rank(
    inputs, score=0.0, most=0, codes=None, terms=None, inquiries=(), format_1=False, **settings
):
    """`terms` maps members to (f, w), in place of a term per input."""
    names, values = list(inputs), list(inputs.values())
    own = [(i.missing and i.missing_code) or i.code or name for name, i in inputs.items()]
    codes = list(codes or dict.fromkeys([*own, *(i.density_code for i in values)]))
    table = [
        Value(
            codes.index(code),
            codes.index(i.density_code or code),
            i.missing,
            i.clean,
            i.thin,
            i.borne_out,
            worded_for_other_end=i.worded_for_other_end,
        )
        for code, i in zip(own, values, strict=True)
    ]
    channels = np.array([[[i.information, i.density, 0] for i in values]]).transpose(2, 0, 1)
    missing = np.array([[i.missing for i in values]])
    f = channels.sum(axis=0)
    w = np.abs(channels[0]) / np.maximum(np.abs(channels).sum(axis=0), 1e-300)
    everyone = Baseline(*np.array([(i.baseline, i.where_observed) for i in values]).T)
    near = np.array([i.cutoff_baseline or 0.0 for i in values])
    members = [[at] for at in range(len(names))]
    if terms:
        members = [list(map(names.index, term)) for term in terms]
        f, w = np.array([list(terms.values())]).transpose(2, 0, 1)
        everyone, near = Baseline(*np.zeros((2, len(terms)))), np.zeros(len(terms))
    states = InputStates(np.arange(len(names))[None], missing, missing & False, w)
    policy = ReasonPolicy(**{"adverse": "high"} | settings)
    baselines = {"all": everyone, "cutoff": Baseline(near, near)}
    book = Rulebook(policy, baselines, members, set(map(codes.index, inquiries)), format_1)
    ranker = Ranker(np.array(table, VALUE), Membership(members, len(names)))
    parts, scores = Decomposition(channels, w, states, f, w), np.array([score])

    reasons = ranker.rank(parts, scores, book, most)
    # A limit for each row is what a batch brings, so this takes the array version.
    assert_same_reasons(
        reasons, ranker.rank(parts, scores, book, np.array([most or policy.max_reasons]))
    )
    lines = zip(reasons.code, reasons.gap, reasons.subtype, strict=True)
    return [(codes[c], round(g, 9), (A, MISSING, DENSITY)[s]) for c, g, s in lines], reasons


def letter(*arguments, **settings):
    return rank(*arguments, **settings)[0]
