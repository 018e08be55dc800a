"""A comparison in a few sentences, for the top of its page and for the terminal."""

from collections.abc import Iterator

from triad_server.data.source import counted
from triad_server.errors import name_some
from triad_server.report.comparison.pairs import Figures
from triad_server.report.declines import ASSUMED_SHARE
from triad_server.report.findings import NOTABLE_OUT_OF_RANGE_SHARE
from triad_server.report.templating import percent


def headlines(figures: Figures) -> list[str]:
    """Say what changes for applicants."""
    return [*_on_decisions(figures), *_on_letters(figures), *_on_notices(figures)]


def cautions(figures: Figures, lacks_weights: bool) -> Iterator[str]:
    """Say what must be resolved, or borne in mind, before the figures are relied on."""
    rows, notices = figures["rows"], figures["notices"]
    if rows["failed_guard"]:
        yield f"The channels do not sum to the score on {counted(rows['failed_guard'], 'row')}."
    for kind, sentence in (
        ("only_old_scores", "The old bundle scores {} that the new one cannot."),
        ("only_new_scores", "The new bundle scores {} that the old one cannot."),
        ("neither_scores", "Neither bundle can score {}."),
    ):
        if rows[kind]:
            yield sentence.format(counted(rows[kind], "row"))
    for name in "old", "new":
        many = NOTABLE_OUT_OF_RANGE_SHARE * rows["compared"]
        if odd := [feature for feature, n in figures[name]["out_of_range"].items() if n >= many]:
            yield (
                f"The {name} bundle's training never saw many of these values of {name_some(odd)}. "
                "Check units, spelling and blanks."
            )
    if notices["held_new"] > notices["held_old"]:
        yield (
            f"The new bundle holds {counted(notices['held_new'], 'notice')}, against "
            f"{notices['held_old']:,} before. triad report says why."
        )
    if lacks_weights:
        yield (
            "A model was fitted with weights, and these rows have none, so each counts once. If "
            "they were sampled unevenly, give --weight."
        )
    if figures["new"]["placeholder"]:
        yield "The new bundle's wording is a placeholder, unfit for a letter."
    if figures["old"]["cutoff_source"] == "assumed":
        yield (
            "Neither bundle has a cutoff, so the decisions are assumed: each declines its "
            f"worst-scoring {ASSUMED_SHARE:.0%}."
        )
        return
    for name in "old", "new":
        if figures[name]["cutoff_source"] == "matched":
            yield (
                f"The {name} bundle has no cutoff. It is assumed to decline as many as the other, "
                "or fewer where its scores tie."
            )


def _share(figures: Figures, share: float) -> str:
    return percent(share) + " by weight" * (figures["weight"] is not None)


def _on_decisions(figures: Figures) -> Iterator[str]:
    decisions, applicants = figures["decisions"], counted(figures["rows"]["compared"], "applicant")
    if not decisions["changed"]:
        yield f"No decision changes, among {applicants}."
        return
    out, into = decisions["newly_declined"], decisions["newly_approved"]
    yield (
        f"The decision changes for {decisions['changed']:,} of {applicants} "
        f"({_share(figures, decisions['changed_share'])}): {out['rows']:,} newly declined, and "
        f"{into['rows']:,} newly approved."
    )
    if (of_declined := out["bad_rate"]) and (of_approved := into["bad_rate"]):
        apart = of_approved.low > of_declined.high or of_approved.high < of_declined.low
        verdict = "worse" if of_approved.value > of_declined.value else "better"
        yield (
            f"The newly approved have a bad rate of {percent(of_approved.value)}, and the newly "
            f"declined {percent(of_declined.value)}: "
            + (f"the former are {verdict} risks." if apart else "the intervals overlap.")
        )


def _on_notices(figures: Figures) -> Iterator[str]:
    notices = figures["notices"]
    if notices["newly_held"] or notices["no_longer_held"]:
        yield (
            f"The notice is newly held for {counted(notices['newly_held'], 'applicant')}, and no "
            f"longer held for {notices['no_longer_held']:,}."
        )


def _on_letters(figures: Figures) -> Iterator[str]:
    letters = figures["letters"]
    both = f"{counted(letters['compared'], 'applicant')} whom both decline"
    if not letters["changed"]:
        yield f"No letter changes, among {both}."
        return
    yield (
        f"The letter changes for {letters['changed']:,} of {both} "
        f"({_share(figures, letters['changed_share'])}), "
        f"and its first reason for {letters['first_reason_changed']:,}."
    )
    if (move := next(iter(letters["first_reason_moves"]), None)) and move["letters"]:
        yield (
            f"The first reason most often goes from {move['old'] or 'none'} to "
            f"{move['new'] or 'none'}: in {counted(move['letters'], 'letter')}."
        )
