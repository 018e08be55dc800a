"""`triad catalog`, `reword`, `policy` and `upgrade`: what can change with no refit."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from triad_server.cli.console import note, say
from triad_server.cli.flags import (
    ApplicantFlags,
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
from triad_server.errors import CatalogError, InputError

if TYPE_CHECKING:
    from pandas import DataFrame

    from triad_server.engine.prepared import PreparedModel
    from triad_server.model.arrays import Floats


@dataclass(frozen=True)
class TrainingFlags:
    """The flags that give a bundle its training rows again."""

    data: Annotated[
        Path | None, Option(metavar="FILE", help="The rows that the model was trained on.")
    ] = None
    weight: Weight = None
    target: Annotated[
        str | None, Option(metavar="COL", help="Leave out rows where it is missing, as fit did.")
    ] = None

    def read(
        self, model: "PreparedModel", reading: ReadFlags
    ) -> "tuple[DataFrame | None, Floats | None]":
        """Read the rows and their weights, or give None for what was not named."""
        from triad_server.build.training_file import labelled_rows, read_weights

        if self.data is None:
            return None, None
        table, target, weight = reading.open_for(model, self.data), self.target, self.weight
        only, numeric = [target] if target else [], [weight] if weight else []
        frame = table.read(only=only, numeric=numeric, features=model.schema.fields)
        frame = labelled_rows(frame, table.find(target)) if target else frame
        return frame, read_weights(frame, table, weight)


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
        model = bundle_file.load(source).model
        starter, schema = starter_catalog(model), model.schema
    else:
        targets = [target] if target else []
        table = reading.open(source, targets)
        starter, schema = starter_for_file(table, [*(drop or ()), *targets], keep or ()), None
    text = catalog_toml(starter, schema)
    if out:
        write_atomically(out, text.encode())
        say(f"Wrote {out}: {len(starter.features)} features, {len(starter.codes)} codes")
    else:
        for line in text.split("\n"):
            say(line)


def reword(
    bundle: BundlePath,
    catalog: Annotated[Path, Option(metavar="FILE", help="The new codes and wording.")],
    out: BundleOut,
    training: TrainingFlags,
    population: ApplicantFlags,
    reading: ReadFlags,
) -> None:
    """Give a bundle another catalog, without refitting. Its model_digest stays the same.

    New special values need --data.
    """
    _revise(bundle, catalog, out, training, population, reading, upgrades=False)


def upgrade(
    bundle: BundlePath,
    out: BundleOut,
    training: TrainingFlags,
    population: ApplicantFlags,
    reading: ReadFlags,
    catalog: Annotated[
        Path | None,
        Option(metavar="FILE", help="New codes and wording, if today's rules need any."),
    ] = None,
) -> None:
    """Give an older bundle today's reason rules, with no refit.

    Its scores, channels and model_digest stay the same, and some of its letters change.
    """
    _revise(bundle, catalog, out, training, population, reading, upgrades=True)


def policy(
    bundle: BundlePath,
    out: BundleOut,
    flags: PolicyFlags,
    population: ApplicantFlags,
    reading: ReadFlags,
) -> None:
    """Give a bundle another cutoff, points scale, reason settings or applicants, with no refit.

    What you do not give stays as it is.
    """
    from triad_server.build.rewording import with_policy
    from triad_server.bundle import file as bundle_file

    require_output(out, (".triad",))
    model = bundle_file.load(bundle).model
    save_and_tell(with_policy(model, flags.changes(), population.data(reading)), out)


def _revise(
    bundle: Path,
    catalog: Path | None,
    out: Path,
    training: TrainingFlags,
    population: ApplicantFlags,
    reading: ReadFlags,
    upgrades: bool,
) -> None:
    from triad_server.build.rewording import revised
    from triad_server.build.wording import WordingError
    from triad_server.bundle import file as bundle_file
    from triad_server.reasons.catalog_file import read_catalog

    require_output(out, (".triad",))
    model, wording = bundle_file.load(bundle).model, read_catalog(catalog) if catalog else None
    frame, weights = training.read(model, reading)
    try:
        new = revised(model, wording, frame, weights, population.data(reading), upgrades=upgrades)
    except WordingError as error:
        if catalog:
            raise
        raise CatalogError(
            f"{error}. `triad catalog {bundle} --out FILE` writes the bundle's catalog; mend it, "
            "and give it as --catalog"
        ) from None
    save_and_tell(new, out)
    if bundle.suffix == ".draft":
        note(f"{out} now holds the fit, so you may delete {bundle}")
