"""Fill in a page's template. Whatever text it is given is escaped."""

import math
from collections.abc import Mapping
from importlib.metadata import version

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from triad_server.model.arrays import Floats, Ints
from triad_server.report import charts


def render(template: str, context: Mapping[str, object]) -> str:
    """Render a file of templates/ that extends base.html."""
    environment = Environment(
        loader=PackageLoader("triad_server.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": charts.number,
        "whole": "{:,.0f}".format,
        "percent": percent,
        "aligned": _aligned,
        "signed": _signed,
        "largest_first": _largest_first,
    }
    environment.globals |= {"charts": charts, "version": version("triad-server")}
    # The page shows file names, which can hold bytes that are not valid UTF-8.
    return environment.get_template(template).render(context).encode(errors="replace").decode()


def percent(share: float) -> str:
    """Format a share, without rounding "a few" to 0% or "nearly all" to 100%."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 - 1e-12 else f"{share:.1%}"


def _aligned(value: float, largest: float) -> str:
    """Format a value with the decimals that give its column's largest value four digits."""
    decimals = max(0, 3 - math.floor(math.log10(abs(largest) or 1)))
    return f"{value:z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def _signed(value: float, decimals: int) -> str:
    return f"{value:+z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def _largest_first(values: Floats | Ints) -> list[int]:
    """List the positions of the values above zero, the largest value's first."""
    return [at for at in np.argsort(-values, kind="stable").tolist() if values[at] > 0]
