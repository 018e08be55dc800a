"""Run `uv pip ...` with the package index that pip uses on this machine.

uv reads none of pip's settings, so by itself it would bypass a company's mirror.
"""

import ast
import os
import subprocess
import sys
from pathlib import Path

# uv's variable for each of pip's settings. Flags would show an index's password in `ps`.
VARIABLES = {
    "index-url": "UV_DEFAULT_INDEX",
    "extra-index-url": "UV_INDEX",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}
# pip trusts the system's certificates, and looks for a version in every index.
AS_PIP_DOES = {"UV_SYSTEM_CERTS": "1", "UV_INDEX_STRATEGY": "unsafe-best-match"}


def pip_settings() -> dict[str, str]:
    listed = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    pairs = [line.split("=", 1) for line in listed.splitlines()]
    return {
        name.removeprefix(section): ast.literal_eval(value)
        for section in (
            "global.",
            "install.",
            ":env:.",
        )  # A later section overrides an earlier one.
        for name, value in pairs
        if name.startswith(section)
    }


def main() -> None:
    settings = pip_settings()
    uv = Path(sys.executable).with_name("uv")
    command = [str(uv), "pip", *sys.argv[1:]]
    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        places = settings.get("find-links", "").split()
        command += ["--no-index", *(f"--find-links={place}" for place in places)]
    from_pip = {VARIABLES[name]: settings[name] for name in VARIABLES if name in settings}
    from_pip = {name: value.strip().replace("\n", " ") for name, value in from_pip.items()}
    os.execve(uv, command, AS_PIP_DOES | from_pip | dict(os.environ))


if __name__ == "__main__":
    main()
