"""What an operator can set. Each field is a flag of `triad serve` and a TRIAD_* variable."""

from dataclasses import dataclass, field
from pathlib import Path

from triad_server.cpu import usable_cores

DEFAULT_ADDRESS = "127.0.0.1:50051"
# Protobuf parses messages nested up to 100 deep, and each level of a JSON object takes three.
DEEPEST_NESTING = 32
MAX_VERSIONS = 4
MAX_REQUEST_ID = 256


@dataclass(frozen=True)
class Limits:
    max_message_bytes: int = 8 * 2**20
    max_applicant_bytes: int = 256 * 2**10
    max_nesting: int = 16
    max_batch_rows: int = 10_000
    max_batch_cells: int = 500_000
    max_streams: int = 64
    max_in_flight: int = 256
    max_batches: int = 8
    score_tolerance: float = 1e-6


@dataclass(frozen=True)
class Transport:
    listen: tuple[str, ...] = (DEFAULT_ADDRESS,)
    socket_mode: int = 0o660
    allow_plaintext: bool = False
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    max_connection_age: float = 0

    @property
    def tls(self) -> str:
        return "mutual" if self.tls_client_ca else "on" if self.tls_cert else "off"


@dataclass(frozen=True)
class Settings:
    bundles: tuple[Path, ...]
    transport: Transport = field(default_factory=Transport)
    limits: Limits = field(default_factory=Limits)
    max_waiting: int = 200
    record: Path | None = None
    record_file_bytes: int = 256 * 2**20
    record_group_read: bool = False
    default_model: str | None = None
    require_approved: bool = False
    max_versions: int = MAX_VERSIONS
    threads: int = 0
    reload_interval: float = 1
    unload_after: float = 900
    shutdown_delay: float = 0
    shutdown_grace: float = 20
    http: str | None = None
    http_api: str | None = None
    otlp_endpoint: str | None = None
    log_level: str = "info"

    @property
    def worker_threads(self) -> int:
        # Only NumPy and the TreeSHAP kernel release the GIL, so more than four would just wait.
        return self.threads or min(usable_cores(), 4)
