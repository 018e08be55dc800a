import pytest

from tests.support.processes import run_triad
from tests.system.support.sandbox import Sandbox, output, run


@pytest.fixture
def sandbox(tmp_path):
    with Sandbox(tmp_path) as made:
        yield made


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """Where `triad demo` ran, and what it printed."""
    folder = tmp_path_factory.mktemp("demo")
    return folder, output(run_triad("demo", cwd=folder))


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A folder with ca.crt, and from it the pairs tls (for the name `triad`) and client."""
    folder = tmp_path_factory.mktemp("certificates")
    new = ["openssl", "req", "-x509", "-noenc", "-newkey", "ec", "-pkeyopt", "group:P-256"]
    issued = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:false"]
    for name, options in (
        ("ca", []),
        ("tls", [*issued, "-addext", "subjectAltName=DNS:triad"]),
        ("client", issued),
    ):
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
        output(run(*new, *files, *options, cwd=folder))
    return folder
