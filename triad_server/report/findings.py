"""What in the evidence needs a validator's attention, gravest first."""

from collections.abc import Iterator
from dataclasses import dataclass

from triad_server.data.source import counted
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import name_some
from triad_server.report.declines import ASSUMED_SHARE
from triad_server.report.evidence import Evidence

LEAST_AGREEMENT = 0.8
NOTABLE_MISSING_SHARE = 0.25
NOTABLE_OUT_OF_RANGE_SHARE = 0.05


@dataclass(frozen=True)
class Finding:
    """`section` is an anchor in the page. A `grave` finding must be settled before letters go."""

    section: str
    headline: str
    detail: str
    grave: bool = False


def findings_in(model: PreparedModel, evidence: Evidence) -> list[Finding]:
    found = [*_of_rows(evidence), *_of_model(model, evidence), *_of_reasons(evidence)]
    return sorted(found, key=lambda finding: not finding.grave)


def _of_rows(evidence: Evidence) -> Iterator[Finding]:
    totals = evidence.totals
    if totals.failed_guard:
        yield Finding(
            "reconciliation",
            f"{counted(totals.failed_guard, 'row')} failed the guard.",
            "Their channels do not sum to the model's score, and the server would refuse them.",
            grave=True,
        )
    if unreadable := evidence.unreadable.total():
        yield Finding(
            "reconciliation",
            f"{counted(unreadable, 'row')} could not be read.",
            "They are left out of every figure.",
        )
    if evidence.rule.source == "assumed":
        yield Finding(
            "identity",
            f"There is no cutoff, so the worst-scoring {ASSUMED_SHARE:.0%} count as declined.",
            "That is this report's assumption, not the lender's policy. Give yours with --cutoff.",
        )
    if not totals.declines or totals.declines == totals.rows:
        yield Finding(
            "identity",
            f"The cutoff declines {'every' if totals.declines else 'no'} row.",
            "A cutoff is a raw score, not a probability or points.",
        )
    if (share := totals.rows_out_of_range / totals.rows) >= NOTABLE_OUT_OF_RANGE_SHARE:
        yield Finding(
            "reconciliation",
            f"{share:.0%} of rows have a value that lies outside the training data.",
            "The portfolio may have drifted, or a column may be in other units.",
        )


def _of_model(model: PreparedModel, evidence: Evidence) -> Iterator[Finding]:
    if model.catalog.placeholder:
        yield Finding(
            "reasons",
            "The reasons have placeholder wording.",
            "It was made from column names, and is not fit for a letter.",
            grave=True,
        )
    if coded := model.provenance.coded_monotone:
        yield Finding(
            "shapes",
            "A monotone constraint orders special codes as if they were amounts.",
            f"Check {name_some(list(coded))}: the constraint may set the codes' score.",
        )
    if noise := evidence.noise_terms:
        yield Finding(
            "noise",
            f"The model has {counted(len(noise), 'pure-noise term')}.",
            f"{name_some(noise)}: no signal beyond sampling noise, yet part of the score.",
        )
    if helped := [advantage.feature for advantage in evidence.missing_advantages]:
        yield Finding(
            "missing-helps",
            f"Being missing helps the applicant on {counted(len(helped), 'feature')}.",
            f"{name_some(helped)}: a blank scores better than the average value.",
        )


def _of_reasons(evidence: Evidence) -> Iterator[Finding]:
    totals, stability, fidelity = evidence.totals, evidence.stability, evidence.fidelity
    if totals.without_reason:
        yield Finding(
            "review",
            f"{counted(totals.without_reason, 'decline')} would need review.",
            f"That is out of {totals.declines:,} measured. The bundle has no reason to give for "
            "them, so a person must.",
            grave=True,
        )
    if totals.declines and (share := totals.missing_any / totals.declines) >= NOTABLE_MISSING_SHARE:
        yield Finding(
            "missing",
            f"{share:.0%} of declines cite a missing value.",
            f"It is the first reason for {totals.missing_first / totals.declines:.0%}. "
            "Have the wording for missing values reviewed.",
        )
    if stability and stability.mean.same_first < LEAST_AGREEMENT:
        yield Finding(
            "stability",
            f"The first reason changes in {1 - stability.mean.same_first:.0%} of refits.",
            f"It stays on the list in {stability.mean.first_still_cited:.0%}.",
        )
    if evidence.overlap and (same := evidence.overlap.agreement.same_first) < LEAST_AGREEMENT:
        yield Finding(
            "baselines",
            f"The other baseline changes the first reason for {1 - same:.0%} of declines.",
            "Record why this baseline was chosen.",
        )
    # Judge by the first reason alone. If all the reasons together cite every feature, the cited and
    # the random features are the same, and comparing them says nothing.
    if fidelity and (first := fidelity.resets[0]).cited.gain < max(first.random.gain, 0):
        yield Finding(
            "fidelity",
            "The first reason fails the fidelity test.",
            "Resetting it helps applicants less than resetting random features, or harms them.",
            grave=True,
        )
