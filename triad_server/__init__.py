"""TRIAD splits a model's score into Information, Density and Missingness, and gives reasons.

The names below load on first use, so that the server starts without the modelling libraries.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from triad_server.api.explainer import TriadExplainer
    from triad_server.api.explanation import TriadExplanation, channel_mass, reconciliation_error
    from triad_server.api.models import fit_bagged, fit_lgbm_gam
    from triad_server.api.synthetic import make_missingness
    from triad_server.errors import ReconciliationError, TriadError
    from triad_server.frameworks.ensembles.linear_stack import LinearStack
    from triad_server.frameworks.ensembles.weighted_average import WeightedAverage
    from triad_server.method.shrinkage import estimate_tau2
    from triad_server.model.terms import TermData

__all__ = [
    "LinearStack",
    "ReconciliationError",
    "TermData",
    "TriadError",
    "TriadExplainer",
    "TriadExplanation",
    "WeightedAverage",
    "channel_mass",
    "estimate_tau2",
    "fit_bagged",
    "fit_lgbm_gam",
    "make_missingness",
    "reconciliation_error",
]

_MODULE_OF_NAME = {
    "LinearStack": "frameworks.ensembles.linear_stack",
    "ReconciliationError": "errors",
    "TermData": "model.terms",
    "TriadError": "errors",
    "TriadExplainer": "api.explainer",
    "TriadExplanation": "api.explanation",
    "WeightedAverage": "frameworks.ensembles.weighted_average",
    "channel_mass": "api.explanation",
    "estimate_tau2": "method.shrinkage",
    "fit_bagged": "api.models",
    "fit_lgbm_gam": "api.models",
    "make_missingness": "api.synthetic",
    "reconciliation_error": "api.explanation",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF_NAME[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
