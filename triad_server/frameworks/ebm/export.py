"""InterpretML's JSON export of an EBM, read and checked. It has no public loader of its own."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from triad_server.errors import ModelError
from triad_server.model.additive import ScoreTable, Tables
from triad_server.model.arrays import Floats
from triad_server.model.columns import Column
from triad_server.model.link import Link, LinkKind
from triad_server.model.schema import Feature, Schema
from triad_server.model.scoring_model import ScoringModel
from triad_server.model.terms import Axis, shape_of

_LINKS = {"identity": LinkKind.IDENTITY, "logit": LinkKind.LOGIT, "log": LinkKind.LOG}


@dataclass(frozen=True, eq=False)
class EbmTerm:
    axes: tuple[Axis, ...]
    scores: Floats
    deviations: Floats | None
    bin_weights: Floats | None
    bagged_scores: Floats | None

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(axis.feature.name for axis in self.axes)


@dataclass(frozen=True, eq=False)
class Export:
    text: str
    scoring_text: str
    schema: Schema
    link: Link
    intercept: float
    terms: list[EbmTerm]
    classes: list[object] | None
    parameters: dict[str, Any] | None
    bag_weights: Floats | None

    def scoring_model(self) -> ScoringModel:
        schema = self.schema
        tables = tuple(
            ScoreTable(
                tuple(schema.positions[name] for name in term.features),
                tuple(map(_cuts, term.axes)),
                term.scores,
            )
            for term in self.terms
        )
        columns = tuple(map(Column, range(len(schema))))
        predictor = Tables(len(schema), self.intercept, tables)
        return ScoringModel(schema, columns, predictor, self.link, identity=self.scoring_text)


def read_export(text: str) -> Export:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"the EBM export is not valid JSON: {error}") from None
    if not isinstance(document, dict) or "ebm" not in document:
        raise ModelError("this JSON is not an EBM export, as written by ebm.to_json(file)")
    if document.get("version") != "1.0":
        raise ModelError("the EBM export's format version is not 1.0, the one that TRIAD reads")
    try:
        return _read(text, document["ebm"])
    except ModelError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ModelError(f"the EBM export is damaged: {error!r:.120}") from None


def _read(text: str, ebm: dict[str, Any]) -> Export:
    (output,) = ebm["outputs"]
    classes = output.get("classes")
    if classes is not None and len(classes) != 2:
        kind = "multiclass" if len(classes) > 2 else "trained on one class"
        raise ModelError(f"the EBM is {kind}; TRIAD explains one score per applicant")
    schema = Schema(tuple(map(_feature, ebm["features"])))
    terms = [_term(entry, schema, ebm["features"]) for entry in ebm["terms"]]
    if not terms:
        raise ModelError("the EBM has no terms")
    scoring = {
        "outputs": [{"link": output["link"]}],
        "intercept": ebm["intercept"],
        "features": [
            _only(entry, "name", "type", "cuts", "categories") for entry in ebm["features"]
        ],
        "terms": [_only(entry, "term_features", "scores") for entry in ebm["terms"]],
    }
    return Export(
        text=text,
        scoring_text=json.dumps({"version": "1.0", "ebm": scoring}, separators=(",", ":")),
        schema=schema,
        link=Link(_LINKS.get(output["link"], LinkKind.UNKNOWN)),
        intercept=float(_tensor(ebm["intercept"], (1,))[0]),
        terms=terms,
        classes=classes and list(classes),
        parameters=dict(ebm["implementation_params"]) if "implementation_params" in ebm else None,
        bag_weights=_vector(ebm["bag_weights"]) if "bag_weights" in ebm else None,
    )


def _cuts(axis: Axis) -> Floats:
    """Give an axis's cuts. Its last slot, for unknown values, lies past every level or number."""
    if axis.feature.categorical:
        return np.arange(1.0, axis.size - 1)
    return np.append(axis.edges, np.inf)


def _only(entry: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: entry[key] for key in keys if key in entry}


def _feature(entry: dict[str, Any]) -> Feature:
    name = entry["name"]
    if not isinstance(name, str):
        raise TypeError("a feature's name is not text")
    if entry["type"] == "continuous":
        return Feature(name)
    levels, *coarser = entry["categories"] or [[]]  # An excluded feature has no bins.
    if not all(isinstance(level, str) for level in levels) or any(c != levels for c in coarser):
        raise ModelError(f"feature '{name}' has several levels in one bin, which TRIAD cannot read")
    return Feature.of_levels(name, levels)


def _term(entry: dict[str, Any], schema: Schema, features: list[dict[str, Any]]) -> EbmTerm:
    positions = [schema.positions[name] for name in entry["term_features"]]
    if not positions or len(set(positions)) < len(positions):
        raise ValueError("a term's features are empty or repeated")
    axes = tuple(_axis(schema.features[at], features[at], len(positions)) for at in positions)
    shape = shape_of(axes)

    def optional(key: str, *bags: int) -> Floats | None:
        return _tensor(entry[key], (*bags, *shape)) if key in entry else None

    bin_weights = optional("bin_weights")
    if bin_weights is not None and (bin_weights < 0).any():
        raise ValueError("a bin weight is negative")
    return EbmTerm(
        axes=axes,
        scores=_tensor(entry["scores"], shape),
        deviations=optional("standard_deviations"),
        bin_weights=bin_weights,
        bagged_scores=optional("bagged_scores", len(entry.get("bagged_scores", ()))),
    )


def _axis(feature: Feature, entry: dict[str, Any], order: int) -> Axis:
    if feature.categorical:
        return Axis(feature)
    # Interactions have coarser cuts, and the last set serves every higher order.
    cuts = entry["cuts"][min(order, len(entry["cuts"])) - 1]
    return Axis(feature, _vector(cuts), edge_in_upper_bin=True)


def _vector(values: list[object]) -> Floats:
    return _tensor(values, (len(values),))


def _tensor(values: object, shape: tuple[int, ...]) -> Floats:
    tensor = np.array(values, dtype=np.float64)
    if tensor.shape != shape or not np.isfinite(tensor).all():
        raise ValueError("a table has the wrong shape, or a number that is not finite")
    return tensor
