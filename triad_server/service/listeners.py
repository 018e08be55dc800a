"""Where the server listens.

Addresses are checked here because gRPC, left to itself, would silently share a port with another
process or take over a socket that is in use.
"""

import ipaddress
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from triad_server.errors import InputError
from triad_server.service.settings import Transport
from triad_server.service.tls import Certificates

# A transport's function that listens on an address, with TLS or without, and returns the port.
Bind = Callable[[str, Certificates | None], int]


class TcpAddress(NamedTuple):
    host: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int

    @classmethod
    def parse(cls, address: str) -> "TcpAddress":
        host, _, port = address.rpartition(":")
        plain_host = host and not set(host) & set("/, ")
        if not (plain_host and port.isascii() and port.isdigit() and int(port) < 2**16):
            raise InputError(f"'{address}' is not an address such as 127.0.0.1:50051")
        try:
            found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise InputError(f"cannot listen on {address}: the host is unknown") from None
        # Choose one address, IPv4 if there is one. Given a name with several addresses, gRPC
        # reports success when any one is free, though another server may hold the rest.
        return cls(ipaddress.ip_address(min(found)[4][0]), int(port))

    def __str__(self) -> str:
        host = f"[{self.host}]" if self.host.version == 6 else self.host
        return f"{host}:{self.port}"


class Listeners:
    """The addresses and certificates, which are checked before the slow work of loading models."""

    def __init__(self, transport: Transport) -> None:
        self._socket_mode = transport.socket_mode
        uses_tls = transport.tls_cert or transport.tls_key or transport.tls_client_ca
        # Each port learns of a rotation separately, so each address has its own Certificates.
        self._addresses = [
            (_parse(text), Certificates(transport) if uses_tls else None)
            for text in transport.listen
        ]
        for address, _ in self._addresses:
            exposed = isinstance(address, TcpAddress) and not address.host.is_loopback
            if exposed and not (uses_tls or transport.allow_plaintext):
                raise InputError(
                    f"{address} is not loopback, and applicants' data would cross the network in "
                    "plaintext. Give --tls-cert and --tls-key, or --allow-plaintext"
                )

    def open(self, bind: Bind) -> list[str]:
        opened = []
        for address, certificates in self._addresses:
            if isinstance(address, TcpAddress):
                opened.append(str(TcpAddress(address.host, bind(str(address), certificates))))
            else:
                opened.append(self._open_socket(address, bind, certificates))
        return opened

    def remove_sockets(self) -> None:
        for address, _ in self._addresses:
            if isinstance(address, Path):
                address.unlink(missing_ok=True)

    def _open_socket(self, path: Path, bind: Bind, certificates: Certificates | None) -> str:
        if path.exists() and not path.is_socket():
            raise InputError(f"cannot listen on {path}: it exists and is not a socket")
        if not path.parent.is_dir():
            raise InputError(f"cannot listen on {path}: there is no such folder")
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            try:
                probe.connect(str(path))
            except (FileNotFoundError, ConnectionRefusedError):
                pass
            except OSError as error:
                raise InputError(f"cannot listen on {path}: {error}") from None
            else:
                raise InputError(f"cannot listen on {path}: the socket is in use")
        # Set the mode through the umask. With a chmod after binding, the socket would briefly be
        # more open than was asked.
        umask = os.umask(0o777 & ~self._socket_mode)
        try:
            # gRPC reads the address as a URI, so the path must be percent-encoded.
            bind(f"unix:{quote(bytes(path))}", certificates)
        finally:
            os.umask(umask)
        return f"unix://{quote(bytes(path))}"


def _parse(address: str) -> TcpAddress | Path:
    if address.startswith("unix:"):
        return Path(address.removeprefix("unix:").removeprefix("//")).absolute()
    return TcpAddress.parse(address)
