"""Every figure of a comparison, taken in bounded memory. Field names are those of its JSON."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from triad_server.bundle.file import Bundle
from triad_server.engine.deciding import Decisions, decide
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import ReconciliationError
from triad_server.model.arrays import Ints
from triad_server.report.applicants import Advance, ApplicantReader, Applicants
from triad_server.report.comparison.letter_changes import LetterChanges, LetterTally
from triad_server.report.comparison.pairs import Both, PairReader, decline_rules
from triad_server.report.comparison.settings import Changes, changes_between
from triad_server.report.comparison.shifts import Shifts, ShiftTally
from triad_server.report.comparison.swaps import DecisionChanges, SwapTally
from triad_server.report.declines import DeclineRule
from triad_server.report.outcomes import bad_outcome
from triad_server.report.sampling import blocks_of, draw_sample


@dataclass(frozen=True)
class Fault:
    """Rows that a bundle cannot score, by the feature at fault. None is a malformed row."""

    feature: str | None
    rows: int


@dataclass(frozen=True)
class Side:
    """One bundle. `cutoff` is on each scale that it has.

    `out_of_range` counts, by feature, the values and blanks unlike any that its training saw.
    """

    digest: str
    model_digest: str
    framework: str
    mode: str
    link: str
    placeholder: bool
    cutoff: dict[str, float]
    cutoff_source: str
    unscored: list[Fault]
    out_of_range: dict[str, int]


@dataclass(frozen=True)
class Rows:
    """The rows of the data. The last five sum to `total`. All other figures are of `compared`."""

    total: int
    compared: int
    only_old_scores: int
    only_new_scores: int
    neither_scores: int
    failed_guard: int


@dataclass(frozen=True)
class Figures:
    old: Side
    new: Side
    target: str | None
    adverse: str | None
    weight: str | None
    rows: Rows
    decisions: DecisionChanges
    letters: LetterChanges
    shifts: Shifts | None
    changes: Changes


def measure_change(
    bundles: Both[Bundle],
    readers: Both[ApplicantReader],
    advance: Advance = lambda _: None,
) -> Figures:
    """Score and explain the same applicants under both bundles, and tally the differences."""
    models = Both(bundles.old.model, bundles.new.model)
    pairs, labelled, bad = PairReader(readers), readers.old, None
    if labelled.target:
        sample = draw_sample(labelled, 1, np.random.default_rng(0), lambda _: None)
        bad = bad_outcome(labelled, sample)
    rules = decline_rules(models, pairs)
    swaps, shifts = SwapTally(bad), ShiftTally(bundles)
    letters = LetterTally(models)
    paired = compared = 0
    outside = [np.zeros(len(model.schema), dtype=np.intp) for model in models]
    for chunk in pairs.chunks(advance):
        paired += len(chunk.old)
        for applicants, (old, new) in _decided_blocks(models, chunk):
            compared += len(applicants)
            declined = Both(
                rules.old.policy.declined(old.raw_scores), rules.new.policy.declined(new.raw_scores)
            )
            swaps.add(declined, applicants)
            letters.add(Both(old.reasons, new.reasons), declined, applicants.weights)
            shifts.add(Both(old, new), declined, applicants.weights)
            for side, decisions in enumerate((old, new)):
                outside[side] += decisions.parts.states.oov.sum(axis=0)
    if not compared:
        raise ReconciliationError("no row's channels sum to its raw score under both bundles")

    total = pairs.readable[0] + readers.old.unreadable.total()
    only_old, only_new = (count - paired for count in pairs.readable)
    neither = total - paired - only_old - only_new
    return Figures(
        old=_side(bundles.old, rules.old, readers.old, outside[0]),
        new=_side(bundles.new, rules.new, readers.new, outside[1]),
        target=labelled.target,
        adverse=None if bad is None else labelled.outcomes.names[bad],
        weight=labelled.weight,
        rows=Rows(total, compared, only_old, only_new, neither, paired - compared),
        decisions=swaps.measure(),
        letters=letters.measure(),
        shifts=shifts.measure(),
        changes=changes_between(models, bundles.old.model_digest == bundles.new.model_digest),
    )


def _decided_blocks(
    models: Both[PreparedModel], chunk: Both[Applicants]
) -> Iterator[tuple[Applicants, Both[Decisions]]]:
    """Yield the rows that pass both bundles' guards, with their decisions under each."""
    for old_block, new_block in zip(*map(blocks_of, chunk), strict=True):
        old, new = decide(models.old, old_block.rows), decide(models.new, new_block.rows)
        passed, in_old, in_new = np.intersect1d(old.positions, new.positions, True, True)
        if len(passed):
            yield old_block[passed], Both(old[in_old], new[in_new])


def _side(bundle: Bundle, rule: DeclineRule, reader: ApplicantReader, outside: Ints) -> Side:
    model, cutoff = bundle.model, np.array([rule.policy.cutoff])
    scales = {"raw_score": cutoff, **model.scales(cutoff)}
    return Side(
        *bundle.digests,
        framework=model.provenance.framework,
        mode=model.attribution.mode,
        link=str(model.link.kind),
        placeholder=model.catalog.placeholder,
        cutoff={name: float(values[0]) for name, values in scales.items()},
        cutoff_source=rule.source,
        unscored=[Fault(*each) for each in reader.unreadable.most_common()],
        out_of_range={
            name: int(n) for name, n in zip(model.schema.names, outside, strict=True) if n
        },
    )
