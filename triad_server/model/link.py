"""How a raw score becomes a prediction."""

from dataclasses import dataclass
from enum import StrEnum


class LinkKind(StrEnum):
    UNKNOWN = "unknown"
    IDENTITY = "identity"
    LOGIT = "logit"
    LOG = "log"
    SIGNED_SQRT = "signed_sqrt"
    INVERSE_SOFTPLUS = "inverse_softplus"


@dataclass(frozen=True)
class Link:
    """The prediction is the inverse link of `scale * raw score`.

    The scale carries LightGBM's `sigmoid` setting, and a random forest's division by its trees.
    """

    kind: LinkKind
    scale: float = 1.0
