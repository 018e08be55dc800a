"""`python -m benchmarks.letters`: how true the letters are, on the two real files.

It reads only the public frames, beside the applicants' own values. In brackets is the same
measure when the channels alone decide a reason's group.
"""

import argparse
import logging
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.workloads import REAL_FILES, Portfolio, real
from triad_server import TriadExplainer, fit_bagged
from triad_server.build.fitted import FittedModel
from triad_server.build.fitting import Design, Kind, fit_model
from triad_server.build.targets import labels_for_fit
from triad_server.frameworks.training import Bagging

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
    parser.add_argument("--models", nargs="+", choices=KINDS, default=KINDS)
    kinds = parser.parse_args().models
    if "TRIAD_DATA_DIR" not in os.environ:
        sys.exit("set TRIAD_DATA_DIR to the folder that holds hmeq.csv and taiwan.csv")
    logging.getLogger("triad_server").setLevel(logging.ERROR)
    print(f"| File, model | Declines | {' | '.join(COLUMNS)} |\n|---|{'--:|' * (1 + len(COLUMNS))}")
    missed = False
    for name in REAL_FILES:
        portfolio = real(name, Path(os.environ["TRIAD_DATA_DIR"]))
        for kind in kinds:
            declines, by_rules, by_channels = measure(portfolio, kind)
            cells = []
            for share, plain, target in zip(by_rules, by_channels, TARGETS[name], strict=True):
                is_over = share > (plain if target is None else target)
                beside = f" ({percent(plain)})" if target != 0 else ""
                cells.append(percent(share) + beside + " missed" * is_over)
                missed |= is_over
            print(f"| {name}, {kind} | {declines:,} | {' | '.join(cells)} |", flush=True)
    sys.exit(missed)


def percent(share: float) -> str:
    return f"{share:.1%}" if share else "0"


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


if __name__ == "__main__":
    main()
