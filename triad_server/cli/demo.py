"""`triad demo`: the thin-file example, from data to reasons over gRPC, and a way to approval."""

import json
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from triad_server.atomic import replacing, write_atomically
from triad_server.cli.console import say, show_table
from triad_server.errors import TriadError
from triad_server.service.settings import DEFAULT_ADDRESS

if TYPE_CHECKING:
    from triad_server.wire.generated.v1.explanation_pb2 import Explanation, Reason

_ORDINARY = {"x1": 0.4, "x2": 0.0, "x3": 0.2, "x4": 0.0}
_APPLICANTS = {"thin file": {"x0": None, **_ORDINARY}, "bad record": {"x0": 1.5, **_ORDINARY}}
_CATALOG = Path(__file__).with_name("demo_catalog.toml")


def demo(
    out: Annotated[Path, Option(metavar="FOLDER", help="For its files.")] = Path("triad-demo"),
) -> None:
    """Fit a small model, serve it, and ask it about two applicants."""
    import grpc
    import pandas as pd

    from triad_server import TriadExplainer, fit_lgbm_gam, make_missingness
    from triad_server.wire.generated.v1.service_pb2 import ExplainRequest
    from triad_server.wire.generated.v1.service_pb2_grpc import TriadServiceStub

    say("Fitting 10,000 synthetic applicants. For 30% of them x0, the payment record, is missing,")
    say("and those default more often.")
    out.mkdir(parents=True, exist_ok=True)
    bundle, request, data = out / "thin_file.triad", out / "request.json", out / "applicants.csv"
    X, y = make_missingness(mechanism="MNAR", missing_effect=1.0)
    explainer = TriadExplainer(fit_lgbm_gam(X, y), X, adverse="high", catalog=_CATALOG, cutoff=-0.5)
    explainer.save(bundle)
    write_atomically(request, json.dumps({"features": _APPLICANTS["thin file"]}).encode() + b"\n")
    with replacing(data) as scratch:
        X.join(y).to_csv(scratch, index=False)
    if not (out / "catalog.toml").exists():
        write_atomically(out / "catalog.toml", _CATALOG.read_bytes())

    no_proxy = [("grpc.enable_http_proxy", 0)]
    with _serving(bundle) as address, grpc.insecure_channel(address, no_proxy) as channel:
        say()
        say(f"Asking a server at {address} about two applicants who differ only in x0.")
        explain = TriadServiceStub(channel).Explain
        requests = [ExplainRequest(features=features) for features in _APPLICANTS.values()]  # type: ignore[arg-type]
        _compare([explain(each, timeout=30).explanation for each in requests])

    say("Their scores are alike, but only one has a bad record. Try it, in two terminals:")
    say()
    say(f"  {shlex.join([*_own_command(), 'serve', str(bundle)])}")
    call = f"grpcurl -plaintext -d @ {DEFAULT_ADDRESS} triad.v1.TriadService/Explain"
    say(f"  {call} < {shlex.quote(str(request))}")
    say()
    say("What would change the thin file's decline?")
    say()
    plans = explainer.what_would_change(pd.DataFrame([_APPLICANTS["thin file"]]))
    for sentence in plans.drop_duplicates("plan")["text"]:
        say(f"  {sentence}")


def _own_command() -> list[str]:
    if sys.argv[0].endswith("__main__.py"):
        return [sys.executable, "-m", "triad_server"]
    return ["triad" if shutil.which("triad") == sys.argv[0] else sys.argv[0]]


@contextmanager
def _serving(bundle: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "triad_server", "serve", "--listen", "127.0.0.1:0"]
    command += ["--log-level", "info", str(bundle.absolute())]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr is not None
        try:
            line = ""
            for line in server.stderr:
                if line.startswith('{"message": "serving"'):
                    yield json.loads(line)["addresses"][0]
                    return
            raise TriadError(f"the demo's server did not start: {line.strip()}")
        finally:
            server.terminate()


def _compare(answers: list["Explanation"]) -> None:
    from triad_server.wire.generated.v1.explanation_pb2 import Notice

    rows: list[list[str | float | None]] = []
    for entries in zip(*(answer.features for answer in answers), strict=True):
        splits = [
            (e.channels.information, e.channels.density, e.channels.missingness) for e in entries
        ]
        cells = ["I {:+.2f}  D {:+.2f}  M {:+.2f}".format(*split) for split in splits]
        rows.append([entries[0].name, *cells])
    rows.append(["intercept", *(f"{answer.intercept:+.2f}" for answer in answers)])
    rows.append(["raw score", *(f"{answer.raw_score:+.2f}" for answer in answers)])
    rows.append(["knowledge ratio", *(f"{answer.knowledge_ratio:.2f}" for answer in answers)])
    for rank, reasons in enumerate(zip_longest(*(answer.reasons for answer in answers)), start=1):
        rows.append([f"reason {rank}", *map(_describe, reasons)])
    notices = (Notice.Name(answer.notice).removeprefix("NOTICE_").lower() for answer in answers)
    rows.append(["notice", *notices])
    show_table(("", *_APPLICANTS), rows)


def _describe(reason: "Reason | None") -> str:
    from triad_server.wire.generated.v1 import explanation_pb2 as pb

    if reason is None:
        return ""
    groups = {pb.REASON_SUBTYPE_MISSING: "B, missing", pb.REASON_SUBTYPE_DENSITY: "B, density"}
    return f"{reason.text} (Group {groups.get(reason.subtype, 'A, derogatory')})"
