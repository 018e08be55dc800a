"""The pages that start from a real file can be followed to their end."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.system.support.pages import blocks


@pytest.mark.parametrize("page", ["modelling.md", "report.md"])
def test_every_command_runs_and_writes_its_output(page, data_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("hmeq.csv", "taiwan.csv"):
        Path(name).symlink_to(data_dir.resolve() / name)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = "\n".join(blocks(page, "sh"))
    subprocess.run(["sh", "-ec", script], env=os.environ | {"PATH": path}, check=True)
    outputs = re.findall(r"--out (\S+)", script)
    assert outputs and all(Path(name).exists() for name in outputs)
    for code in blocks(page, "python"):
        exec(code, {})
