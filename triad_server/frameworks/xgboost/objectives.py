"""The link of each of XGBoost's objectives, and the raw score that boosting starts from."""

import math

from triad_server.errors import ModelError
from triad_server.frameworks.xgboost.fields import require
from triad_server.model.link import LinkKind

_OBJECTIVES = {
    LinkKind.LOGIT: ("binary:logistic", "reg:logistic", "binary:logitraw"),
    LinkKind.LOG: ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"),
    LinkKind.IDENTITY: (
        "reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:pseudohubererror",
        "reg:absoluteerror", "reg:quantileerror", "reg:expectileerror",
    ),
    LinkKind.UNKNOWN: ("binary:hinge", "rank:pairwise", "rank:ndcg", "rank:map"),
}  # fmt: skip


def link_of(objective: str) -> LinkKind:
    for kind, objectives in _OBJECTIVES.items():
        if objective in objectives:
            return kind
    raise ModelError(f"the model's objective {objective[:40]!r} is not one that TRIAD knows")


def starting_score(objective: str, base_score: float) -> float:
    """Convert `base_score` from the scale of `predict` to that of the raw score."""
    kind = LinkKind.IDENTITY if objective == "binary:logitraw" else link_of(objective)
    if kind is LinkKind.LOGIT:
        require(0 < base_score < 1, "base_score is not a probability")
        return math.log(base_score / (1 - base_score))
    if kind is LinkKind.LOG:
        require(base_score > 0, "base_score is not positive")
        return math.log(base_score)
    return base_score
