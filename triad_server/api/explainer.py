"""The Python API."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Literal, Self

import pandas as pd
from numpy.typing import ArrayLike

from triad_server.adapters.models import FittedModel, read_model, tie_to_data
from triad_server.api.explanation import TriadExplanation
from triad_server.bundle import file as bundle_file
from triad_server.data.frames import Data, as_frame, encode_all
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import InputError, ReconciliationError
from triad_server.method.attribution import Mode
from triad_server.method.exact import ExactAttribution
from triad_server.method.shrinkage import Tau2Method
from triad_server.model.terms import TermData
from triad_server.preparation import Preparation, prepare, with_catalog
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.catalog_file import read_catalog
from triad_server.reasons.policy import Adverse, BaselineName, PointsScale, ReasonPolicy

CatalogLike = Catalog | str | PathLike[str]


class TriadExplainer:
    """Splits a model's scores into Information, Density and Missingness, and ranks reasons.

    `model` is the result of `fit_lgbm_gam` or `fit_bagged`, an EBM, or a LightGBM model with
    `replicas`. `X` holds its training rows. `adverse` says which end of the raw score is bad:
    channels work without it, reasons and `save` do not. docs/python.md lists the other options.
    """

    def __init__(
        self,
        model: object,
        X: Data,
        *,
        adverse: Adverse | None = None,
        replicas: Sequence[object] | None = None,
        sample_weight: ArrayLike | None = None,
        catalog: CatalogLike | None = None,
        cutoff: float | None = None,
        baseline: BaselineName | None = None,
        points: tuple[float, float, float] | None = None,
        mode: Mode | None = None,
        tau2: Tau2Method = "mom",
        decay: float = 1.0,
        pair_split: Literal["half"] = "half",
        max_reasons: int = ReasonPolicy.max_reasons,
        min_gap: float = ReasonPolicy.min_gap,
        min_share: float = ReasonPolicy.min_share,
        min_insufficient_share: float = ReasonPolicy.min_insufficient_share,
        seed: int = 0,
    ) -> None:
        if pair_split != "half":
            raise InputError("pair_split must be 'half': a term's features share it equally")
        policy = None
        if adverse is not None:
            policy = ReasonPolicy(
                adverse=adverse,
                cutoff=cutoff,
                baseline=baseline or ("all" if cutoff is None else "cutoff"),
                max_reasons=max_reasons,
                min_gap=min_gap,
                min_share=min_share,
                min_insufficient_share=min_insufficient_share,
                points=PointsScale(*points) if points else None,
            )
        elif (cutoff, baseline, points) != (None, None, None):
            raise InputError("a cutoff, a baseline and points need adverse='high' or adverse='low'")
        wording = None if catalog is None else _catalog(catalog)
        settings = Preparation(policy, wording, mode, tau2, decay, seed)
        fitted = model if isinstance(model, FittedModel) else tie_to_data(read_model(model), X)
        if replicas is not None:
            fitted = replace(fitted, replica_models=[read_model(replica) for replica in replicas])
        self._model = prepare(fitted, as_frame(X, fitted.schema.names), sample_weight, settings)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Open a bundle. It is verified, and its check rows are replayed."""
        return cls._around(bundle_file.load(Path(path)).model)

    def save(self, path: str | PathLike[str]) -> None:
        bundle_file.save(self._model, Path(path))

    def explain(self, X: Data) -> TriadExplanation:
        """Explain a DataFrame, matched by column name, or an array in the model's feature order."""
        explained = self._model.explain(encode_all(X, self._model.encoders))
        if failures := explained.failures():
            raise ReconciliationError(
                f"the channels and the intercept do not sum to the raw score on {len(failures)} "
                f"of {len(explained.raw_scores)} rows, the first being row {min(failures)}"
            )
        return TriadExplanation(self._model, explained)

    def with_catalog(
        self, catalog: CatalogLike, X: Data | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """The same model with other wording. Other special values need the training rows, `X`."""
        frame = None if X is None else as_frame(X, self.feature_names)
        return self._around(with_catalog(self._model, _catalog(catalog), frame, sample_weight))

    @property
    def mode(self) -> Mode:
        return self._model.attribution.mode

    @property
    def intercept(self) -> float:
        return self._model.attribution.intercept

    @property
    def feature_names(self) -> list[str]:
        return list(self._model.schema.names)

    @property
    def terms(self) -> list[TermData]:
        """An exact model's terms. An approximate one has none."""
        attribution = self._model.attribution
        return list(attribution.terms) if isinstance(attribution, ExactAttribution) else []

    @property
    def shrinkage(self) -> pd.DataFrame:
        """tau2, sigma2 and k by term. In approximate mode, tau2 alone, by feature."""
        rows = self._model.shrinkage
        columns = ("tau2", "sigma2", "k") if self.mode == "exact" else ("tau2",)
        table = {name: [getattr(row, name) for row in rows] for name in columns}
        return pd.DataFrame(table, pd.Index([row.term for row in rows], name="term"))

    @property
    def digest(self) -> str:
        return self._bundle.digest

    @property
    def model_digest(self) -> str:
        return self._bundle.model_digest

    def __repr__(self) -> str:
        return f"TriadExplainer({len(self._model.schema)} features, {self.mode})"

    def __reduce__(self) -> tuple[Callable[[bytes], Self], tuple[bytes]]:
        """It travels as its bundle, so a worker verifies it just as a server would."""
        return self._from_bytes, (bundle_file.to_bytes(self._model),)

    @cached_property
    def _bundle(self) -> bundle_file.Bundle:
        return bundle_file.bundle_of(self._model)

    @classmethod
    def _from_bytes(cls, data: bytes) -> Self:
        return cls._around(bundle_file.from_bytes(data).model)

    @classmethod
    def _around(cls, model: PreparedModel) -> Self:
        explainer = cls.__new__(cls)
        explainer._model = model
        return explainer


def _catalog(catalog: CatalogLike) -> Catalog:
    return catalog if isinstance(catalog, Catalog) else read_catalog(Path(catalog))
