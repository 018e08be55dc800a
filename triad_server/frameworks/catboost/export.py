"""CatBoost's JSON form of a model, read and checked.

CatBoost trusts every index and length in a file, and a wrong one crashes the process. So CatBoost
is only ever given what `CatBoostJson.for_catboost` writes from the checked fields.
"""

import json
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    model_validator,
)

from triad_server.errors import ModelError
from triad_server.frameworks.json_limits import require_small_json
from triad_server.lazy import lazy

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_MAX_SYMMETRIC_DEPTH = 16
# CatBoost stores the distance from a node to its child in 16 bits.
_MAX_NODES = 2**16
# The key of a vacant place in a hash table, which the export lists as if it were a level.
_VACANT = str(2**64 - 1)
# A combination's key is a hash of its elements, in this order of their kinds.
_ELEMENT_ORDER = "cat_feature_value", "float_feature", "cat_feature_exact_value"
# CatBoost's own limit on max_ctr_complexity is 15.
_MAX_ELEMENTS = 15

Index = Annotated[int, Field(ge=0, lt=2**31)]
Float32 = Annotated[float, Field(ge=-_LARGEST_FLOAT32, le=_LARGEST_FLOAT32)]
Weight = Annotated[Float32, Field(ge=0)]
Hash = Annotated[int, Field(ge=-(2**31), lt=2**31)]
TableKey = Annotated[str, Field(pattern=r"^(0|[1-9][0-9]{0,19})$")]
Count = Annotated[float, Field(gt=-(2**31), lt=2**31)]
T = TypeVar("T")
# By default pydantic reports every wrong item, which for a long list takes gigabytes.
Items = Annotated[list[T], Field(fail_fast=True)]


class _MalformedPartError(Exception):
    """An error that stops pydantic at once. It would collect a ValueError, and go on."""


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, ignored_types=(lazy,))

    @model_validator(mode="wrap")
    @classmethod
    def _stop_at_first_fault(cls, content: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(content)
        except ValidationError as error:
            place = error.errors(include_input=False)[0]["loc"]
            raise _MalformedPartError(str(place[0]) if place else "a part") from None


class _SavedFeature(_Part):
    """A feature. `feature_index` numbers it within its kind, and `flat_feature_index` among all."""

    feature_index: Index
    flat_feature_index: Index
    feature_id: str = ""


class NumericFeature(_SavedFeature):
    borders: Items[Float32] | None = None
    has_nans: bool
    nan_value_treatment: Literal["AsIs", "AsFalse", "AsTrue"]

    @property
    def nan_left(self) -> bool:
        return not (self.has_nans and self.nan_value_treatment == "AsTrue")


class CategoricalFeature(_SavedFeature):
    """A categorical feature. `values` holds the hashes of the levels that have a one-hot split."""

    values: Annotated[Items[Hash], Field(min_length=1)] | None = None


class Element(_Part):
    """What a statistic is keyed by: a feature's level, or a test of a `border` or of one level."""

    combination_element: Literal["cat_feature_value", "float_feature", "cat_feature_exact_value"]
    cat_feature_index: Index | None = None
    float_feature_index: Index | None = None
    border: Float32 | None = None
    value: Hash | None = None

    @property
    def is_test(self) -> bool:
        return self.combination_element != "cat_feature_value"


class Statistic(_Part):
    """A target statistic, which CatBoost calls a CTR. Several can read one table of counts."""

    identifier: str
    elements: Annotated[Items[Element], Field(min_length=1, max_length=_MAX_ELEMENTS)]
    ctr_type: Literal[
        "Borders", "Buckets", "Counter", "FeatureFreq",
        "BinarizedTargetMeanValue", "FloatTargetMeanValue",
    ]  # fmt: skip
    borders: Annotated[Items[Float32], Field(min_length=1)]
    prior_numerator: Float32
    prior_denomerator: Float32
    shift: Float32
    scale: Float32
    target_border_idx: Index

    @property
    def categories(self) -> tuple[int, ...]:
        """List the categorical features whose levels are in the key, by their `feature_index`."""
        return tuple(each.cat_feature_index or 0 for each in self.elements if not each.is_test)

    @property
    def tests(self) -> list[Element]:
        return [each for each in self.elements if each.is_test]

    @property
    def is_combination(self) -> bool:
        return len(self.elements) > 1

    @property
    def table_name(self) -> str:
        """Name the statistic's table of counts, as CatBoost reads such a name."""
        elements = [each.model_dump(exclude_none=True) for each in self.elements]
        return json.dumps({"identifier": elements, "type": self.ctr_type})

    @property
    def is_frequency(self) -> bool:
        return self.ctr_type in ("Counter", "FeatureFreq")

    @property
    def is_mean(self) -> bool:
        return self.ctr_type.endswith("MeanValue")


class CountTable(_Part):
    """The counts behind a target statistic.

    `hash_map` is flat: each level takes `hash_stride` items, which are its key and then its counts.
    """

    hash_map: Items[TableKey | Count]
    hash_stride: Annotated[int, Field(ge=2, le=257)]
    counter_denominator: Index

    @lazy
    def counts(self) -> dict[int, list[float]]:
        counts: dict[int, list[float]] = {}
        for start in range(0, len(self.hash_map), self.hash_stride):
            key, *rest = self.hash_map[start : start + self.hash_stride]
            numbers = [count for count in rest if not isinstance(count, str)]
            whole = isinstance(key, str) and len(numbers) == self.hash_stride - 1
            _require(whole and int(key) < 2**64, "a table of counts is malformed")
            if key != _VACANT:
                counts[int(key)] = numbers
        return counts


class _FeaturesInfo(_Part):
    float_features: Items[NumericFeature] = []
    categorical_features: Items[CategoricalFeature] = []
    ctrs: Items[Statistic] = []


class _Split(_Part):
    split_index: Index


class SymmetricTree(_Part):
    """A tree whose nodes at one depth share a split. Split i gives bit i of the leaf's number."""

    splits: Items[_Split] | None = None
    leaf_values: Items[Float32]
    leaf_weights: Items[Weight]


class Leaf(_Part):
    value: Float32
    weight: Weight


class Branch(_Part):
    split: _Split
    left: "Node"
    right: "Node"


Node = Annotated[
    Annotated[Branch, Tag("branch")] | Annotated[Leaf, Tag("leaf")],
    Discriminator(lambda node: "branch" if _has_split(node) else "leaf"),
]


def _has_split(node: object) -> bool:
    return isinstance(node, Branch) or (isinstance(node, dict) and "split" in node)


class CatBoostJson(_Part):
    features_info: _FeaturesInfo
    ctr_data: dict[str, CountTable] | None = None
    oblivious_trees: Items[SymmetricTree] | None = None
    trees: Items[Node] | None = None
    scale_and_bias: tuple[Float32, Items[Float32]]
    model_info: dict[str, Any] | None = None

    @lazy
    def features(self) -> list[NumericFeature | CategoricalFeature]:
        info = self.features_info
        features = info.float_features + info.categorical_features
        return sorted(features, key=lambda feature: feature.flat_feature_index)

    @property
    def scale(self) -> float:
        return self.scale_and_bias[0]

    @property
    def bias(self) -> float:
        return sum(self.scale_and_bias[1])

    @property
    def n_trees(self) -> int:
        return len(self.oblivious_trees or self.trees or ())

    @property
    def n_conditions(self) -> int:
        """Count the conditions that a `split_index` can name.

        They are numbered through the numeric borders, the one-hot levels and the statistics'
        borders.
        """
        info = self.features_info
        return (
            sum(len(feature.borders or ()) for feature in info.float_features)
            + sum(len(feature.values or ()) for feature in info.categorical_features)
            + sum(len(statistic.borders) for statistic in info.ctrs)
        )

    def info(self, *keys: str) -> Any:
        """Look up an entry of `model_info`, parsing JSON that is held as text. None if absent."""
        entry: Any = self.model_info
        for key in keys:
            try:
                entry = (json.loads(entry) if isinstance(entry, str) else entry)[key]
            except (LookupError, TypeError, ValueError, RecursionError):
                return None
        return entry

    @property
    def loss(self) -> str:
        return str(self.info("params", "loss_function", "type"))

    def feature_of(self, element: Element) -> NumericFeature | CategoricalFeature:
        info, numeric = self.features_info, element.combination_element == "float_feature"
        at = element.float_feature_index if numeric else element.cat_feature_index
        kind = info.float_features if numeric else info.categorical_features
        _require(at is not None and at < len(kind), "a target statistic reads no feature")
        return kind[at or 0]

    def table_of(self, statistic: Statistic) -> CountTable:
        tables = self.ctr_data or {}
        _require(statistic.identifier in tables, "a target statistic has no table of counts")
        return tables[statistic.identifier]

    @lazy
    def tables(self) -> list[tuple[Statistic, CountTable]]:
        """List each table of counts once, with one of the statistics that read it."""
        readers = {(s.identifier, s.table_name): s for s in self.features_info.ctrs}
        return [(statistic, self.table_of(statistic)) for statistic in readers.values()]

    @property
    def loads_exactly(self) -> bool:
        """Say whether CatBoost loads this JSON without loss. It truncates fractional counts."""
        return not any(n % 1 for _, t in self.tables for each in t.counts.values() for n in each)

    def for_catboost(self) -> str:
        """Write the model as JSON for CatBoost to load, from checked values alone."""
        content = self.model_dump(exclude_none=True, exclude={"ctr_data"})
        for statistic, table in self.tables:
            runs = ([str(key), *map(int, counts)] for key, counts in table.counts.items())
            flat = [item for run in runs for item in run]
            sizes = table.model_dump(exclude={"hash_map"})
            content.setdefault("ctr_data", {})[statistic.table_name] = sizes | {"hash_map": flat}
        return json.dumps(content, ensure_ascii=False)


def read_export(text: str) -> CatBoostJson:
    require_small_json(text)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        raise _damaged("it is not JSON") from None
    match content:
        case {"scale_and_bias": [_, [_, _, *_]]}:  # There is a bias for each output.
            raise ModelError(
                "the model is multiclass or has several outputs, and TRIAD explains one score. For "
                "two classes, train it with loss_function='Logloss'"
            )
    try:
        export = CatBoostJson.model_validate(content)
    except _MalformedPartError as error:
        raise _damaged(f"{error} is absent or malformed") from None
    except RecursionError:
        raise _damaged("a tree is nested too deeply") from None
    _check_features(export)
    for statistic in export.features_info.ctrs:
        _check_statistic(export, statistic)
    n_tables = len(export.ctr_data or ())
    _require(len(export.tables) <= n_tables, "unlike statistics share a table of counts")
    _check_trees(export)
    return export


def nodes_of(tree: Branch | Leaf) -> list[Branch | Leaf]:
    """List a tree's nodes breadth first, so branch k has the children 2k + 1 and 2k + 2."""
    nodes = [tree]
    for node in nodes:
        if isinstance(node, Branch):
            nodes += [node.left, node.right]
    return nodes


def _check_features(export: CatBoostJson) -> None:
    info = export.features_info
    in_order = [f.flat_feature_index for f in export.features] == list(range(len(export.features)))
    for kind in info.float_features, info.categorical_features:
        in_order &= [feature.feature_index for feature in kind] == list(range(len(kind)))
        in_order &= all(a.flat_feature_index < b.flat_feature_index for a, b in pairwise(kind))
    _require(in_order, "a feature is absent or out of order")
    lists = [f.borders or [] for f in info.float_features] + [s.borders for s in info.ctrs]
    _require(all(each == sorted(each) for each in lists), "some borders are out of order")


def _check_statistic(export: CatBoostJson, statistic: Statistic) -> None:
    kinds = [_ELEMENT_ORDER.index(each.combination_element) for each in statistic.elements]
    _require(kinds[0] == 0 and kinds == sorted(kinds), "a statistic's features are out of order")
    in_order = all(a < b for a, b in pairwise(statistic.categories))
    _require(in_order, "a statistic's features are out of order")
    for element in statistic.elements:
        feature = export.feature_of(element)
        if isinstance(feature, NumericFeature):
            is_known = element.value is None and element.border in (feature.borders or ())
        else:
            choices = (feature.values or ()) if element.is_test else (None,)
            is_known = element.border is None and element.value in choices
        _require(is_known, "a statistic tests a border or a level that its feature lacks")
    table = export.table_of(statistic)
    width = table.hash_stride - 1
    if statistic.is_frequency or statistic.is_mean:
        fits = width == 1 + statistic.is_mean
    else:
        fits = max(1, statistic.target_border_idx) < width
    _require(fits and bool(table.counts), "a statistic does not fit its table")


def _check_trees(export: CatBoostJson) -> None:
    _require(bool(export.oblivious_trees) != bool(export.trees), "it has no trees, or two kinds")
    _require(None in (export.oblivious_trees, export.trees), "it has two kinds of trees")
    splits = []
    for tree in export.oblivious_trees or ():
        depth = len(tree.splits or ())
        sizes = {len(tree.leaf_values), len(tree.leaf_weights)}
        _require(depth <= _MAX_SYMMETRIC_DEPTH and sizes == {2**depth}, "a tree lacks some leaves")
        splits += tree.splits or []
    for root in export.trees or ():
        nodes = nodes_of(root)
        _require(len(nodes) < _MAX_NODES, "a tree has too many nodes")
        splits += [node.split for node in nodes if isinstance(node, Branch)]
    if not splits:
        raise ModelError("the model has no splits, so it gives everyone the same score")
    last = max(split.split_index for split in splits)
    _require(last < export.n_conditions, "a split_index is out of range")


def _damaged(detail: str) -> ModelError:
    return ModelError(f"the CatBoost model is damaged: {detail}")


def _require(condition: bool, detail: str) -> None:
    if not condition:
        raise _damaged(detail)
