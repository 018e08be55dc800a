"""The one path to a validation report, under the command and under Python."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import orjson

from triad_server.atomic import write_atomically
from triad_server.bundle.file import Bundle
from triad_server.data import Table
from triad_server.data.frames import Data
from triad_server.errors import InputError
from triad_server.report.applicants import Advance, ApplicantReader, Roles
from triad_server.report.evidence import gather_evidence
from triad_server.report.figures import figures_of
from triad_server.report.findings import Finding, findings_in
from triad_server.report.page import render_page


@dataclass(frozen=True, repr=False)
class Report:
    """A validation report. It holds aggregates only: no applicant's record or id.

    Attributes
    ----------
    html : str
        One page, which needs no network and no scripts.
    findings : list of Finding
        The most harmful first. Each has an `id`, a `level`, a `headline` and an `action`.
    figures : dict
        What `triad report --json` writes: the digests, the findings and the measurements.
    """

    html: str
    findings: list[Finding]
    figures: dict[str, Any]

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page or the figures, whole or not at all.

        Parameters
        ----------
        path : str or path
            A name that ends in .html, or in .json.
        """
        suffix = Path(path).suffix.lower()
        if suffix not in (".html", ".htm", ".json"):
            raise InputError(f"a report is saved as .html or .json, and {path} is neither")
        layout = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
        as_json = suffix == ".json"
        content = orjson.dumps(self.figures, option=layout) if as_json else self.html.encode()
        write_atomically(Path(path), content)

    def __repr__(self) -> str:
        lines = [f"  {finding.level}: {finding.headline}" for finding in self.findings]
        return "\n".join([f"Report on {self.figures['data']['rows']:,} rows", *lines])


def make_report(
    bundle: Bundle,
    data: Table | Data,
    roles: Roles,
    names: tuple[str, str],
    cutoff: float | None,
    sample_rows: int,
    seed: int,
    advance: Advance = lambda _: None,
) -> Report:
    """`names` are what the page calls the bundle and the data."""
    reader = ApplicantReader(bundle.model, data, roles)
    evidence = gather_evidence(bundle.model, reader, cutoff, sample_rows, seed, advance)
    findings = findings_in(bundle.model, evidence)
    page = render_page(bundle, evidence, findings, *names)
    return Report(page, findings, figures_of(bundle, evidence, findings))
