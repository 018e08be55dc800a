"""JSON logs, one object a line on standard error."""

import json
import logging
import sys
import threading
import traceback
from collections import deque
from datetime import UTC, datetime

from triad_server.errors import Reason, TriadError

_LOGGER = logging.getLogger("triad_server.service")
_MAX_QUEUED_LINES = 10_000
_FLUSH_SECONDS = 0.05


def log(message: str, level: int = logging.INFO, **fields: object) -> None:
    _LOGGER.log(level, message, extra={"fields": fields})


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def internal_error(error: BaseException) -> TriadError:
    """Log an unexpected exception, and return an error that tells the caller nothing about it."""
    log("internal error", logging.ERROR, **_describe(error))
    return TriadError("internal error; the server's log says where", Reason.INTERNAL)


def _describe(error: BaseException) -> dict[str, object]:
    # An exception's own text may quote an applicant's value, so only its type and stack are kept.
    frames = traceback.extract_tb(error.__traceback__)
    stack = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    return {"exception": type(error).__name__, "stack": stack}


class JsonLines(logging.Handler):
    """A handler that writes from its own thread, so that a slow log reader cannot stall a call.

    When its queue is full, the oldest lines are dropped and counted.
    """

    def __init__(self) -> None:
        super().__init__()
        self.dropped = 0
        self._lines: deque[str] = deque(maxlen=_MAX_QUEUED_LINES)
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._write_lines, name="logs", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        fields = getattr(record, "fields", {})
        time = fields.get("time") or timestamp(record.created)
        line = {"time": time, "level": record.levelname.lower(), **fields}
        error = record.exc_info[1] if record.exc_info else None
        line |= _describe(error) | {"logger": record.name} if error else {}
        self.dropped += len(self._lines) == _MAX_QUEUED_LINES
        message = "a library raised an exception" if error else record.getMessage()
        self._lines.append(json.dumps({"message": message, **line}) + "\n")

    def close(self) -> None:
        self._closing.set()
        self._writer.join(timeout=1)
        super().close()

    def _write_lines(self) -> None:
        # Write unbuffered. If this thread held a buffer's lock when the process exits, the
        # interpreter would abort.
        with open(sys.stderr.fileno(), "wb", buffering=0, closefd=False) as stream:
            closing = False
            while not closing:
                closing = self._closing.wait(_FLUSH_SECONDS)
                data = "".join(self._lines.popleft() for _ in range(len(self._lines))).encode()
                while data:
                    data = data[stream.write(data) or 0 :]


def start_logging(level: str) -> JsonLines:
    handler = JsonLines()
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    _LOGGER.setLevel(level.upper())
    return handler
