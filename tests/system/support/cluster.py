"""A real kube-apiserver and etcd in a sandbox. It has no node, so no Pod ever runs."""

import json
import secrets

import yaml

from tests.support.processes import wait_until
from tests.system.support.sandbox import output

_SERVER = "https://127.0.0.1:6443"


class Cluster:
    def __init__(self, sandbox):
        self.sandbox, folder, token = sandbox, sandbox.folder, secrets.token_hex()
        self.kubeconfig = folder / "kubeconfig"
        (folder / "tokens.csv").write_text(f"{token},tests,tests,system:masters\n")
        output(sandbox.run("openssl", "genrsa", "-out", "accounts.key", "2048"))
        cluster = {"server": _SERVER, "certificate-authority": f"{folder}/certs/apiserver.crt"}
        config = {
            "clusters": [{"name": "tests", "cluster": cluster}],
            "users": [{"name": "tests", "user": {"token": token}}],
            "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
            "current-context": "tests",
        }
        self.kubeconfig.write_text(yaml.safe_dump(config))
        self.env = ["env", f"KUBECONFIG={self.kubeconfig}", f"KUBECACHEDIR={folder}/cache"]
        sandbox.start("etcd", "etcd", "--data-dir=/run/etcd")
        server = sandbox.start(
            "apiserver",
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--cert-dir=certs",
            "--token-auth-file=tokens.csv",
            f"--service-account-issuer={_SERVER}",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--disable-admission-plugins=ServiceAccount",
        )
        ready = ["--insecure", "--header", f"Authorization: Bearer {token}"]
        wait_until(lambda: server.poll() or sandbox.get(f"{_SERVER}/readyz", *ready), 180)
        assert server.poll() is None, sandbox.log("apiserver")
        wait_until(lambda: self.kubectl("get", "namespace", "default").returncode == 0)
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        output(self.kubectl("label", "namespace", "default", *levels))

    def kubectl(self, *arguments, **options):
        return self.sandbox.run(*self.env, "kubectl", *arguments, **options)

    def submit(self, manifest, *options):
        return self.kubectl("create", "-f-", "-ojson", *options, input=json.dumps(manifest))

    def check(self, manifest):
        return self.submit(
            manifest, "--dry-run=server", "--validate=strict", "--warnings-as-errors"
        )
