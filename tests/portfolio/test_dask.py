import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd

from triad_server import TriadExplainer

PAGE = Path(__file__).parents[2] / "docs" / "portfolios.md"


def test_the_documented_recipe_runs_on_worker_processes(exact_bundle, applicants, tmp_path):
    recipe = re.search(r"## Dask.*?```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    (tmp_path / "recipe.py").write_text(recipe)
    shutil.copy(exact_bundle, tmp_path / "model.triad")
    applicants, folder = applicants.rename(columns={"ID": "id"}), tmp_path / "applicants.parquet"
    folder.mkdir()
    typed = applicants.astype({"job": "string"})
    for number, part in enumerate([typed[:25], typed[:0], typed[25:26], typed[26:]]):
        part.to_parquet(folder / f"{number}.parquet", index=False)

    subprocess.run([sys.executable, "recipe.py"], cwd=tmp_path, check=True, timeout=300)

    found = pd.read_parquet(tmp_path / "reasons.parquet").sort_values(["id", "rank"])
    expected = TriadExplainer.load(exact_bundle).explain(applicants).reasons()
    assert expected["rank"].max() > 1
    assert found["id"].tolist() == [f"{row:03}" for row in expected["row"]]
    for column in "rank", "code", "text", "gap", "group", "subtype":
        assert found[column].fillna("").tolist() == expected[column].fillna("").tolist()
