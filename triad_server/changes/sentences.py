"""A plan as one plain sentence, for an underwriter. It names fields, so it is not for a letter."""

import math

from triad_server.changes.answers import Change, Plan

_MOST_CHOICES, _DIGITS_OF_AN_END = 3, 4


def plan_sentence(plan: Plan) -> str:
    """Say what would be approved.

    A change's other values hold only while the plan's other changes keep theirs. So at most one
    change is given its other values: the only one, or a supplied one, which nobody can choose.
    """
    if len(plan.changes) == 1 and not (only := plan.changes[0]).is_supplied:
        return f"Would be approved with {_at_value(only)}{_other_values(only)}."
    *fixed, last = sorted(plan.changes, key=lambda change: change.is_supplied)
    parts = [*map(_at_value, fixed), _supplied(last) if last.is_supplied else _at_value(last)]
    return f"Would be approved with {' and '.join(parts)}."


def _at_value(change: Change) -> str:
    if change.is_supplied:  # Nobody chooses a supplied value, so it must not read as advice.
        return f"{change.field} supplied, if it is {_text(change.value)},"
    return f"{change.field} at {_text(change.value)}"


def _other_values(change: Change) -> str:
    if others := [_text(level) for level in change.levels if level != change.value]:
        return f", or at {_choices(others, 'levels')}"
    if change.low is None or change.high is None or change.low == change.high:
        return ""
    return f", or anywhere {_span(change.low, change.high)}"


def _supplied(change: Change) -> str:
    if change.levels:
        approved = _choices(list(map(_text, change.levels)), "levels")
    else:
        approved = _choices([_span(*interval) for interval in change.intervals], "intervals")
    # The share is rounded down, so that "100%" is never said while some value is declined.
    percent = math.floor(round(100 * (change.approved_share or 0), 9))
    share = f"{percent}%" if percent else "under 1%"
    return f"{change.field} supplied, if it is {approved}, as {share} of training values are"


def _choices(choices: list[str], kind: str) -> str:
    if len(choices) > _MOST_CHOICES + 1:
        choices = [*choices[:_MOST_CHOICES], f"in {len(choices) - _MOST_CHOICES} other {kind}"]
    return " or ".join(choices)


def _span(low: float, high: float) -> str:
    """Write an interval. Long fractions are rounded inward, so all that is named is approved."""
    inner = -_rounded_down(-low), _rounded_down(high)
    low, high = inner if inner[0] < inner[1] else (low, high)
    return _text(low) if low == high else f"from {_text(low)} to {_text(high)}"


def _rounded_down(end: float) -> float:
    if end % 1 == 0:
        return end
    scale: int = 10 ** max(0, _DIGITS_OF_AN_END - 1 - math.floor(math.log10(abs(end))))
    if abs(end) * scale < 10 ** (_DIGITS_OF_AN_END - 1):  # The logarithm was rounded up.
        scale *= 10
    # The product has roundoff, so its floor could be one too low.
    nearest = round(end * scale)
    return nearest / scale if nearest / scale <= end else (nearest - 1) / scale


def _text(value: float | str) -> str:
    """Write a number with all its digits, since a rounded one might not be approved."""
    return f"'{value}'" if isinstance(value, str) else f"{value + 0.0:,}".removesuffix(".0")
