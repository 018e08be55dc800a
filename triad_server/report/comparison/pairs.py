"""The same applicants as each of two bundles reads them, and the cutoff that each one applies."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np

from triad_server.data.source import loose_name
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import DataError
from triad_server.model.arrays import Floats
from triad_server.model.schema import Schema
from triad_server.reasons.policy import ReasonPolicy
from triad_server.report.applicants import Advance, ApplicantReader, Applicants
from triad_server.report.declines import decline_rule

T = TypeVar("T")
_SCORES_SAMPLED = 100_000


class Both(NamedTuple, Generic[T]):
    old: T
    new: T


@dataclass(frozen=True)
class Deciding:
    """A bundle's policy, with its own cutoff or one that stands in for it."""

    policy: ReasonPolicy
    source: Literal["bundle", "given", "assumed", "matched"]


class PairReader:
    """Each bundle reads the data for itself, with its own types and spellings of missing.

    `readable` counts the rows that each could score in the latest reading.
    """

    def __init__(self, readers: Both[ApplicantReader]) -> None:
        self.readers, self.readable = readers, [0, 0]

    def chunks(self, advance: Advance) -> Iterator[Both[Applicants]]:
        """The rows that both can score. The two readers' chunks need not end at the same rows."""
        self.readable, found = [0, 0], False
        olds, news = self._counting(0, advance), self._counting(1, lambda _: None)
        old, new = next(olds, None), next(news, None)
        while old and new:
            _, in_old, in_new = np.intersect1d(old.numbers, new.numbers, True, True)
            if len(in_old):
                found = True
                yield Both(old[in_old], new[in_new])
            last = min(old.numbers[-1], new.numbers[-1])
            old = old[old.numbers > last] or next(olds, None)
            new = new[new.numbers > last] or next(news, None)
        for _ in chain(olds, news):
            pass  # The rows that only one bundle can score are still to be counted.
        if not found:
            blind = min((0, 1), key=lambda side: self.readable[side])
            error = self.readers[blind].first_error
            cause = f"; for one, under the {Both._fields[blind]}, {error}" if error else ""
            raise DataError(f"no row can be scored by both bundles{cause}")

    def _counting(self, side: int, advance: Advance) -> Iterator[Applicants]:
        for chunk in self.readers[side].chunks(advance):
            self.readable[side] += len(chunk)
            yield chunk


def shared_names(old: Schema, new: Schema) -> Both[list[str]]:
    """Each bundle's features, with one name for those that they share: the old bundle's.

    A library may turn a space into an underscore, so names are matched as a file's columns are.
    """
    old_alone = {loose_name(name): name for name in old.names if name not in new.positions}
    uses = Counter(map(loose_name, (*old.names, *new.names)))
    return Both(
        old.names,
        [old_alone.get(loose_name(n), n) if uses[loose_name(n)] == 2 else n for n in new.names],
    )


def deciding_rules(models: Both[PreparedModel], pairs: PairReader) -> Both[Deciding]:
    """A bundle without a cutoff declines as many as the other does.

    Where neither has one, the old declines the share that a report assumes.
    """
    old, new = (model.reason_policy for model in models)
    if old.cutoff is not None and new.cutoff is not None:
        return Both(Deciding(old, "bundle"), Deciding(new, "bundle"))
    old_scores, new_scores = _sampled_scores(pairs)
    if new.cutoff is not None:
        declines = int(new.declined(new_scores).sum())
        return Both(_declining(declines, old, old_scores), Deciding(new, "bundle"))
    rule = decline_rule(old, None, old_scores)
    declines = int(rule.policy.declined(old_scores).sum())
    return Both(Deciding(rule.policy, rule.source), _declining(declines, new, new_scores))


def _sampled_scores(pairs: PairReader) -> Floats:
    """Both bundles' raw scores for one uniform sample, so that like models get like cutoffs."""
    random, kept = np.random.default_rng(0), np.empty((3, 0))
    for old, new in pairs.chunks(lambda _: None):
        kept = np.hstack((kept, [random.random(len(old)), old.raw_scores, new.raw_scores]))
        if kept.shape[1] > _SCORES_SAMPLED:
            kept = kept[:, np.argpartition(kept[0], _SCORES_SAMPLED)[:_SCORES_SAMPLED]]
    return kept[1:]


def _declining(count: int, policy: ReasonPolicy, raw_scores: Floats) -> Deciding:
    """A cutoff that declines the `count` worst of the scores, or fewer where they tie."""
    worst_first = np.sort(policy.sign * raw_scores)[::-1]
    worst_approved = np.append(worst_first, np.nextafter(worst_first[-1], -np.inf))[count]
    return Deciding(replace(policy, cutoff=policy.sign * float(worst_approved)), "matched")
