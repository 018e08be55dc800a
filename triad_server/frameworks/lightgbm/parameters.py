"""A user's training parameters, under LightGBM's main names.

LightGBM silently prefers a main name to its alias, so TRIAD's default under the main name would
override a value that the user gave under an alias.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from triad_server import notices
from triad_server.errors import InputError, name_some
from triad_server.frameworks.lightgbm.private_api import main_parameter_names


class GivenParameters(NamedTuple):
    """The user's parameters. TRIAD handles the number of trees and early stopping itself."""

    for_training: dict[str, Any]
    rounds: int | None
    patience: int | None


def read_parameters(params: Mapping[str, Any]) -> GivenParameters:
    given = {name: value for name, value in params.items() if value is not None}
    if unknown := [name for name in given if name not in main_parameter_names()]:
        notices.warn(f"LightGBM has no parameter {name_some(unknown)}, and ignores it")
    by_main: dict[str, Any] = {}
    for name, value in given.items():
        main = main_parameter_names().get(name)
        if main and str(by_main.setdefault(main, value)) != str(value):
            raise InputError(f"the parameters give '{main}' two values, one of them as '{name}'")
    if by_main.pop("categorical_feature", None):
        raise InputError(
            "the parameters cannot name categorical features: give those columns the category "
            "dtype, or list them in `categorical`"
        )
    if str(by_main.get("num_class", 1)) != "1":
        raise InputError("the parameters are multiclass; TRIAD explains one score per applicant")
    rounds = _count(by_main.pop("num_iterations", None), "number of rounds", least=1)
    patience = _count(by_main.pop("early_stopping_round", None), "early_stopping_round", least=0)
    return GivenParameters(by_main, rounds, patience)


def _count(value: object, what: str, least: int) -> int | None:
    if value is None:
        return None
    if not isinstance(value, int | np.integer) or not least <= int(value) < 2**31:
        raise InputError(f"the parameters' {what} must be a whole number, at least {least}")
    return int(value)
