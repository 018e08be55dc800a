"""Throwaway certificates, so that no client's tests need code to make their own."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def write_certificates(folder):
    authority = _issue(folder, "ca")
    _issue(folder, "other-ca")
    _issue(folder, "server", authority)
    _issue(folder, "client", authority)


def _issue(folder, stem, authority=None):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"triad test {stem}")])
    issuer, signing_key = authority or (name, key)
    now, day = datetime.now(UTC), timedelta(days=1)
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ip_address("127.0.0.1"))]
    certificate = (
        x509.CertificateBuilder(
            issuer, name, key.public_key(), x509.random_serial_number(), now - day, now + 30 * day
        )
        .add_extension(x509.BasicConstraints(ca=not authority, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(signing_key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / f"{stem}.pem").write_bytes(certificate.public_bytes(pem))
    (folder / f"{stem}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return name, key
