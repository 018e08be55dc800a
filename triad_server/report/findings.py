"""What in the evidence needs attention, and what to do about it. The most harmful comes first."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from triad_server.data.imputed import how_to_declare
from triad_server.data.source import counted
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import name_some
from triad_server.monitoring.drift import PSI_THRESHOLD
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.caution_meanings import CAUTION_MEANINGS
from triad_server.reasons.notice import Caution
from triad_server.reasons.protected import names_age, names_birth_date, prohibited_basis
from triad_server.report.age import ELDERLY
from triad_server.report.declines import ASSUMED_SHARE
from triad_server.report.evidence import ReportEvidence
from triad_server.report.groups import GapPart, Group, GroupComparison
from triad_server.report.letters import Use

LEAST_AGREEMENT = 0.8
NOTABLE_MISSING_SHARE = NOTABLE_DENSITY_SHARE = 0.25
NOTABLE_OUT_OF_RANGE_SHARE = 0.05
NOTABLE_AUC_FALL = 0.05
FOUR_FIFTHS, NOTABLE_RATIO = 0.8, 0.9

# Each finding's id, which programs rely on, and its section. They are in order of harm: unlawful
# decisions, false or absent letters, wrong decisions, and then doubts about the evidence itself.
_SECTIONS = {
    "prohibited_basis": "fair-lending",
    "elderly_scored_worse": "fair-lending",
    "wording_at_both_ends": "letters",
    "wording_without_end": "letters",
    "older_rules": "identity",
    "placeholder_wording": "letters",
    "misspelt_level": "letters",
    "wording_for_other_end": "letters",
    "no_reason": "letters",
    "looks_imputed": "data",
    "fails_fidelity": "stability",
    "failed_guard": "data",
    "approval_disparity": "fair-lending",
    "held_back_by_missing_data": "fair-lending",
    "age_untested": "fair-lending",
    "age_cited": "letters",
    "score_does_not_rank": "outcomes",
    "training_data": "outcomes",
    "weights_not_given": "identity",
    "reason_not_borne_out": "outcomes",
    "unseen_missing": "data",
    "miscalibrated": "outcomes",
    "auc_fell": "outcomes",
    "drift": "data",
    "out_of_range": "data",
    "missing_cited": "letters",
    "density_cited": "letters",
    "missing_helps": "features",
    "unstable_groups": "stability",
    "unstable_reasons": "stability",
    "monotone_special_codes": "shapes",
    "one_sided_cutoff": "identity",
    "assumed_cutoff": "identity",
    "unreadable_rows": "data",
    "noise_terms": "features",
    "baseline_matters": "stability",
}


@dataclass(frozen=True)
class Finding:
    """Something that needs attention.

    Attributes
    ----------
    id : str
        The kind of finding, by a name that does not change between releases.
    headline, action : str
        What was found, and what to do about it.
    level : {"resolve", "review"}
        One to resolve must be settled before letters are mailed.
    """

    id: str
    headline: str
    action: str
    level: Literal["resolve", "review"] = "review"

    @property
    def section(self) -> str:
        """The id of the page's section that has the evidence."""
        return _SECTIONS[self.id]


def findings_in(model: PreparedModel, evidence: ReportEvidence) -> list[Finding]:
    found = [
        *_of_letters(model, evidence),
        *_of_notices(evidence),
        *_of_bases(model, evidence),
        *_of_groups(evidence.groups, evidence.lacks_weights),
        *_of_groups(evidence.ages, evidence.lacks_weights),
        *_of_outcomes(model, evidence),
        *_of_inputs(model, evidence),
        *_of_rows(evidence),
        *_of_model(model, evidence),
        *_of_stability(evidence),
    ]
    harm = list(_SECTIONS)
    return sorted(found, key=lambda finding: (finding.level != "resolve", harm.index(finding.id)))


def _of_the_sample(evidence: ReportEvidence) -> str:
    """Return the words that say a count is of the sample alone, or "" if it is of the file."""
    explained = evidence.totals.explained.rows + evidence.totals.explained.failed
    return f" in a sample of {evidence.sampled:,} rows" if explained < evidence.readable else ""


def _of_letters(model: PreparedModel, evidence: ReportEvidence) -> Iterator[Finding]:
    totals = evidence.totals
    if model.catalog.placeholder:
        yield Finding(
            "placeholder_wording",
            "The reasons have placeholder wording.",
            "It was made from column names. Write a catalog, and apply it with triad reword.",
            "resolve",
        )
    else:
        yield from _of_wording(model.catalog, evidence)
    if model.has_older_rules:
        yield Finding(
            "older_rules",
            "The bundle has older rules, under which a letter can be untrue of its applicant.",
            "Give it today's rules with triad upgrade, which needs no refit, and report again.",
            "resolve",
        )
    if (share := totals.missing_any.share_of(totals.declines)) >= NOTABLE_MISSING_SHARE:
        yield Finding(
            "missing_cited",
            f"{share:.0%} of declines cite a missing value.",
            "Check that each such wording names the factor, and does not call the application "
            "incomplete. Ask whether the data can be had.",
        )
    if (share := totals.density_any.share_of(totals.declines)) >= NOTABLE_DENSITY_SHARE:
        yield Finding(
            "density_cited",
            f"{share:.0%} of declines cite a value whose effect is not well supported.",
            "The value is rare, or refits disagree about its effect. That is a finding about the "
            "model: try a simpler one, or more training rows.",
        )


def _of_notices(evidence: ReportEvidence) -> Iterator[Finding]:
    notices = evidence.notices

    def held_for(caution: Caution) -> str:
        """Say how many notices the caution holds, and why. Return "" if it holds none."""
        if not (count := notices.held_by(caution)):
            return ""
        held = (
            f"{counted(count, 'notice')}{_of_the_sample(evidence)} {'is' if count == 1 else 'are'}"
        )
        return f"{held} held, because {CAUTION_MEANINGS[caution]}."

    if headline := held_for(Caution.MISSPELT_LEVEL):
        yield Finding(
            "misspelt_level",
            headline,
            f"Mend the feed of {name_some(notices.misspelt)}. The model scores such a level as one "
            "that it never saw, so even an approval may be wrong.",
            "resolve",
        )
    if headline := held_for(Caution.NO_WORDING):
        features = list(dict.fromkeys(each.feature for each in notices.lacking_wording))
        yield Finding(
            "wording_for_other_end",
            headline,
            f"Add the catalog's lacking lines for {name_some(features)}, which the report lists, "
            "and apply them with triad reword.",
            "resolve",
        )
    if headline := held_for(Caution.NO_REASON):
        or_cutoff = ", or give the bundle your cutoff" * (evidence.rule.source != "bundle")
        yield Finding(
            "no_reason",
            headline,
            f"That is out of {evidence.totals.declines.rows:,} declines. Have a person write each "
            f"letter{or_cutoff}.",
            "resolve",
        )


def _of_wording(catalog: Catalog, evidence: ReportEvidence) -> Iterator[Finding]:
    """Find wording that may be false of the numbers for which it is sent."""
    at_both_ends, without_end, neutral = set[str](), set[str](), set[str]()
    for cited in evidence.letters:
        for name in dict.fromkeys(use.feature for use in cited.uses if use.places):
            uses = [use for use in cited.uses if use.feature == name and use.places]
            is_at_both_ends = _cited_at_end(uses, "high") and _cited_at_end(uses, "low")
            if not all(_is_declared_for(catalog, cited.code, use) for use in uses):
                (at_both_ends if is_at_both_ends else without_end).add(name)
            elif is_at_both_ends and cited.code == catalog.features[name].code:
                neutral.add(name)
    how_to_mend = (
        "Give each a high_code or a low_code, for the end that its words describe, or either_way "
        "if they are true of any value."
    )
    if at_both_ends:
        yield Finding(
            "wording_at_both_ends",
            "One wording is sent for both high and low values of "
            f"{name_some(sorted(at_both_ends))}.",
            how_to_mend,
            "resolve",
        )
    if without_end:
        yield Finding(
            "wording_without_end",
            f"A wording may be the opposite of the truth for {name_some(sorted(without_end))}: the "
            "catalog does not say that it fits the values cited.",
            how_to_mend,
            "resolve",
        )
    if neutral:
        yield Finding(
            "wording_at_both_ends",
            "Wording that the catalog calls neutral is sent for both high and low values of "
            f"{counted(len(neutral), 'feature')}.",
            f"Read that it is true of both, for {name_some(sorted(neutral))}.",
        )


def _is_declared_for(catalog: Catalog, code: str, use: Use) -> bool:
    """Tell whether the catalog says that a code fits these numbers. Older rules did not ask."""
    entry = catalog.features[use.feature]
    by_end = {"high": entry.high_code, "low": entry.low_code}
    if code == entry.density_code or code == by_end.get(use.direction or ""):
        return True
    is_fallback = any(by_end.values()) and code not in by_end.values()
    return catalog.either_way or entry.either_way or is_fallback


def _cited_at_end(uses: list[Use], end: str) -> bool:
    return any(use.direction == end or f"{end}est_quarter" in use.places for use in uses)


def _of_bases(model: PreparedModel, evidence: ReportEvidence) -> Iterator[Finding]:
    scored = [
        model.schema.names[at]
        for at in sorted(model.schema.with_inputs(model.scorer.scored_features))
    ]
    for name in scored:
        if basis := prohibited_basis(name):
            yield Finding(
                "prohibited_basis",
                f"The model scores {name_some([name])}, whose name says {basis}.",
                "That is a prohibited basis under Regulation B. Train the model without it.",
                "resolve",
            )
    rule, tested = evidence.age_rule, evidence.ages.column if evidence.ages else None
    if rule and (rule.shortfall or rule.scored_worse):
        yield Finding(
            "elderly_scored_worse",
            f"The model scores an applicant of {rule.worst_age} worse than one of "
            f"{rule.favoured_age}, for age alone."
            if rule.shortfall and rule.worst_age
            else f"The model scores some applicants of {ELDERLY} and over worse than it would at "
            f"{rule.favoured_age}.",
            f"Regulation B allows no negative factor for an age of {ELDERLY} or over. Train the "
            "model without age, or so that those ages score at least as well as any other.",
            "resolve",
        )
    ages = [name for name in scored if names_age(name) or names_birth_date(name) or name == tested]
    if untested := [name for name in ages if name != tested]:
        yield Finding(
            "age_untested",
            f"The model scores {name_some(untested)}, and the rule on age was not tested.",
            f"Name it with --age. Regulation B protects applicants of {ELDERLY} and over.",
        )
    uses = [use for cited in evidence.letters for use in cited.uses if use.feature in ages]
    if uses:
        share = sum(use.share or 0 for use in uses)
        yield Finding(
            "age_cited",
            f"Age is a reason on {f'{share:.0%} of the' if share >= 0.01 else 'a few'} letters.",
            "Regulation B lets only an empirically derived, demonstrably and statistically sound "
            "system score age. Confirm that this is one, and have that wording reviewed.",
        )


def _of_groups(comparison: GroupComparison | None, lacks_weights: bool) -> Iterator[Finding]:
    """Find disparities. Each finding names the group that fares worst, and counts the others."""
    if not comparison or not comparison.groups:
        return
    reference, *others = comparison.groups
    behind = [(g, g.ratio) for g in others if g.name is not None and g.ratio and g.ratio.high < 1]

    def subject(group: Group) -> str:
        the = "With each row counted once, the" if lacks_weights else "The"
        return f"{the} group {name_some([str(group.name)])} of {name_some([comparison.column])}"

    if notable := [(group, ratio) for group, ratio in behind if ratio.value < NOTABLE_RATIO]:
        group, ratio = notable[0]
        more = f", and {len(notable) - 1} more at under {NOTABLE_RATIO}" * (len(notable) > 1)
        cause = _most_against(group, lambda part: part.total)
        yield Finding(
            "approval_disparity",
            f"{subject(group)} is approved at {ratio.value:.2f} times the rate of "
            f"{name_some([str(reference.name)])}{more}.",
            (f"{cause} counts most against it. " if cause else "")
            + "Record the business need, and look for a model with less disparity. Ask counsel "
            "which laws test a lender's effects where you lend.",
            "resolve" if ratio.value < FOUR_FIFTHS else "review",
        )
    gaps = ((group, group.gap) for group, _ in behind if group.gap and group.gap.total > 0)
    shares = [(group, gap.missingness / gap.total) for group, gap in gaps]
    if held_back := [(group, share) for group, share in shares if share >= NOTABLE_MISSING_SHARE]:
        group, share = held_back[0]
        more = f", and so {'is' if len(held_back) == 2 else 'are'} {len(held_back) - 1} more"
        yield Finding(
            "held_back_by_missing_data",
            f"{subject(group)} is held back by missing data, which makes {min(share, 1):.0%} of "
            f"its gap in score{more * (len(held_back) > 1)}.",
            f"Blanks in {_most_against(group, lambda part: part.missingness)} count most. Find out "
            "why they fall unevenly, and whether that data can be had in another way.",
        )


def _most_against(group: Group, size: Callable[[GapPart], float]) -> str | None:
    parts = group.gap_by_feature
    return name_some([max(parts, key=lambda name: size(parts[name]))]) if parts else None


def _of_outcomes(model: PreparedModel, evidence: ReportEvidence) -> Iterator[Finding]:
    if (outcomes := evidence.outcomes) is None:
        return
    auc, overall = outcomes.auc, outcomes.overall
    if auc.low <= 0.5:
        backwards = auc.high < 0.5
        yield Finding(
            "score_does_not_rank",
            f"The score ranks outcomes {'backwards' if backwards else 'no better than chance'}: "
            f"its AUC is {auc.value:.2f}.",
            "Check --target and --adverse, and which end of the score the bundle calls adverse.",
            "resolve" if backwards else "review",
        )
        return  # Everything else about outcomes would only repeat this.
    # The holdout's AUC is weighted as the fit was, so an unweighted AUC cannot be compared with it.
    holdout = None if evidence.lacks_weights else model.provenance.holdout
    if holdout and holdout.metric == "AUC" and auc.high < holdout.value - NOTABLE_AUC_FALL:
        yield Finding(
            "auc_fell",
            f"The AUC is {auc.value:.2f}, down from {holdout.value:.2f} when the model was fitted.",
            "Find out what has changed, and consider a refit.",
        )
    off = [band for band in (overall, *outcomes.bands) if band.miscalibrated]
    if off:
        worst = max(off, key=lambda band: abs((band.predicted or 0) - band.bad_rate.value))
        band = overall if overall.miscalibrated else worst
        yield Finding(
            "miscalibrated",
            f"{'The' if band is overall else 'In one band of the score, the'} model predicts "
            f"{band.predicted:.1%} bad where {band.bad_rate.value:.1%} went bad.",
            "Calibrate it before its probabilities or points set a cutoff or a price. Class "
            "weights and resampling cause this, as does overfitting. If these rows were sampled "
            "unevenly, give --weight.",
        )
    if codes := [each.code for each in outcomes.codes if each.verdict == "no worse"]:
        yield Finding(
            "reason_not_borne_out",
            f"Applicants cited for {counted(len(codes), 'reason')} did no worse than like "
            "applicants.",
            f"Check whether the model should use what is behind {name_some(codes)}.",
        )


def _of_inputs(model: PreparedModel, evidence: ReportEvidence) -> Iterator[Finding]:
    totals = evidence.totals
    if imputed := evidence.look_imputed:
        yield Finding(
            "looks_imputed",
            f"{name_some(imputed)} {'looks' if len(imputed) == 1 else 'look'} imputed.",
            "If so, applicants are told that a value which they never gave is bad. Build the "
            f"bundle on the data from before imputation, with {how_to_declare(imputed[0])}.",
        )
    if rows := totals.rows_unseen_missing:
        yield Finding(
            "unseen_missing",
            f"A value that training always had is missing for {counted(rows, 'applicant')}"
            f"{_of_the_sample(evidence)}.",
            "No data supports the model's score for that. Mend the feed, or send answers flagged "
            "unseen_missing to a person.",
        )
    if shift := evidence.drift:
        moved = ["the score"] * (shift.score_psi > PSI_THRESHOLD)
        moved += [name_some(shift.drifted_features)] * bool(shift.drifted_features)
        if moved:
            yield Finding(
                "drift",
                f"These applicants differ from the bundle's {model.population.name} in "
                f"{', and in '.join(moved)}.",
                f"The PSI is over {PSI_THRESHOLD}. Check the feed and its units; if the change is "
                "real, validate the model again.",
            )
    if (share := totals.out_of_range.share_of(totals.explained)) >= NOTABLE_OUT_OF_RANGE_SHARE:
        yield Finding(
            "out_of_range",
            f"{share:.0%} of rows have a value that lies outside the training data.",
            "Check for a column in other units, or with new levels.",
        )


def _of_rows(evidence: ReportEvidence) -> Iterator[Finding]:
    if failed := evidence.totals.explained.failed:
        yield Finding(
            "failed_guard",
            f"{counted(failed, 'row')} failed the guard.",
            "Their channels do not sum to the model's score, so the server would refuse them. "
            "Look for extreme values.",
            "resolve",
        )
    if unreadable := evidence.unreadable.total():
        yield Finding(
            "unreadable_rows",
            f"{counted(unreadable, 'row')} could not be read.",
            "They are left out of every figure. triad explain gives each one's error.",
        )
    if evidence.lacks_weights:
        yield Finding(
            "weights_not_given",
            "The model was fitted with weights, and these rows have none.",
            "Every figure counts each row once, and calibration and any fall in the AUC are not "
            "judged. Give --weight: a column of 1s, if the rows are a plain sample of applicants.",
        )
    if evidence.rule.source == "assumed":
        yield Finding(
            "assumed_cutoff",
            f"There is no cutoff, so the worst-scoring {ASSUMED_SHARE:.0%} count as declined.",
            "That is this report's assumption, not the lender's policy. Give yours with --cutoff.",
        )
    if evidence.declined in (0, evidence.readable):
        yield Finding(
            "one_sided_cutoff",
            f"The cutoff declines {'every' if evidence.declined else 'no'} row.",
            "Check that it is a raw score, and not a probability or points.",
        )
    if evidence.outcomes and evidence.training_rows != "no sign":
        yield Finding(
            "training_data",
            f"This file {'is' if evidence.training_rows == 'same' else 'seems to include'} the "
            "training data, so the outcomes flatter the model.",
            "Measure them on rows that the fit never saw.",
        )


def _of_model(model: PreparedModel, evidence: ReportEvidence) -> Iterator[Finding]:
    if coded := model.provenance.coded_monotone:
        yield Finding(
            "monotone_special_codes",
            "A monotone constraint orders special codes as if they were amounts.",
            f"Check {name_some(list(coded))}: the constraint may set the codes' score.",
        )
    if noise := evidence.noise_terms:
        yield Finding(
            "noise_terms",
            f"The model has {counted(len(noise), 'term')} with no well-supported effect.",
            "Such a term is noise, or is covered by other features. Try a model without "
            f"{name_some(noise)}.",
        )
    if helped := [advantage.feature for advantage in evidence.missing_advantages]:
        yield Finding(
            "missing_helps",
            f"Being missing helps the applicant on {counted(len(helped), 'feature')}.",
            f"Check that nobody can choose to leave out {name_some(helped)}.",
        )


def _of_stability(evidence: ReportEvidence) -> Iterator[Finding]:
    stability, fidelity = evidence.stability, evidence.fidelity
    if stability and stability.same_groups < LEAST_AGREEMENT:
        yield Finding(
            "unstable_groups",
            f"Other replicas would change a reason's group on {1 - stability.same_groups:.0%} of "
            "letters.",
            "Build the bundle with more replicas (--bags).",
        )
    if stability and stability.mean.same_first < LEAST_AGREEMENT:
        yield Finding(
            "unstable_reasons",
            f"The first reason changes in {1 - stability.mean.same_first:.0%} of refits.",
            f"It stays on the list in {stability.mean.first_still_cited:.0%}. Give closely related "
            "features one code.",
        )
    if evidence.overlap and (same := evidence.overlap.same_first) < LEAST_AGREEMENT:
        yield Finding(
            "baseline_matters",
            f"The other baseline changes the first reason for {1 - same:.0%} of declines.",
            "Record why this baseline was chosen.",
        )
    # Judge by the first reason alone. If all the reasons together cite every feature, the cited and
    # the random features are the same, and comparing them says nothing.
    if fidelity and (first := fidelity.resets[0]).cited.gain < max(first.random.gain, 0):
        yield Finding(
            "fails_fidelity",
            "The first reason fails the fidelity test.",
            "Resetting it helps applicants less than resetting random features, or harms them. "
            "Check which end of the score the bundle calls adverse.",
            "resolve",
        )
