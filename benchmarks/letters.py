"""`python -m benchmarks.letters`: how true the letters are, on the two real files.

The table "truth" is the judge's, and in brackets is the same measure under the rules of bundle
format 2. The table "groups" reads the public frames beside the applicants' own values, and in
brackets is the same measure when the channels alone decide a reason's group.
"""

import argparse
import logging
import math
import os
import sys
import warnings
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, cast

import lightgbm
import numpy as np
import pandas as pd
import xgboost

from benchmarks.judge import Judge, Scores
from benchmarks.workloads import REAL_FILES, Portfolio, real
from triad_server import TriadExplainer, fit_bagged
from triad_server.build.fitted import FittedModel
from triad_server.build.fitting import Design, Kind, fit_model
from triad_server.build.targets import labels_for_fit
from triad_server.frameworks.training import Bagging
from triad_server.reasons.rule_set import Rule, RuleSet

# A table's cell: its text, and whether it misses its target.
Cell = tuple[str, bool]

JUDGED_MODELS = ("gam", "ebm", "lightgbm", "xgboost")
JUDGED_COLUMNS = (
    "`helps_alone`, but does not help",
    "At odds",
    "Held",
    "A reason helps neither way",
    "Approved after a reset",
)
OLDER_RULES = RuleSet(
    frozenset({Rule.FLAG_UNSEEN_BLANK, Rule.DENSITY_CODE_BY_RARITY, Rule.DENSITY_NEEDS_USUAL_SHARE})
)
KINDS: tuple[Kind, ...] = ("gam", "ebm", "boosted")
NOISE = ["noise_1", "noise_2", "noise_3"]
CUTOFF_PROBABILITY = 0.3
# A value is common when this share of the rows is on either side of it, or has its level.
COMMON = 0.02
COLUMNS = (
    "Common value called density",
    "Noise called Group A",
    "Wrong direction",
    "Codes changed by the seed",
    "Groups changed by the seed",
)
# The most that each measure may be, as a share of declines. None: what the channels alone give.
TARGETS = {"hmeq": (0.15, None, 0, 0, 0.12), "taiwan": (0.07, None, 0, 0, 0.08)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.letters", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--models", nargs="+", choices=sorted({*KINDS, *JUDGED_MODELS}))
    options = parser.parse_args()
    if "TRIAD_DATA_DIR" not in os.environ:
        sys.exit("set TRIAD_DATA_DIR to the folder that holds hmeq.csv and taiwan.csv")
    logging.getLogger("triad_server").setLevel(logging.ERROR)
    portfolios = [real(name, Path(os.environ["TRIAD_DATA_DIR"])) for name in REAL_FILES]
    missed = False
    for columns, models, cells_of in (TABLES[name] for name in options.tables):
        print(f"\n| File, model | Declines | {' | '.join(columns)} |")
        print(f"|---|{'--:|' * (1 + len(columns))}")
        for portfolio, model in product(portfolios, models):
            if model in (options.models or models):
                declines, cells = cells_of(portfolio, model)
                shown = " | ".join(text + " missed" * bool(is_miss) for text, is_miss in cells)
                print(f"| {portfolio.name}, {model} | {declines:,} | {shown} |", flush=True)
                missed |= any(is_miss for _, is_miss in cells)
    sys.exit(missed)


def truth_cells(portfolio: Portfolio, model: str) -> tuple[int, list[Cell]]:
    X, catalog = portfolio.features, Path(__file__).parent / "catalogs" / f"{portfolio.name}.toml"
    fitted = fit_for_judge(portfolio, model)
    explainer = TriadExplainer(
        fitted, X, adverse="high", cutoff_probability=CUTOFF_PROBABILITY, catalog=catalog
    )
    return judged(explainer, fitted.booster, X)


def judged(explainer: TriadExplainer, model: Any, X: pd.DataFrame) -> tuple[int, list[Cell]]:
    """Have the judge read the letters of today's rules, and those of the older rules."""
    log_odds = math.log(CUTOFF_PROBABILITY / (1 - CUTOFF_PROBABILITY))
    judge = Judge(partial(library_scores, model), X, log_odds)
    results = [each.explain(X) for each in (explainer, with_older_rules(explainer))]
    new, old = (judge.findings(each.reasons(), each.decisions["notice"]) for each in results)
    beside = [f"{percent(ours)} ({percent(older)})" for ours, older in zip(new, old, strict=True)]
    return int(results[0].decisions["declined"].sum()), [
        (percent(new.false_helps_alone, 2), new.false_helps_alone >= 0.005),
        (beside[1], new.at_odds > 0),
        (beside[2], new.held >= 0.01),
        (beside[3], False),
        (beside[4], new.approved_after_reset < old.approved_after_reset - 0.01),
    ]


def fit_for_judge(portfolio: Portfolio, model: str) -> FittedModel:
    """Fit with the default settings. Replicas change no code, so two are enough."""
    X, y = portfolio.features, portfolio.defaulted
    if model in ("gam", "ebm"):
        design = Design(cast(Kind, model))
        return fit_model(X, labels_for_fit(y, len(X)), None, design, Bagging(2, progress=False))
    classifier = (
        lightgbm.LGBMClassifier(verbosity=-1)
        if model == "lightgbm"
        else xgboost.XGBClassifier(enable_categorical=True)
    )
    return fit_bagged(classifier.fit(X, y), X, y, 2, progress=False)


def library_scores(model: Any, X: pd.DataFrame) -> Scores:
    if isinstance(model, lightgbm.Booster):
        return np.asarray(model.predict(X, raw_score=True))
    if isinstance(model, xgboost.Booster):
        return np.asarray(model.inplace_predict(X, predict_type="margin"), np.float64)
    return np.asarray(model.decision_function(X))


def with_older_rules(explainer: TriadExplainer) -> TriadExplainer:
    older, model = copy(explainer), explainer._model
    older._model = replace(model, reference=replace(model.reference, rule_set=OLDER_RULES))
    return older


def group_cells(portfolio: Portfolio, kind: str) -> tuple[int, list[Cell]]:
    declines, by_rules, by_channels = measure(portfolio, cast(Kind, kind))
    cells = []
    for share, plain, target in zip(by_rules, by_channels, TARGETS[portfolio.name], strict=True):
        beside = f" ({percent(plain)})" if target != 0 else ""
        cells.append((percent(share) + beside, share > (plain if target is None else target)))
    return declines, cells


def percent(share: float, decimals: int = 1) -> str:
    return f"{share:.{decimals}%}" if share else "0"


def measure(portfolio: Portfolio, kind: Kind) -> tuple[int, list[float], list[float]]:
    """The declines, and the share with each fault: by TRIAD's rules, then by the channels alone."""
    noise = np.random.default_rng(0).normal(size=(len(portfolio.features), len(NOISE)))
    X, y = portfolio.features.join(pd.DataFrame(noise, columns=NOISE)), portfolio.defaulted
    fitted = fit_model(X, labels_for_fit(y, len(X)), None, Design(kind), Bagging(progress=False))
    declines, letters = letters_of(fitted, X)
    _, reseeded = letters_of(with_other_replicas(fitted, kind, X, y), X)
    letters = letters.join(standing_of(letters, X))
    by_rules = faulty_letters(letters, reseeded)
    by_channels = faulty_letters(grouped_by_channels(letters), grouped_by_channels(reseeded))
    return declines, [n / declines for n in by_rules], [n / declines for n in by_channels]


def grouped_by_channels(letters: pd.DataFrame) -> pd.DataFrame:
    """The same reasons, with every observed value that has more D than I in Group B."""
    missing, density = letters["subtype"].eq("missing"), letters["D"].abs() > letters["I"].abs()
    subtype = np.select([missing, density], ["missing", "density"], "")
    return letters.assign(subtype=subtype, group=np.where(missing | density, "B", "A"))


def faulty_letters(letters: pd.DataFrame, reseeded: pd.DataFrame) -> list[int]:
    """How many letters have each fault of COLUMNS."""
    is_noise = letters["feature"].isin(NOISE)
    common = letters[["at_or_below", "at_or_above"]].min(axis=1) >= COMMON
    rank = (letters["at_or_below"] + 1 - letters["at_or_above"]) / 2
    faults = [
        letters["subtype"].eq("density") & common & ~is_noise,
        letters["group"].eq("A") & is_noise,
        letters["direction"].eq("high") & (rank < 0.25)
        | letters["direction"].eq("low") & (rank > 0.75),
    ]
    counts = [letters["row"][fault].nunique() for fault in faults]
    both = letters.merge(reseeded, "outer", ["row", "rank"])
    counts += [both["row"][both[f"{c}_x"] != both[f"{c}_y"]].nunique() for c in ("code", "group")]
    return counts


def letters_of(fitted: FittedModel, X: pd.DataFrame) -> tuple[int, pd.DataFrame]:
    explainer = TriadExplainer(fitted, X, adverse="high", cutoff_probability=CUTOFF_PROBABILITY)
    result = explainer.explain(X)
    declined, reasons = result.decisions["declined"].to_numpy(), result.reasons()
    letters = reasons[declined[reasons["row"]]]
    return int(declined.sum()), letters.assign(feature=letters["features"].str[0])


def with_other_replicas(
    fitted: FittedModel, kind: Kind, X: pd.DataFrame, y: np.typing.ArrayLike
) -> FittedModel:
    """The same model, with replicas from another seed."""
    model = fitted.booster
    if kind == "ebm":
        # Without its own bags' deviations, it gets new bootstrap replicas.
        with warnings.catch_warnings(action="ignore"):
            model = model.to_jsonable(detail="all")
        for term in model["ebm"]["terms"]:
            del term["standard_deviations"]
    return fit_bagged(model, X, y, seed=1, progress=False)


def standing_of(letters: pd.DataFrame, X: pd.DataFrame) -> pd.DataFrame:
    """The shares of observed values at or below each cited value, and at or above it."""
    shares = pd.DataFrame(np.nan, letters.index, ["at_or_below", "at_or_above"])
    for name, cited in letters.groupby("feature"):
        column = X[str(name)]
        if column.dtype == "category":
            below = above = column.map(column.value_counts(normalize=True)).astype(float)
        else:
            below = column.rank(method="max", pct=True)
            above = column.rank(method="max", pct=True, ascending=False)
        shares.loc[cited.index] = np.column_stack((below, above))[cited["row"]]
    return shares


TABLES = {
    "truth": (JUDGED_COLUMNS, JUDGED_MODELS, truth_cells),
    "groups": (COLUMNS, KINDS, group_cells),
}

if __name__ == "__main__":
    main()
