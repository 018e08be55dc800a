"""The catalog as a TOML file."""

import re
import textwrap
import tomllib
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import BaseModel, ConfigDict, ValidationError

from triad_server.errors import CatalogError
from triad_server.reasons.catalog import Catalog, FeatureCodes, SpecialValue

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


class _File(_Entry):
    placeholder: bool = False
    either_way: bool = False
    inquiries: list[str] = []
    policy_codes: list[str] = []
    special: list[_Special] = []
    codes: dict[str, str]
    features: dict[str, _Feature]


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
        problems = [_problem(each["loc"], each["msg"]) for each in error.errors()[:5]]
        raise CatalogError(f"{path}: catalog entry {'; '.join(problems)}") from None
    features = {name: FeatureCodes(**_settings(entry)) for name, entry in parsed.features.items()}
    lists = {"inquiries": tuple(parsed.inquiries), "policy_codes": tuple(parsed.policy_codes)}
    return Catalog(**_settings(parsed, features=features, **lists))


def _settings(table: _File | _Feature, **converted: Any) -> dict[str, Any]:
    special = tuple(SpecialValue(**dict(each)) for each in table.special)
    return dict(table) | {"special": special} | converted


def _problem(place: tuple[int | str, ...], message: str) -> str:
    # TOML gives a line to the last table above it, which is easy to miss when appending one.
    if len(place) > 1 and place[-1] in ("inquiries", "policy_codes", "placeholder"):
        message = "this line belongs at the top of the file, above [codes]"
    return f"{'.'.join(map(str, place))}: {message}"


def catalog_toml(catalog: Catalog) -> str:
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
    document["features"] = {name: _entry(entry) for name, entry in catalog.features.items()}
    return tomlkit.dumps(document)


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
