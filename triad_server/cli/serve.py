"""The `triad serve` command, whose every flag can also be set by a TRIAD_* variable.

This command uses argparse, because importing Typer would be a quarter of the sidecar's start time.
"""

import argparse
import difflib
import gc
import os
import re
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

from triad_server.errors import InputError
from triad_server.service.settings import DEEPEST_NESTING, Limits, Settings, Transport

SUMMARY = "Serve bundles over gRPC."
# The libraries read these variables when they are imported. Their default thread pools would
# ignore a container's CPU quota, and gRPC's own log lines are not JSON.
_LIBRARY_VARIABLES = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "GRPC_VERBOSITY": "NONE"}

# Converts a flag's text to its value, or raises InputError.
Reader = Callable[[str], Any]


def _between(kind: Reader, least: float, most: float, wanted: str = "") -> Reader:
    """Make a reader of numbers in a range. `wanted` replaces the range in its error message."""

    def read(text: str) -> Any:
        with suppress(ValueError):
            if least <= (value := kind(text)) <= most:
                return value
        raise InputError(f"takes {wanted or f'a number from {least} to {most}'}")

    return read


def _one_of(meanings: dict[str, Any]) -> Reader:
    def read(text: str) -> Any:
        if text.lower() not in meanings:
            raise InputError(f"takes one of {', '.join(meanings)}")
        return meanings[text.lower()]

    return read


_COUNT, _SECONDS = _between(int, 1, 2**31 - 1), _between(float, 0, 86_400)
_MODE = _between(lambda text: int(text, 8), 0, 0o777, "three octal digits, such as 660")
_SWITCH = _one_of({"true": True, "1": True, "false": False, "0": False})
_LEVEL = _one_of({level: level for level in ("info", "warning", "error")})

# Each setting's placeholder in --help, reader and help text. Defaults are in service/settings.py.
FLAGS: dict[str, tuple[str, Reader, str]] = {
    "listen": ("ADDRESS", str, "HOST:PORT or unix:///path. Repeatable."),
    "socket_mode": ("OCTAL", _MODE, "A Unix socket's permissions."),
    "tls_cert": ("FILE", Path, "The server's certificate chain, in PEM."),
    "tls_key": ("FILE", Path, "Its private key, in PEM."),
    "tls_client_ca": ("FILE", Path, "Require client certificates from this authority."),
    "allow_plaintext": ("", _SWITCH, "Serve without TLS beyond loopback."),
    "max_connection_age": ("SECONDS", _SECONDS, "Make clients reconnect; 0 never does."),
    "max_message_bytes": ("N", _COUNT, "In any request."),
    "max_applicant_bytes": ("N", _COUNT, "In any message but a batch."),
    "max_nesting": ("N", _between(int, 1, DEEPEST_NESTING), "Levels of objects and lists."),
    "max_batch_rows": ("N", _COUNT, "Rows in a batch."),
    "max_batch_cells": ("N", _COUNT, "Rows times features."),
    "max_streams": ("N", _COUNT, "Open streams."),
    "max_in_flight": ("N", _COUNT, "Calls not yet answered."),
    "max_waiting": ("N", _COUNT, "Calls of one RPC not yet read: the largest sure burst."),
    "max_batches": ("N", _COUNT, "Batches not yet answered."),
    "score_tolerance": ("X", _between(float, 0, 1), "Expected scores may be off by X(1+|score|)."),
    "record": ("FOLDER", Path, "Record every decision here, with the applicant's values."),
    "record_file_bytes": ("N", _COUNT, "Start a new file of the record at this size."),
    "record_group_read": ("", _SWITCH, "Let the files' group read the record."),
    "default_model": ("NAME", str, "Answer with this model when a request names none."),
    "require_approved": ("", _SWITCH, "Refuse a bundle whose wording is a placeholder."),
    "max_versions": ("N", _between(int, 1, 64), "Versions of each model to keep loaded."),
    "threads": ("N", _between(int, 0, 256), "Workers; 0 follows the CPU quota, up to 4."),
    "reload_interval": ("SECONDS", _SECONDS, "Between looks at the bundles; 0 never reloads."),
    "unload_after": ("SECONDS", _SECONDS, "A model outlives a lost or bad file by this long."),
    "shutdown_delay": ("SECONDS", _SECONDS, "Keep serving this long after SIGTERM, while unready."),
    "shutdown_grace": ("SECONDS", _SECONDS, "Then wait at most this for accepted work."),
    "http": ("HOST:PORT", str, "Serve /livez, /readyz and /metrics here."),
    "http_api": ("HOST:PORT", str, "Serve every unary RPC here as JSON over HTTP."),
    "otlp_endpoint": ("URL", str, "Send traces to this OTLP gRPC collector."),
    "log_level": ("LEVEL", _LEVEL, "info, where every call has a line; warning; or error."),
}


def serve(arguments: Sequence[str]) -> None:
    settings = read_settings(arguments)
    # Until the port opens there are no calls to finish, so a stop signal exits at once. If the
    # handler raised SystemExit, a library's callback could swallow it and the server would start.
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop_signal, lambda *_: os._exit(0))
    # Operators send SIGHUP out of habit, to reload. The server reloads by itself, and must not die.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for name, value in _LIBRARY_VARIABLES.items():
        os.environ.setdefault(name, value)
    # Imports leave almost no garbage, and collecting during them takes a tenth of the start time.
    gc.disable()
    from triad_server.service import server

    gc.freeze()
    gc.enable()
    server.serve(settings)


def read_settings(arguments: Sequence[str]) -> Settings:
    """Read each setting from its flag, or else from its environment variable."""
    _refuse_misspelt_variables()
    given = _parser().parse_intermixed_args(arguments)
    values: dict[str, Any] = {}
    for name, (_, read, _) in FLAGS.items():
        variable = f"TRIAD_{name.upper()}"
        text = os.environ.get(variable, "")
        texts = getattr(given, name) or (text.split() if name == "listen" else text and [text])
        try:
            if texts:
                values[name] = tuple(texts) if name == "listen" else read(texts[-1])
        except InputError as error:
            raise InputError(f"{_flag(name)} ({variable}) {error}") from None
    bundles = given.bundles or os.environ.get("TRIAD_BUNDLES", "").split(os.pathsep)
    if not any(bundles):
        raise InputError("name a bundle or a folder to serve, or set TRIAD_BUNDLES")

    def take_group(group: Any) -> Any:
        """Build a dataclass of settings, removing its fields from `values`."""
        return group(**{f.name: values.pop(f.name) for f in fields(group) if f.name in values})

    transport, limits = take_group(Transport), take_group(Limits)
    return Settings(tuple(map(Path, filter(None, bundles))), transport, limits, **values)


def _refuse_misspelt_variables() -> None:
    """Refuse a variable whose name is close to a setting's.

    If a misspelt TRIAD_TLS_CLIENT_CA were ignored, the server would admit every client.
    """
    known = [f"TRIAD_{name.upper()}" for name in ("bundles", *FLAGS)]
    for name in os.environ.keys() - known:
        # Kubernetes sets _PORT and _SERVICE_ variables for any Service with a name like triad.
        if name.startswith("TRIAD_") and not re.search("_PORT($|_)|_SERVICE_", name):
            similarity = 0 if name.startswith("TRIAD_TLS") else 0.85
            for meant in difflib.get_close_matches(name, known, 1, similarity):
                raise InputError(f"{name} is no setting; did you mean {meant}?")


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors are printed like every other mistake of the user's."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        "triad serve",
        usage="%(prog)s [options] BUNDLE_OR_FOLDER...",
        description=SUMMARY,
        epilog="Each flag is also a variable, such as TRIAD_MAX_STREAMS; so is TRIAD_BUNDLES.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "bundles", nargs="*", metavar="BUNDLE_OR_FOLDER", help="Watched for changes."
    )
    defaults = vars(Settings(())) | vars(Limits()) | vars(Transport())
    defaults |= {"listen": defaults["listen"][0], "socket_mode": f"{defaults['socket_mode']:o}"}
    for name, (placeholder, _, text) in FLAGS.items():
        if not placeholder:
            parser.add_argument(_flag(name), action="append_const", const="true", help=text)
        else:
            shown = text if defaults[name] is None else f"{text} Default: {defaults[name]}"
            parser.add_argument(_flag(name), action="append", metavar=placeholder, help=shown)
    return parser


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
