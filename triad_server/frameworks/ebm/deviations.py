"""The counts and variances that an EBM brings, and whether its variances can be trusted."""

import numpy as np

from triad_server.errors import ModelError
from triad_server.frameworks.ebm.export import EbmTerm, Export
from triad_server.method.exact_terms import OwnStatistics
from triad_server.model.arrays import Floats
from triad_server.model.link import LinkKind

# Where bags resample the rows, a term's variances times its row counts sum to 4 or more in
# log-odds. Bags that all saw the same rows give about a hundredth of that. Other links have no
# fixed unit, so there the sum is compared with the mean square of the terms' scores.
_LEAST_LOGIT_NOISE = 0.1
_LEAST_SHARE_OF_SIGNAL = 0.005


def statistics_of(export: Export) -> list[OwnStatistics]:
    masses = [term.bin_weights for term in export.terms if term.bin_weights is not None]
    if len(masses) < len(export.terms) or not all(mass.any() for mass in masses):
        raise ModelError('the EBM has no bin weights; export it with detail="all"')
    usable = not _bags_saw_the_same_rows(export, masses)
    return [
        OwnStatistics(mass, _variance(term, mass) if usable else None, _bags(term))
        for term, mass in zip(export.terms, masses, strict=True)
    ]


def _bags(term: EbmTerm) -> Floats | None:
    bags = term.bagged_scores
    return bags if bags is not None and len(bags) > 1 else None


def _variance(term: EbmTerm, mass: Floats) -> Floats | None:
    # Squaring also mends the negative deviations that scale(-1) leaves.
    v = np.zeros(mass.shape) if term.deviations is None else term.deviations**2
    spread = np.ptp(term.scores[mass > 0])
    # A flat term has nothing to weigh, so it needs no deviation.
    return v if not spread or np.sqrt(v[mass > 0].max()) > 1e-9 * spread else None


def _bags_saw_the_same_rows(export: Export, masses: list[Floats]) -> bool:
    """Tell whether the bags differ only by chance in the boosting, as with validation_size=0."""
    parameters = export.parameters or {}
    if "validation_size" in parameters:
        return bool(parameters["validation_size"] == 0)
    if export.bag_weights is not None:
        return bool(np.allclose(export.bag_weights, masses[0].sum()))
    # A brief export has neither parameters nor bag weights, so the deviations themselves must tell.
    pairs = list(zip(export.terms, masses, strict=True))
    noise = [(t.deviations**2 * mass).sum() for t, mass in pairs if t.deviations is not None]
    signal = sum(np.average(term.scores**2, weights=mass) for term, mass in pairs)
    logit = export.link.kind is LinkKind.LOGIT
    least = _LEAST_LOGIT_NOISE if logit else _LEAST_SHARE_OF_SIGNAL * signal
    return bool(noise and np.median(noise) < least)
