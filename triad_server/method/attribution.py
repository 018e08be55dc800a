"""What the two modes have in common."""

from typing import Literal, Protocol

from triad_server.method.shrinkage import Shrinkage, Tau2Method
from triad_server.model.arrays import Floats
from triad_server.model.membership import Membership

Mode = Literal["exact", "approximate"]


class Attribution(Protocol):
    """A way to split a raw score into an intercept and a contribution f for each term."""

    mode: Mode
    intercept: float
    membership: Membership
    decay: float

    def contributions(self, rows: Floats) -> tuple[Floats, Floats]:
        """Compute f and its sampling variance v, as row by term. An empty bin's v is infinite."""

    def served_contributions(self, rows: Floats) -> Floats:
        """Compute f alone, which costs less and does not depend on the replicas."""

    def replica_contributions(self, rows: Floats) -> Floats | None:
        """Compute each replica's f, as row by replica by term. Return None without replicas."""

    def estimate_tau2(self, rows: Floats, weights: Floats, method: Tau2Method) -> Floats:
        """Estimate each term's signal variance, from some of the training rows."""

    def shrinkage(self, tau2: Floats) -> list[Shrinkage]: ...
