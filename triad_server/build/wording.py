"""Whether a catalog has true wording for a model's letters, and placeholders that are true."""

import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from triad_server import notices
from triad_server.build.applicants import ScoredRows
from triad_server.build.dummy_factors import (
    dummy_groups,
    factors_of,
    groups_in,
    why_a_level_is_cited,
    why_not_one_factor,
)
from triad_server.build.profile import BLOCK_ROWS, rows_with_letters
from triad_server.data.source import counted
from triad_server.engine.deciding import decide
from triad_server.engine.prepared import PreparedModel
from triad_server.engine.reference import NO_PROFILE, Reference
from triad_server.errors import CatalogError, name_some
from triad_server.model.arrays import Floats, Ints, starts_of
from triad_server.model.encoding import level_text
from triad_server.model.schema import Schema
from triad_server.reasons.catalog import Catalog, SpecialValue
from triad_server.reasons.notice import Caution
from triad_server.reasons.rule_set import Rule
from triad_server.reasons.standing import Direction
from triad_server.reasons.values import CODE_KEYS

# A catalog is refused if it has no true wording for more than this share of the letters.
_MOST_HELD_SHARE = 0.01
# A sample of this size measures a share of 1% to within 0.14 of a point, 19 times in 20.
_MOST_LETTERS_DECIDED = 20_000
_MOST_FEATURES_NAMED = 10
_WAYS = {
    Direction.HIGH: "as too high",
    Direction.LOW: "as too low",
    Direction.NONE: "with no clear direction",
}


class WordingError(CatalogError):
    """A refused catalog. `draft` has placeholders for the lacking codes, so no fit is lost."""

    def __init__(self, message: str, model: PreparedModel) -> None:
        super().__init__(message)
        self.draft = replace(model, catalog=replace(starter_catalog(model), placeholder=True))


def placeholder_catalog(
    schema: Schema, reference: Reference, sign: float, rows: Floats, codes: Mapping[str, float]
) -> Catalog:
    """Make placeholders, with two more codes for a feature that can be too high and too low.

    Which features those are depends on the training rows alone, so another cutoff renames no code.
    """
    derived = [schema.names[at] for at in schema.expressions]
    catalog = Catalog.from_names(schema.names, derived, factors_of(_numbers(schema, rows)))
    catalog = with_codes_for_missing(catalog, codes)
    facts = reference.facts(schema, catalog)
    values = reference.values(facts, catalog, sign)
    ends = np.cumsum([len(each.intervals.keys) for each in facts])
    ways = np.split(values["direction"], ends[:-1])
    pairs = zip(schema.names, ways, strict=True)
    return catalog.with_direction_codes(
        name for name, own in pairs if Direction.HIGH in own and Direction.LOW in own
    )


def with_codes_for_missing(catalog: Catalog, codes: Mapping[str, float]) -> Catalog:
    """Give each field's code for missing, such as -999, the reason code of that field's blank."""
    features = dict(catalog.features)
    for name in codes.keys() & features.keys():
        special = SpecialValue(codes[name], features[name].missing_code, missing=True)
        features[name] = replace(features[name], special=(special,))
    return replace(catalog, features=features)


def require_codes_for_missing(catalog: Catalog, codes: Mapping[str, float]) -> None:
    """Refuse a catalog that would cite a code for missing as if it were an ordinary number."""
    for name, code in codes.items():
        if name in catalog.features and all(s.value != code for s in catalog.specials_of(name)):
            value, reason = level_text(code), json.dumps(catalog.features[name].missing_code)
            raise CatalogError(
                f"the preprocessing takes {value} in {name_some([name])} for a blank, so add this "
                "to that feature's entry in the catalog: "
                f"special = [{{ value = {value}, code = {reason}, missing = true }}]"
            )


def starter_catalog(model: PreparedModel) -> Catalog:
    """Return a bundle's catalog, with both directions for each number that has a code alone."""
    return model.catalog.with_direction_codes(_with_a_code_alone(model))


def require_true_wording(
    model: PreparedModel,
    training: ScoredRows | None,
    applicants: ScoredRows | None,
    before: PreparedModel | None = None,
) -> None:
    """Refuse a catalog that does not say what its wording claims, or that holds many letters.

    The held letters are counted on the applicants, or else on the training rows. Without either
    they are estimated, unless the catalog words every value that it did in the model `before`.
    """
    _require_usable_codes(model)
    if others := [name for name in model.catalog.features if name not in model.schema.positions]:
        notices.note(f"the model has no feature for the catalog's {name_some(others)}")
    _note_idle_levers(model, before)
    _require_dummies_as_one_factor(model, training, before)
    if model.catalog.placeholder:  # Every letter is held until the wording is approved.
        return
    if names := _with_a_code_alone(model):
        advice = "; ".join(_advice_on_a_code(model, name) for name in names[:_MOST_FEATURES_NAMED])
        rest = names[_MOST_FEATURES_NAMED:]
        raise WordingError(
            "a number's `code` alone does not say which end its wording is about, so it could be "
            f"sent for the other. {advice}{f'; likewise {name_some(rest)}' if rest else ''}. If a "
            "wording is true of a high value and of a low one, keep `code` and add "
            "either_way = true",
            model,
        )
    if model.policy and (population := applicants or training):
        _count_held_letters(model, population, "applicants" if applicants else "training rows")
    elif model.policy and (before is None or _lacks_more_wording(model, before)):
        _estimate_held_letters(model)


def _numbers(schema: Schema, rows: Floats) -> dict[str, Floats]:
    features = enumerate(schema.features)
    return {each.name: rows[:, at] for at, each in features if not each.categorical}


def _require_dummies_as_one_factor(
    model: PreparedModel, training: ScoredRows | None, before: PreparedModel | None
) -> None:
    """Find the dummies in the training rows, or else as the factors of the catalog `before`."""
    if training:
        numbers = _numbers(model.schema, training.rows)
        groups, factors, doubt = dummy_groups(numbers), factors_of(numbers), ""
    else:
        pairs = zip(model.schema.features, model.reference.support, strict=True)
        flags = [f.name for f, own in pairs if not f.categorical and (own.low, own.high) == (0, 1)]
        groups = groups_in(before.catalog, flags) if before else {}
        factors = {name: column for column, group in groups.items() for name in group}
        doubt = ". If they are no dummies, give the training data too (--data)"
    if problem := why_not_one_factor(model.catalog, groups):
        raise WordingError(problem + doubt, model)
    if problem := why_a_level_is_cited(model.catalog, factors):
        raise WordingError(problem, model)


def _note_idle_levers(model: PreparedModel, before: PreparedModel | None) -> None:
    """Name the levers that are for another model, and those that a new catalog has dropped."""
    fields = [lever.field for lever in model.catalog.levers]
    if idle := [field for field in fields if field not in model.schema.positions]:
        notices.note(f"the model has no field for the levers {name_some(idle)}, which are not used")
    earlier = before.catalog.levers if before else ()
    if dropped := [lever.field for lever in earlier if lever.field not in fields]:
        notices.note(f"the new catalog no longer lists the levers {name_some(dropped)}")


def _scored_numbers(model: PreparedModel) -> list[str]:
    features = (model.schema.features[at] for at in sorted(model.scorer.scored_features))
    return [feature.name for feature in features if not feature.categorical]


def _with_a_code_alone(model: PreparedModel) -> list[str]:
    catalog = model.catalog
    entries = ((name, catalog.features[name]) for name in _scored_numbers(model))
    return [
        name
        for name, entry in entries
        if not (catalog.either_way or entry.either_way or entry.high_code or entry.low_code)
    ]


def _require_usable_codes(model: PreparedModel) -> None:
    catalog, reference = model.catalog, model.reference
    for name in _scored_numbers(model):
        entry = catalog.features[name]
        ends = {entry.high_code, entry.low_code} - {None}
        if ends and reference.profile is None:
            raise CatalogError(f"high_code and low_code need {NO_PROFILE}")
        if entry.missing_code in ends:
            raise CatalogError(
                f"catalog entry features.{name}: a missing value is neither too high nor too low, "
                "so its missing_code needs a wording of its own"
            )
        if entry.code in ends and Rule.WORDING_FOR_ITS_OWN_END not in reference.rule_set:
            raise CatalogError(
                f"catalog entry features.{name}: this bundle's older rules would send "
                f"'{entry.code}' for both ends. Delete `code`, or run `triad upgrade`"
            )


def _advice_on_a_code(model: PreparedModel, name: str) -> str:
    """Say which end of a feature the model cites, and give the line to write for that end."""
    code, counts = model.catalog.features[name].code, model.reference.citations
    counts = counts[model.schema.positions[name]]
    cited = ", ".join(
        f"{text} on {counted(counts[way], 'letter')}" for way, text in _WAYS.items() if counts[way]
    )
    ends = [way for way in (Direction.HIGH, Direction.LOW) if counts[way]]
    wording = model.catalog.codes[str(code)][:80]
    lines = ", or ".join(
        f'{CODE_KEYS[way]} = "{code}" if "{wording}" means too {way.name.lower()}'
        for way in ends or (Direction.HIGH, Direction.LOW)
    )
    advice = f"'{name}' is cited {cited}" if cited else f"'{name}' has no counted letters"
    otherwise = f", and otherwise word a new {CODE_KEYS[ends[0]]}" if len(ends) == 1 else ""
    return f"{advice}: in place of `code`, write {lines}{otherwise}"


def _count_held_letters(model: PreparedModel, population: ScoredRows, whose: str) -> None:
    """Write the population's letters as the server would, and count those that it holds."""
    mailed = rows_with_letters(population.raw_scores, model.reason_policy, _MOST_LETTERS_DECIDED)
    unworded, without_reason = np.zeros_like(model.reference.citations), 0
    for start in range(0, len(mailed), BLOCK_ROWS):
        decisions = decide(model, population.rows[mailed[start : start + BLOCK_ROWS]])
        _, feature, direction = decisions.lacking_wording()
        np.add.at(unworded, (feature, direction), 1)
        without_reason += int(np.count_nonzero(decisions.cautions & Caution.NO_REASON.value))
    text = f"{unworded.sum():,} of {len(mailed):,} letters to the {whose} would be held"
    _tell_of_held_letters(model, text, unworded, len(mailed))
    if without_reason:
        notices.note(f"{without_reason:,} more would be held for lack of a true reason")


def _estimate_held_letters(model: PreparedModel) -> None:
    """Estimate the held letters from the bundle's counts of how each feature is cited.

    Those counts give each feature a reason of its own, so with shared codes the estimate is high.
    """
    reference, table = model.reference, model.rulebook.values.table
    lacks_wording = np.zeros(reference.citations.shape, np.bool_)
    at = np.flatnonzero(table["unworded"])
    feature = np.searchsorted(starts_of(model.states.sizes), at, "right") - 1
    lacks_wording[feature, table["direction"][at]] = True
    unworded, population = reference.citations * lacks_wording, model.population
    n_letters = reference.counted_letters or population.declined_rows or population.n_rows
    text = (
        f"by an estimate (--data gives a count), up to {min(unworded.sum(), n_letters):,} of "
        f"{n_letters:,} letters to the {population.name} would be held"
    )
    _tell_of_held_letters(model, text, unworded, n_letters)


def _lacks_more_wording(model: PreparedModel, before: PreparedModel) -> bool:
    now, then = (each.rulebook.values.table["unworded"] for each in (model, before))
    return before.catalog.placeholder or bool((now & ~then).any())


def _tell_of_held_letters(model: PreparedModel, text: str, unworded: Ints, n_letters: int) -> None:
    """Note the held letters, or refuse if they are many. `unworded` is feature by Direction."""
    text += " for lack of a true wording"
    lacking = [(feature, Direction(way)) for feature, way in np.argwhere(unworded).tolist()]
    lacking.sort(key=lambda at: -unworded[at])
    needs = [
        f"'{model.schema.names[feature]}' needs a {CODE_KEYS[way]} (cited {_WAYS[way]} on "
        f"{counted(unworded[feature, way], 'letter')})"
        for feature, way in lacking[:_MOST_FEATURES_NAMED]
    ]
    if unworded.sum() > _MOST_HELD_SHARE * n_letters:
        raise WordingError(
            f"{text}, which is over {_MOST_HELD_SHARE:.0%}: {'; '.join(needs)}. A `code` names the "
            "factor, and must be true of any value",
            model,
        )
    notices.note(f"{text}: {'; '.join(needs)}" if needs else text)
