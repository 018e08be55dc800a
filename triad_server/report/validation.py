"""A validation report, as both `triad report` and `TriadExplainer.report` make it."""

from dataclasses import dataclass

from triad_server.bundle.file import Bundle
from triad_server.data import Table
from triad_server.data.frames import Data
from triad_server.report.applicants import Advance, ApplicantReader, ReportColumns
from triad_server.report.document import PageAndFigures
from triad_server.report.evidence import ReportEvidence
from triad_server.report.figures import figures_of
from triad_server.report.findings import Finding, findings_in
from triad_server.report.page import render_page


@dataclass(frozen=True, repr=False)
class Report(PageAndFigures):
    """A validation report. It holds aggregates only: no applicant's record or id.

    Attributes
    ----------
    html : str
        One page, which needs no network and no scripts.
    findings : list of Finding
        The most harmful first. Each has an `id`, a `level`, a `headline` and an `action`.
    figures : dict
        What `triad report --json` writes: the digests, the findings and the measurements.
    notes : list of str
        How the data was read.
    """

    findings: list[Finding]

    def __repr__(self) -> str:
        lines = [f"  {finding.level}: {finding.headline}" for finding in self.findings]
        return "\n".join([f"Report on {self.figures['data']['rows']:,} rows", *lines])


def make_report(
    bundle: Bundle,
    data: Table | Data,
    columns: ReportColumns,
    names: tuple[str, str],
    cutoff: float | None,
    sample_rows: int,
    seed: int,
    advance: Advance = lambda _: None,
) -> Report:
    """Measure a bundle on the data. `names` are what the page calls the bundle and the data."""
    reader = ApplicantReader(bundle.model, data, columns)
    evidence = ReportEvidence(bundle.model, reader, cutoff, sample_rows, seed, advance)
    findings = findings_in(bundle.model, evidence)
    page = render_page(bundle, evidence, findings, *names)
    return Report(page, figures_of(bundle, evidence, findings), reader.notes, findings)
