"""The parameters with which to refit an EBM, from what it remembers and what the user adds."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from triad_server import notices
from triad_server.errors import InputError, name_some
from triad_server.frameworks.ebm.export import Export
from triad_server.model.schema import Schema

_MONOTONE = "monotone_constraints"


def estimator_for(parameters: Mapping[str, Any], binary: bool) -> Any:
    """Choose InterpretML's class. Only a differentially private EBM has an epsilon."""
    from interpret import glassbox, privacy

    module, prefix = (privacy, "DP") if "epsilon" in parameters else (glassbox, "")
    return getattr(module, f"{prefix}ExplainableBoosting{'Classifier' if binary else 'Regressor'}")


def remembered_by(export: Export, live: Any) -> dict[str, Any]:
    """Collect the parameters that an EBM records. An export has some, and a merged EBM none."""
    if live is None:
        return dict(export.parameters or {})
    # get_params would fail on one that was merged, or pickled by an older version.
    names = inspect.signature(type(live)).parameters
    return {name: getattr(live, name) for name in names if hasattr(live, name)}


def with_listed_directions(params: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """Turn monotone constraints that are given by name into the list that InterpretML takes."""
    if (directions := params.get(_MONOTONE)) is None:
        return dict(params)
    if isinstance(directions, Mapping):
        by_name = {str(name): sense for name, sense in directions.items()}
        if unknown := [name for name in by_name if name not in schema.positions]:
            raise InputError(f"{_MONOTONE} names {name_some(unknown)}, which the model lacks")
        directions = [by_name.get(name, 0) for name in schema.names]
    listed = np.array(directions, dtype=object).tolist()
    if not (isinstance(listed, list) and len(listed) == len(schema)) or any(
        sense not in (-1, 0, 1) for sense in listed
    ):
        raise InputError(f"{_MONOTONE} needs 1, -1 or 0 for each of the {len(schema)} features")
    return {**params, _MONOTONE: listed}


def for_refit(remembered: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the parameters that the installed InterpretML takes, and note any that are assumed."""
    taken = inspect.signature(estimator_for(remembered, binary=True)).parameters
    if unknown := [name for name in given if name not in taken]:
        raise InputError(f"InterpretML has no parameter {name_some(unknown)}")
    if dropped := [name for name in remembered if name not in taken]:
        notices.note(f"the replicas do without {name_some(dropped)}, which InterpretML has dropped")
    parameters = {name: v for name, v in {**remembered, **given}.items() if name in taken}
    if assumed := [name for name in taken if name not in parameters and name != "callback"]:
        unconstrained = ", so they have no monotone constraint" * (_MONOTONE in assumed)
        notices.note(
            f"the model does not record {name_some(assumed)}. Its replicas take InterpretML's "
            f"defaults{unconstrained}; if training had others, give them by --params or params="
        )
    return parameters
