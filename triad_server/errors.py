"""Typed failures with stable reason ids.

A message may name a feature, a file or a limit. It never holds an applicant's value, because
messages reach logs, traces and callers.
"""

import unicodedata
from enum import Enum, auto
from typing import Any

# Unicode's categories for control characters, format characters (such as a right-to-left
# override), line and paragraph separators, and halves of surrogate pairs.
_ESCAPED_CATEGORIES = {"Cc", "Cf", "Zl", "Zp", "Cs"}


class Reason(Enum):
    """Why a call failed. The wire's ErrorReason enum has a value of the same name for each."""

    INVALID_REQUEST = auto()
    FEATURE_OMITTED = auto()
    FEATURE_INVALID = auto()
    MODEL_REQUIRED = auto()
    MODEL_NOT_FOUND = auto()
    DIGEST_MISMATCH = auto()
    SCORE_MISMATCH = auto()
    LIMIT_EXCEEDED = auto()
    OVERLOADED = auto()
    RECONCILIATION_FAILED = auto()
    SHUTTING_DOWN = auto()
    INTERNAL = auto()
    RECORD_FAILED = auto()
    DECISION_MISMATCH = auto()


class TriadError(Exception):
    """A failure whose message is fit to show to the user."""

    reason = Reason.INVALID_REQUEST

    def __init__(self, message: str, reason: Reason | None = None, **metadata: str) -> None:
        super().__init__(printable(message))
        self.reason = reason or self.reason
        self.metadata = metadata

    def __reduce__(self) -> tuple[Any, ...]:
        # Dask pickles errors. The default would call a subclass's constructor with the message
        # alone, where subclasses take other arguments.
        return type(self).__new__, (type(self),), {**self.__dict__, "args": self.args}


class InputError(TriadError, ValueError):
    """A request, an applicant or a setting that cannot be used."""


class DataError(TriadError, ValueError):
    """A data file or frame that cannot be read, or that does not belong to the model."""


class ModelError(TriadError, ValueError):
    """A model that is damaged, or that TRIAD cannot explain truthfully."""


class CatalogError(TriadError, ValueError):
    """A reason catalog that is malformed or does not fit the model."""


class BundleError(TriadError, ValueError):
    """A bundle that is damaged, too new, or fails its check rows."""


class FeatureError(InputError):
    """One feature's value cannot be scored."""

    def __init__(self, feature: str, problem: str) -> None:
        super().__init__(f"feature '{feature}' {problem}", Reason.FEATURE_INVALID, feature=feature)


class LimitError(TriadError):
    """Input past a stated limit. The message gives the input's size and the limit."""

    def __init__(
        self, name: str, actual: int, maximum: int, reason: Reason = Reason.LIMIT_EXCEEDED
    ) -> None:
        super().__init__(
            f"{actual} is over the limit of {maximum} set by {name}",
            reason,
            limit=name,
            actual=str(actual),
            maximum=str(maximum),
        )


class ReconciliationError(TriadError, RuntimeError):
    """The channels do not add up to the model's own score."""

    reason = Reason.RECONCILIATION_FAILED

    def __init__(self, detail: str) -> None:
        super().__init__(f"TRIAD reconciliation failed: {detail}")


def printable(text: str) -> str:
    """Escape every character that could steer a terminal or start a new line.

    Errors, notices and the command line's output all pass through here, as they quote the names
    and levels in users' files.
    """
    if text.isprintable():
        return text
    return "".join(ascii(c)[1:-1] if _must_be_escaped(c) else c for c in text)


def _must_be_escaped(character: str) -> bool:
    # A soft hyphen is harmless, and its escape would not be valid in a printed TOML catalog.
    return character != "\N{SOFT HYPHEN}" and unicodedata.category(character) in _ESCAPED_CATEGORIES


def name_some(names: list[str], most: int = 10) -> str:
    """List names in a message of bounded length: gRPC drops a status that grows too large."""
    shown = ", ".join(f"'{name[:80]}'" for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
