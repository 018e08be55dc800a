"""What the two modes have in common."""

from typing import Literal, Protocol

from triad_server.method.shrinkage import Shrinkage, Tau2Method
from triad_server.model.arrays import Floats
from triad_server.model.membership import Membership

Mode = Literal["exact", "approximate"]


class Attribution(Protocol):
    """Splits a raw score into an intercept and a contribution per term."""

    mode: Mode
    intercept: float
    membership: Membership
    decay: float

    def contributions(self, rows: Floats) -> tuple[Floats, Floats]:
        """f and its sampling variance v, as row by term. v is infinite in an empty bin."""

    def served_contributions(self, rows: Floats) -> Floats:
        """f alone, which costs less, and on which the replicas have no bearing."""

    def replica_contributions(self, rows: Floats) -> Floats | None:
        """Each replica's f, as row by replica by term, where the model brought its replicas."""

    def estimate_tau2(self, rows: Floats, weights: Floats, method: Tau2Method) -> Floats:
        """Each term's signal variance, given some training rows to refer to."""

    def shrinkage(self, tau2: Floats) -> list[Shrinkage]: ...
