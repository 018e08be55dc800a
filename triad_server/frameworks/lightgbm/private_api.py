"""The private parts of LightGBM that TRIAD calls, where no public way serves.

If a release of LightGBM lacks one of them, the work is refused with a message that says so.
"""

from functools import cache
from typing import Any

import lightgbm

from triad_server.errors import ModelError


def loaded_parameters(booster: lightgbm.Booster) -> dict[str, Any]:
    """Parse the parameters in a booster's text, which LightGBM 4.6 does only for a file."""
    try:
        return booster.params or booster._get_loaded_param()
    except AttributeError:
        raise _unknown_release("a model's saved parameters") from None


@cache
def main_parameter_names() -> dict[str, str]:
    """Map each name and alias of a training parameter to its main name."""
    try:
        table = lightgbm.basic._ConfigAliases._get_all_param_aliases()
    except AttributeError:
        raise _unknown_release("the aliases of training parameters") from None
    return {alias: main for main, aliases in table.items() for alias in aliases}


def _unknown_release(what: str) -> ModelError:
    return ModelError(
        f"TRIAD cannot read {what} from LightGBM {lightgbm.__version__}. Upgrade TRIAD, or "
        "install an earlier LightGBM"
    )
