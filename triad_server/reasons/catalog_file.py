"""The catalog as a TOML file."""

import json
import re
import tomllib
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from triad_server.errors import CatalogError
from triad_server.reasons.catalog import Catalog, FeatureCodes, SpecialValue

MAX_BYTES = 4 * 2**20

_GUIDE = """\
# A TRIAD reason catalog. The lender supplies and approves every word of it.
# Several features may share a code. A feature may also have a density_code, for a value in a
# thinly populated range, and special values of its own.
"""
_SPECIAL_EXAMPLE = '# special = [{ value = -9, code = "NO_FILE", missing = true }]'


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _Special(_Entry):
    value: float
    code: str
    missing: bool = False


class _Feature(_Entry):
    code: str
    missing_code: str
    density_code: str | None = None
    special: list[_Special] = []


class _File(_Entry):
    placeholder: bool = False
    special: list[_Special] = []
    codes: dict[str, str]
    features: dict[str, _Feature]


def read_catalog(path: Path) -> Catalog:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise CatalogError(f"{path} is over the catalog limit of {MAX_BYTES} bytes")
    try:
        parsed = _File.model_validate(tomllib.loads(content.decode("utf-8-sig")))
    except UnicodeDecodeError:
        raise CatalogError(f"{path} is not UTF-8 text, as TOML must be; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise CatalogError(f"{path} is not valid TOML: {error}") from None
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5]]
        raise CatalogError(f"{path}: catalog entry {'; '.join(problems)}") from None
    features = {
        name: FeatureCodes(f.code, f.missing_code, f.density_code, _specials(f.special))
        for name, f in parsed.features.items()
    }
    return Catalog(parsed.codes, features, _specials(parsed.special), parsed.placeholder)


def catalog_toml(catalog: Catalog) -> str:
    lines = [_GUIDE]
    if catalog.placeholder:
        lines += ["# Delete this line once the wording is your own.", "placeholder = true", ""]
    lines += ["# Numbers that stand for something else, in every feature."]
    lines += [_special_line(catalog.special) if catalog.special else _SPECIAL_EXAMPLE, ""]
    lines += ["# Their order breaks ties.", "[codes]"]
    lines += [f"{_key(code)} = {_string(text)}" for code, text in catalog.codes.items()]
    for name, entry in catalog.features.items():
        lines += ["", f"[features.{_key(name)}]", f"code = {_string(entry.code)}"]
        lines += [f"missing_code = {_string(entry.missing_code)}"]
        if entry.density_code is not None:
            lines += [f"density_code = {_string(entry.density_code)}"]
        if entry.special:
            lines += [_special_line(entry.special)]
    return "\n".join(lines) + "\n"


def _specials(entries: list[_Special]) -> tuple[SpecialValue, ...]:
    return tuple(SpecialValue(entry.value, entry.code, entry.missing) for entry in entries)


def _special_line(specials: tuple[SpecialValue, ...]) -> str:
    tables = (
        f"{{ value = {s.value!r}, code = {_string(s.code)}, missing = {json.dumps(s.missing)} }}"
        for s in specials
    )
    return f"special = [{', '.join(tables)}]"


def _string(text: str) -> str:
    # A JSON string is a TOML one, except that TOML also wants DEL escaped.
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(text: str) -> str:
    return text if re.fullmatch(r"[A-Za-z0-9_-]+", text) else _string(text)
