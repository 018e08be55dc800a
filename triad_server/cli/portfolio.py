"""`triad explain` and `triad waterfall`: answers for the rows of a data file."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from triad_server.atomic import replacing
from triad_server.cli.console import note, say
from triad_server.cli.flags import BundlePath, DataPath, ReadFlags, require_output
from triad_server.cli.recorded import PeriodFlags
from triad_server.cli.result_files import (
    RESULT_SUFFIXES,
    IdColumn,
    PolicyCodes,
    ResultsOut,
    conclude,
    open_applicants,
    watched,
)
from triad_server.errors import InputError

if TYPE_CHECKING:
    from triad_server.bundle.file import Bundle

MaxReasons = Annotated[
    int, Option(min=0, metavar="N", help="For each row; 0 means the bundle's number.")
]


def explain(
    bundle: BundlePath,
    data: Annotated[
        Path, Argument(metavar="DATA", help="A data file, a decision record, or stored requests.")
    ],
    out: ResultsOut,
    reading: ReadFlags,
    period: PeriodFlags,
    id_column: IdColumn = None,
    policy_codes: PolicyCodes = None,
    expected_declined: Annotated[
        str | None, Option(metavar="COL", help="Your own decision: true or 1 for a decline.")
    ] = None,
    max_reasons: MaxReasons = 0,
    channels: Annotated[
        bool, Option("--channels", help="Add each feature's channels to CSV and Parquet.")
    ] = False,
) -> None:
    """Write the score and the reasons of every row. Exits 1 if some rows could not be explained."""
    is_record = period.applies_to(data, reading)
    if not is_record and data.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        if id_column or policy_codes or expected_declined or reading != ReadFlags():
            raise InputError(
                "--id and the other flags for data files do not apply to stored requests"
            )
        _explain_requests(bundle, data, out, max_reasons)
        return
    require_output(out, RESULT_SUFFIXES, bundle, data)
    from triad_server.bundle import file as bundle_file
    from triad_server.portfolio.output import write_scored
    from triad_server.portfolio.scoring import CarriedColumns, score_table
    from triad_server.portfolio.summary import RunSummary
    from triad_server.progress import progress_bar

    loaded = bundle_file.load(bundle)
    model, summary = loaded.model, RunSummary(loaded.model)
    named = CarriedColumns(id_column, policy_codes, expected_declined)
    table, carried = open_applicants(loaded, data, out, reading, period, named)
    # No feature is cited twice, so further columns of reasons would stay empty.
    most = min(max_reasons or model.reason_policy.max_reasons, len(model.schema))
    n_columns = min(most + bool(model.catalog.inquiries), len(model.schema))
    n_columns += len(model.catalog.policy_codes) if carried.policy_codes else 0
    with progress_bar("Reading", None):
        chunks = score_table(model, table, carried, most, out.suffix.lower() == ".jsonl")
    with progress_bar("Explaining", 1.0) as advance:
        write_scored(out, loaded, watched(chunks, summary.add, advance), n_columns, channels)
    for text in (*table.notes, *summary.notes()):
        note(text)
    _conclude(loaded, out, "row", summary.tally.rows, summary.tally.failed, summary.first_failure)


def _explain_requests(bundle: Path, requests: Path, out: Path, max_reasons: int) -> None:
    require_output(out, (".jsonl", ".json"), bundle, requests)
    from triad_server.bundle import file as bundle_file
    from triad_server.portfolio.stored_requests import answer_requests
    from triad_server.service.served import ServedModel

    loaded = bundle_file.load(bundle)
    totals = answer_requests(ServedModel(bundle.stem, loaded), requests, out, max_reasons)
    _conclude(loaded, out, "request", totals.explained, totals.failed, totals.first_failure)


def _conclude(
    bundle: "Bundle", out: Path, unit: str, explained: int, failed: int, first: str | None
) -> None:
    if bundle.model.catalog.placeholder:
        note("the wording is a placeholder, unfit for a letter; see triad catalog and triad reword")
    conclude(bundle, out, unit, "explained", explained, failed, first)


def waterfall(
    bundle: BundlePath,
    data: DataPath,
    row: Annotated[int, Option(min=0, metavar="N", help="0 is the first record under the header.")],
    out: Annotated[Path, Option(metavar="FILE", help="A .png or .svg file.")],
    reading: ReadFlags,
    max_features: Annotated[
        int,
        Option(min=1, metavar="N", help="The most bars, unless the reasons cite more features."),
    ] = 20,
    max_reasons: MaxReasons = 0,
    lever: Annotated[
        str | None, Option(metavar="FIELD", help="Add the score's curve over this lever's values.")
    ] = None,
) -> None:
    """Draw one row's values, channels and reasons, from the intercept to the raw score."""
    require_output(out, (".png", ".svg"), bundle, data)
    from triad_server.bundle import file as bundle_file
    from triad_server.portfolio.scoring import explain_row
    from triad_server.report.waterfall import Case, draw_waterfall, picture

    loaded, kind = bundle_file.load(bundle), out.suffix.lower()[1:]
    table = reading.open_for(loaded.model, data)
    decisions, cells = explain_row(loaded.model, table, row)
    case = Case(decisions, loaded.digests, cells, row)
    with warnings.catch_warnings(record=True) as caught, replacing(out) as scratch:
        figure = draw_waterfall(case, max_features, max_reasons, lever)
        scratch.write_bytes(picture(figure, kind))
    for text in table.notes:
        note(text)
    if kind == "png" and any("missing from font" in str(each.message) for each in caught):
        note("no installed font has every character in the picture; an .svg keeps them as text")
    say(f"Wrote {out}")
