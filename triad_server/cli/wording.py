"""`triad catalog` and `triad reword`: a bundle's codes and wording."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from triad_server.cli.build import BundleOut, save_and_tell
from triad_server.cli.console import note, say
from triad_server.cli.flags import BundlePath, Drop, ReadFlags, Weight, require_output
from triad_server.errors import InputError


def catalog(
    source: Annotated[Path, Argument(metavar="DATA_OR_BUNDLE", help="A data file or a bundle.")],
    reading: ReadFlags,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The .toml file; else standard output.")
    ] = None,
    target: Annotated[str | None, Option(metavar="COL", help="The data's outcome column.")] = None,
    drop: Drop = None,
) -> None:
    """Write a starter reason catalog for a data file, or the one that a bundle has."""
    from triad_server.atomic import write_atomically
    from triad_server.bundle import file as bundle_file
    from triad_server.reasons.catalog import Catalog
    from triad_server.reasons.catalog_file import catalog_toml

    if out and out.exists():
        raise InputError(f"{out} exists, and may hold approved wording; move it or name another")
    if source.suffix == bundle_file.SUFFIX:
        starter = bundle_file.load(source).model.catalog
    else:
        from triad_server.cli.fitting import usable_features

        table = reading.open(source, [target] if target else [])
        frame = table.read(drop=[*(drop or ()), *([target] if target else ())])
        for text in table.notes:
            note(text)
        starter = Catalog.from_names(list(usable_features(frame, []).columns))
    if out:
        write_atomically(out, catalog_toml(starter).encode())
        say(f"Wrote {out}: {len(starter.features)} features, {len(starter.codes)} codes")
    else:
        say(catalog_toml(starter))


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
    from triad_server.bundle import file as bundle_file
    from triad_server.cli.training_data import labelled_rows, read_weights
    from triad_server.preparation import with_catalog
    from triad_server.reasons.catalog_file import read_catalog

    require_output(out, (".triad",))
    model = bundle_file.load(bundle).model
    frame = weights = None
    if data:
        table = reading.open(data, model.schema.names)
        frame = table.read(
            only=[name for name in (weight, target) if name], features=model.schema.features
        )
        frame = labelled_rows(frame, table.find(target)) if target else frame
        weights = read_weights(frame, table, weight)
    save_and_tell(with_catalog(model, read_catalog(catalog), frame, weights), out)
