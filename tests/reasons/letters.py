"""One applicant, described by hand, taken through the rules both interpreted and compiled."""

from dataclasses import dataclass, fields
from unittest.mock import patch

import numpy as np

from triad_server.method.channels import Decomposition
from triad_server.model.membership import Membership
from triad_server.model.states import InputStates
from triad_server.reasons.baselines import Baseline
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.rule_set import Rule, RuleSet
from triad_server.reasons.rulebook import COMPILED, Rulebook, ValueLookup
from triad_server.reasons.values import VALUE_FACTS, ValueFacts, number_factors

A, MISSING, DENSITY = "none", "missing", "density"


RULES_OF = {
    "today": frozenset(Rule),
    "format 2": frozenset([Rule.DENSITY_NEEDS_USUAL_SHARE]),
    "format 1": frozenset(),
}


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
    cutoff_baseline: float = 0
    thin: bool = False
    borne_out: bool = False
    clean: bool = False
    unworded: bool = False
    # What the model says of the feature, once it is asked.
    helps: bool = True

    def own_code(self, name):
        return (self.missing and self.missing_code) or self.code or name


def assert_same_reasons(ours, theirs):
    for field in fields(ours):
        own, other = getattr(ours, field.name), getattr(theirs, field.name)
        assert np.array_equal(own, other) and np.shape(own) == np.shape(other), field.name


class ScriptedModel:
    """Stands in for the Confirmer, so that a test can say which features the model refutes."""

    def __init__(self, inputs):
        self._helps = np.array([each.helps for each in inputs])

    def first_verdicts(self, parts):
        return np.zeros(parts.states.interval.shape, np.intp)

    def would_help(self, rows, row, feature, interval):
        return self._helps[feature]

    def good_values(self, baseline):
        return baseline


def both_ways(rulebook, *arguments):
    """Rank with the interpreter and with Numba, which must agree to the last bit."""
    with patch.object(COMPILED, "pays_for", side_effect=[False, True]):
        interpreted, compiled = rulebook.reasons(*arguments), rulebook.reasons(*arguments)
    assert_same_reasons(interpreted, compiled)
    return interpreted


def described_terms(inputs, terms=None):
    """By each term's features, its f, its w, and its two means under each baseline."""
    if terms:
        means = {"all": (0, 0), "cutoff": (0, 0)}
        return {term: (f, w, means) for term, (f, w) in terms.items()}
    return {
        (name,): (
            i.information + i.density,
            abs(i.information) / max(abs(i.information) + abs(i.density), 1e-300),
            {"all": (i.baseline, i.where_observed), "cutoff": (i.cutoff_baseline,) * 2},
        )
        for name, i in inputs.items()
    }


def rank(
    inputs, score=0.0, most=0, codes=None, terms=None, inquiries=(), rules="today", **settings
):
    """`terms` maps members to (f, w), in place of a term per input."""
    names, values = list(inputs), list(inputs.values())
    own = [i.own_code(name) for name, i in inputs.items()]
    codes = list(codes or dict.fromkeys([*own, *(i.density_code for i in values)]))
    flags = ("missing", "clean", "thin", "borne_out", "unworded")
    table = [
        ValueFacts(
            codes.index(code),
            codes.index(i.density_code or code),
            is_inquiry=code in inquiries,
            **{flag: getattr(i, flag) for flag in flags},
        )
        for code, i in zip(own, values, strict=True)
    ]
    described = described_terms(inputs, terms)
    f, w, means = zip(*described.values(), strict=True)
    rulebook = Rulebook(
        ReasonPolicy(**{"adverse": "high"} | settings),
        {n: Baseline(*np.array([m[n] for m in means], float).T) for n in ("all", "cutoff")},
        RuleSet(RULES_OF[rules]),
        Membership([list(map(names.index, term)) for term in described], len(names)),
        ValueLookup(number_factors(np.array(table, VALUE_FACTS))),
        (lambda: ScriptedModel(values)) if rules == "today" else None,
    )
    channels = np.array([[[i.information, i.density, 0] for i in values]], float).transpose(2, 0, 1)
    missing, f, w = np.array([[i.missing for i in values]]), *np.array([[f], [w]], float)
    states = InputStates(np.arange(len(names))[None], missing, missing & False, w)
    parts, declined = (
        Decomposition(channels, w, states, f, w),
        rulebook.policy.declined(np.array([score])),
    )
    reasons = both_ways(rulebook, np.zeros(missing.shape), parts, declined, most)
    lines = zip(reasons.code, reasons.gap, reasons.subtype, strict=True)
    return [(codes[c], round(g, 9), (A, MISSING, DENSITY)[s]) for c, g, s in lines], reasons


def letter(*arguments, **settings):
    return rank(*arguments, **settings)[0]
