"""The refusals that several frameworks share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from triad_server.errors import ModelError

SEND_AS_NUMBER = (
    "TRIAD reads amounts, and dates from 1920 to 2079 with no time of day or time zone, if all of "
    "a field's values have one format. If your steps parse anything else, remove the parsing and "
    "have callers send the number. The model needs no refit"
)
# XGBoost begins an error with the time and a source line, and CatBoost with a source line.
_ORIGIN = re.compile(r"^(\[[0-9:]+\] \S+|.*?\.(cpp|h):\d+:) ")


@contextmanager
def library_errors(library: str, kinds: tuple[type[Exception], ...], action: str) -> Iterator[None]:
    """Turn a library's own errors into a ModelError, without their origin and stack trace."""
    try:
        yield
    except kinds as error:
        cause = _ORIGIN.sub("", str(error).partition("\n")[0])
        raise ModelError(f"{library} cannot {action}: {cause[:300]}") from None


def cannot_refit(why: str, or_give: str = "") -> ModelError:
    """Refuse to fit replicas. `or_give` says what the user could give so that TRIAD can."""
    remedy = f"Give {or_give}; or train" if or_give else "Train"
    return ModelError(
        f"{why}, so TRIAD cannot refit it. {remedy} bootstrap replicas yourself, and pass "
        "replicas=[...] or --replica"
    )
