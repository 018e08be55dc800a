"""The flags that say how a bundle is built. They have the same defaults as the Python API."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from triad_server.frameworks.training import Bagging
from triad_server.method.shrinkage import DEFAULT_DECAY, DEFAULT_TAU2_METHOD
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.scales import PolicyChanges


def _reasons_option(text: str, metavar: str | None = None, default: object = False) -> Any:
    shown = default and str(default)
    return Option(help=text, metavar=metavar, show_default=shown, rich_help_panel="Reasons")  # type: ignore[arg-type]


def _method_option(text: str) -> Any:
    return Option(help=text, rich_help_panel="Method")


CatalogFile = Annotated[Path | None, _reasons_option("The lender's codes and wording.", "FILE")]


@dataclass(frozen=True)
class PolicyFlags:
    """The flags for the cutoff and the reason policy. None means that a flag was not given."""

    cutoff: Annotated[
        float | None, _reasons_option("The raw score past which you decline.", "SCORE")
    ] = None
    cutoff_probability: Annotated[
        float | None, _reasons_option("The same, as a probability of the adverse outcome.", "P")
    ] = None
    cutoff_points: Annotated[float | None, _reasons_option("The same, as points.", "N")] = None
    baseline: Annotated[
        Literal["all", "cutoff"] | None,
        _reasons_option("Whom to compare with; cutoff, if one is given."),
    ] = None
    points: Annotated[
        tuple[float, float, float] | None,
        _reasons_option("Base score, base odds and points to double them.", "SCORE ODDS PDO"),
    ] = None
    max_reasons: Annotated[
        int | None, _reasons_option("Reasons per applicant.", "N", ReasonPolicy.max_reasons)
    ] = None
    min_gap: Annotated[
        float | None,
        _reasons_option(
            "The smallest gap that makes a reason.",
            "X",
            f"{ReasonPolicy.min_gap} of log-odds, or the equivalent in points or probability",
        ),
    ] = None
    min_share: Annotated[
        float | None,
        _reasons_option("Its smallest share of the positive gaps.", "X", ReasonPolicy.min_share),
    ] = None

    def changes(self) -> PolicyChanges:
        return PolicyChanges(**vars(self))


@dataclass(frozen=True)
class MethodFlags:
    """The flags for how contributions are computed and split into channels."""

    bags: Annotated[int, _method_option("Bootstrap replicas.")] = Bagging.n_bags
    seed: Annotated[int, _method_option("The same data and seed give the same digest.")] = (
        Bagging.seed
    )
    tau2: Annotated[Literal["mom", "mle"], _method_option("How to estimate signal variance.")] = (
        DEFAULT_TAU2_METHOD
    )
    mode: Annotated[
        Literal["exact", "approximate"] | None, _method_option("By default, the model decides.")
    ] = None
    decay: Annotated[
        float, _method_option("How fast support fades outside the training range.")
    ] = DEFAULT_DECAY
