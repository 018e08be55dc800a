"""How the letters differ, among the applicants whom both bundles decline."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise, zip_longest
from typing import NamedTuple

from triad_server.engine.prepared import PreparedModel
from triad_server.model.arrays import Bools, Floats
from triad_server.reasons.letters import Reasons
from triad_server.report.comparison.pairs import Both, Figures, shared_names
from triad_server.report.rates import shown


class _Letter(NamedTuple):
    """One letter. Each list has an entry for each reason, in rank order."""

    codes: list[str]
    subtypes: list[int]
    largest_features: list[str]


class LetterTally:
    """Counts of changed letters. In its figures, a count of None is too small to show."""

    def __init__(self, models: Both[PreparedModel]) -> None:
        old, new = (model.catalog.codes for model in models)
        self._features = shared_names(models.old.schema, models.new.schema)
        self._codes = Both(list(old), list(new))
        self._reworded = {code for code in old.keys() & new.keys() if old[code] != new[code]}
        self._kinds = Counter[str]()
        self._compared_weight = self._changed_weight = 0.0
        self._first_moves = Counter[tuple[str | None, str | None]]()
        self._moves = Counter[tuple[str | None, str | None]]()
        self._citations = Both(Counter[str](), Counter[str]())
        self._needs_review = [0, 0]

    def add(self, reasons: Both[Reasons], declined: Both[Bools], weights: Floats) -> None:
        letters = [
            dict(_letters(*each))
            for each in zip(self._codes, self._features, reasons, declined, strict=True)
        ]
        for side, own in enumerate(letters):
            self._citations[side].update(code for letter in own.values() for code in letter.codes)
            self._needs_review[side] += sum(not letter.codes for letter in own.values())
        for row in letters[0].keys() & letters[1].keys():
            old, new = letters[0][row], letters[1][row]
            kind = self._kind_of_change(old, new)
            self._kinds[kind] += 1
            self._compared_weight += float(weights[row])
            self._changed_weight += float(weights[row]) * (kind != "none")
            self._moves.update(_replacements(old, new))
            if old.codes[:1] != new.codes[:1]:
                self._first_moves.update(zip_longest(old.codes[:1], new.codes[:1]))

    def measure(self) -> Figures:
        kinds, (old, new) = self._kinds, self._citations
        uses = [_use(code, shown(old[code]), shown(new[code])) for code in sorted(old | new)]
        return {
            "compared": kinds.total(),
            "changed": kinds.total() - kinds["none"],
            "changed_share": self._changed_weight / (self._compared_weight or 1),
            **{kind: kinds[kind] for kind in ("codes", "order", "group", "wording")},
            "first_reason_changed": self._first_moves.total(),
            "first_reason_moves": _commonest_first(self._first_moves),
            "moves": _commonest_first(self._moves),
            # These count all of a bundle's declines, whether or not the other declines them.
            "citations": sorted(uses, key=lambda use: -abs((use["new"] or 0) - (use["old"] or 0))),
            "needs_review_old": self._needs_review[0],
            "needs_review_new": self._needs_review[1],
        }

    def _kind_of_change(self, old: _Letter, new: _Letter) -> str:
        if old.codes != new.codes:
            return "order" if set(old.codes) == set(new.codes) else "codes"
        if old.subtypes != new.subtypes:
            return "group"
        return "none" if self._reworded.isdisjoint(old.codes) else "wording"


def _letters(
    codes: list[str], features: list[str], reasons: Reasons, declined: Bools
) -> Iterator[tuple[int, _Letter]]:
    """Yield each declined row, with its letter."""
    cited, subtypes = [codes[at] for at in reasons.code.tolist()], reasons.subtype.tolist()
    largest = [features[at] for at in reasons.largest_feature.tolist()]
    for row, (start, end) in enumerate(pairwise(reasons.row_starts.tolist())):
        if declined[row]:
            yield row, _Letter(cited[start:end], subtypes[start:end], largest[start:end])


def _replacements(old: _Letter, new: _Letter) -> Iterator[tuple[str | None, str | None]]:
    """Pair each code that leaves a letter with one that enters it, or with None for no reason.

    Codes about the same feature are paired first, and the rest in rank order.
    """
    left, entered = (
        {f: c for f, c in zip(one.largest_features, one.codes, strict=True) if c not in other.codes}
        for one, other in ((old, new), (new, old))
    )
    for feature in left.keys() & entered.keys():
        yield left.pop(feature), entered.pop(feature)
    yield from zip_longest(left.values(), entered.values())


def _use(code: str, old: int | None, new: int | None) -> Figures:
    change = None if old is None or new is None else new - old
    return {"code": code, "old": old, "new": new, "change": change}


def _commonest_first(counts: Counter[tuple[str | None, str | None]]) -> list[Figures]:
    moves = sorted(counts, key=lambda m: (-(shown(counts[m]) or 0), m[0] or "", m[1] or ""))
    return [{"old": old, "new": new, "letters": shown(counts[old, new])} for old, new in moves]
