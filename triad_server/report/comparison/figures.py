"""Every figure of a comparison, taken in bounded memory."""

from collections.abc import Iterator

import numpy as np

from triad_server.bundle.file import Bundle
from triad_server.engine.deciding import Decisions
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import ReconciliationError
from triad_server.model.arrays import Ints
from triad_server.report.applicants import Advance, ApplicantReader, Applicants
from triad_server.report.comparison.letter_changes import LetterTally
from triad_server.report.comparison.notice_changes import NoticeChangeTally
from triad_server.report.comparison.pairs import Both, Figures, decline_rules, paired_chunks
from triad_server.report.comparison.settings import changes_between
from triad_server.report.comparison.shifts import ShiftTally
from triad_server.report.comparison.swaps import SwapTally
from triad_server.report.declines import DeclineRule
from triad_server.report.outcomes import bad_outcome
from triad_server.report.sampling import blocks_of, draw_sample


def measure_change(
    bundles: Both[Bundle], readers: Both[ApplicantReader], advance: Advance
) -> Figures:
    """Score and explain the same applicants under both bundles, and tally the differences."""
    models = Both(bundles.old.model, bundles.new.model)
    labelled, bad = readers.old, None
    if labelled.target:
        # Read the whole file first, to learn the target's values.
        draw_sample(labelled, 1, np.random.default_rng(0), lambda _: None)
        bad = bad_outcome(labelled)
    rules = decline_rules(models, readers)
    swaps, shifts = SwapTally(bad), ShiftTally(bundles)
    letters, notices = LetterTally(models), NoticeChangeTally()
    paired = compared = 0
    outside = [np.zeros(len(model.schema), dtype=np.intp) for model in models]
    for chunk in paired_chunks(readers, advance):
        paired += len(chunk.old)
        for applicants, (old, new) in _decided_blocks(models, rules, chunk):
            compared += len(applicants)
            declined = Both(old.declined, new.declined)
            notices.add(Both(old.notice, new.notice), applicants.weights)
            swaps.add(declined, applicants)
            letters.add(Both(old.reasons, new.reasons), declined, applicants.weights)
            shifts.add(Both(old, new), declined, applicants.weights)
            for side, decisions in enumerate((old, new)):
                outside[side] += decisions.parts.states.oov.sum(axis=0)
    if not compared:
        raise ReconciliationError("no row's channels sum to its raw score under both bundles")

    total = readers.old.readable + readers.old.unreadable.total()
    only_old, only_new = (reader.readable - paired for reader in readers)
    return {
        "old": _side(bundles.old, rules.old, readers.old, outside[0]),
        "new": _side(bundles.new, rules.new, readers.new, outside[1]),
        "target": labelled.target,
        "adverse": None if bad is None else labelled.outcomes.names[bad],
        "weight": labelled.weight,
        "rows": {
            "total": total,
            "compared": compared,
            "only_old_scores": only_old,
            "only_new_scores": only_new,
            "neither_scores": total - paired - only_old - only_new,
            "failed_guard": paired - compared,
        },
        "decisions": swaps.measure(),
        "letters": letters.measure(),
        "notices": notices.measure(),
        "shifts": shifts.measure(),
        "changes": changes_between(models, bundles.old.model_digest == bundles.new.model_digest),
    }


def _decided_blocks(
    models: Both[PreparedModel], rules: Both[DeclineRule], chunk: Both[Applicants]
) -> Iterator[tuple[Applicants, Both[Decisions]]]:
    """Yield the rows that pass both bundles' guards, with their decisions under each."""
    for old_block, new_block in zip(*map(blocks_of, chunk), strict=True):
        old, new = rules.old.decide(models.old, old_block), rules.new.decide(models.new, new_block)
        passed, in_old, in_new = np.intersect1d(old.positions, new.positions, True, True)
        if len(passed):
            yield old_block[passed], Both(old[in_old], new[in_new])


def _side(bundle: Bundle, rule: DeclineRule, reader: ApplicantReader, outside: Ints) -> Figures:
    """Describe one bundle. `outside` counts, by feature, values and blanks unlike its training."""
    model, cutoff = bundle.model, np.array([rule.policy.cutoff])
    scales = {"raw_score": cutoff, **model.scales(cutoff)}
    return {
        **bundle.digests._asdict(),
        "framework": model.provenance.framework,
        "mode": model.attribution.mode,
        "link": str(model.link.kind),
        "placeholder": model.catalog.placeholder,
        "cutoff": {name: float(values[0]) for name, values in scales.items()},
        "cutoff_source": rule.source,
        "unscored": [{"feature": name, "rows": n} for name, n in reader.unreadable.most_common()],
        "out_of_range": {model.schema.names[at]: int(outside[at]) for at in outside.nonzero()[0]},
    }
