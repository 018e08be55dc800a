import pytest

from tests.support.processes import run_triad
from tests.system.support.sandbox import Sandbox, output, run


@pytest.fixture
def sandbox(tmp_path):
    with Sandbox(tmp_path) as made:
        yield made


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """Run `triad demo`, and return its folder and its output."""
    folder = tmp_path_factory.mktemp("demo")
    return folder, output(run_triad("demo", cwd=folder))


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """Make a folder with ca.crt, and two key pairs that it signs: tls (for `triad`) and client."""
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
