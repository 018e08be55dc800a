"""A comparison, as both `triad compare` and `TriadExplainer.compare` make it."""

from dataclasses import dataclass
from importlib.metadata import version

from triad_server.bundle.file import Bundle
from triad_server.data import Table
from triad_server.data.frames import Data
from triad_server.report.applicants import Advance, ApplicantReader, ReportColumns
from triad_server.report.comparison.figures import measure_change
from triad_server.report.comparison.headlines import cautions, headlines
from triad_server.report.comparison.pairs import Both
from triad_server.report.document import PageAndFigures, as_json
from triad_server.report.rates import FEWEST_SHOWN
from triad_server.report.templating import render


@dataclass(frozen=True, repr=False)
class Comparison(PageAndFigures):
    """What a change of bundle does. It holds aggregates only: no applicant's record or id.

    Attributes
    ----------
    html : str
        One page, which needs no network and no scripts.
    figures : dict
        What `triad compare --json` writes: both bundles' digests, and the measurements.
    notes : list of str
        How the data was read.
    summary : list of str
        The page's first screen, in sentences.
    """

    summary: list[str]

    def __repr__(self) -> str:
        return "\n".join(self.summary)


def make_comparison(
    bundles: Both[Bundle],
    data: Both[Table | Data],
    columns: ReportColumns,
    names: tuple[str, str, str],
    advance: Advance = lambda _: None,
) -> Comparison:
    """Compare two bundles. `data` holds the same rows twice, once for each bundle to read.

    `names` are what the page calls the old bundle, the new one and the data.
    """
    old, new = (
        ApplicantReader(b.model, own, columns) for b, own in zip(bundles, data, strict=True)
    )
    figures = measure_change(bundles, Both(old, new), advance)
    changes = headlines(figures)
    caveats = list(cautions(figures, old.lacks_weights or new.lacks_weights))
    context = {
        "headlines": changes,
        "cautions": caveats,
        "names": Both(*names[:2]),
        "data_name": names[2],
        "notes": old.notes,
        "wordings": Both(*(bundle.model.catalog.codes for bundle in bundles)),
        "fewest": FEWEST_SHOWN,
    }
    page = render("comparison.html", figures | context)
    plain = as_json({"triad_version": version("triad-server"), **figures})
    return Comparison(page, plain, old.notes, changes + caveats)
