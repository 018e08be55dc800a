"""The one path to a comparison, under the command and under Python."""

from dataclasses import dataclass
from importlib.metadata import version

from triad_server.bundle.file import Bundle
from triad_server.data import Table
from triad_server.data.frames import Data
from triad_server.report.applicants import Advance, Roles
from triad_server.report.comparison.figures import measure_change
from triad_server.report.comparison.headlines import cautions, headlines
from triad_server.report.comparison.pairs import Both
from triad_server.report.document import Document, as_json
from triad_server.report.rates import FEWEST_SHOWN
from triad_server.report.templating import render


@dataclass(frozen=True, repr=False)
class Comparison(Document):
    """What a change of bundle does. It holds aggregates only: no applicant's record or id.

    Attributes
    ----------
    html : str
        One page, which needs no network and no scripts.
    figures : dict
        What `triad compare --json` writes: both bundles' digests, and the measurements.
    summary : list of str
        The page's first screen, in sentences.
    """

    summary: list[str]

    def __repr__(self) -> str:
        return "\n".join(self.summary)


def make_comparison(
    bundles: Both[Bundle],
    data: Both[Table | Data],
    roles: Roles,
    names: tuple[str, str, str],
    advance: Advance = lambda _: None,
) -> Comparison:
    """`names` are what the page calls the old bundle, the new one and the data."""
    figures = measure_change(bundles, data, roles, advance)
    changes, caveats = headlines(figures), list(cautions(figures))
    context = {
        "headlines": changes,
        "cautions": caveats,
        "names": Both(*names[:2]),
        "data_name": names[2],
        "notes": data.old.notes if isinstance(data.old, Table) else [],
        "wordings": Both(*(bundle.model.catalog.codes for bundle in bundles)),
        "fewest": FEWEST_SHOWN,
    }
    page = render("comparison.html", vars(figures) | context)
    plain = as_json({"triad_version": version("triad-server"), **vars(figures)})
    return Comparison(page, plain, changes + caveats)
