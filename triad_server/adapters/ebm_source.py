"""An InterpretML EBM, as terms."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from triad_server.adapters import check_rows
from triad_server.adapters.source import check_replica_scores
from triad_server.data.frames import plain_rows
from triad_server.engine.prepared import CheckRows
from triad_server.errors import ModelError, name_some
from triad_server.method.attribution import Attribution, Mode
from triad_server.method.exact import ExactAttribution
from triad_server.method.replica_variance import replica_tables
from triad_server.model.arrays import Floats
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.link import LinkKind
from triad_server.model.schema import Feature
from triad_server.model.scorer import Scorer
from triad_server.model.terms import TermData, cells_of, mean_of
from triad_server.scoring.ebm_json import EbmJson, EbmTerm
from triad_server.scoring.ebm_scorer import EbmScorer

_LOGGER = logging.getLogger(__name__)
# A term's sum of n * v is about the model's dispersion per bin where bags resample, which is 4 or
# more in log-odds. Trained-out bags that all saw the same rows give about a hundredth of that.
_LEAST_LOGIT_NOISE = 0.1
_LEAST_SHARE_OF_SIGNAL = 0.005


@dataclass(frozen=True, eq=False)
class EbmModel:
    """A checked export, with the user's fitted object where it came from one."""

    json: EbmJson
    live: Any = None

    def raw_scores(self, frame: pd.DataFrame) -> Floats:
        return EbmScorer(self.json).raw_scores(plain_rows(frame, self.json.schema))

    def terms_without_variance(self) -> list[EbmTerm]:
        terms = self.json.terms
        if any(term.bin_weights is None or not term.bin_weights.any() for term in terms):
            raise ModelError('the EBM has no bin weights; export it with detail="all"')
        if self._bags_saw_the_same_rows():
            return terms
        return [term for term in terms if _lacks_deviations(term)]

    def _bags_saw_the_same_rows(self) -> bool:
        """With validation_size=0 the bags differ only by chance in the boosting."""
        parameters = self.json.parameters or {}
        if "validation_size" in parameters:
            return bool(parameters["validation_size"] == 0)
        masses = [term.bin_weights for term in self.json.terms if term.bin_weights is not None]
        if self.json.bag_weights is not None:
            return bool(np.allclose(self.json.bag_weights, masses[0].sum()))
        # The briefest usable export has neither, so the deviations themselves must tell.
        pairs = list(zip(self.json.terms, masses, strict=True))
        noise = [(t.deviations**2 * mass).sum() for t, mass in pairs if t.deviations is not None]
        signal = sum(np.average(term.scores**2, weights=mass) for term, mass in pairs)
        logit = self.json.link.kind is LinkKind.LOGIT
        least = _LEAST_LOGIT_NOISE if logit else _LEAST_SHARE_OF_SIGNAL * signal
        return bool(noise and np.median(noise) < least)


class EbmSource:
    def __init__(self, model: EbmModel, replicas: Sequence[EbmModel], frame: pd.DataFrame) -> None:
        self._model, self._replicas, self._frame = model, replicas, frame
        self.schema = model.json.schema
        self.scorer: Scorer = EbmScorer(model.json)
        self.link = model.json.link
        self.native_model = model.json.text
        directions = getattr(model.live, "monotone_constraints", None)
        self.monotone = (
            [] if directions is None else list(np.compress(directions, self.schema.names))
        )

    def attribution(
        self, rows: Floats, weights: Floats, mode: Mode | None, decay: float
    ) -> Attribution:
        if mode == "approximate":
            raise ModelError("approximate mode is for LightGBM's trees; an EBM is always exact")
        lacking = self._model.terms_without_variance()
        if lacking and not self._replicas:
            names = name_some(list(map(_name, lacking)))
            raise ModelError(
                f"the EBM has no usable standard deviation for {names}, as after monotonize(), or "
                "with one outer bag or validation_size=0. Give it "
                "bootstrap replicas: fit_bagged(ebm, X, y), replicas=[...] or --replica"
                + ("" if self._model.json.parameters else '. Or try an export with detail="all"')
            )
        replica_rows = [plain_rows(self._frame, replica.json.schema) for replica in self._replicas]
        if lacking:
            pairs = zip(self._replicas, replica_rows, strict=True)
            scores = [EbmScorer(replica.json).raw_scores(own_rows) for replica, own_rows in pairs]
            check_replica_scores(self.scorer.raw_scores(rows), scores)
        elif self._replicas:
            _LOGGER.warning("the replicas are not used: every term has its own standard deviation")

        intercept, terms = self._model.json.intercept, []
        for term in self._model.json.terms:
            assert term.bin_weights is not None
            mean = mean_of(term.scores, term.bin_weights)
            intercept += mean
            if term in lacking:
                v, tables = self._from_replicas(term, rows, replica_rows, weights)
            else:
                v, tables = _from_bags(term, term.bin_weights)
            terms.append(TermData(term.scores - mean, v, term.bin_weights, term.axes, tables))
        return ExactAttribution(self.schema, intercept, terms, decay)

    def check_rows(self, mode: Mode) -> CheckRows:
        edges: dict[str, list[Floats]] = {name: [np.empty(0)] for name in self.schema.names}
        for axis in (axis for term in self._model.json.terms for axis in term.axes):
            edges[axis.feature.name].append(axis.edges)
        candidates = [
            check_rows.level_candidates(self._levels_as_typed(feature))
            if feature.categorical
            else check_rows.numeric_candidates(np.unique(np.concatenate(edges[feature.name])))
            for feature in self.schema.features
        ]
        columns = check_rows.make_columns(candidates, check_rows.ROWS[mode])
        frame = pd.DataFrame(
            {
                feature.name: pd.Series(column, dtype=object if feature.categorical else float)
                for feature, column in zip(self.schema.features, columns, strict=True)
            }
        )
        values = list(zip(*columns, strict=True))
        if (ebm := self._model.live) is None:
            return CheckRows(values, self._model.raw_scores(frame), "TRIAD's table evaluator")
        # A regressor has no decision_function, and its predict applies the link.
        terms = ebm.eval_terms(frame.set_axis(ebm.feature_names_in_, axis=1))
        return CheckRows(values, terms.sum(axis=1) + ebm.intercept_, "InterpretML's eval_terms")

    def _levels_as_typed(self, feature: Feature) -> list[object]:
        """InterpretML tells True from "True", so each level is checked as the data has it."""
        typed = pd.factorize(self._frame[feature.name])[1].tolist()
        codes, _ = FeatureEncoder(feature).encode_column(typed)
        by_code = dict(zip(codes.tolist(), typed, strict=True))
        return [by_code.get(code, level) for code, level in enumerate(feature.levels)]

    def _from_replicas(
        self, term: EbmTerm, rows: Floats, replica_rows: list[Floats], weights: Floats
    ) -> tuple[Floats, Floats | None]:
        contributions = []
        for replica, own_rows in zip(self._replicas, replica_rows, strict=True):
            twins = [t for t in replica.json.terms if set(t.features) == set(term.features)]
            if not twins:
                raise ModelError(f"a replica lacks the term '{_name(term)}'; fix its interactions")
            cells = cells_of(twins[0].axes, replica.json.schema, own_rows)
            contributions.append(twins[0].scores.ravel()[cells])
        cells = cells_of(term.axes, self.schema, rows)
        tables = replica_tables(contributions, cells, weights, term.scores.shape)
        v = tables.var(axis=0, ddof=1)
        # A cell that these rows miss has no estimate, which must not pass for no variance.
        visited = np.bincount(cells, minlength=v.size).reshape(v.shape) > 0
        return np.where(visited, v, v.max()), tables


def _name(term: EbmTerm) -> str:
    return " & ".join(term.features)


def _lacks_deviations(term: EbmTerm) -> bool:
    assert term.bin_weights is not None
    occupied = term.bin_weights > 0
    if np.ptp(term.scores[occupied]) == 0:
        return False  # A flat term has nothing to weigh.
    if term.deviations is None:
        return True
    return bool(np.abs(term.deviations[occupied]).max() <= 1e-9 * np.ptp(term.scores[occupied]))


def _from_bags(term: EbmTerm, mass: Floats) -> tuple[Floats, Floats | None]:
    # Squaring also mends the negative deviations that scale(-1) leaves.
    v = np.zeros(mass.shape) if term.deviations is None else term.deviations**2
    if term.bagged_scores is None or len(term.bagged_scores) < 2:
        return v, None
    return v, np.array([bag - mean_of(bag, mass) for bag in term.bagged_scores])
