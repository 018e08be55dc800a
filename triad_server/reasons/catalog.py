"""The lender's reason codes and wording, and which of them each input takes."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from triad_server.errors import CatalogError, name_some
from triad_server.lazy import lazy
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.schema import Schema
from triad_server.model.states import Specials
from triad_server.reasons.levers import Lever

_NOT_COMPUTED = "{} cannot be computed from the values on file"


@dataclass(frozen=True)
class SpecialValue:
    value: float
    code: str
    missing: bool = False


@dataclass(frozen=True)
class FeatureCodes:
    """One feature's codes. A number needs no `code` if it has a `high_code` or a `low_code`."""

    code: str | None
    missing_code: str
    density_code: str | None = None
    special: tuple[SpecialValue, ...] = ()
    high_code: str | None = None
    low_code: str | None = None
    # The lender states that `code` is true both of a value that is too high and of one too low.
    either_way: bool = False

    @property
    def observed_codes(self) -> list[str]:
        """List the codes that an ordinary value can take."""
        return [
            code for code in (self.code, self.high_code, self.low_code, self.density_code) if code
        ]


@dataclass(frozen=True)
class Catalog:
    """The reason codes, and the codes that each feature takes.

    `codes` maps a code to its wording, and its order breaks ties.
    `inquiries` lists the codes for the number of credit inquiries, and `policy_codes` the codes of
    the lender's own rules, which a request may send. `levers` are the fields that a counteroffer
    may change; `levers.narrowed` gives those of one model and request.
    """

    codes: Mapping[str, str]
    features: Mapping[str, FeatureCodes]
    special: tuple[SpecialValue, ...] = ()
    placeholder: bool = False
    either_way: bool = False
    inquiries: tuple[str, ...] = ()
    policy_codes: tuple[str, ...] = ()
    levers: tuple[Lever, ...] = ()

    def __post_init__(self) -> None:
        for code, text in self.codes.items():
            if not code.strip() or not text.strip():
                raise CatalogError(f"catalog entry codes.{code}: a code and its wording need text")
        self._check_specials("special", self.special)
        for name, entry in self.features.items():
            for key in ("code", "missing_code", "high_code", "low_code"):
                if (code := getattr(entry, key)) is not None:
                    self._check_code(f"features.{name}.{key}", code)
            if not (entry.code or entry.high_code or entry.low_code):
                raise CatalogError(
                    f"catalog entry features.{name} needs a code, high_code or low_code"
                )
            self._check_specials(f"features.{name}.special", entry.special)
        for code in self.inquiries:
            self._check_code("inquiries", code)
        self._check_density_codes()
        self._check_policy_codes()
        if len({lever.field for lever in self.levers if lever.move}) < len(self.levers):
            raise CatalogError("catalog entry levers: each must stand once, and have a move")

    @classmethod
    def from_names(
        cls,
        names: list[str],
        derived: Collection[str] = (),
        factors: Mapping[str, str] | None = None,
    ) -> "Catalog":
        """Make placeholder codes and wording, for a model that has no catalog yet.

        `factors` names the column that each dummy came from. Its dummies share that column's codes.
        """
        codes: dict[str, str] = {}
        features: dict[str, FeatureCodes] = {}
        taken, factors = set(names), factors or {}
        by_factor: dict[str, FeatureCodes] = {}
        for name in names:
            if (factor := factors.get(name, "")) in by_factor:
                features[name] = by_factor[factor]
                continue
            code = _unused(factor, taken) if factor else name
            missing_code = _unused(f"{code}_MISSING", taken)
            # A ratio is also missing where it divides by zero, with every value on file.
            lacking = _NOT_COMPUTED if name in derived else "No value on file for {}"
            subject = factor or name
            codes |= {code: f"Value of {subject}", missing_code: lacking.format(subject)}
            features[name] = FeatureCodes(code, missing_code, either_way=bool(factor))
            if factor:
                by_factor[factor] = features[name]
        return cls(codes, features, placeholder=True)

    @lazy
    def positions(self) -> dict[str, int]:
        return {code: at for at, code in enumerate(self.codes)}

    def with_direction_codes(self, names: Iterable[str]) -> "Catalog":
        """Add placeholder codes for a high and a low value, where these features have neither."""
        features, taken = dict(self.features), set(self.codes)
        added: dict[str, dict[str, str]] = {}
        for name in names:
            if name in features and not self.minds_direction(name):
                high, low = _unused(f"{name}_HIGH", taken), _unused(f"{name}_LOW", taken)
                texts = {high: f"Value of {name} is too high", low: f"Value of {name} is too low"}
                added.setdefault(features[name].observed_codes[0], {}).update(texts)
                features[name] = replace(features[name], high_code=high, low_code=low)
        codes: dict[str, str] = {}
        for code, text in self.codes.items():
            codes |= {code: text, **added.get(code, {})}
        placeholder = self.placeholder or bool(added)
        return replace(self, codes=codes, features=features, placeholder=placeholder)

    def minds_direction(self, name: str) -> bool:
        """Tell whether the lender has said what to write for a value that is too high or low."""
        entry = self.features[name]
        # If one end reuses `code`, that says nothing yet about the wording of the other end.
        has_other_wording = {entry.high_code, entry.low_code} - {None, "", entry.code}
        return bool(self.either_way or entry.either_way or has_other_wording)

    @property
    def inquiry_codes(self) -> set[str]:
        """List the inquiry codes, and the codes that replace them for a high, low or rare value."""
        entries = (entry for entry in self.features.values() if entry.code in self.inquiries)
        replacements = [(entry.high_code, entry.low_code, entry.density_code) for entry in entries]
        return {*self.inquiries, *(code for codes in replacements for code in codes if code)}

    def check_fits(self, schema: Schema, scored: set[int]) -> None:
        """Require an entry for each scored feature. Entries for other models' features may stay."""
        names = [schema.names[position] for position in sorted(scored)]
        if absent := [name for name in names if name not in self.features]:
            raise CatalogError(
                f"the catalog has no entry under [features] for {name_some(absent)}; "
                "every scored feature needs a code and a missing_code"
            )
        for feature in schema.features:
            if feature.is_date and self.specials_of(feature.name):
                raise CatalogError(
                    f"'{feature.name}' is a date, and can have no special number; list special "
                    "values under the features that have them"
                )
            if (
                feature.categorical
                and feature.name in names
                and not self.features[feature.name].code
            ):
                raise CatalogError(
                    f"catalog entry features.{feature.name} needs a code, since a level is neither "
                    "high nor low"
                )
        for lever in self.levers:
            self._check_lever(lever, schema)

    def specials_of(self, name: str) -> list[SpecialValue]:
        own = self.features[name].special if name in self.features else ()
        by_value = {special.value: special for special in (*self.special, *own)}
        return [by_value[value] for value in sorted(by_value)]

    def encoders(
        self, schema: Schema, missing: tuple[str, ...] = (), marks_misspelt: bool = False
    ) -> list[FeatureEncoder]:
        return [
            FeatureEncoder(
                feature, [s.value for s in self.specials_of(feature.name)], missing, marks_misspelt
            )
            for feature in schema.features
        ]

    def encoded_specials(self, encoder: FeatureEncoder) -> Specials:
        specials = self.specials_of(encoder.feature.name)
        # A special value gets a number even if the model would refuse it as an unseen level.
        feature = replace(encoder.feature, takes_unseen=True, text_form=None)
        lenient = FeatureEncoder(feature, [s.value for s in specials])
        encoded = {lenient.encode(special.value): special.missing for special in specials}
        if len(encoded) < len(specials):
            raise CatalogError(f"two special values of '{encoder.feature.name}' are one level")
        return encoded

    def _check_code(self, entry: str, code: str) -> None:
        if code not in self.codes:
            raise CatalogError(f"catalog entry {entry}: '{code}' is not listed under [codes]")

    def _check_lever(self, lever: Lever, schema: Schema) -> None:
        at = schema.positions.get(lever.field)
        # Another model's lever has an entry under [features], and a misspelt lever has none.
        if at is None and lever.field not in self.features:
            raise CatalogError(
                f"catalog entry levers.{lever.field}: the model has no such field, and nor has "
                f"[features]. Its fields are {name_some([f.name for f in schema.fields], 30)}"
            )
        if problem := lever.why_unfit(None if at is None else schema.features[at]):
            raise CatalogError(f"catalog entry levers.{lever.field}: {problem}")

    def _check_specials(self, entry: str, specials: tuple[SpecialValue, ...]) -> None:
        values = [special.value for special in specials]
        if len(set(values)) < len(values) or not all(map(math.isfinite, values)):
            raise CatalogError(f"catalog entry {entry}: each value must be finite and stand once")
        for special in specials:
            self._check_code(entry, special.code)

    def _check_policy_codes(self) -> None:
        """Require policy codes that no feature takes, or a letter could cite one twice."""
        taken = {special.code for special in self.special}
        for entry in self.features.values():
            taken |= {*entry.observed_codes, entry.missing_code, *(s.code for s in entry.special)}
        for code in self.policy_codes:
            self._check_code("policy_codes", code)
            if code in taken:
                raise CatalogError(f"catalog entry policy_codes: '{code}' has another use too")
            taken.add(code)

    def _check_density_codes(self) -> None:
        """Require each density code to replace only one code, or a letter could cite it twice."""
        stands_for = {special.code: special.code for special in self.special}
        for entry in self.features.values():
            own = [entry.code, entry.missing_code, entry.high_code, entry.low_code]
            own += [special.code for special in entry.special]
            stands_for |= {code: code for code in own if code}
        for name, entry in self.features.items():
            if entry.density_code is not None:
                self._check_code(f"features.{name}.density_code", entry.density_code)
                usual = entry.observed_codes[0]
                if stands_for.setdefault(entry.density_code, usual) != usual:
                    raise CatalogError(
                        f"catalog entry features.{name}.density_code: '{entry.density_code}' has "
                        "another use too, so one letter could cite it twice"
                    )


def _unused(code: str, taken: set[str]) -> str:
    while code in taken:
        code += "_"
    taken.add(code)
    return code
