"""`triad serve`. Every flag is also a TRIAD_* variable."""

import math
import os
import re
import signal
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from triad_server.errors import InputError
from triad_server.service.settings import (
    DEEPEST_NESTING,
    DEFAULT_ADDRESS,
    Limits,
    Settings,
    Transport,
)


def _network(text: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=text, rich_help_panel="Network", **more)


def _limit(text: str, most: int = 2**31 - 1) -> Any:
    return Option(help=text, rich_help_panel="Limits", min=1, max=most, metavar="N")


def _real(text: str, most: float, **more: Any) -> Any:
    def refuse_nan(value: float) -> float:
        if math.isnan(value):  # It lies in every range.
            raise BadParameter("it must be a number")
        return value

    return Option(help=text, min=0, max=most, callback=refuse_nan, **more)


def _seconds(text: str) -> Any:
    return _real(text, 86_400, rich_help_panel="Lifecycle", metavar="SECONDS")


def _observing(text: str, **more: Any) -> Any:
    return Option(help=text, rich_help_panel="Observability", **more)


def serve(
    bundles: Annotated[
        list[Path],
        Argument(
            metavar="BUNDLE_OR_FOLDER...", envvar="TRIAD_BUNDLES", help="Watched for changes."
        ),
    ],
    listen: Annotated[
        list[str] | None,
        _network(
            "HOST:PORT or unix:///path. Repeatable.",
            metavar="ADDRESS",
            show_default=DEFAULT_ADDRESS,
        ),
    ] = None,
    socket_mode: Annotated[str, _network("A Unix socket's permissions.", metavar="OCTAL")] = "660",
    tls_cert: Annotated[Path | None, _network("The server's certificate chain, in PEM.")] = None,
    tls_key: Annotated[Path | None, _network("Its private key, in PEM.")] = None,
    tls_client_ca: Annotated[Path | None, _network("Require client certificates from it.")] = None,
    allow_plaintext: Annotated[
        bool, _network("Serve without TLS beyond loopback.", "--allow-plaintext")
    ] = False,
    max_message_bytes: Annotated[int, _limit("In any request.")] = Limits.max_message_bytes,
    max_applicant_bytes: Annotated[
        int, _limit("In an Explain request or a stream message.")
    ] = Limits.max_applicant_bytes,
    max_nesting: Annotated[
        int, _limit("Levels of objects and lists.", DEEPEST_NESTING)
    ] = Limits.max_nesting,
    max_batch_rows: Annotated[int, _limit("Rows in a batch.")] = Limits.max_batch_rows,
    max_batch_cells: Annotated[int, _limit("Rows times features.")] = Limits.max_batch_cells,
    max_streams: Annotated[int, _limit("Open streams.")] = Limits.max_streams,
    max_in_flight: Annotated[int, _limit("Calls not yet answered.")] = Limits.max_in_flight,
    max_batches: Annotated[int, _limit("Batches not yet answered.")] = Limits.max_batches,
    threads: Annotated[
        int, Option(min=0, max=256, metavar="N", help="Workers; 0 follows the CPU quota, up to 4.")
    ] = Settings.threads,
    score_tolerance: Annotated[
        float, _real("An expected score may be off by this * (1 + |score|).", 1)
    ] = Limits.score_tolerance,
    reload_interval: Annotated[
        float, _seconds("Between looks at the bundles; 0 never reloads.")
    ] = Settings.reload_interval,
    unload_after: Annotated[
        float, _seconds("Keep a model this long after its file goes.")
    ] = Settings.unload_after,
    shutdown_delay: Annotated[
        float, _seconds("Keep serving this long after SIGTERM, while unready.")
    ] = Settings.shutdown_delay,
    shutdown_grace: Annotated[
        float, _seconds("Then wait at most this for accepted work.")
    ] = Settings.shutdown_grace,
    max_connection_age: Annotated[
        float, _seconds("Make clients reconnect, and so find new replicas; 0 never does.")
    ] = Transport.max_connection_age,
    http: Annotated[
        str | None, _observing("Serve /livez, /readyz and /metrics here.", metavar="HOST:PORT")
    ] = None,
    otlp_endpoint: Annotated[
        str | None, _observing("Send traces to this OTLP gRPC collector.", metavar="URL")
    ] = None,
    log_level: Annotated[
        Literal["info", "warning", "error"], _observing("At info, every call has a line.")
    ] = "info",
) -> None:
    """Serve bundles over gRPC."""
    if not re.fullmatch(r"0?[0-7]{3}", socket_mode):
        raise InputError("--socket-mode takes three octal digits, such as 660")
    # Until the port opens there is nothing to finish. An exception raised from here could be
    # swallowed by a library's callback, and the server would then start after all.
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop_signal, lambda *_: os._exit(0))
    # Read as the libraries load. Their own pools would ignore a container's CPU quota, and
    # gRPC's own log lines are not JSON.
    for name, value in (
        ("OMP_NUM_THREADS", "1"),
        ("OPENBLAS_NUM_THREADS", "1"),
        ("GRPC_VERBOSITY", "NONE"),
    ):
        os.environ.setdefault(name, value)
    from triad_server.service import server

    transport = Transport(
        listen=tuple(listen or Transport.listen),
        socket_mode=int(socket_mode, 8),
        allow_plaintext=allow_plaintext,
        tls_cert=tls_cert,
        tls_key=tls_key,
        tls_client_ca=tls_client_ca,
        max_connection_age=max_connection_age,
    )
    limits = Limits(
        max_message_bytes=max_message_bytes,
        max_applicant_bytes=max_applicant_bytes,
        max_nesting=max_nesting,
        max_batch_rows=max_batch_rows,
        max_batch_cells=max_batch_cells,
        max_streams=max_streams,
        max_in_flight=max_in_flight,
        max_batches=max_batches,
        score_tolerance=score_tolerance,
    )
    settings = Settings(
        bundles=tuple(bundles),
        transport=transport,
        limits=limits,
        threads=threads,
        reload_interval=reload_interval,
        unload_after=unload_after,
        shutdown_delay=shutdown_delay,
        shutdown_grace=shutdown_grace,
        http=http,
        otlp_endpoint=otlp_endpoint,
        log_level=log_level,
    )
    server.serve(settings)
