"""What text counts as a number, in a request and in a file alike."""

import re

# Narrower than `float`, which also takes "1_000", "inf" and the digits of other scripts.
# pyarrow runs this pattern too, so it must keep to the syntax that RE2 shares with Python.
NUMBER_PATTERN = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
BOOLEANS = {"true": 1.0, "false": 0.0}

_NUMBER = re.compile(NUMBER_PATTERN)


def parse_number(text: str) -> float | None:
    """The value of text such as "-1.5e3", or None. One too large for a double is infinite."""
    return float(text) if _NUMBER.fullmatch(text) else None
