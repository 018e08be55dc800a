"""The data and the models. Fitted models are cached; bundles are rebuilt by the current code."""

import hashlib
import pickle
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from lightgbm import Booster
from numpy.typing import ArrayLike

from benchmarks.machine import CACHE, Unmeasured, say
from triad_server import TriadExplainer
from triad_server.build.fitted import FittedModel
from triad_server.build.fitting import Design, Kind, fit_model
from triad_server.build.targets import labels_for_fit
from triad_server.frameworks.training import Bagging
from triad_server.lazy import lazy
from triad_server.model.arrays import Floats

REPLICAS = 8
MISSING_SHARE = 0.05
LEAVES = {"gam": 4, "boosted": 31}
MODES: dict[Kind, str] = {"gam": "Exact", "boosted": "Approximate"}
# A file's target, and the columns that are no features.
REAL_FILES = {
    "hmeq": ("BAD", []),
    "taiwan": ("default payment next month", ["ID", "SEX", "MARRIAGE"]),
}
# An approximate model's baselines cost a TreeSHAP a row, and change no call's time.
_BASELINE_ROWS = 3000
# Wide enough for a peer that works in float32.
_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class Portfolio:
    name: str
    features: pd.DataFrame
    defaulted: Floats

    @lazy
    def matrix(self) -> Floats:
        """The rows as LightGBM takes them fastest: float64, with a level as its position."""
        columns = [
            column.cat.codes.where(column.notna()) if column.dtype == "category" else column
            for _, column in self.features.items()
        ]
        return np.column_stack(columns).astype(np.float64, order="C")


def synthetic(n_rows: int, n_features: int) -> Portfolio:
    """Every feature matters, less and less, along a curve; ten pairs interact."""
    random = np.random.default_rng(0)
    x = random.normal(size=(n_rows, n_features))
    slopes = random.choice([-1, 1], n_features) / np.sqrt(2 + np.arange(n_features))
    curves = np.tanh(x) + 0.3 * np.sin(2 * x)
    pairs = (x[:, :-1] * x[:, 1:])[:, :10].sum(axis=1)
    log_odds = -1.5 + curves @ slopes + 0.2 * pairs
    defaulted = (random.logistic(size=n_rows) < log_odds).astype(np.float64)
    x[random.random(x.shape) < MISSING_SHARE] = np.nan
    names = [f"feature_{at}" for at in range(n_features)]
    return Portfolio("synthetic", pd.DataFrame(x, columns=names), defaulted)


def real(name: str, folder: Path) -> Portfolio:
    target, dropped = REAL_FILES[name]
    table = pd.read_csv(folder / f"{name}.csv")
    features = table.drop(columns=[target, *dropped])
    levels = dict.fromkeys(features.select_dtypes(exclude="number"), "category")
    return Portfolio(name, features.astype(levels), table[target].to_numpy(dtype=np.float64))


def fit(kind: Kind, portfolio: Portfolio, n_trees: int | None) -> FittedModel:
    """Without `n_trees`, early stopping chooses, as in `triad fit`."""
    params = {"num_leaves": LEAVES[kind]} if kind in LEAVES else {}
    design, bagging = Design(kind, n_rounds=n_trees), Bagging(REPLICAS, 0, params, progress=False)
    labels = labels_for_fit(portfolio.defaulted, len(portfolio.features))
    return fit_model(portfolio.features, labels, None, design, bagging)


@dataclass(frozen=True, eq=False)
class Workload:
    kind: Kind
    portfolio: Portfolio
    n_trees: int | None
    scratch: Path

    @lazy
    def model_files(self) -> list[Path]:
        """The served model, then its replicas, each in its library's own format."""
        library = version("interpret-core" if self.kind == "ebm" else "lightgbm")
        recipe = repr((self.n_trees, LEAVES, REPLICAS, library)).encode()
        key = hashlib.sha256(recipe + self.portfolio.matrix.tobytes())
        key.update(self.portfolio.defaulted.tobytes())
        folder = CACHE / "models" / f"{self._name}-{key.hexdigest()[:12]}"
        if not folder.exists():
            say(f"fitting {self._name}, once")
            self._fit_into(folder)
        return sorted(folder.iterdir())

    @lazy
    def explainer(self) -> TriadExplainer:
        served, *replicas = self.model_files
        rows = self.portfolio.features
        if self.kind == "ebm":
            return TriadExplainer(pickle.loads(served.read_bytes()), rows, adverse="high")
        rows = rows.head(_BASELINE_ROWS) if self.kind == "boosted" else rows
        return TriadExplainer(served, rows, replicas=replicas, adverse="high")

    @lazy
    def bundle(self) -> Path:
        path = self.scratch / f"{self._name}.triad"
        self.explainer.save(path)
        return path

    @lazy
    def matrix_file(self) -> Path:
        path = self.scratch / f"{self._name}.npy"
        np.save(path, self.portfolio.matrix)
        return path

    def check(self, source: str, values: ArrayLike) -> float:
        """How far the first rows' values are from pred_contrib's, or an EBM's eval_terms'."""
        found = np.asarray(values)
        difference = float(np.abs(found - self._expected(len(found))).max())
        if not difference <= _TOLERANCE:
            raise Unmeasured(f"{source} gave other values, by {difference:.1e}")
        return difference

    def _expected(self, n_rows: int) -> Floats:
        served, rows = self.model_files[0], self.portfolio.matrix[:n_rows]
        if self.kind == "ebm":
            return np.asarray(pickle.loads(served.read_bytes()).eval_terms(rows))
        return np.asarray(Booster(model_file=served).predict(rows, pred_contrib=True))[:, :-1]

    @property
    def _name(self) -> str:
        return f"{self.portfolio.name}-{self.kind}"

    def _fit_into(self, folder: Path) -> None:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent) as temporary:
            self._save_models(Path(temporary))
            Path(temporary).rename(folder)

    def _save_models(self, folder: Path) -> None:
        fitted = fit(self.kind, self.portfolio, self.n_trees)
        if self.kind == "ebm":
            # explain_local needs the fitted object, and InterpretML cannot load its own JSON.
            (folder / "0.pickle").write_bytes(pickle.dumps(fitted.booster))
        else:
            for number, booster in enumerate([fitted.booster, *fitted.replicas]):
                booster.save_model(folder / f"{number}.txt")


@dataclass(frozen=True)
class Size:
    """`share` scales every count: of rows, trees and calls."""

    share: float

    def __call__(self, full: int) -> int:
        return max(1, round(full * self.share))


class Suite(ExitStack):
    """What every section works on. Closing it stops the servers that they share."""

    def __init__(self, size: Size, scratch: Path) -> None:
        super().__init__()
        self.size, self.scratch = size, scratch
        self.portfolio = synthetic(size(30_000), 30)
        self.exact = Workload("gam", self.portfolio, size(500), scratch)
        self.approximate = Workload("boosted", self.portfolio, size(300), scratch)
        self.ebm = Workload("ebm", self.portfolio, None, scratch)

    def __str__(self) -> str:
        rows, features = self.portfolio.features.shape
        return (
            f"{rows:,} rows by {features} features, {MISSING_SHARE:.0%} missing. Exact: "
            f"{self.exact.n_trees} additive trees of {LEAVES['gam']} leaves. Approximate: "
            f"{self.approximate.n_trees} trees of {LEAVES['boosted']} leaves. EBM: 10 pairs. "
            f"{REPLICAS} replicas each."
        )
