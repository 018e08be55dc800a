"""The files for TLS and mutual TLS, which may rotate while the server runs."""

import base64
import logging
import re
import ssl
from pathlib import Path

from triad_server.errors import InputError
from triad_server.service.logs import log
from triad_server.service.settings import Transport

_CERTIFICATE = re.compile(rb"CERTIFICATE-----([^-]*)-----END")
# The object ids of the kinds of key that gRPC can serve: RSA, P-256 and P-384. gRPC loads other
# kinds without complaint, and then fails every handshake.
_KEY_KINDS = tuple(map(bytes.fromhex, ("2a864886f70d010101", "2a8648ce3d030107", "06052b81040022")))


class Certificates:
    """The TLS files.

    `current` holds the latest valid certificate, key and client authority, and `context` serves
    them. Each rotation makes a new context, so no session of a former authority can be resumed.
    """

    def __init__(self, transport: Transport) -> None:
        if not (transport.tls_cert and transport.tls_key):
            raise InputError("TLS needs both --tls-cert and --tls-key")
        self._paths: tuple[Path, Path, Path | None]
        self._paths = transport.tls_cert, transport.tls_key, transport.tls_client_ca
        try:
            self.current = self._last_read = self._read()
            self.context = self._load()
        except OSError as error:
            names = ", ".join(str(path) for path in self._paths if path)
            raise InputError(f"cannot use the TLS files {names}: {error}") from None

    def rotate(self) -> bool:
        """Make the files current if they have changed and are valid. Return whether they were."""
        try:
            if (files := self._read()) == self._last_read:
                return False
            self._last_read = files
            self.context = self._load()
        except OSError as error:
            log("new certificates not used", logging.ERROR, error=str(error))
            return False
        self.current = files
        log("certificates rotated")
        return True

    def _read(self) -> tuple[bytes, bytes, bytes | None]:
        cert, key, client_ca = self._paths
        return cert.read_bytes(), key.read_bytes(), client_ca.read_bytes() if client_ca else None

    def _load(self) -> ssl.SSLContext:
        # Have OpenSSL check the pair: halfway through a rotation, the key does not match the
        # certificate.
        (cert, key, client_ca), context = self._paths, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(cert, key, password="")
            if client_ca:
                context.load_verify_locations(client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
        except ssl.SSLError:
            problem = "they are not PEM certificates and the unencrypted key of the first"
            raise OSError(problem) from None
        leaf = _CERTIFICATE.search(self._last_read[0])
        if not leaf or not any(kind in base64.b64decode(leaf[1]) for kind in _KEY_KINDS):
            raise OSError("gRPC serves only RSA, P-256 and P-384 keys")
        return context
