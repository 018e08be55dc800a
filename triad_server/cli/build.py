"""`triad fit` and `triad pack`: the two ways to make a bundle."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from triad_server.cli.flags import (
    ApplicantFlags,
    BundleOut,
    DataPath,
    Drop,
    Keep,
    ReadFlags,
    Weight,
    require_output,
)
from triad_server.cli.saving import keeping_a_draft, save_and_tell
from triad_server.cli.settings import CatalogFile, MethodFlags, PolicyFlags
from triad_server.errors import InputError
from triad_server.frameworks.training import Bagging

if TYPE_CHECKING:
    from triad_server.build.preparation import Preparation
    from triad_server.build.training_file import Roles

_DIRECTIONS = {"up": 1, "+1": 1, "1": 1, "down": -1, "-1": -1}


@dataclass(frozen=True)
class DataFlags:
    """The flags that give the columns of a training file their roles."""

    target: Annotated[str, Option(metavar="COL", help="The column of outcomes.")]
    adverse: Annotated[
        str, Option(metavar="VALUE", help="The target's bad value; high or low for a regression.")
    ]
    drop: Drop = None
    keep: Keep = None
    categorical: Annotated[
        list[str] | None, Option(metavar="COL", help="A column of categories. Repeatable.")
    ] = None
    weight: Weight = None
    derive: Annotated[
        list[str] | None,
        Option(metavar="NAME=EXPRESSION", help="A feature computed from fields. Repeatable."),
    ] = None

    def roles(self, score: str | None = None) -> "Roles":
        from triad_server.build.training_file import Roles

        lists = self.drop or (), self.keep or (), self.categorical or ()
        return Roles(
            self.target, self.adverse, self.weight, score, *lists, _parse_derive(self.derive or ())
        )


def fit(
    data: DataPath,
    columns: DataFlags,
    out: BundleOut,
    policy: PolicyFlags,
    method: MethodFlags,
    reading: ReadFlags,
    population: ApplicantFlags,
    catalog: CatalogFile = None,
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
        Option("--allow-monotone-special", help="Let --monotone order special values too."),
    ] = False,
) -> None:
    """Fit a model to a data file, and write its bundle."""
    from triad_server.build.from_files import fit_file

    require_output(out, (".triad",), data)
    roles, directions = columns.roles(), dict(map(_parse_monotone, monotone or ()))
    bagging = Bagging(method.bags, method.seed)
    settings = _settings(catalog, policy, method, reading, population)
    table = reading.open(data, [columns.target])
    with keeping_a_draft(out):
        built = fit_file(table, roles, model, directions, bagging, settings, allow_monotone_special)
    save_and_tell(built, out)


def pack(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A model's file, as its library saved it.")
    ],
    data: Annotated[Path, Option(metavar="FILE", help="The rows that it was trained on.")],
    columns: DataFlags,
    out: BundleOut,
    policy: PolicyFlags,
    method: MethodFlags,
    reading: ReadFlags,
    population: ApplicantFlags,
    catalog: CatalogFile = None,
    impute: Annotated[
        list[str] | None,
        Option(
            metavar="COL=VALUE",
            help="What the model was given for a missing value, or COL= for no fill. Repeatable.",
        ),
    ] = None,
    score: Annotated[
        str | None, Option(metavar="COL", help="Your own raw scores, which every row must match.")
    ] = None,
    params: Annotated[
        Path | None,
        Option(metavar="FILE.json", help="Training parameters, where the model's file lacks them."),
    ] = None,
    replica: Annotated[
        list[Path] | None,
        Option(metavar="MODEL", help="A bootstrap replica, in place of refitting. Repeatable."),
    ] = None,
) -> None:
    """Write a bundle for a model that you have already. Its score does not change."""
    from triad_server.build.from_files import pack_file

    require_output(out, (".triad",), data)
    roles, fills = columns.roles(score), dict(map(_parse_impute, impute or ()))
    bagging = Bagging(method.bags, method.seed, _read_parameters(params) if params else {})
    settings = _settings(catalog, policy, method, reading, population)
    table = reading.open(data, [columns.target])
    with keeping_a_draft(out):
        built = pack_file(model, replica or (), fills, table, roles, bagging, settings)
    save_and_tell(built, out)


def _settings(
    catalog: Path | None,
    policy: PolicyFlags,
    method: MethodFlags,
    reading: ReadFlags,
    population: ApplicantFlags,
) -> "Preparation":
    """Collect the bundle's settings, except the adverse end, which is found from the data later."""
    from triad_server.build.preparation import Preparation
    from triad_server.reasons.catalog_file import read_catalog

    return Preparation(
        policy=policy.changes(),
        catalog=read_catalog(catalog) if catalog else None,
        mode=method.mode,
        tau2_method=method.tau2,
        decay=method.decay,
        seed=method.seed,
        missing_spellings=tuple(reading.missing or ()),
        applicants=population.data(reading),
    )


def _parse_monotone(text: str) -> tuple[str, int]:
    name, _, direction = text.rpartition("=")
    if not name or direction.lower() not in _DIRECTIONS:
        raise InputError(f"--monotone takes COL=up or COL=down, not '{text}'")
    return name, _DIRECTIONS[direction.lower()]


def _parse_derive(texts: Sequence[str]) -> dict[str, str]:
    derive: dict[str, str] = {}
    for text in texts:
        name, _, expression = map(str.strip, text.partition("="))
        if not (name and expression) or name[-1] in "<>!" or expression[0] == "=":
            raise InputError(f"--derive takes NAME=EXPRESSION, not '{text[:80]}'")
        if (name := name.strip("`")) in derive:
            raise InputError(f"--derive gives '{name}' twice")
        derive[name] = expression
    return derive


def _parse_impute(text: str) -> tuple[str, str | None]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise InputError(f"--impute takes COL=VALUE, not '{text}'")
    return name, value or None


def _read_parameters(path: Path) -> dict[str, Any]:
    try:
        parameters = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"--params {path} is not JSON: {error}") from None
    if not isinstance(parameters, dict):
        raise InputError(f"--params {path} must hold one JSON object, of names and values")
    return parameters
