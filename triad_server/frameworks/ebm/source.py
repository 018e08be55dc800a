"""An EBM tied to its data: scored, and refitted, by InterpretML where that can be done."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from triad_server import notices
from triad_server.data.frames import plain_rows
from triad_server.engine.provenance import NativeFile
from triad_server.errors import ModelError, name_some
from triad_server.frameworks.ebm.bags import each_bag, fit_on_bags, fit_privately
from triad_server.frameworks.ebm.deviations import statistics_of
from triad_server.frameworks.ebm.export import Export
from triad_server.frameworks.ebm.parameters import for_refit, remembered_by, with_listed_directions
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.training import Training
from triad_server.method.exact_terms import OwnStatistics
from triad_server.model.arrays import Floats
from triad_server.model.schema import Feature


class EbmSource(Source):
    """An EBM, as its export and, if the user gave one, as the fitted object `live`.

    InterpretML cannot load an export, so without the object TRIAD's own evaluator gives the scores.
    `given` holds the training parameters that the user has added.
    """

    framework = "ebm"

    def __init__(
        self,
        export: Export,
        live: Any = None,
        levels: Mapping[str, Sequence[object]] | None = None,
        given: Mapping[str, Any] | None = None,
    ) -> None:
        self.export, self.library_object, self._levels = export, live, levels or {}
        self.model = export.scoring_model()
        self.native = NativeFile("model.json", export.text.encode())
        self.packages = () if live is None else ("interpret-core",)
        self.scored_by = "TRIAD's table evaluator" if live is None else "InterpretML's eval_terms"
        self.binary, self.classes = export.classes is not None, export.classes
        self._remembered = remembered_by(export, live)
        known = self._remembered | with_listed_directions(given or {}, export.schema)
        if (directions := known.get("monotone_constraints")) is not None:
            self.monotone = np.compress(directions, export.schema.names).tolist()

    def library_scores(self, frame: pd.DataFrame) -> Floats:
        if self.library_object is None:
            return self.model.raw_scores(plain_rows(frame, self.model.schema))
        return self._live_scores(frame)

    def library_predictions(self, frame: pd.DataFrame) -> Floats | None:
        if (ebm := self.library_object) is None:
            return None
        inputs = frame.set_axis(ebm.feature_names_in_, axis=1)
        return np.asarray(ebm.predict_proba(inputs)[:, 1] if self.binary else ebm.predict(inputs))

    def scores_as_typed(self, data: Any) -> Floats | None:
        try:
            return None if self.library_object is None else self._live_scores(data)
        except (TypeError, ValueError):
            return None

    def with_parameters(self, params: Mapping[str, Any]) -> Source:
        return EbmSource(self.export, self.library_object, self._levels, params)

    def typed_levels(self, feature: Feature) -> Sequence[object]:
        return self._levels.get(feature.name, feature.levels)

    def own_statistics(self) -> list[OwnStatistics]:
        return statistics_of(self.export)

    def never_saw_missing(self) -> set[int]:
        positions = self.export.schema.positions
        return {
            positions[name]
            for term, own in zip(self.export.terms, self.own_statistics(), strict=True)
            for axis, name in enumerate(term.features)
            if not own.mass.take(0, axis).any()
        }

    def why_replicas(self) -> str | None:
        if not (lacking := self._terms_without_variance()):
            return None
        return (
            f"the EBM has no usable standard deviation for {name_some(lacking)}, as after "
            "monotonize(), or with one outer bag or validation_size=0. Give it at least two "
            "bootstrap replicas: fit_bagged(ebm, X, y), replicas=[...] or --replica"
            + ("" if self.export.parameters is not None else '. Or try an export with detail="all"')
        )

    def refit(self, training: Training) -> list[Source]:
        export, schema = self.export, self.export.schema
        given = with_listed_directions(training.bagging.params, schema)
        if export.parameters is None and not given:
            raise ModelError(
                f"the EBM has no usable standard deviation for "
                f"{name_some(self._terms_without_variance())}, and the export lacks the parameters "
                'to fit bootstrap replicas: export it with detail="all", or pass --params or '
                "--replica"
            )
        parameters = for_refit(self._remembered, given)
        terms = [tuple(schema.positions[name] for name in term.features) for term in export.terms]
        parameters["exclude"] = [(at,) for at in range(len(schema)) if (at,) not in terms] or None
        if "epsilon" in parameters:
            notices.warn(
                "the EBM's privacy guarantee does not cover its bundle, which holds exact "
                "aggregates of the training rows, and statistics of replicas fitted on them"
            )
            return [EbmSource(e) for e in fit_privately(parameters, schema, training, self.binary)]
        same_terms = {
            "interactions": [term for term in terms if len(term) > 1] or 0,
            # Explicit bags override this size, but a 0 would say that every bag saw every row.
            "validation_size": 0.15,
        }
        ebm = fit_on_bags(parameters | same_terms, schema, training, self.binary)
        return [EbmSource(bag) for bag in each_bag(ebm)]

    def _live_scores(self, data: Any) -> Floats:
        ebm = self.library_object
        if isinstance(data, pd.DataFrame):
            data = data.set_axis(ebm.feature_names_in_, axis=1)
        # A regressor has no decision_function, and its predict applies the link.
        scores: Floats = ebm.eval_terms(data).sum(axis=1) + ebm.intercept_
        return scores

    def _terms_without_variance(self) -> list[str]:
        pairs = zip(self.export.terms, self.own_statistics(), strict=True)
        return [" & ".join(term.features) for term, own in pairs if own.variance is None]
