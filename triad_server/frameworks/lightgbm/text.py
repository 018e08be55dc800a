"""LightGBM's model text, read and checked before LightGBM sees a byte of it.

Damaged text aborts the process inside LightGBM, past any `except`. So LightGBM is given only text
that is rebuilt from the lines that were checked here.
"""

import json
import math
import re

from triad_server.errors import ModelError
from triad_server.frameworks.lightgbm.trees import (
    Block,
    damaged,
    read_forest,
    require,
    scoring_lines,
)
from triad_server.model.columns import Column
from triad_server.model.link import Link, LinkKind
from triad_server.model.schema import Schema
from triad_server.model.scoring_model import ScoringModel

Level = str | int | float | bool

_END_OF_TREES = "\nend of trees\n"
_IMPORTANCES = "\nfeature importances:\n"
_PARAMETER = re.compile(r"\[([a-z0-9_]+): (.*)\]")
_FEATURE_INFO = re.compile(r"none|\[[-+.e0-9inf]+:[-+.e0-9inf]+\]|-?[0-9]{1,10}(:-?[0-9]{1,10})*+")
_LINKS = {
    "binary": LinkKind.LOGIT,
    "cross_entropy": LinkKind.LOGIT,
    "cross_entropy_lambda": LinkKind.INVERSE_SOFTPLUS,
    **dict.fromkeys(("poisson", "gamma", "tweedie"), LinkKind.LOG),
    **dict.fromkeys(
        ("regression", "regression_l1", "huber", "fair", "quantile", "mape"), LinkKind.IDENTITY
    ),
    **dict.fromkeys(("custom", "lambdarank", "rank_xendcg"), LinkKind.UNKNOWN),
}


class LightGbmText:
    """A model's text, checked, with its trees, link, features and parameters."""

    def __init__(self, text: str) -> None:
        self.text = _tidied(text)
        body, end, trailer = self.text.partition(_END_OF_TREES)
        require(end, "it stops before 'end of trees', so it was cut short. Copy or save it again")
        head, *trees = body.split("\nTree=")
        header = fields_of(head)
        if header.get("num_class", "1") != "1" or header.get("num_tree_per_iteration", "1") != "1":
            raise ModelError("the model is multiclass; TRIAD explains one score per applicant")
        self.feature_names, self.feature_infos = _features(header)
        # A feature is categorical if its info is neither [low:high] nor "none".
        self.split_as_categories = [info[0] not in "[n" for info in self.feature_infos]
        blocks = _blocks(trees, header)
        self.first_tree = blocks[0]
        self.forest, self.features_with_missing_rule = read_forest(blocks, len(self.feature_names))
        self.scoring_text = _scoring_text(blocks, len(self.feature_names))
        self.objective, *options = header.get("objective", "custom").split(" ")
        self.link = _link(self.objective, options, len(blocks) if "average_output" in header else 1)
        # The header's lines that turn a raw score into a prediction.
        self._link_lines = ["average_output"] if "average_output" in header else []
        if self.link.kind is not LinkKind.UNKNOWN:
            self._link_lines.append(f"objective={header['objective']}")
        self.parameters, self.pandas_levels = _parameters(trailer), _pandas_levels(trailer)

    @property
    def predicting_text(self) -> str:
        """Add the link to `scoring_text`, which leaves it out of the model's identity."""
        return "\n".join(["tree", *self._link_lines, self.scoring_text.removeprefix("tree\n")])

    def scoring_model(self, schema: Schema) -> ScoringModel:
        # LightGBM's Python package hands it an unseen level as NaN.
        columns = tuple(Column.unseen_as_missing(*each) for each in enumerate(schema.features))
        return ScoringModel(schema, columns, self.forest, self.link, identity=self.scoring_text)


def _tidied(text: str) -> str:
    # Names may hold U+00A0 or U+2028, so only LF and the ASCII space ever separate anything.
    text = "\n".join(line.rstrip(" \r") for line in text.split("\n"))
    if not text.startswith("tree\n"):
        raise ModelError("this is not LightGBM model text, whose first line is 'tree'")
    require("\r" not in text and "\0" not in text, "it holds a stray control character")
    if _END_OF_TREES not in text:  # Until 2018, the importances followed the last tree directly.
        return text.replace(_IMPORTANCES, _END_OF_TREES + _IMPORTANCES, 1)
    return text


def fields_of(lines: str) -> Block:
    pairs = [line.partition("=")[::2] for line in lines.split("\n") if line]
    fields = dict(pairs)
    require(len(fields) == len(pairs), "a line stands twice")
    return fields


def _features(header: Block) -> tuple[list[str], list[str]]:
    names = header.get("feature_names", "").split(" ")
    infos = header.get("feature_infos", "").split(" ")
    if header.get("max_feature_idx") != str(len(names) - 1) or len(infos) != len(names):
        raise damaged("max_feature_idx, feature_names and feature_infos disagree")
    require(len(set(names) - {""}) == len(names), "a feature name is empty or stands twice")
    require(all(map(_FEATURE_INFO.fullmatch, infos)), "feature_infos is malformed")
    return names, infos


def _blocks(trees: list[str], header: Block) -> list[Block]:
    if not trees:
        raise ModelError("the model has no trees")
    numbers, _, lines = zip(*(tree.partition("\n") for tree in trees), strict=True)
    stated = len(header["tree_sizes"].split(" ")) if "tree_sizes" in header else len(trees)
    if stated != len(trees) or numbers != tuple(map(str, range(len(trees)))):
        raise damaged("a tree is absent or out of order")
    return [fields_of(block) for block in lines]


def _link(objective: str, options: list[str], trees_averaged: int) -> Link:
    require(objective in _LINKS, "its objective is not one that LightGBM has")
    kind, scale = _LINKS[objective], 1.0
    for option in options:
        if option == "sqrt" and kind is LinkKind.IDENTITY:
            kind = LinkKind.SIGNED_SQRT
        elif match := re.fullmatch(r"sigmoid:([0-9]+(\.[0-9]+)?(e[+-][0-9]+)?)", option):
            scale = float(match[1])
        elif option != "sqrt":
            raise damaged("its objective has an unknown option")
    require(0 < scale < math.inf, "its sigmoid is out of range")
    return Link(kind, scale / trees_averaged)


def _parameters(trailer: str) -> dict[str, str]:
    _, start, rest = trailer.partition("\nparameters:\n")
    lines, end, _ = rest.partition("\nend of parameters")
    require(end or not start, "it stops before 'end of parameters'")
    matches = [_PARAMETER.fullmatch(line) for line in lines.split("\n") if line]
    require(all(matches), "a parameter line is malformed")
    return {match[1]: match[2] for match in matches if match}


def _pandas_levels(trailer: str) -> list[list[Level]]:
    _, found, line = trailer.rpartition("\npandas_categorical:")
    try:
        lists = (json.loads(line) if found else None) or []
    except (ValueError, RecursionError):
        raise damaged("its pandas_categorical line is not JSON") from None
    if not isinstance(lists, list) or not all(
        isinstance(levels, list) and all(isinstance(level, Level) for level in levels)
        for levels in lists
    ):
        raise damaged("its pandas_categorical line does not hold lists of levels")
    return lists


def _scoring_text(blocks: list[Block], n_features: int) -> str:
    lines = [
        "tree",
        "version=v4",
        "num_class=1",
        "num_tree_per_iteration=1",
        "label_index=0",
        f"max_feature_idx={n_features - 1}",
        "feature_names=" + " ".join(f"f{index}" for index in range(n_features)),
        "feature_infos=" + " ".join(["none"] * n_features),
        "",
    ]
    for number, block in enumerate(blocks):
        lines += [f"Tree={number}", *scoring_lines(block), ""]
    return "\n".join(lines) + _END_OF_TREES
