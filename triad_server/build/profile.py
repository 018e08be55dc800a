"""Measure the training rows and any applicants: their profile, and what their letters cite."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from triad_server.build.applicants import ScoredRows
from triad_server.engine.rare_levels import FEWEST_LEVEL_ROWS
from triad_server.engine.reference import Reference
from triad_server.errors import DataError, name_some
from triad_server.method.attribution import Attribution
from triad_server.method.channels import Decomposition
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.cuts import SLOT_QUANTILES, cuts_above, cuts_at, cuts_below, line_cuts
from triad_server.model.profile import FeatureProfile, Profile, ScoreBands, profile_slots
from triad_server.model.schema import Schema
from triad_server.model.scoring_model import ScoringModel
from triad_server.model.states import DerivedBlanks, Specials, StateReader, Support
from triad_server.model.terms import Axis
from triad_server.reasons.baselines import Baseline
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.rule_set import RuleSet
from triad_server.reasons.rulebook import Rulebook, ValueLookup, gap_shares
from triad_server.reasons.rules import NEGLIGIBLE
from triad_server.reasons.standing import Direction

# The training rows are split by score into about this many bands, of at least this many rows.
_BANDS, _LEAST_BAND_ROWS = 100, 25
# The mean score of fewer rows than this would nearly reveal one applicant's score.
_FEWEST_FOR_A_MEAN = 5
# A feature with at most this many distinct values gets an exact count for each value.
_FEW_VALUES = 64
# The share of the applicants that must have a value for it to count as a clean record.
_CLEAN_SHARE = 0.25
BLOCK_ROWS = 8192
# Past this many letters a sample is counted, which is enough to show how a feature is cited.
_MOST_LETTERS_COUNTED = 100_000


def measure_reference(
    scorer: ScoringModel,
    attribution: Attribution,
    catalog: Catalog,
    policy: ReasonPolicy | None,
    rule_set: RuleSet,
    training: ScoredRows,
    applicants: ScoredRows | None,
) -> Reference:
    """Measure the training rows under the served model.

    The replicas are not used, so their seed cannot change a reason's code or rank.
    """
    schema, (rows, weights, raw_scores) = scorer.schema, training
    specials = [catalog.encoded_specials(encoder) for encoder in catalog.encoders(schema)]
    reported = DerivedBlanks(schema, specials).applied_to(rows)
    missing, membership = _missing(reported, specials), attribution.membership
    f, by_feature = _contributions(attribution, rows, missing)

    support, features, has_slope = [], [], not scorer.predictor.is_stepwise()
    for at, feature in enumerate(schema.features):
        values, own_f = np.ascontiguousarray(reported[:, at]), by_feature[:, at]
        ordered, observed = np.sort(values), ~missing[:, at]
        seen = Support.of(feature, ordered, specials[at])
        if policy and attribution.mode == "approximate":
            clean = _clean_value(values, observed, policy.sign * own_f, seen)
            seen = replace(seen, clean_value=clean)
        support.append(seen)
        is_number = ~np.isnan(ordered) & ~np.isin(ordered, list(specials[at]))
        numbers = ordered[is_number & (not feature.categorical)]
        axis = Axis(feature, line_cuts(numbers) if has_slope else cuts_at(numbers, SLOT_QUANTILES))
        features.append(
            _feature_profile(
                axis, specials[at], values, numbers, observed, own_f, raw_scores, weights
            )
        )
    term_missing = membership.over_features(np.logical_or, missing)
    profile = Profile(features, _score_bands(raw_scores, f, term_missing, weights))
    no_citations = np.zeros((len(schema), len(Direction)), dtype=np.intp)
    unit = profile.bands.score_unit(scorer.link)
    reference = Reference(rule_set, support, profile, no_citations, unit)
    if applicants:
        return measure_applicants(reference, scorer, attribution, catalog, policy, applicants)
    return _with_citations(reference, schema, attribution, catalog, policy, training, f)


def measure_applicants(
    reference: Reference,
    scorer: ScoringModel,
    attribution: Attribution,
    catalog: Catalog,
    policy: ReasonPolicy | None,
    applicants: ScoredRows,
) -> Reference:
    """Make these applicants the population of the baselines and of drift.

    They are only counted in the training rows' slots, so no level or number of theirs is stored.
    """
    assert reference.profile is not None
    schema, (rows, weights, raw_scores) = scorer.schema, applicants
    specials = [catalog.encoded_specials(encoder) for encoder in catalog.encoders(schema)]
    reported = DerivedBlanks(schema, specials).applied_to(rows)
    features, without_values = [], []
    for at, feature in enumerate(reference.profile.features):
        values, seen, axis = reported[:, at], reference.support[at], feature.axis
        slots, size = feature.slots_of(values, list(specials[at])), len(feature.rows)
        ordinary = (slots > 0) & (slots < axis.size - 1)
        if scorer.is_scored[at] and feature.rows[1 : axis.size].any() and not ordinary.any():
            without_values.append(axis.feature.name)
        if not axis.feature.categorical:
            slots[ordinary & ((values < seen.low) | (values > seen.high))] = axis.size - 1
        counts, weight = np.bincount(slots, minlength=size), np.bincount(slots, weights, size)
        features.append(replace(feature, rows=counts, weight=weight.astype(np.float64)))
    if without_values:
        raise DataError(
            f"no applicant has a value that the model knows for {name_some(without_values)}, so "
            "there is nobody to compare such a value with"
        )
    missing = _missing(reported, specials)
    f = _contributions(attribution, rows, missing)[0]
    term_missing = attribution.membership.over_features(np.logical_or, missing)
    bands = _score_bands(raw_scores, f, term_missing, weights)
    if not scorer.predictor.is_stepwise():
        bands = _with_thin_means_pooled(bands, raw_scores, term_missing, reference.profile.bands)
    reference = replace(reference, applicants=Profile(features, bands))
    return _with_citations(reference, schema, attribution, catalog, policy, applicants, f)


def rows_with_letters(raw_scores: Floats, policy: ReasonPolicy, most: int) -> Ints:
    """Choose the declines, or every row if there is no cutoff. Past `most`, choose a sample."""
    mailed = np.flatnonzero(policy.declined(raw_scores) | (policy.cutoff is None))
    return np.sort(mailed[random_sample(len(mailed), most)])


def random_sample(n_rows: int, most: int, seed: int = 0) -> Ints | slice:
    """Choose `most` of the rows at random, or all of them if there are no more."""
    if n_rows <= most:
        return slice(None)
    return np.random.default_rng(seed).choice(n_rows, most, replace=False)


def _missing(rows: Floats, specials: Sequence[Specials]) -> Bools:
    """Mark the blanks, and the special values that mean missing."""
    missing: Bools = np.isnan(rows)
    for at, own in enumerate(specials):
        missing[:, at] |= np.isin(rows[:, at], [value for value in own if own[value]])
    return missing


def _contributions(attribution: Attribution, rows: Floats, missing: Bools) -> tuple[Floats, Floats]:
    """Return every row's contributions by term, and by feature.

    Both tables are column-major, since they are read a column at a time. Where each term has one
    feature, they are the same table.
    """
    membership = attribution.membership
    f = np.empty((len(rows), len(membership.terms)), order="F")
    by_feature = f if membership.one_to_one else np.empty(rows.shape, order="F")
    for start in range(0, len(rows), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        f[block] = by_term = attribution.served_contributions(rows[block])
        if by_feature is not f:
            shares = gap_shares(missing[block], membership)
            by_feature[block] = membership.share_out(by_term, shares)
    return f, by_feature


def _clean_value(
    values: Floats, observed: Bools, adverse: Floats, support: Support
) -> float | None:
    """Find the value that stands for a clean record, such as 0 delinquencies, if there is one.

    That value is an end of the range which many applicants share, and which helps them on average.
    Interactions can still give it an adverse TreeSHAP value, but it must not be cited as a reason.
    """
    for end in (support.low, support.high):
        at_end = (values == end) & observed
        common = np.count_nonzero(at_end) >= max(1, _CLEAN_SHARE * np.count_nonzero(observed))
        if common and adverse[at_end].mean() < adverse[observed].mean() - NEGLIGIBLE:
            return end
    return None


def _feature_profile(
    axis: Axis,
    specials: Specials,
    values: Floats,
    ordered: Floats,
    observed: Bools,
    contribution: Floats,
    raw_scores: Floats,
    weights: Floats,
) -> FeatureProfile:
    """Count and average the training rows in each of a feature's bins or levels.

    `ordered` has the ordinary numbers among `values`, sorted. The "rest" is the raw score without
    this feature's contribution.
    """
    slots, size = profile_slots(axis, values, list(specials)), axis.size + len(specials)
    rows, mass = np.bincount(slots, minlength=size), np.bincount(slots, weights, size)

    def means(of: Floats) -> Floats:
        return np.bincount(slots, weights * of, size) / np.where(mass > 0, mass, 1)

    rest, mean, deviation = raw_scores - contribution, 0.0, 0.0
    if observed.any():
        counted = weights * observed
        total = counted.sum()
        mean = float((counted * rest).sum() / total)
        deviation = float(np.sqrt((counted * (rest - mean) ** 2).sum() / total))
    # Where the rest is the same for everyone, its standard error would be 0 without this floor,
    # and roundoff would pass for a significant difference.
    spread = max(deviation, NEGLIGIBLE) * np.sqrt(np.bincount(slots, weights**2, size))
    rank_cuts = _rank_cuts(ordered)
    ends = np.append(ordered.searchsorted(rank_cuts, "right"), len(ordered))
    return FeatureProfile(
        axis=axis,
        rows=rows,
        weight=mass.astype(np.float64),
        contribution=means(contribution),
        rest=np.where(rows >= _FEWEST_FOR_A_MEAN, means(rest), mean),
        rest_error=np.divide(spread, mass, out=np.full(size, np.inf), where=mass > 0),
        observed_rest=mean,
        rank_cuts=rank_cuts,
        rank_rows=np.diff(ends, prepend=0),
        whole_numbers=bool((ordered == np.rint(ordered)).all()),
        common_values=_common_values(ordered, ends),
    )


def _common_values(ordered: Floats, ends: Ints) -> Floats:
    """Find the median of each stretch of sorted values, or NaN where it is too few rows' own."""
    medians = np.append(ordered, np.nan)[(np.append(0, ends[:-1]) + ends) // 2]
    n_rows = ordered.searchsorted(medians, "right") - ordered.searchsorted(medians)
    return np.where(n_rows >= FEWEST_LEVEL_ROWS, medians, np.nan)


def _rank_cuts(ordered: Floats) -> Floats:
    """Cut sorted values at each percentile, and around those whose exact rank a reason rule needs.

    The rules need exact ranks at the quartiles and in both tails.
    """
    if not len(ordered):
        return np.empty(0)
    exact = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    if len(exact) > _FEW_VALUES:
        quartiles = np.add.outer([len(ordered) // 4, 3 * len(ordered) // 4], [-1, 0, 1]).ravel()
        tail = min(RuleSet.unusual_rows, len(ordered) // 50 + 1)
        exact = np.concatenate((ordered[:tail], ordered[-tail:], ordered[quartiles]))
    percentiles = cuts_at(ordered, np.arange(1, 100) / 100)
    return np.unique([*percentiles, *cuts_below(ordered, exact), *cuts_above(ordered, exact)])


def _score_bands(raw_scores: Floats, f: Floats, term_missing: Bools, weights: Floats) -> ScoreBands:
    """Group the rows into bands of rising score, and average each term's contribution `f` there."""
    scores, size = np.sort(raw_scores), max(_LEAST_BAND_ROWS, len(raw_scores) // _BANDS)
    ends = [0]
    while ends[-1] < len(scores):
        end = int(scores.searchsorted(scores[min(ends[-1] + size, len(scores)) - 1], "right"))
        ends.append(end if len(scores) - end >= _LEAST_BAND_ROWS else len(scores))
    band = scores[ends[1:-1]].searchsorted(raw_scores, "right")

    def sums(table: Floats | Bools, counted: Bools | None = None) -> Floats:
        """Sum a table's weighted rows in each band, a column at a time as it lies in memory."""
        columns: Iterable[Floats] = (weights * column for column in table.T)
        if counted is not None:
            columns = map(np.multiply, columns, counted.T)
        return np.column_stack([np.bincount(band, column) for column in columns])

    observed, weight = ~term_missing, np.bincount(band, weights).astype(np.float64)
    overall, observed_weight = sums(f) / weight[:, None], sums(observed)
    return ScoreBands(
        lowest=scores[ends[:-1]],
        highest=scores[np.array(ends[1:]) - 1],
        rows=np.diff(ends),
        weight=weight,
        overall=overall,
        where_observed=np.divide(
            sums(f, observed), observed_weight, out=overall.copy(), where=observed_weight > 0
        ),
        observed_weight=observed_weight,
    )


def _with_thin_means_pooled(
    bands: ScoreBands, raw_scores: Floats, term_missing: Bools, training: ScoreBands
) -> ScoreBands:
    """Replace each band's mean of very few rows, since a line's contribution gives its value away.

    A term's thin bands all take their joint mean. If even that is of too few rows, they take the
    training rows' mean.
    """
    band = bands.highest.searchsorted(raw_scores)
    n_observed = np.column_stack([np.bincount(band, ~column) for column in term_missing.T])
    thin = n_observed < _FEWEST_FOR_A_MEAN
    weight, pooled = bands.observed_weight * thin, Baseline.of_bands(training, slice(None))
    joint = np.divide(
        (bands.where_observed * weight).sum(axis=0),
        weight.sum(axis=0),
        out=pooled.where_observed,
        where=(n_observed * thin).sum(axis=0) >= _FEWEST_FOR_A_MEAN,
    )
    overall = bands.overall + (joint - bands.where_observed) * weight / bands.weight[:, None]
    return replace(
        bands, overall=overall, where_observed=np.where(thin, joint, bands.where_observed)
    )


def _with_citations(
    reference: Reference,
    schema: Schema,
    attribution: Attribution,
    catalog: Catalog,
    policy: ReasonPolicy | None,
    population: ScoredRows,
    f: Floats,
) -> Reference:
    """Count, by feature and direction, the population's letters that cite a number.

    Each feature gets a reason code of its own here, so that the counts hold for any later catalog.
    """
    if policy is None:
        return reference
    rows, _, raw_scores = population
    facts = reference.facts(schema, catalog)
    values = reference.values(facts, Catalog({}, {}), policy.sign)
    feature_of = np.arange(len(facts)).repeat([len(each.intervals.keys) for each in facts])
    values["code"] = values["density_code"] = values["factor"] = feature_of
    is_number = np.concatenate(
        [each.intervals.ordinary & (not each.feature.categorical) for each in facts]
    )
    baselines, membership = reference.baselines(policy), attribution.membership
    rulebook = Rulebook(
        policy, baselines, reference.rule_set, membership, ValueLookup(values), None
    )
    blanks = DerivedBlanks(schema, [each.specials for each in facts])
    reader = StateReader([each.intervals for each in facts], reference.support, 0, blanks)

    mailed = rows_with_letters(raw_scores, policy, _MOST_LETTERS_COUNTED)
    counts = np.zeros_like(reference.citations)
    for block in np.array_split(mailed, len(mailed) // BLOCK_ROWS + 1):
        states = reader.read(rows[block])
        # Channels and weights only classify a reason, so none are needed to count them.
        unused = np.zeros((3, *states.interval.shape))
        parts = Decomposition(unused, unused[0], states, f[block], np.ones_like(f[block]))
        reasons = rulebook.reasons(rows[block], parts, policy.declined(raw_scores[block]))
        cited = is_number[states.interval[reasons.row, reasons.code]]
        np.add.at(counts, (reasons.code[cited], reasons.direction[cited]), 1)
    return replace(reference, citations=counts, counted_letters=len(mailed))
