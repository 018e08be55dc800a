"""The flags that say how a bundle is built. Their defaults are those of the Python API."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from triad_server.frameworks.training import Bagging
from triad_server.method.shrinkage import DEFAULT_DECAY, DEFAULT_TAU2_METHOD
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.scales import PolicyChanges


def _reasons(text: str, metavar: str | None = None, default: object = False) -> Any:
    shown = default and str(default)
    return Option(help=text, metavar=metavar, show_default=shown, rich_help_panel="Reasons")  # type: ignore[arg-type]


def _method(text: str) -> Any:
    return Option(help=text, rich_help_panel="Method")


CatalogFile = Annotated[Path | None, _reasons("The lender's codes and wording.", "FILE")]


@dataclass(frozen=True)
class PolicyFlags:
    cutoff: Annotated[float | None, _reasons("The raw score past which you decline.", "SCORE")] = (
        None
    )
    cutoff_probability: Annotated[
        float | None, _reasons("The same, as a probability of the adverse outcome.", "P")
    ] = None
    cutoff_points: Annotated[float | None, _reasons("The same, as points.", "N")] = None
    baseline: Annotated[
        Literal["all", "cutoff"] | None, _reasons("Whom to compare with; cutoff, if one is given.")
    ] = None
    points: Annotated[
        tuple[float, float, float] | None,
        _reasons("Base score, base odds and points to double them.", "SCORE ODDS PDO"),
    ] = None
    max_reasons: Annotated[
        int | None, _reasons("Reasons per applicant.", "N", ReasonPolicy.max_reasons)
    ] = None
    min_gap: Annotated[
        float | None,
        _reasons(
            "The smallest gap that makes a reason.",
            "X",
            f"{ReasonPolicy.min_gap} of log-odds, or its like in points or probability",
        ),
    ] = None
    min_share: Annotated[
        float | None,
        _reasons("Its smallest share of the positive gaps.", "X", ReasonPolicy.min_share),
    ] = None
    min_insufficient_share: Annotated[
        float | None, _reasons("A larger share for a missing value.", "X")
    ] = None

    def changes(self) -> PolicyChanges:
        return PolicyChanges(**vars(self))


@dataclass(frozen=True)
class MethodFlags:
    bags: Annotated[int, _method("Bootstrap replicas.")] = Bagging.n_bags
    seed: Annotated[int, _method("The same data and seed give the same digest.")] = Bagging.seed
    tau2: Annotated[Literal["mom", "mle"], _method("How to estimate signal variance.")] = (
        DEFAULT_TAU2_METHOD
    )
    mode: Annotated[
        Literal["exact", "approximate"] | None, _method("By default, the model decides.")
    ] = None
    decay: Annotated[float, _method("How fast support fades outside the training range.")] = (
        DEFAULT_DECAY
    )
