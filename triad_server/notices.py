"""What a build tells its user, in the same words under the command line and in Python."""

import logging

from triad_server.errors import printable

_LOGGER = logging.getLogger("triad_server")


def note(text: str) -> None:
    """Report what was done or assumed, as a warning, since Python hides lower log levels."""
    _LOGGER.warning("%s", printable(text), extra={"label": "note"})


def warn(text: str) -> None:
    """Report something that may be wrong with the model."""
    _LOGGER.warning("%s", printable(text))
