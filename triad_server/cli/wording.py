"""`triad catalog`, `triad reword` and `triad policy`: what can change with no refit."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from triad_server.cli.console import say
from triad_server.cli.flags import (
    BundleOut,
    BundlePath,
    Drop,
    Keep,
    ReadFlags,
    Weight,
    require_output,
)
from triad_server.cli.saving import save_and_tell
from triad_server.cli.settings import PolicyFlags
from triad_server.errors import InputError


def catalog(
    source: Annotated[Path, Argument(metavar="DATA_OR_BUNDLE", help="A data file or a bundle.")],
    reading: ReadFlags,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The .toml file; else standard output.")
    ] = None,
    target: Annotated[str | None, Option(metavar="COL", help="The data's outcome column.")] = None,
    drop: Drop = None,
    keep: Keep = None,
) -> None:
    """Write a starter reason catalog for a data file, or the one that a bundle has."""
    from triad_server.atomic import write_atomically
    from triad_server.build.from_files import starter_for_file
    from triad_server.build.wording import starter_catalog
    from triad_server.bundle import file as bundle_file
    from triad_server.reasons.catalog_file import catalog_toml

    if out and out.exists():
        raise InputError(f"{out} exists, and may hold approved wording; move it or name another")
    if bundle_file.is_bundle(source):
        starter = starter_catalog(bundle_file.load(source).model)
    else:
        targets = [target] if target else []
        table = reading.open(source, targets)
        starter = starter_for_file(table, [*(drop or ()), *targets], keep or ())
    if out:
        write_atomically(out, catalog_toml(starter).encode())
        say(f"Wrote {out}: {len(starter.features)} features, {len(starter.codes)} codes")
    else:
        for line in catalog_toml(starter).split("\n"):
            say(line)


def reword(
    bundle: BundlePath,
    catalog: Annotated[Path, Option(metavar="FILE", help="The new codes and wording.")],
    out: BundleOut,
    reading: ReadFlags,
    data: Annotated[
        Path | None, Option(metavar="FILE", help="The training rows, if special values change.")
    ] = None,
    weight: Weight = None,
    target: Annotated[
        str | None, Option(metavar="COL", help="Leave out rows where it is missing, as fit did.")
    ] = None,
) -> None:
    """Give a bundle another catalog, without refitting. Its model_digest stays the same."""
    from triad_server.build.rewording import with_catalog
    from triad_server.build.training_file import labelled_rows, read_weights
    from triad_server.bundle import file as bundle_file
    from triad_server.reasons.catalog_file import read_catalog

    require_output(out, (".triad",))
    model = bundle_file.load(bundle).model
    frame = weights = None
    if data:
        table = reading.open_for(model, data)
        only, numeric = [target] if target else [], [weight] if weight else []
        frame = table.read(only=only, numeric=numeric, features=model.schema.features)
        frame = labelled_rows(frame, table.find(target)) if target else frame
        weights = read_weights(frame, table, weight)
    save_and_tell(with_catalog(model, read_catalog(catalog), frame, weights), out)


def policy(bundle: BundlePath, out: BundleOut, flags: PolicyFlags) -> None:
    """Give a bundle another cutoff, points scale or reason settings, with no refit and no data.

    What you do not give stays as it is.
    """
    from triad_server.bundle import file as bundle_file

    require_output(out, (".triad",))
    save_and_tell(bundle_file.load(bundle).model.with_policy(flags.changes()), out)
