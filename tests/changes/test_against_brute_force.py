"""Every answer of the search, beside the library's own score of every possible applicant."""

import math
from dataclasses import dataclass, replace
from itertools import combinations

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from interpret.glassbox import ExplainableBoostingClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, StandardScaler

from triad_server import TriadExplainer, fit_bagged
from triad_server.changes import combinations as combining
from triad_server.changes.answers import ChangeStatus
from triad_server.changes.searching import WORTH_A_CHANGE, lever_curve, what_would_change
from triad_server.data.frames import encode_all
from triad_server.model.forest import Forest
from triad_server.reasons.catalog import Catalog, SpecialValue
from triad_server.reasons.levers import Lever, Move

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SPECIAL, THIN_LEVEL = 7.0, "pilot"
# Every value that an applicant may have. Training saw neither 0 nor 30 as a loan.
VALUES = {
    "loan": [*np.arange(0.0, 25), 30.0],
    "income": [*np.arange(1.0, 13), np.nan],
    "late": [*np.arange(0.0, 4)],
    "cards": [*np.arange(-2.0, 3), np.nan],
    "job": ["clerk", "nurse", THIN_LEVEL, "smith", np.nan],
}
FIELDS, NUMBERS = list(VALUES), list(VALUES)[:-1]


def frame_at(places):
    columns = {
        name: np.array(VALUES[name], dtype=object if name == "job" else float)[at]
        for name, at in zip(FIELDS, places, strict=True)
    }
    return pd.DataFrame(columns).astype({"job": pd.CategoricalDtype(VALUES["job"][:-1])})


def training():
    random, n = np.random.default_rng(0), 900
    jobs = random.choice(5, n, p=[0.4, 0.25, 0.02, 0.23, 0.1])
    X = frame_at(
        [*(random.integers(*ends, n) for ends in ((1, 25), (0, 13), (0, 4), (0, 6))), jobs]
    )
    risk = 0.08 * X["loan"] + np.sin(X["loan"] / 2) + (X["loan"] / X["income"]).fillna(4) / 5
    risk += 0.5 * X["late"] + 0.3 * X["cards"].fillna(2) ** 2 + (jobs == 1) - 3 * (jobs == 2)
    return X, (random.logistic(size=n) < risk - 3.3).astype(int)


X, BAD = training()
SEEN = {name: X[name].dropna().to_numpy() for name in FIELDS}
SHAPE = [len(values) for values in VALUES.values()]
EVERYONE = frame_at(np.indices(SHAPE).reshape(len(SHAPE), -1))


def behind_columns(model, *steps):
    numbers = make_pipeline(SimpleImputer(add_indicator=not steps), *steps)
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(make_column_transformer((numbers, NUMBERS), (levels, ["job"])), model)


def boosted(**settings):
    return lightgbm.LGBMClassifier(
        n_estimators=15, learning_rate=0.3, min_child_samples=8, verbose=-1, n_jobs=1, **settings
    )


def forest():
    """Its trees vote, so many scores fall exactly on a cutoff."""
    return behind_columns(RandomForestClassifier(10, max_samples=60, random_state=0))


def line():
    return behind_columns(LogisticRegression(), StandardScaler())


def bins():
    steps = KBinsDiscretizer(5, encode="onehot-dense", strategy="uniform")
    return behind_columns(LogisticRegression(), steps)


@dataclass
class Kind:
    """`proves` is the most changes at which every plan must be proved least."""

    model: object
    proves: int = 3
    derive: dict | None = None
    proves_none: bool = True


ONE_LEVER = {"cover": "12 / cards", "strain": "loan / 7 - 1"}
THREE_LEVERS = {"burden": "loan / income", "arrears": "loan * late"}
KINDS = {
    "trees": Kind(boosted(min_data_per_group=5, max_cat_to_onehot=2)),
    "stumps": Kind(boosted(num_leaves=2)),
    "float32": Kind(xgboost.XGBClassifier(n_estimators=8, enable_categorical=True, n_jobs=1)),
    "votes": Kind(forest()),
    "pairs": Kind(
        ExplainableBoostingClassifier(
            interactions=[(0, 1), (2, 4)],
            outer_bags=2,
            max_rounds=15,
            smoothing_rounds=0,
            interaction_smoothing_rounds=0,
            learning_rate=0.2,
            n_jobs=1,
        )
    ),
    "bins": Kind(bins()),
    "line": Kind(line(), proves=1),
    "derived": Kind(boosted(zero_as_missing=True), derive=ONE_LEVER),
    "ratio": Kind(boosted(), proves=1, derive=THREE_LEVERS, proves_none=False),
    "vote of two": Kind(
        VotingClassifier([("a", boosted()), ("b", line())], voting="soft"), proves=1
    ),
}


@pytest.fixture(scope="module", params=KINDS)
def world(request):
    """Give a kind of model, prepared, and its library's probability for every applicant."""
    kind = KINDS[request.param]

    def inputs(frame):
        derived = {name: frame.eval(text) for name, text in (kind.derive or {}).items()}
        return frame.assign(**{n: each.where(np.isfinite(each)) for n, each in derived.items()})

    model = kind.model.fit(inputs(X), BAD)
    fitted = fit_bagged(model, X, BAD, n_bags=2, derive=kind.derive, progress=False)
    catalog = Catalog.from_names(list(inputs(X)))
    income = replace(catalog.features["income"], special=(SpecialValue(SPECIAL, "income"),))
    catalog = replace(
        catalog,
        features={**catalog.features, "income": income},
        levers=tuple(Lever(name, Move.EITHER, or_supply=True) for name in FIELDS),
    )
    prepared = TriadExplainer(fitted, X, adverse="high", catalog=catalog)._model
    scores = model.predict_proba(inputs(EVERYONE))[:, 1].astype(float).reshape(SHAPE)
    if prepared.link.kind == "logit":
        scores = np.log(scores / (1 - scores))
    return kind, prepared, scores


def random_levers(random):
    levers = []
    for name in random.permutation(FIELDS)[: random.integers(3, 6)].tolist():
        moves = [Move.EITHER, Move.SUPPLY] + [Move.EITHER, Move.DOWN, Move.DOWN, Move.UP] * (
            name != "job"
        )
        least = 3.5 if name in ("loan", "income") and random.random() < 0.3 else None
        move = moves[random.integers(len(moves))]
        levers.append(Lever(name, move, least, or_supply=bool(random.random() < 0.5)))
    return levers


def shifts_of(lever, own):
    """Give each value's shift in training percentiles, or infinity if it may not be advised."""
    name, values = lever.field, VALUES[lever.field]
    seen = SEEN[name]
    moves = lever.supplies if pd.isna(own) else lever.move != Move.SUPPLY
    if name == "job":
        allowed = [moves and v != own and (seen == v).sum() >= 30 for v in values]
        return np.where(allowed, 100 * (1 - SHARES[name]), np.inf)
    values = np.array(values)
    allowed = moves & (values >= max(seen.min(), lever.bounds[0])) & (values <= seen.max())
    if name == "income":
        seen, allowed = seen[seen != SPECIAL], allowed & (values != SPECIAL) & (own != SPECIAL)
    if not pd.isna(own):
        allowed &= (values < own) & lever.lowers | (values > own) & lever.raises
    # Equal values share the middle of their ranks.
    below, up_to = (np.sort(seen).searchsorted([own, *values], side) for side in ("left", "right"))
    ranks = 50 * (below + up_to) / len(seen)
    return np.where(allowed, abs(ranks[1:] - ranks[0]), np.inf)


def grids(table, place, shifts, size):
    """Yield each set of levers, with the table and the summed shift over all of their values."""
    for names in combinations([name for name in FIELDS if name in shifts], size):
        grid = table[tuple(slice(None) if name in names else place[name] for name in FIELDS)]
        yield frozenset(names), grid, sum(np.ix_(*(shifts[name] for name in names)))


def shares_of(name):
    """Give each value's share of a field's ordinary training values."""
    seen = X[name][X[name].notna() & ((name != "income") | (X[name] != SPECIAL))]
    return np.array([(seen == value).mean() for value in VALUES[name]])


SHARES = {name: shares_of(name) for name in FIELDS}


def shifts_by_set(approved, place, shifts, size):
    """Give the least shift of each set of `size` fields that has a plan."""
    blanks, found = blanks_at(place), {}
    # What is supplied costs only the share of it that is declined.
    shifts = {n: np.where(s < np.inf, 0, np.inf) if n in blanks else s for n, s in shifts.items()}
    for names, grid, moved in grids(approved, place, shifts, size):
        if (good := grid & (moved < np.inf)).any():
            ordered = [name for name in FIELDS if name in names]
            weights = np.ix_(
                *(SHARES[n] if n in blanks else np.ones(len(SHARES[n])) for n in ordered)
            )
            supplied = tuple(axis for axis, name in enumerate(ordered) if name in blanks)
            shares = (good * math.prod(weights)).sum(supplied, keepdims=True)
            found[names] = (moved + 100 * (1 - shares))[good].min()
    return found


def blanks_at(place):
    return {name for name in FIELDS if pd.isna(VALUES[name][place[name]])}


def least_plans(approved, place, shifts):
    """List the plans that are due. Each is a shift, by the sets of fields that tie for it."""
    blanks = blanks_at(place)
    due = [{names: shift} for names, shift in shifts_by_set(approved, place, shifts, 1).items()]

    def add_the_least(candidates):
        if candidates and all(names & blanks for plan in due for names in plan):
            least = min(candidates.values())
            due.append({names: s for names, s in candidates.items() if s < least + 1e-3})

    for size in 2, 3:
        every = shifts_by_set(approved, place, shifts, size)
        below = min((min(plan.values()) for plan in due), default=np.inf) - WORTH_A_CHANGE
        add_the_least({names: shift for names, shift in every.items() if shift < below})
        add_the_least({names: shift for names, shift in every.items() if not names & blanks})
    return due


def check_plan(plan, scores, approved, place, shifts):
    """Check that a plan is approved, and that each change lists all that is and nothing else."""
    moved = place | {each.field: VALUES[each.field].index(each.value) for each in plan.changes}
    assert approved[tuple(moved.values())]
    assert plan.raw_score == pytest.approx(scores[tuple(moved.values())], abs=1e-5)
    for change in plan.changes:
        name, values = change.field, VALUES[change.field]
        line = approved[tuple((moved | {name: slice(None)}).values())] & (shifts[name] < np.inf)
        good = [value for value, is_good in zip(values, line, strict=True) if is_good]
        assert change.value in good
        assert change.is_supplied == pd.isna(values[place[name]])
        if change.is_supplied:
            assert change.approved_share == pytest.approx(SHARES[name][line].sum())
        if name == "job":
            assert list(change.levels) == good
            continue
        assert change.low <= change.value <= change.high
        assert set(np.arange(change.low, change.high + 1)) <= set(good)
        assert not {change.low - 1, change.high + 1} & set(good)
        if change.is_supplied:
            assert [v for low, high in change.intervals for v in np.arange(low, high + 1)] == good


def declines(world, seed, count):
    """Yield seeded questions, whose cutoffs call in turn for one, two, three and more changes."""
    (_, model, scores), random = world, np.random.default_rng(seed)
    distinct = np.unique(scores)
    is_wide = np.diff(distinct) > 1e-6 + 4 * model.scorer.rounding
    # Votes meet a cutoff exactly. Any other cutoff keeps clear of the library's roundoff.
    is_votes = isinstance(model.scorer.predictor, Forest) and model.link.kind == "probability"
    cutoffs = distinct if is_votes else (distinct[1:] + distinct[:-1])[is_wide] / 2
    places = np.array([random.integers(size, size=count) for size in SHAPE])
    for at, row in enumerate(encode_all(frame_at(places), model.encoders)):
        place, levers = dict(zip(FIELDS, places[:, at], strict=True)), random_levers(random)
        shifts = {it.field: shifts_of(it, VALUES[it.field][place[it.field]]) for it in levers}
        best = [scores[tuple(place.values())]]
        for size in 1, 2, 3:
            reached = (
                grid[moved < np.inf] for _, grid, moved in grids(scores, place, shifts, size)
            )
            best.append(min(each.min(initial=best[-1]) for each in reached))
        above, least = [*best, -np.inf][at % 4 : at % 4 + 2]
        if len(fitting := cutoffs[(least <= cutoffs) & (cutoffs < above)][-200:]):
            yield row, place, levers, shifts, float(random.choice(fitting))


def test_plans_are_valid_and_least_and_none_means_none(world):
    (kind, model, scores), sizes = world, set()
    for row, place, levers, shifts, cutoff in declines(world, seed=1, count=32):
        (answer,) = what_would_change(model, row[None], levers=levers, cutoff=cutoff)
        approved = scores <= cutoff
        for plan in answer.plans:
            check_plan(plan, scores, approved, place, shifts)
        expected = least_plans(approved, place, shifts)
        sizes.add(size := max((len(names) for each in expected for names in each), default=0))
        if not expected:
            unproved = [ChangeStatus.LIMIT_REACHED] * (not kind.proves_none)
            assert answer.status in (ChangeStatus.NONE_WITHIN_THREE, *unproved)
            assert not answer.plans
            continue
        # Where every plan needs a supplied value, the search has gone on to three changes.
        tried = 3 if all(plan.needs_supply for plan in answer.plans) else size
        unproved = [ChangeStatus.VALID] * (kind.proves < tried)
        assert answer.status in (ChangeStatus.PROVED_LEAST, *unproved)
        found = {frozenset(each.field for each in p.changes): p.shift for p in answer.plans}
        assert list(found.values()) == sorted(found.values())
        # These fields have so few values that even a search that proves nothing tries them all.
        assert len(answer.plans) == len(expected)
        for ties in expected:
            (names,) = ties.keys() & found.keys()
            assert found[names] == pytest.approx(ties[names], abs=1e-3)
    assert sizes == {0, 1, 2, 3}


@pytest.mark.parametrize("world", ["trees"], indirect=True)
def test_small_blocks_give_the_same_plans_and_a_limit_is_never_called_none(world, monkeypatch):
    model, questions = world[1], list(declines(world, seed=2, count=32))

    def answers():
        return [
            what_would_change(model, row[None], levers=levers, cutoff=cutoff)[0]
            for row, _, levers, _, cutoff in questions
        ]

    whole = answers()
    assert any(len(plan.changes) == 3 for each in whole for plan in each.plans)
    monkeypatch.setattr(combining, "_BLOCK_WORK", 40)
    monkeypatch.setattr(combining, "_WORK_FOR_A_ROUGH_PASS", 0)
    assert answers() == whole
    monkeypatch.setattr(combining, "WORK_LIMIT", 50_000)
    outcomes = {(a.status, b.status) for a, b in zip(whole, answers(), strict=True) if a != b}
    assert {limited for _, limited in outcomes} == {ChangeStatus.VALID, ChangeStatus.LIMIT_REACHED}


def test_a_batch_answers_as_its_rows_do_alone(world):
    _, model, scores = world
    rows, cutoff = encode_all(X[:9], model.encoders), float(np.quantile(scores, 0.3))
    alone = [what_would_change(model, row[None], cutoff=cutoff)[0] for row in rows]
    assert what_would_change(model, rows, cutoff=cutoff) == alone


def test_a_levers_curve_is_the_librarys(world):
    _, model, scores = world
    (row,) = encode_all(frame_at([[5], [3], [1], [0], [1]]), model.encoders)
    loans, jobs = lever_curve(model, row, "loan"), lever_curve(model, row, "job")
    drawn = np.interp(np.arange(1, 25), loans.values, loans.raw_scores)
    assert drawn == pytest.approx(scores[1:25, 3, 1, 0, 1], abs=1e-5)
    assert jobs.levels == ("clerk", "nurse", "smith")
    assert jobs.raw_scores == pytest.approx(scores[5, 3, 1, 0, [0, 1, 3]], abs=1e-5)
