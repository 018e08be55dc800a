"""The catalog as a TOML file."""

import re
import textwrap
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import tomlkit
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from triad_server.errors import CatalogError, InputError, printable
from triad_server.model.encoding import level_text
from triad_server.model.expression_text import expression_text
from triad_server.model.schema import Schema
from triad_server.reasons.catalog import Catalog, FeatureCodes, SpecialValue
from triad_server.reasons.levers import Lever, Move
from triad_server.reasons.protected import names_age, names_birth_date, prohibited_basis

MAX_BYTES = 4 * 2**20
# tomllib's time and memory grow with the square of a key's parts. A catalog's keys have three.
MAX_KEY_PARTS = 16
_KEY_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_CURLY = re.compile(r"=\s*[\u201c\u201d\u2018\u2019]")
_LONG_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_KEY_PART})[ \t]*+){{{MAX_KEY_PARTS}}}")

_LINE_LENGTH = 98
_GUIDE = (
    "A TRIAD reason catalog. The lender supplies and approves every word of it. Several features "
    "may share a code, and the order of the codes breaks ties. A feature's high_code serves when "
    "its value is too high, and its low_code when it is too low; code serves when neither can be "
    "said, so it must be true of any value. A number may have code alone only with either_way = "
    "true. A feature may also have a density_code, for an unusual value, and special values of its "
    "own."
)
_LEVERS_GUIDE = (
    'The fields that a counteroffer may change, each "down", "up", "either" or "supply" (give a '
    "missing value). With none, no change is advised."
)
_LEVERS_EXAMPLE = "[levers]", 'LOAN = { move = "down", least = 1000 }', 'INCOME = "supply"'


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _Special(_Entry):
    value: float
    code: str
    missing: bool = False


class _Feature(_Entry):
    code: str | None = None
    high_code: str | None = None
    low_code: str | None = None
    either_way: bool = False
    missing_code: str
    density_code: str | None = None
    special: list[_Special] = []


class _Lever(_Entry):
    move: Annotated[Move | None, Field(strict=False)] = None
    least: float | None = None
    most: float | None = None
    # An empty list would read as "no level", and mean "any level".
    levels: Annotated[list[str | bool | float], Field(min_length=1)] = []
    or_supply: bool = False

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, entry: object) -> object:
        return entry if isinstance(entry, dict) else {"move": entry}

    @field_validator("levels", mode="before")
    @classmethod
    def _as_list(cls, levels: object) -> object:
        """Take a tuple or a set too, as a Python caller may give."""
        is_many = isinstance(levels, Iterable) and not isinstance(levels, str | bytes | Mapping)
        return list(levels) if is_many else levels  # type: ignore[call-overload]

    def of_field(self, field: str) -> Lever:
        levels = tuple(map(level_text, self.levels))
        return Lever(field, self.move, self.least, self.most, levels, self.or_supply)


class _File(_Entry):
    placeholder: bool = False
    either_way: bool = False
    inquiries: list[str] = []
    policy_codes: list[str] = []
    special: list[_Special] = []
    codes: dict[str, str]
    features: dict[str, _Feature]
    levers: dict[str, _Lever] = {}


def read_catalog(path: Path) -> Catalog:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise CatalogError(f"{path} is over the catalog limit of {MAX_BYTES} bytes")
    try:
        text = content.decode("utf-8-sig")
        if long_key := _LONG_KEY.search(text):
            line = text.count("\n", 0, long_key.start()) + 1
            raise CatalogError(f"{path}, line {line}: a key has over {MAX_KEY_PARTS} dotted parts")
        parsed = _File.model_validate(tomllib.loads(text))
    except UnicodeDecodeError:
        raise CatalogError(f"{path} is not UTF-8 text, as TOML must be; save it as UTF-8") from None
    except RecursionError:
        raise CatalogError(
            f"{path} is not valid TOML for a catalog: it is nested too deeply"
        ) from None
    except tomllib.TOMLDecodeError as error:
        hint = ". It has curly quotes; TOML needs straight ones" if _CURLY.search(text) else ""
        raise CatalogError(f"{path} is not valid TOML: {error}{hint}") from None
    except ValidationError as error:
        raise CatalogError(f"{path}: catalog entry {_problems(error)}") from None
    features = {name: FeatureCodes(**_settings(entry)) for name, entry in parsed.features.items()}
    lists = {"inquiries": tuple(parsed.inquiries), "policy_codes": tuple(parsed.policy_codes)}
    levers = tuple(entry.of_field(name) for name, entry in parsed.levers.items())
    for lever in levers:
        _refuse_protected(path, lever.field)
    return Catalog(**_settings(parsed, features=features, levers=levers, **lists))


def asked_levers(given: Mapping[str, object] | Iterable[str] | None) -> tuple[Lever, ...]:
    """Read the levers that a Python caller asks for: names, or a dict like the [levers] table."""
    if not isinstance(given, Mapping):
        given = dict.fromkeys([given] if isinstance(given, str) else given or ())
    try:
        entries = TypeAdapter(dict[str, _Lever]).validate_python(dict(given))
    except ValidationError as error:
        raise InputError(f"lever {_problems(error)}") from None
    return tuple(entry.of_field(name) for name, entry in entries.items())


def _refuse_protected(path: Path, field: str) -> None:
    """Refuse a lever named for age or a prohibited basis.

    This is not a check of `Catalog`, since a saved bundle must still open if the names grow.
    """
    is_age = names_age(field) or names_birth_date(field)
    if basis := "age" if is_age else prohibited_basis(field):
        raise CatalogError(
            f"{path}: catalog entry levers.{field}: the field is named for {basis}, which no "
            "applicant may be advised to change"
        )


def _settings(table: _File | _Feature, **converted: Any) -> dict[str, Any]:
    special = tuple(SpecialValue(**dict(each)) for each in table.special)
    return dict(table) | {"special": special} | converted


def _problems(error: ValidationError) -> str:
    return "; ".join(_problem(each["loc"], each["msg"]) for each in error.errors()[:5])


def _problem(place: tuple[int | str, ...], message: str) -> str:
    # TOML gives a line to the last table above it, which is easy to miss when appending one.
    key = place[1] if place[0] == "levers" and len(place) > 1 else place[-1]
    if len(place) > 1 and key in ("inquiries", "policy_codes", "placeholder"):
        message = "this line belongs at the top of the file, above [codes]"
    return f"{'.'.join(map(str, place))}: {message}"


def catalog_toml(catalog: Catalog, schema: Schema | None = None) -> str:
    """Write a catalog. Given its model's `schema`, a comment shows how each feature is derived."""
    document = tomlkit.document()

    def remark(text: str) -> None:
        for line in textwrap.wrap(text, _LINE_LENGTH):
            document.add(tomlkit.comment(line))

    def setting(key: str, value: object, about: str, example: str = "") -> None:
        if value or example:
            document.add(tomlkit.nl())
            remark(about)
        if value:
            document[key] = value
        elif example:
            remark(f"{key} = {example}")

    remark(_GUIDE)
    setting("placeholder", catalog.placeholder, "Delete this line once the wording is your own.")
    setting("either_way", catalog.either_way, "Every code is true of a high value and a low one.")
    setting(
        "special",
        _inline_tables(catalog.special),
        "Numbers that stand for something else, in every feature.",
        '[{ value = -9, code = "NO_FILE", missing = true }]',
    )
    setting(
        "inquiries",
        list(catalog.inquiries),
        "Codes for the number of credit inquiries, which is cited even past the limit on reasons.",
        '["INQUIRIES"]',
    )
    setting(
        "policy_codes",
        list(catalog.policy_codes),
        "Codes that a request sends when your own rules fire. Each needs a wording below.",
        '["BANKRUPTCY"]',
    )
    document["codes"] = dict(catalog.codes)
    tables = {name: tomlkit.item(_entry(entry)) for name, entry in catalog.features.items()}
    if schema:
        for at, expression in schema.expressions.items():
            if table := tables.get(schema.names[at]):
                table.comment(f"Derived: {printable(expression_text(expression, schema.fields))}")
    document["features"] = tables
    document.add(tomlkit.nl())
    remark(_LEVERS_GUIDE)
    if catalog.levers:
        document["levers"] = {lever.field: _lever_entry(lever) for lever in catalog.levers}
    else:
        for line in _LEVERS_EXAMPLE:
            remark(line)
    return tomlkit.dumps(document)


def _lever_entry(lever: Lever) -> object:
    table = tomlkit.inline_table()
    for key, value in (vars(lever) | {"move": str(lever.move)}).items():
        if key != "field" and value is not False and value not in (None, ()):
            table[key] = value
    return table if len(table) > 1 else table["move"]


def _entry(entry: FeatureCodes) -> dict[str, object]:
    values = vars(entry) | {"special": _inline_tables(entry.special)}
    return {key: values[key] for key in _Feature.model_fields if values[key]}


def _inline_tables(specials: tuple[SpecialValue, ...]) -> list[object]:
    tables = tomlkit.array()
    for special in specials:
        table = tomlkit.inline_table()
        table.update(vars(special))
        tables.append(table)
    return tables
