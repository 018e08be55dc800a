"""The manual's examples run, and its links lead somewhere."""

import doctest
import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

import triad_server
from tests.support.http_api import address_of
from tests.support.processes import Server, run_triad
from tests.system.support.pages import blocks

ROOT = Path(__file__).parents[1]
HTTP_ADDRESS = "127.0.0.1:8080"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert run_triad("demo", cwd=folder).returncode == 0
    return folder


def test_the_curl_examples(demo, monkeypatch):
    monkeypatch.chdir(demo)
    serve, *examples = blocks("http-api.md", "sh")
    assert serve.startswith("triad serve ")
    with Server(*shlex.split(serve.replace(HTTP_ADDRESS, "127.0.0.1:0"))[2:]) as server:
        commands = [example.replace(HTTP_ADDRESS, address_of(server)) for example in examples]
        answer, failure = (json.loads(subprocess.check_output(["sh", "-c", c])) for c in commands)
    assert answer["explanation"]["declined"] and answer["explanation"]["reasons"]
    assert failure["code"] == "not_found"
    assert (
        f"`{failure['details'][0]['debug']['reason']}`" in (ROOT / "docs/http-api.md").read_text()
    )


def test_the_python_examples(demo, monkeypatch):
    monkeypatch.chdir(demo)
    for page in ("method.md", "python.md"):
        examples = blocks(page, "python")
        assert examples
        exec("\n".join(examples), {})
    assert (demo / "waterfall.png").read_bytes().startswith(b"\x89PNG")


PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("clients/*/README.md")]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    broken = []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor and path.exists() else []
        anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
        if not path.exists() or (anchor and anchor not in anchors):
            broken.append(f"{target}#{anchor}")
    assert broken == []


def test_the_examples_in_help(tmp_path, monkeypatch, portfolio, exact_bundle):
    monkeypatch.chdir(tmp_path)
    public = {name: getattr(triad_server, name) for name in triad_server.__all__}
    explainer = triad_server.TriadExplainer.load(exact_bundle)
    given = public | {"explainer": explainer, "result": explainer.explain(portfolio[0])}
    runner = doctest.DocTestRunner()
    for name, member in public.items():
        assert member.__doc__, name
        for example in doctest.DocTestFinder().find(member, name, module=False, globs=given):
            runner.run(example)
    assert runner.tries > 20 and runner.failures == 0
