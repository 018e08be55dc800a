"""The rows that baselines and drift are measured against."""

from dataclasses import dataclass

from triad_server.engine.provenance import Provenance
from triad_server.engine.reference import Reference
from triad_server.model.profile import Profile


@dataclass(frozen=True, eq=False)
class Population:
    """The applicants that a bundle was given, or else its training rows.

    `name` says which, in words for a message. `declined_rows` counts the rows that the bundle's
    cutoff declines, and is None where only the profile's score bands can estimate that.
    """

    name: str
    profile: Profile | None
    n_rows: int
    weighted: bool
    declined_rows: int | None

    @classmethod
    def of(cls, reference: Reference, provenance: Provenance) -> "Population":
        name, profile = reference.population_name, reference.population
        if applicants := reference.applicants:
            weighted = any((each.weight != each.rows).any() for each in applicants.features)
            return cls(name, profile, applicants.bands.n_rows, weighted, None)
        return cls(
            name, profile, provenance.training_rows, provenance.weighted, provenance.declined_rows
        )

    def __str__(self) -> str:
        return f"{self.n_rows:,} {self.name}{', weighted' * self.weighted}"
