"""TLS and mutual TLS, with certificates that rotate while the server runs."""

import base64
import logging
import re
import ssl
from pathlib import Path

import grpc

from triad_server.errors import InputError
from triad_server.service.logs import log
from triad_server.service.settings import Transport

_CERTIFICATE = re.compile(rb"CERTIFICATE-----([^-]*)-----END")
# The object ids of the kinds of key that gRPC can serve: RSA, P-256 and P-384. It loads other kinds
# without complaint, and then fails every handshake.
_KEY_KINDS = tuple(map(bytes.fromhex, ("2a864886f70d010101", "2a8648ce3d030107", "06052b81040022")))


def server_credentials(transport: Transport) -> grpc.ServerCredentials | None:
    cert, key, client_ca = transport.tls_cert, transport.tls_key, transport.tls_client_ca
    if not (cert or key or client_ca):
        return None
    if not (cert and key):
        raise InputError("TLS needs both --tls-cert and --tls-key")
    files = _Certificates(cert, key, client_ca)
    try:
        first = files.configuration_if_changed()
    except OSError as error:
        raise InputError(f"cannot use the TLS files {files}: {error}") from None
    assert first is not None
    return grpc.dynamic_ssl_server_credentials(first, files.rotate, client_ca is not None)  # type: ignore[arg-type]


class _Certificates:
    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._cert, self._key, self._client_ca = cert, key, client_ca
        self._last_seen: tuple[bytes, bytes, bytes | None] | None = None

    def __str__(self) -> str:
        return ", ".join(str(path) for path in (self._cert, self._key, self._client_ca) if path)

    def rotate(self) -> grpc.ServerCertificateConfiguration | None:
        """gRPC asks before each handshake. None keeps the certificates in use."""
        try:
            configuration = self.configuration_if_changed()
        except OSError as error:
            log("new certificates not used", logging.ERROR, error=str(error))
            return None
        if configuration:
            log("certificates rotated")
        return configuration

    def configuration_if_changed(self) -> grpc.ServerCertificateConfiguration | None:
        authority = self._client_ca.read_bytes() if self._client_ca else None
        cert, key = self._cert.read_bytes(), self._key.read_bytes()
        if (cert, key, authority) == self._last_seen:
            return None
        self._last_seen = cert, key, authority
        # Have OpenSSL check the pair: halfway through a rotation, the key does not match the
        # certificate.
        check = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            check.load_cert_chain(self._cert, self._key, password="")
            if self._client_ca:
                check.load_verify_locations(self._client_ca)
        except ssl.SSLError:
            raise OSError(
                "they are not PEM certificates and the unencrypted key of the first"
            ) from None
        leaf = _CERTIFICATE.search(cert)
        if not leaf or not any(kind in base64.b64decode(leaf[1]) for kind in _KEY_KINDS):
            raise OSError("gRPC serves only RSA, P-256 and P-384 keys")
        return grpc.ssl_server_certificate_configuration([(key, cert)], authority)
