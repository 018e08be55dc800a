"""A report full of hostile names, as headless Chromium parses and lays it out."""

import html
import json
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from interpret.glassbox import ExplainableBoostingClassifier

from tests.support.processes import run_triad
from triad_server import TriadExplainer
from triad_server.reasons.catalog import Catalog, FeatureCodes
from triad_server.reasons.levers import Lever, Move

NAMES = [
    "<script>document.title='run'</script>",
    '"><img src=/feature onerror=hit()>',
    "</text></svg><iframe src=/frame>",
    "$x^2$ & {{ 7 * 7 }} &amp;",
    "</style><link rel=stylesheet href=/css>",
]
LEVEL, CODE, WORDING = "<u>level", "<u>code", "<img src=/wording> costs $5 or $6"
OUTCOME, GROUPS = "<u>default", ["<script>hit()</script>", "<img src=/group>"]
SECTIONS = "findings letters fair-lending changes outcomes data stability features shapes identity"
# The report has no scripts, so this page loads it in a frame and inspects it.
INSPECTOR = """<!doctype html><link rel=icon href=data:,><pre id=seen></pre>
<iframe src=/report width=1000 onload="
  const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  seen.textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    tags: all('*').map(each => each.localName),
    attributes: all('*').flatMap(each => each.getAttributeNames()),
    sections: all('section').map(each => each.id),
    deadLinks: all('a').filter(each => !page.getElementById(each.hash.slice(1))).length,
    captions: all('.shape figcaption b').map(each => each.textContent),
    lineLengths: all('.shape .line:not(.empty)').map(each => each.getTotalLength()),
    chartText: all('svg text').map(each => each.textContent),
    mapWidths: all('.surface image').map(each => each.getBoundingClientRect().width),
    fetched: this.contentWindow.performance.getEntriesByType('resource').map(each => each.name),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  })"></iframe>"""


@pytest.fixture(scope="module")
def report(portfolio, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    X, y = portfolio
    X = X.assign(job=X["job"].cat.rename_categories({"self": LEVEL})).set_axis(NAMES, axis=1)
    ebm = ExplainableBoostingClassifier(
        interactions=[(1, 3)], outer_bags=2, max_rounds=50, n_jobs=1
    ).fit(X, y)
    codes, levers = dict.fromkeys(NAMES, FeatureCodes(CODE, CODE)), (Lever(NAMES[1], Move.DOWN),)
    catalog = Catalog({CODE: WORDING}, codes, either_way=True, levers=levers)
    bundle, data, out = folder / "<u>model.triad", folder / "<u>rows.csv", folder / "report.html"
    TriadExplainer(ebm, X, adverse="high", cutoff=0.0, catalog=catalog).save(bundle)
    others = {"<u>bad": y.map({0: "good", 1: OUTCOME}), "<u>sex": np.resize(GROUPS, len(y))}
    X.assign(**others, **{"<u>age": np.resize([30, 40, 70], len(y))}).to_csv(data, index=False)
    roles = "--target", "<u>bad", "--adverse", OUTCOME, "--group", "<u>sex", "--age", "<u>age"
    done = run_triad("report", bundle, data, "--out", out, *roles)
    assert done.returncode == 0, done.stderr
    return out.read_text(encoding="utf-8")


def inspect(report, profile):
    """Load the report, and return what the browser saw and the paths that it requested."""
    requested = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write({"/": INSPECTOR, "/report": report}.get(self.path, "").encode())

    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH; .ci/browser installs it"
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --no-proxy-server --dump-dom"
    )
    command = [chromium, *flags.split(), f"--user-data-dir={profile}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")  # Chromium will not start as root with it.
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            command.append(f"http://127.0.0.1:{server.server_port}/")
            dom = subprocess.run(command, capture_output=True, check=True, timeout=180).stdout
        finally:
            server.shutdown()
    return json.loads(html.unescape(re.search(">({.*})</pre>", dom.decode())[1])), requested


# The report is also loaded without its Content-Security-Policy, to test the escaping alone.
@pytest.mark.filterwarnings("ignore:Missing values detected")
@pytest.mark.parametrize("policy", ["Content-Security-Policy", "ignored"])
def test_hostile_names_stay_text_and_nothing_is_fetched(report, tmp_path, policy):
    seen, requested = inspect(report.replace("Content-Security-Policy", policy), tmp_path)

    assert (requested, seen["fetched"]) == (["/", "/report"], [])
    assert not {"script", "img", "iframe", "u"}.intersection(seen["tags"])
    assert not [name for name in seen["attributes"] if name.startswith("on")]
    assert seen["title"] == "Validation report: <u>model.triad"
    for text in (*NAMES, *GROUPS, CODE, WORDING, OUTCOME, "<u>rows.csv", "<u>sex", "<u>age"):
        assert text in seen["text"]
    assert LEVEL in seen["chartText"]

    assert seen["sections"] == SECTIONS.split()
    assert sorted(seen["captions"]) == sorted(NAMES)
    assert min(seen["lineLengths"]) > 100
    assert sum(width > 150 for width in seen["mapWidths"]) == 3
    assert (seen["deadLinks"], seen["overflow"]) == (0, 0)
