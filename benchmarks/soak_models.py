"""The soak test's bundles and applicants, with LightGBM's own score for each pair."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from triad_server import TriadExplainer, fit_bagged, fit_lgbm_gam
from triad_server.bundle.file import Bundle, bundle_of, from_bytes, load
from triad_server.wire.generated.v1.batch_pb2 import Column
from triad_server.wire.generated.v1.explanation_pb2 import Explanation
from triad_server.wire.generated.v1.service_pb2 import BatchExplainRequest, ExplainRequest

APPLICANTS = 200
# Every text that is sent contains this marker, so a leak is easy to find.
MARK = "Zebrafish"
_LONG_NUMBER = re.compile(rb"\d\.\d{10}")


@dataclass(frozen=True)
class Version:
    data: bytes
    digest: str
    model_digest: str


class Portfolio:
    def __init__(self, scratch: Path) -> None:
        random = np.random.default_rng(0)
        numbers = random.normal(size=(4000, 15))
        risk = numbers[:, :6].sum(axis=1) / 2 + numbers[:, 0] * numbers[:, 1]
        self._y = (random.logistic(size=len(risk)) < risk).astype(int)
        numbers[random.random(numbers.shape) < 0.1] = np.nan
        self._X = pd.DataFrame(numbers).add_prefix("x")
        self._X["job"] = pd.Categorical(random.choice([f"{MARK} {n}" for n in "abc"], len(risk)))
        self.frame = self._X[:APPLICANTS]
        records = self.frame.astype(object).where(self.frame.notna(), None).to_dict("records")
        self.applicants: list[Any] = records
        self._scratch = scratch / "scratch.triad"
        self._scores: dict[str, list[float]] = {}
        self.boosters: dict[str, Any] = {}
        self._numbers: set[bytes] = set()
        self.watch_for(repr(records))

    def request(self, applicant: int, **changes: object) -> ExplainRequest:
        return ExplainRequest(features=self.applicants[applicant] | changes)

    def batch(self, rows: int) -> BatchExplainRequest:
        """Build a batch of the first applicants."""
        numbers = self.frame[:rows].drop(columns="job")
        columns = [Column(name=name, numbers=numbers[name]) for name in numbers.columns]
        jobs = Column(name="job", texts=self.frame["job"][:rows])
        return BatchExplainRequest(columns=[*columns, jobs])

    def additive(self, rounds: int) -> Version:
        fitted = fit_lgbm_gam(self._X, self._y, n_bags=4, n_rounds=rounds, progress=False)
        return self._version(fitted)

    def boosted(self, rounds: int, leaves: int, bags: int) -> Version:
        settings = {"objective": "binary", "num_leaves": leaves, "learning_rate": 0.02}
        settings |= {"min_data_in_leaf": 5, "max_bin": 31, "num_threads": 1, "verbosity": -1}
        booster = lightgbm.train(settings, lightgbm.Dataset(self._X, self._y), rounds)
        return self._version(fit_bagged(booster, self._X, self._y, n_bags=bags, progress=False))

    def with_cutoff(self, version: Version, cutoff: float) -> Version:
        self._scratch.write_bytes(version.data)
        TriadExplainer.load(self._scratch).with_policy(cutoff=cutoff).save(self._scratch)
        return self.variant(version, load(self._scratch))

    def reworded(self, version: Version) -> Version:
        model = from_bytes(version.data).model
        codes = {code: f"{text}, reworded" for code, text in model.catalog.codes.items()}
        catalog = replace(model.catalog, codes=codes)
        return self.variant(version, bundle_of(replace(model, catalog=catalog)))

    def is_right(self, digest: str, applicant: int, answer: Explanation) -> bool:
        """Check that the score and the channels' sum are LightGBM's for that digest."""
        parts = [feature.channels for feature in answer.features] or [answer.totals]
        total = answer.intercept + sum(p.information + p.density + p.missingness for p in parts)
        score = self._scores[digest][applicant]
        return abs(answer.raw_score - score) <= 1e-9 and abs(total - score) <= 1e-9

    def watch_for(self, personal: str) -> None:
        """Count the long numbers of this text as leaks, wherever they appear from now on."""
        self._numbers.update(_LONG_NUMBER.findall(personal.encode()))

    def leaks_in(self, data: bytes) -> int:
        """Count the applicants' values and scores that appear in this output."""
        numbers = self._numbers.intersection(_LONG_NUMBER.findall(data))
        return len(numbers) + data.count(MARK.encode())

    def variant(self, version: Version, bundle: Bundle) -> Version:
        """Register a bundle that has the scoring model of `version`."""
        self._scores[bundle.digest] = self._scores[version.digest]
        self.boosters[bundle.digest] = self.boosters[version.digest]
        return Version(bundle.data, bundle.digest, version.model_digest)

    def _version(self, fitted: Any) -> Version:
        explainer = TriadExplainer(fitted, self.frame, adverse="high")
        explainer.save(self._scratch)
        scores = fitted.booster.predict(self.frame, raw_score=True).tolist()
        self._scores[explainer.digest], self.boosters[explainer.digest] = scores, fitted.booster
        self.watch_for(repr(scores))
        return Version(self._scratch.read_bytes(), explainer.digest, explainer.model_digest)
