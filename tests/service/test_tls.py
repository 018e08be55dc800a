from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.service.harness import NO_PROXY, request
from tests.support.processes import Server, wait_until
from triad_server.errors import InputError
from triad_server.service.listeners import Listeners
from triad_server.service.settings import Transport
from triad_server.wire.generated.v1.service_pb2_grpc import TriadServiceStub


class Identity:
    """A self-signed certificate for loopback, which is thus its own authority."""

    def __init__(self, name, curve=ec.SECP256R1):
        key, now = ec.generate_private_key(curve()), datetime.now(UTC)
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        period = now - timedelta(days=1), now + timedelta(days=1)
        hosts = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
        builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, *period)
        pem = serialization.Encoding.PEM
        self.cert = builder.add_extension(hosts, False).sign(key, hashes.SHA256()).public_bytes(pem)
        self.key = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )


OLD, CLIENT, STRANGER = map(Identity, ("old", "client", "stranger"))
NEW, UNSERVABLE = Identity("new", ec.SECP384R1), Identity("unservable", ec.SECP521R1)


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / name for name in ("cert", "key", "ca")]
    for path, content in zip(paths, (OLD.cert, OLD.key, CLIENT.cert), strict=True):
        path.write_bytes(content)
    return paths


def connect(server, trusted, client=None):
    own = (client.key, client.cert) if client else ()
    options = [("grpc.use_local_subchannel_pool", 1), *NO_PROXY]
    return grpc.secure_channel(
        server.address, grpc.ssl_channel_credentials(trusted.cert, *own), options
    )


def answers(channel):
    code = TriadServiceStub(channel).Explain.future(request(), timeout=60).code()
    assert code in (grpc.StatusCode.OK, grpc.StatusCode.UNAVAILABLE)
    return code == grpc.StatusCode.OK


def accepts(server, trusted, client=None):
    with connect(server, trusted, client) as channel:
        return answers(channel)


def test_certificates_rotate_without_a_restart(exact_bundle, files):
    cert, key, _ = files
    with (
        Server(exact_bundle, "--tls-cert", cert, "--tls-key", key) as server,
        connect(server, OLD) as kept,
    ):
        assert answers(kept)
        assert not answers(server.channel), "plaintext"
        cert.write_bytes(NEW.cert)
        assert accepts(server, OLD), "half done: the key is still the old one"
        key.unlink()
        assert accepts(server, OLD)
        cert.write_bytes(UNSERVABLE.cert)
        key.write_bytes(UNSERVABLE.key)
        assert accepts(server, OLD), "gRPC would fail every handshake with this kind of key"
        cert.write_bytes(NEW.cert)
        key.write_bytes(NEW.key)
        assert accepts(server, NEW) and not accepts(server, OLD)
        assert answers(kept)
        wait_until(lambda: server.logged("certificates rotated"))
        assert server.logged("new certificates not used")
        assert server.stop() == 0


def test_tls_serves_several_addresses(exact_bundle, files):
    cert, key, _ = files
    listen = ["--listen", "127.0.0.1:0"] * 2
    with Server(exact_bundle, "--tls-cert", cert, "--tls-key", key, *listen) as server:
        addresses = server.logged("serving")[0]["addresses"]
        assert len(set(addresses)) == 2
        for server.address in addresses:
            assert accepts(server, OLD)


def test_mutual_tls_admits_only_the_current_authority(exact_bundle, files):
    cert, key, authority = files
    flags = ["--tls-cert", cert, "--tls-key", key, "--tls-client-ca", authority]
    with Server(exact_bundle, *flags) as server:

        def admitted():
            return [client for client in (CLIENT, STRANGER, None) if accepts(server, OLD, client)]

        assert admitted() == [CLIENT]
        authority.write_bytes(b"")
        assert admitted() == [CLIENT]
        authority.write_bytes(STRANGER.cert)
        assert admitted() == [STRANGER]


def test_tls_files_are_checked_before_anything_is_bound(files):
    cert, key, authority = files
    Listeners(Transport(("0.0.0.0:0",), tls_cert=cert, tls_key=key))
    for partial in ({"tls_cert": cert}, {"tls_key": key}, {"tls_client_ca": authority}):
        with pytest.raises(InputError, match="needs both"):
            Listeners(Transport(**partial))
    for wrong in (authority, cert.with_name("absent")):
        with pytest.raises(InputError, match="cannot use the TLS files"):
            Listeners(Transport(tls_cert=wrong, tls_key=key))
