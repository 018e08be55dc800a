"""Dummies that callers send as they are. Those of one column are one factor in a letter.

An applicant's JOB_Office of 0 can count against them, and the true reason is then their job.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from triad_server.errors import name_some
from triad_server.model.arrays import Floats
from triad_server.reasons.catalog import Catalog

_SEPARATOR = re.compile(r"(?<=[^_.=:])[_.=:](?=.)")
# Unrelated flags would be 1 together in at least this many rows, so that none is no chance.
_LEAST_EXPECTED_PAIRS = 10
# Words that make a name a flag of its own, such as has_phone or income_missing.
_FLAG_WORDS = re.compile("is|has|no|flag|ind|indicator|missing|yn", re.I)
_ANSWERS = "yes", "no", "y", "n", "true", "false"

# By the name of a column that the data no longer has, its dummies.
Groups = dict[str, list[str]]


def dummy_groups(numbers: Mapping[str, Floats]) -> Groups:
    """Find the columns of 0 and 1 that share a prefix, and of which no row has two."""
    flags = {name: values for name, values in numbers.items() if _is_flag(values)}

    def exclude_each_other(group: list[str]) -> bool:
        ones = np.column_stack([flags[name] == 1 for name in group])
        counts = ones.sum(axis=0).astype(np.float64)
        expected_pairs = (counts.sum() ** 2 - (counts**2).sum()) / 2 / len(ones)
        return bool(ones.sum(axis=1).max() == 1 and expected_pairs >= _LEAST_EXPECTED_PAIRS)

    return _by_prefix(list(flags), exclude_each_other)


def groups_in(catalog: Catalog, flags: Sequence[str]) -> Groups:
    """Find, without any rows, the groups of these flags that a catalog has made one factor."""
    worded = [name for name in flags if name in catalog.features and catalog.features[name].code]
    return _by_prefix(worded, lambda group: len({catalog.features[n].code for n in group}) == 1)


def factors_of(numbers: Mapping[str, Floats]) -> dict[str, str]:
    """Name the column that each dummy came from, for placeholder wording.

    A lone flag, such as REASON_Repair, may be what drop_first leaves of two levels.
    """
    groups = dummy_groups(numbers)
    factors = {name: prefix for prefix, group in groups.items() for name in group}
    for name in (name for name, own in numbers.items() if name not in factors and _is_flag(own)):
        if column := _column_of_lone_dummy(name, among_dummies=bool(groups)):
            sharers = (other for other in numbers if _SEPARATOR.match(other, len(column)))
            if column not in numbers and sum(each.startswith(column) for each in sharers) == 1:
                factors[name] = column
    return factors


def _column_of_lone_dummy(name: str, among_dummies: bool) -> str | None:
    """Take the last part of a flag's name for a level, if the name or the other columns show it.

    A level comes from the data, so it is often an answer, or in another case than its column.
    """
    *words, level = _SEPARATOR.split(name)
    if not words:
        return None
    column = name[: -len(level) - 1]
    if level.lower() in _ANSWERS or name[len(column)] == "=":
        return column
    if any(map(_FLAG_WORDS.fullmatch, (*words, level))):
        return None
    cases = {(part.islower(), part.isupper()) for part in (words[-1], level)}
    has_another_case = level[0].isalpha() and len(cases) > 1
    return column if has_another_case or (among_dummies and len(words) == 1) else None


def why_not_one_factor(catalog: Catalog, groups: Groups) -> str | None:
    """Say how a catalog could cite, or advise, one dummy apart from the others, if it could.

    Placeholder wording is never sent, but the levers beside that wording are used.
    """
    levers = {lever.field for lever in catalog.levers}
    for prefix, group in groups.items():
        entries = [catalog.features[name] for name in group if name in catalog.features]
        codes = {entry.code for entry in entries}
        codes |= {entry.low_code for entry in entries if entry.low_code}
        said = f"{name_some(group)} are dummies of one column, '{prefix}'"
        if not catalog.placeholder and (len(codes) > 1 or None in codes):
            return (
                f"{said}, so a letter could cite a level that the applicant does not have. Give "
                "them all one `code` that names the column, with either_way = true and no "
                "low_code. A high_code may name the dummy's own level"
            )
        if not levers.isdisjoint(group):
            return (
                f"{said}, so none can be a lever by itself. Build the bundle from the raw column, "
                "and make that the lever"
            )
    return None


def why_a_level_is_cited(catalog: Catalog, factors: Mapping[str, str]) -> str | None:
    """Find a dummy whose own name is in the wording for applicants who lack its level."""
    for name, column in factors.items():
        entry = catalog.features.get(name)
        code = entry and (entry.low_code or entry.code)
        if code and name in catalog.codes[code] and not catalog.placeholder:
            return (
                f"'{name}' is a dummy, and the wording of '{code}' would cite its level to "
                f"applicants who lack that level. Word it by the column, '{column}'"
            )
    return None


def _is_flag(values: Floats) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _by_prefix(names: list[str], is_a_group: Callable[[list[str]], bool]) -> Groups:
    """Group names by the shortest prefix that makes a group, named by the longest that they share.

    So loan_type_car and loan_type_home are loan_type, whatever else begins with loan.
    """
    by_prefix: Groups = defaultdict(list)
    for name in names:
        for separator in _SEPARATOR.finditer(name):
            by_prefix[name[: separator.start()]].append(name)
    groups: Groups = {}
    for prefix in sorted(by_prefix, key=len):
        group = by_prefix[prefix]
        is_new = not any(group[0] in each for each in groups.values())
        if len(group) > 1 and is_new and is_a_group(group):
            groups[max((p for p in by_prefix if by_prefix[p] == group), key=len)] = group
    return groups
