"""The lender's reason codes and wording, and which of them each input takes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from triad_server.errors import CatalogError, name_some
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.schema import Schema
from triad_server.model.states import Specials


@dataclass(frozen=True)
class SpecialValue:
    value: float
    code: str
    missing: bool = False


@dataclass(frozen=True)
class FeatureCodes:
    code: str
    missing_code: str
    density_code: str | None = None
    special: tuple[SpecialValue, ...] = ()


@dataclass(frozen=True)
class Catalog:
    """`codes` maps a code to its wording, and its order breaks ties."""

    codes: Mapping[str, str]
    features: Mapping[str, FeatureCodes]
    special: tuple[SpecialValue, ...] = ()
    placeholder: bool = False

    def __post_init__(self) -> None:
        for code, text in self.codes.items():
            if not code.strip() or not text.strip():
                raise CatalogError(f"catalog entry codes.{code}: a code and its wording need text")
        self._check_specials("special", self.special)
        for name, entry in self.features.items():
            self._check_code(f"features.{name}.code", entry.code)
            self._check_code(f"features.{name}.missing_code", entry.missing_code)
            self._check_specials(f"features.{name}.special", entry.special)
        self._check_density_codes()

    @classmethod
    def from_names(cls, names: list[str]) -> "Catalog":
        """Placeholder codes and wording, for a model that has no catalog yet."""
        codes: dict[str, str] = {}
        features: dict[str, FeatureCodes] = {}
        taken = set(names)
        for name in names:
            missing_code = f"{name}_MISSING"
            while missing_code in taken:
                missing_code += "_"
            taken.add(missing_code)
            codes |= {name: f"Value of {name}", missing_code: f"No value on file for {name}"}
            features[name] = FeatureCodes(name, missing_code)
        return cls(codes, features, placeholder=True)

    def check_fits(self, schema: Schema, scored: set[int]) -> None:
        if unknown := [name for name in self.features if name not in schema.positions]:
            entries = name_some([f"features.{name}" for name in unknown])
            raise CatalogError(f"the model has no feature for the catalog's {entries}")
        names = [schema.names[position] for position in sorted(scored)]
        if absent := [name for name in names if name not in self.features]:
            raise CatalogError(
                f"the catalog has no entry under [features] for {name_some(absent)}; "
                "every scored feature needs a code and a missing_code"
            )

    def specials_of(self, name: str) -> list[SpecialValue]:
        own = self.features[name].special if name in self.features else ()
        by_value = {special.value: special for special in (*self.special, *own)}
        return [by_value[value] for value in sorted(by_value)]

    def encoders(self, schema: Schema) -> list[FeatureEncoder]:
        return [
            FeatureEncoder(feature, [special.value for special in self.specials_of(feature.name)])
            for feature in schema.features
        ]

    def encoded_specials(self, encoder: FeatureEncoder) -> Specials:
        specials = self.specials_of(encoder.feature.name)
        encoded = {encoder.encode(special.value): special.missing for special in specials}
        if len(encoded) < len(specials):
            raise CatalogError(f"two special values of '{encoder.feature.name}' are one level")
        return encoded

    def _check_code(self, entry: str, code: str) -> None:
        if code not in self.codes:
            raise CatalogError(f"catalog entry {entry}: '{code}' is not listed under [codes]")

    def _check_specials(self, entry: str, specials: tuple[SpecialValue, ...]) -> None:
        values = [special.value for special in specials]
        if len(set(values)) < len(values) or not all(map(math.isfinite, values)):
            raise CatalogError(f"catalog entry {entry}: each value must be finite and stand once")
        for special in specials:
            self._check_code(entry, special.code)

    def _check_density_codes(self) -> None:
        """A density code stands in for one code alone, or a letter could cite it twice."""
        entries = self.features.values()
        stands_for = {special.code: special.code for special in self.special}
        for entry in entries:
            own = (entry.code, entry.missing_code, *(special.code for special in entry.special))
            stands_for |= {code: code for code in own}
        for name, entry in self.features.items():
            if entry.density_code is not None:
                self._check_code(f"features.{name}.density_code", entry.density_code)
                if stands_for.setdefault(entry.density_code, entry.code) != entry.code:
                    raise CatalogError(
                        f"catalog entry features.{name}.density_code: '{entry.density_code}' has "
                        "another use too, so one letter could cite it twice"
                    )
