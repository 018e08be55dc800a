"""Fill in a page's template. Whatever text it is given is escaped."""

import math
from collections.abc import Mapping
from importlib.metadata import version

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from triad_server.model.arrays import Floats, Ints
from triad_server.report import charts


def render(template: str, context: Mapping[str, object]) -> str:
    """`template` is a file in templates/ that extends base.html."""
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
    # A file's name, which the page shows, need not be Unicode.
    return environment.get_template(template).render(context).encode(errors="replace").decode()


def percent(share: float) -> str:
    """Never rounds "a few" to none, or "nearly all" to all."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 - 1e-12 else f"{share:.1%}"


def _aligned(value: float, largest: float) -> str:
    """As many decimals as give a column's largest value four digits."""
    decimals = max(0, 3 - math.floor(math.log10(abs(largest) or 1)))
    return f"{value:z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def _signed(value: float, decimals: int) -> str:
    return f"{value:+z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def _largest_first(values: Floats | Ints) -> list[int]:
    """The positions of the values above zero."""
    return [at for at in np.argsort(-values, kind="stable").tolist() if values[at] > 0]
