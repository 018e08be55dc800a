"""One list of features for members that each read the applicant in their own way.

Members may use different fields, know different levels, or give a level different codes. One may
even take as a number what another takes as a category.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from triad_server.errors import ModelError
from triad_server.frameworks.protocol import Source
from triad_server.model.arrays import LARGEST_FLOAT, Floats
from triad_server.model.columns import Column
from triad_server.model.derivation import Derive, derived_features
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.grid import points_of
from triad_server.model.schema import UNSEEN_LEVEL, Feature, Schema
from triad_server.model.scoring_model import ScoringModel


class JointFeatures:
    """The features of all the members, in the order of the data's `columns`.

    They refuse whatever any member refuses. `typed_levels` is by name.
    """

    def __init__(self, members: Sequence[Source], columns: Sequence[str], derive: Derive) -> None:
        versions: dict[str, list[tuple[Source, Feature]]] = {name: [] for name in columns}
        derived_versions = defaultdict[str, list[Feature]](list)
        for member in members:
            for feature in member.model.schema.features:
                if feature.expression is None:
                    versions[feature.name].append((member, feature))
                else:
                    derived_versions[feature.name].append(feature)
        joined = [_joined(each) for each in versions.values() if each]
        fields = [feature for feature, _ in joined]
        # A member's expression knows fields by their positions in that member, so it is made anew.
        derived = (
            _with_refusals_of(derived_versions[feature.name], feature)
            for feature in derived_features(derive, fields)
            if feature.name in derived_versions
        )
        self.schema = Schema((*fields, *derived))
        self.typed_levels = {feature.name: levels for feature, levels in joined}

    def inputs_of(self, member: Schema) -> list[Column]:
        """Make the columns that turn the joint features into a member's."""
        places = (self.schema.positions[name] for name in member.names)
        return [
            _recoding(at, self.schema.features[at], wanted)
            for at, wanted in zip(places, member.features, strict=True)
        ]

    def in_front_of(self, model: ScoringModel) -> ScoringModel:
        return model.behind(self.schema, self.inputs_of(model.schema))


def _with_refusals_of(versions: Sequence[Feature], derived: Feature) -> Feature:
    """Make a derived feature refuse whatever any member's version of it refuses."""
    expressions = [each.expression for each in versions if each.expression]
    refused = tuple(sorted({one for each in expressions for one in each.refused_infinities}))
    return replace(
        derived,
        takes_missing=all(each.takes_missing for each in versions),
        expression=derived.expression and replace(derived.expression, refused_infinities=refused),
    )


def _joined(versions: Sequence[tuple[Source, Feature]]) -> tuple[Feature, list[object]]:
    """Join the members' versions of one feature, and list its levels in their own types."""
    features = [feature for _, feature in versions]
    name = features[0].name
    if len({feature.missing_marker for feature in features}) > 1:
        raise ModelError(f"the members disagree on the value that means that '{name}' is missing")
    if len({feature.text_form for feature in features}) > 1:
        raise ModelError(f"the members read the text of '{name}' in different ways")
    takes_unseen = all(feature.takes_unseen for feature in features)
    common = Feature(
        name,
        takes_missing=all(feature.takes_missing for feature in features),
        missing_marker=features[0].missing_marker,
    )
    if len({replace(f, takes_missing=True, takes_unseen=True) for f in features}) == 1:
        alike = replace(features[0], takes_missing=common.takes_missing, takes_unseen=takes_unseen)
        return alike, list(versions[0][0].typed_levels(features[0])) if alike.categorical else []
    if not all(feature.categorical for feature in features):
        if not takes_unseen:
            raise ModelError(
                f"one member takes '{name}' as a number, and another fails on any number but its "
                "own levels; give that member's encoder a handle_unknown that raises no error"
            )
        return common, []
    typed: dict[str, object] = {}
    for member, feature in versions:
        known = _codes_in(Feature.of_levels(name, list(typed)), feature.levels)
        spelt = zip(feature.levels, member.typed_levels(feature), known, strict=True)
        typed |= {text: level for text, level, code in spelt if code == UNSEEN_LEVEL}
    for strict in (feature for feature in features if not feature.takes_unseen):
        codes = _codes_in(strict, list(typed))
        typed = {t: v for (t, v), code in zip(typed.items(), codes, strict=True) if code < np.inf}
    joint = replace(
        common,
        categorical=True,
        levels=tuple(typed),
        codes=tuple(range(len(typed))),
        takes_unseen=takes_unseen,
    )
    if any(feature.truncates for feature in features):
        # One member reads 2.5 as the level 2, and another as unseen, so the field stays a number.
        return (common, []) if takes_unseen else (joint, list(typed.values()))
    return joint, list(typed.values())


def _recoding(at: int, given: Feature, wanted: Feature) -> Column:
    if not wanted.categorical or (given.levels, given.codes) == (wanted.levels, wanted.codes):
        return Column(at)
    if given.categorical:
        return Column.of_levels(at, given, _codes_in(wanted, given.levels), np.nan, UNSEEN_LEVEL)
    numbers, not_numbers = FeatureEncoder(Feature(given.name)).encode_column(wanted.levels)
    if not_numbers:
        raise ModelError(f"one member takes '{given.name}' as a number, and another as text")
    # A level is one number, or with `truncates` all that lie up to the next whole number.
    ends = np.concatenate([numbers + step for step in ((-1, 0, 1) if wanted.truncates else (0,))])
    tops = np.unique([ends, np.nextafter(ends, -np.inf)])
    points = points_of(np.concatenate(([-np.inf], tops, [np.inf])))[1:]
    encoder = FeatureEncoder(replace(wanted, takes_unseen=True))
    codes, _ = encoder.encode_column(points.clip(-LARGEST_FLOAT, LARGEST_FLOAT).tolist())
    return Column.of_bins(at, tops, np.where(codes > wanted.last_code, UNSEEN_LEVEL, codes), np.nan)


def _codes_in(feature: Feature, levels: Sequence[str]) -> Floats:
    codes = FeatureEncoder(replace(feature, takes_unseen=True)).encode_levels(levels)
    return np.where(codes > feature.last_code, UNSEEN_LEVEL, codes)
