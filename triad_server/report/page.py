"""The evidence as one HTML page that needs no network and no scripts."""

import math
from importlib.metadata import version

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from triad_server.bundle.file import Bundle
from triad_server.method import guard
from triad_server.model.additive import Tables
from triad_server.model.arrays import Floats, Ints
from triad_server.report import charts, declines, fidelity, shapes
from triad_server.report.evidence import Evidence
from triad_server.report.findings import findings_in


def render_page(bundle: Bundle, evidence: Evidence, bundle_name: str, data_name: str) -> str:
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
        "largest_first": _largest_first,
    }
    environment.globals |= {"charts": charts}
    model = bundle.model
    cutoff = np.array([evidence.rule.policy.cutoff])
    return environment.get_template("report.html").render(
        vars(evidence),
        bundle=bundle,
        model=model,
        policy=model.reason_policy,
        exact=model.attribution.mode == "exact",
        has_own_bags=isinstance(model.scorer.predictor, Tables),
        codes=list(model.catalog.codes.items()),
        findings=findings_in(model, evidence),
        cutoff_scales={name: value[0] for name, value in model.scales(cutoff).items()},
        bundle_name=bundle_name,
        data_name=data_name,
        version=version("triad-server"),
        stated=vars(declines) | vars(fidelity) | vars(shapes) | vars(guard),
    )


def percent(share: float) -> str:
    """Never rounds "a few" to none, or "nearly all" to all."""
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 - 1e-12 else f"{share:.1%}"


def _aligned(value: float, largest: float) -> str:
    """As many decimals as give a column's largest value four digits."""
    decimals = max(0, 3 - math.floor(math.log10(abs(largest) or 1)))
    return f"{value:z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def _largest_first(values: Floats | Ints) -> list[int]:
    """The positions of the values above zero."""
    return [at for at in np.argsort(-values, kind="stable").tolist() if values[at] > 0]
