"""The commands of docs/http-api.md run, and answer as the page says."""

import json
import shlex
import subprocess

from tests.support.http_api import address_of
from tests.support.processes import Server, run_triad
from tests.system.support.pages import blocks, page

ADDRESS = "127.0.0.1:8080"


def test_the_curl_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_triad("demo").returncode == 0
    serve, *examples = blocks("http-api.md", "sh")
    assert serve.startswith("triad serve ")
    with Server(*shlex.split(serve.replace(ADDRESS, "127.0.0.1:0"))[2:]) as server:
        commands = [example.replace(ADDRESS, address_of(server)) for example in examples]
        answer, failure = (json.loads(subprocess.check_output(["sh", "-c", c])) for c in commands)
    assert answer["explanation"]["declined"] and answer["explanation"]["reasons"]
    assert failure["code"] == "not_found"
    assert f"`{failure['details'][0]['debug']['reason']}`" in page("http-api.md")
