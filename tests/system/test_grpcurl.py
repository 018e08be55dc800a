"""Real grpcurl, with no proto file: the runbook, the demo's commands and the real data."""

import doctest
import json
import re
import shlex
import shutil

import pytest

from tests.support.processes import TRIAD, Server, run_triad, wait_until
from tests.system.support.pages import blocks, page, transcript
from tests.system.support.sandbox import output, run
from triad_server.wire.generated.v1.errors_pb2 import ErrorReason

TLS = ["--tls-cert", "tls.crt", "--tls-key", "tls.key", "--tls-client-ca", "ca.crt"]
# The server's flags for each kind of listener, in the order of the runbook's examples.
LISTENERS = {
    "tcp": ["--listen", "127.0.0.1:50051"],
    "socket": ["--listen", "unix:///run/triad/triad.sock"],
    "tls": ["--listen", "127.0.0.1:50051", *TLS],
}
# For each listener, a wrong way to dial it, and the error that the runbook predicts.
MISTAKES = {
    "tcp": ("tls", "first record does not look like a TLS handshake"),
    "socket": ("tcp", "connection refused"),
    "tls": ("tcp", "context deadline exceeded"),
}


@pytest.mark.parametrize("transport", LISTENERS)
def test_every_command_of_the_runbook_prints_what_it_shows(sandbox, demo, certificates, transport):
    shutil.copytree(demo[0] / "triad-demo", sandbox.folder, dirs_exist_ok=True)
    shutil.copytree(certificates, sandbox.folder, dirs_exist_ok=True)
    output(sandbox.run("mkdir", "/run/triad"))
    lines = "".join(blocks("runbook.md", "sh")).splitlines()
    settings = [line for line in lines if not line.startswith("kubectl")]
    targets = dict(zip(LISTENERS, settings, strict=True))
    steps = transcript("runbook.md")
    assert len(steps) == page("runbook.md").count("\n$ ") > 0

    def shell(command, over=transport):
        script = f'triad() {{ {shlex.join(TRIAD)} "$@"; }}\n{targets[over]}\n{command}'
        return sandbox.run("bash", "-o", "pipefail", "-c", script)

    arguments = ["thin_file.triad", "--record", "record", "--http", "127.0.0.1:9464"]
    with Server(*arguments, *LISTENERS[transport], command=[*sandbox.enter, *TRIAD]):
        # The runbook looks into a letter that the lender's engine asked for.
        call = 'grpcurl -d @ "${TRIAD[@]}" triad.v1.TriadService/Explain'
        output(shell(f"""jq '.request_id = "application-17"' request.json | {call}"""))
        for command, shown in steps:
            result = shell(command)
            printed = result.stdout + result.stderr
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(shown, printed, flags), (command, printed)
            assert bool(result.returncode) == shown.startswith("ERROR:"), command
        # A real request carries the score that was acted on, which a what-if must not send.
        what_ifs = [command for command, _ in steps if "what-if" in command]
        path = sandbox.folder / "request.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"expected_raw_score": 3}))
        output(shell("\n".join(["set -e", *what_ifs[:3]])))
        metrics = sandbox.get("http://127.0.0.1:9464/metrics")
        assert 'triad_errors_total{reason="SCORE_MISMATCH"} 0.0' in metrics
        mistake, symptom = MISTAKES[transport]
        assert f"`{symptom}`" in page("runbook.md")
        assert symptom in shell(steps[0][0], over=mistake).stderr


def test_the_runbook_leads_to_advice_on_every_error():
    assert "(grpc-api.md#errors)" in page("runbook.md")
    row = r"^\| `([A-Z_]+)` \| `\w+` \|[^|]+\|[^|]+\| \w[^|]+\|$"
    explained = re.findall(row, page("grpc-api.md"), re.MULTILINE)
    names = {f"ERROR_REASON_{name}" for name in [*explained, "UNSPECIFIED"]}
    assert names == set(ErrorReason.keys())


def test_the_two_commands_that_the_demo_prints_work(sandbox, demo):
    folder, printed = demo
    shutil.copytree(folder, sandbox.folder, dirs_exist_ok=True)
    serve, call = printed.partition("two terminals:\n\n")[2].splitlines()[:2]
    server = sandbox.start("serve", "bash", "-c", f"exec {serve}")
    wait_until(lambda: server.poll() or '"serving"' in sandbox.log("serve"))
    answer = json.loads(output(sandbox.run("bash", "-c", call)))
    assert answer["explanation"]["reasons"][0]["text"] == "No payment history on file"


def test_a_home_equity_applicant_with_no_debt_ratio_gets_a_missing_reason(data_dir, tmp_path):
    bundle = tmp_path / "hmeq.triad"
    fit = ["fit", data_dir / "hmeq.csv", "--target", "BAD", "--adverse", "1", "--out", bundle]
    output(run_triad(*fit))
    applicant = {
        **{"LOAN": 15000, "MORTDUE": 65000, "VALUE": 95000, "REASON": "DebtCon", "JOB": "Other"},
        **{"YOJ": 7, "DEROG": 0, "DELINQ": 0, "CLAGE": 180, "NINQ": 1, "CLNO": 20},
    }

    def reasons(debt_ratio):
        request = json.dumps({"features": applicant | {"DEBTINC": debt_ratio}})
        call = ["-plaintext", "-d", request, server.address, "triad.v1.TriadService/Explain"]
        return json.loads(output(run("grpcurl", *call)))["explanation"].get("reasons", [])

    with Server(bundle) as server:
        (first, *_), with_ratio = reasons(None), reasons(30)
    assert first["features"] == ["DEBTINC"]
    assert first["group"] == "REASON_GROUP_INSUFFICIENT"
    assert first["subtype"] == "REASON_SUBTYPE_MISSING"
    assert all(reason.get("subtype") != "REASON_SUBTYPE_MISSING" for reason in with_ratio)
