"""What a build tells its user, in the same words under the command line and in Python."""

import logging

_LOGGER = logging.getLogger("triad_server")


def note(text: str) -> None:
    """Something that was done or assumed. It is logged as a warning, so that Python shows it."""
    _LOGGER.warning("%s", text, extra={"label": "note"})


def warn(text: str) -> None:
    """Something that may be wrong with the model."""
    _LOGGER.warning("%s", text)
