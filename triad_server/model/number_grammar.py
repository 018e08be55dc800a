"""What text counts as a number, in a request and in a file alike."""

import re

# Narrower than `float`, which also takes "1_000", "inf" and the digits of other scripts.
# pyarrow runs this pattern too, so it must keep to the syntax that RE2 shares with Python.
NUMBER_PATTERN = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
BOOLEANS = {"true": 1.0, "false": 0.0}
# For each decimal mark, the pattern of an unsigned number. Thousands are grouped in threes, or in
# India in twos before the last three digits.
GROUPED_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?P<separator>[{other}' ])(\d{{3}}(?P=separator))*\d{{3}}"
        rf"|[1-9]\d?([{other}]\d\d)+[{other}]\d{{3}})([{mark}]\d*)?"
    )
    for mark, other in (".,", ",.")
}

_NUMBER = re.compile(NUMBER_PATTERN)
_DIGITS_AND_MARKS = re.compile(r"[+-]?(?=[.,]?[0-9])([0-9.,]{1,400})")


def parse_number(text: str) -> float | None:
    """Read text such as "-1.5e3", or return None. A number too large for a double is infinite."""
    return float(text) if _NUMBER.fullmatch(text) else None


def without_separators(text: str, decimal_mark: str) -> str:
    """Rewrite "1,234.5" or "1.234,5" as "1234.5". Text that is no such number is left as it is."""
    number = _DIGITS_AND_MARKS.fullmatch(text)
    if not (number and GROUPED_DIGITS[decimal_mark].fullmatch(number[1])):
        return text
    return text.replace(",", "") if decimal_mark == "." else text.replace(".", "").replace(",", ".")
