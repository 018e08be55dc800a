"""The same applicants as each of two bundles reads them, and the cutoff that each one applies."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from triad_server.data.source import loose_name
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import DataError
from triad_server.model.arrays import Floats
from triad_server.model.schema import Schema
from triad_server.report.applicants import Advance, ApplicantReader, Applicants
from triad_server.report.declines import DeclineRule, decline_rule, declining

T = TypeVar("T")
# Measurements by the names that they have in the JSON, which docs/report.md lists.
Figures = dict[str, Any]
_SCORES_SAMPLED = 100_000


class Both(NamedTuple, Generic[T]):
    old: T
    new: T


def paired_chunks(
    readers: Both[ApplicantReader], advance: Advance = lambda _: None
) -> Iterator[Both[Applicants]]:
    """Yield the rows that both bundles can score, even where the readers' chunks differ.

    The same data needs two readers, since each bundle has its own types and spellings of missing.
    """
    olds, news, found = readers.old.chunks(advance), readers.new.chunks(), False
    old, new = next(olds, None), next(news, None)
    while old and new:
        _, in_old, in_new = np.intersect1d(old.row_numbers, new.row_numbers, True, True)
        if len(in_old):
            found = True
            yield Both(old[in_old], new[in_new])
        last = min(old.row_numbers[-1], new.row_numbers[-1])
        old = old[old.row_numbers > last] or next(olds, None)
        new = new[new.row_numbers > last] or next(news, None)
    for _ in chain(olds, news):
        pass  # The rows that only one bundle can score are still to be counted.
    if not found:
        fewer = min((0, 1), key=lambda side: readers[side].readable)
        error = readers[fewer].first_error
        cause = f"; for one, under the {Both._fields[fewer]}, {error}" if error else ""
        raise DataError(f"no row can be scored by both bundles{cause}")


def shared_names(old: Schema, new: Schema) -> Both[list[str]]:
    """List each bundle's features. A feature that both have takes the old bundle's name.

    A library may turn a space into an underscore, so names are matched as a file's columns are.
    """
    old_alone = {loose_name(name): name for name in old.names if name not in new.positions}
    uses = Counter(map(loose_name, (*old.names, *new.names)))
    return Both(
        old.names,
        [old_alone.get(loose_name(n), n) if uses[loose_name(n)] == 2 else n for n in new.names],
    )


def decline_rules(models: Both[PreparedModel], readers: Both[ApplicantReader]) -> Both[DeclineRule]:
    """Give a bundle without a cutoff one that declines the same share as the other bundle's.

    Where neither has a cutoff, the old bundle declines the share that a report assumes.
    """
    old, new = (model.reason_policy for model in models)
    if old.cutoff is not None and new.cutoff is not None:
        return Both(DeclineRule(old, "bundle"), DeclineRule(new, "bundle"))
    *scores, weights = _sampled_scores(readers)
    policies, leader = (old, new), int(new.cutoff is not None)
    rule = decline_rule(policies[leader], None, scores[leader], weights)
    share = float(np.average(rule.policy.declined(scores[leader]), weights=weights))
    matched = declining(share, policies[1 - leader], scores[1 - leader], weights)
    rules = rule, DeclineRule(matched, "matched")
    return Both(rules[leader], rules[1 - leader])


def _sampled_scores(readers: Both[ApplicantReader]) -> Floats:
    """Draw one uniform sample, and return its old scores, its new scores and its weights."""
    random, kept = np.random.default_rng(0), np.empty((4, 0))
    for old, new in paired_chunks(readers):
        keys = random.random(len(old))
        kept = np.hstack((kept, [keys, old.raw_scores, new.raw_scores, old.weights]))
        if kept.shape[1] > _SCORES_SAMPLED:
            kept = kept[:, np.argpartition(kept[0], _SCORES_SAMPLED)[:_SCORES_SAMPLED]]
    return kept[1:]
