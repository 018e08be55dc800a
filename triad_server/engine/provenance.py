"""Where a prepared model came from. Nothing here changes an answer."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from triad_server.errors import name_some
from triad_server.model.arrays import Floats


class NativeFile(NamedTuple):
    """The model as its library wrote it, and the name under which it is exported."""

    name: str
    content: bytes


class Holdout(NamedTuple):
    """How well a new model did on rows that its fit left out: "AUC" or "R2", and the value."""

    metric: str
    value: float


@dataclass(frozen=True)
class Provenance:
    """The facts of a model's training.

    `fingerprint`, `seed` and `versions` are empty where a bundle did not record them. `seed` is
    the replicas' seed, if TRIAD fitted the replicas. `coded_monotone` lists the `monotone`
    features that seem to have special codes.
    """

    framework: str
    training_rows: int
    fingerprint: str = ""
    weighted: bool = False
    seed: int | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    holdout: Holdout | None = None
    # The training rows that the cutoff declines, if the bundle was built with that cutoff.
    declined_rows: int | None = None
    monotone: tuple[str, ...] = ()
    coded_monotone: tuple[str, ...] = ()

    def facts(self) -> dict[str, str]:
        """Describe the provenance for people, leaving out what is unknown or empty."""
        facts = {
            "training rows": f"{self.training_rows}{', weighted' * self.weighted}",
            "data fingerprint": self.fingerprint,
            "seed": "" if self.seed is None else str(self.seed),
            "versions": ", ".join(map(" ".join, sorted(self.versions.items()))),
            "monotone features": name_some(list(self.monotone), 100),
            "monotone features with special codes": name_some(list(self.coded_monotone), 100),
        }
        if self.holdout:
            facts[f"holdout {self.holdout.metric}"] = f"{self.holdout.value:.4f}"
        return {name: text for name, text in facts.items() if text}


def fingerprint_of(rows: Floats, weights: Floats) -> str:
    """Hash encoded rows and their weights, in any order. Bundles store it, so it never changes.

    The numbers are rounded to float32, because two readers of one CSV can differ in the last bit.
    """
    table = np.empty((len(rows), rows.shape[1] + 1), dtype="<f4")
    with np.errstate(over="ignore"):
        table[:, :-1], table[:, -1] = rows, weights
    table += 0.0  # Makes -0.0 into 0.0.
    table[np.isnan(table)] = np.nan
    records = table.view(f"V{table.strides[0]}").ravel()
    records.sort()
    return hashlib.sha256(records.view(np.uint8).data).hexdigest()
