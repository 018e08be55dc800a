"""`triad fit` and `triad pack`: the two ways to make a bundle."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from triad_server.cli.console import note, say
from triad_server.cli.flags import DataPath, Drop, ReadFlags, Weight, require_output

if TYPE_CHECKING:
    from triad_server.engine.prepared import PreparedModel
    from triad_server.preparation import Preparation
    from triad_server.reasons.policy import Adverse

BundleOut = Annotated[Path, Option(metavar="BUNDLE", help="The .triad file to write.")]


def _reasons(text: str, **more: Any) -> Any:
    return Option(help=text, rich_help_panel="Reasons", **more)


def _method(text: str) -> Any:
    return Option(help=text, rich_help_panel="Method")


@dataclass(frozen=True)
class DataFlags:
    target: Annotated[str, Option(metavar="COL", help="The column of outcomes.")]
    adverse: Annotated[
        str, Option(metavar="VALUE", help="The target's bad value; high or low for a regression.")
    ]
    drop: Drop = None
    categorical: Annotated[
        list[str] | None, Option(metavar="COL", help="A column of categories. Repeatable.")
    ] = None
    weight: Weight = None


@dataclass(frozen=True)
class BundleFlags:
    catalog: Annotated[Path | None, _reasons("The lender's codes and wording.", metavar="FILE")] = (
        None
    )
    cutoff: Annotated[
        float | None, _reasons("The raw score past which you decline.", metavar="SCORE")
    ] = None
    baseline: Annotated[
        Literal["all", "cutoff"] | None, _reasons("Whom to compare with; cutoff, if one is given.")
    ] = None
    points: Annotated[
        tuple[float, float, float] | None,
        _reasons("Base score, base odds and points to double them.", metavar="SCORE ODDS PDO"),
    ] = None
    max_reasons: Annotated[int, _reasons("Reasons per applicant.")] = 4
    min_gap: Annotated[float, _reasons("The smallest gap that makes a reason.")] = 0.01
    min_share: Annotated[float, _reasons("Its smallest share of the positive gaps.")] = 0.02
    min_insufficient_share: Annotated[float, _reasons("The same for Group B.")] = 0.05
    bags: Annotated[int, _method("Bootstrap replicas.")] = 8
    seed: Annotated[int, _method("The same data and seed give the same digest.")] = 0
    tau2: Annotated[Literal["mom", "mle"], _method("How to estimate signal variance.")] = "mom"
    mode: Annotated[
        Literal["exact", "approximate"] | None, _method("By default, the model decides.")
    ] = None
    decay: Annotated[float, _method("How fast support fades outside the training range.")] = 1.0

    def preparation(self, adverse: "Adverse") -> "Preparation":
        from triad_server.preparation import Preparation
        from triad_server.reasons.catalog_file import read_catalog
        from triad_server.reasons.policy import PointsScale, ReasonPolicy

        policy = ReasonPolicy(
            adverse,
            self.cutoff,
            self.baseline or ("all" if self.cutoff is None else "cutoff"),
            self.max_reasons,
            self.min_gap,
            self.min_share,
            self.min_insufficient_share,
            PointsScale(*self.points) if self.points else None,
        )
        catalog = read_catalog(self.catalog) if self.catalog else None
        return Preparation(policy, catalog, self.mode, self.tau2, self.decay, self.seed)


def fit(
    data: DataPath,
    columns: DataFlags,
    out: BundleOut,
    flags: BundleFlags,
    reading: ReadFlags,
    model: Annotated[
        Literal["gam", "ebm", "boosted"],
        Option(help="An additive booster, an EBM with pairs, or an unconstrained booster."),
    ] = "gam",
    monotone: Annotated[
        list[str] | None,
        Option(metavar="COL=up|down", help="The score only rises or falls with COL. Repeatable."),
    ] = None,
    allow_monotone_special: Annotated[
        bool,
        Option("--allow-monotone-special", help="Let that order special values as amounts too."),
    ] = False,
) -> None:
    """Fit a model to a data file, and write its bundle."""
    from triad_server.cli.fitting import fit_file

    require_output(out, (".triad",), data)
    prepared = fit_file(
        data, columns, flags, reading, model, monotone or [], allow_monotone_special
    )
    save_and_tell(prepared, out)
    _tell_of_spellings(reading)


def pack(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="LightGBM model text, or an EBM's JSON export.")
    ],
    data: Annotated[Path, Option(metavar="FILE", help="The rows that it was trained on.")],
    columns: DataFlags,
    out: BundleOut,
    flags: BundleFlags,
    reading: ReadFlags,
    replica: Annotated[
        list[Path] | None,
        Option(metavar="MODEL", help="A bootstrap replica, in place of refitting. Repeatable."),
    ] = None,
) -> None:
    """Write a bundle for a model that you have already. Its score does not change."""
    from triad_server.cli.packing import pack_file

    require_output(out, (".triad",), data)
    save_and_tell(pack_file(model, replica or [], data, columns, flags, reading), out)
    _tell_of_spellings(reading)


def _tell_of_spellings(reading: ReadFlags) -> None:
    if reading.missing:
        note(
            "--missing says how to read this file, and is not kept in the bundle: pass it to other "
            "commands too, and have callers send null. To let them send a code such as -999, "
            "list it in the catalog as a special value instead"
        )


def save_and_tell(model: "PreparedModel", out: Path) -> None:
    from triad_server.bundle import file as bundle_file

    bundle = bundle_file.save(model, out)
    if model.catalog.placeholder:
        note("the reasons have placeholder wording; `triad catalog` starts a file for your own")
    for name, value in model.notes.items():
        say(f"{name[0].upper()}{name[1:]}: {value}")
    say(f"Wrote {out}: {model.attribution.mode} mode, {len(model.schema)} features")
    say(f"  digest       {bundle.digest}")
    say(f"  model_digest {bundle.model_digest}")
