"""Saving and loading CatBoost models, which CatBoost does only through a file.

Run as a program, this module turns a .cbm file into JSON.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import catboost

from triad_server.errors import ModelError, name_some
from triad_server.frameworks.refusals import library_errors

# Every fit needs these: by default CatBoost takes every core, and writes a folder catboost_info.
ONE_THREAD_NO_OUTPUT = {"thread_count": 1, "allow_writing_files": False, "logging_level": "Silent"}

_MOST_SECONDS = 120
_MOST_MEMORY = 4 * 2**30
_REFUSED = 3

catboost_errors = partial(library_errors, "CatBoost", (catboost.CatBoostError,))


def saved(model: catboost.CatBoost, form: str, pool: catboost.Pool | None = None) -> bytes:
    with TemporaryDirectory() as folder, catboost_errors("save the model"):
        model.save_model(str(path := Path(folder, "model")), format=form, pool=pool)
        return path.read_bytes()


def json_of(model: catboost.CatBoost) -> str:
    if others := model.get_text_feature_indices() + model.get_embedding_feature_indices():
        names = name_some([model.feature_names_[at] for at in others])
        raise ModelError(
            f"the model has text or embedding features, which TRIAD cannot explain: {names}. "
            "Train it without them, or list a column of a few distinct words in cat_features"
        )
    return saved(model, "json").decode(errors="replace")


def loaded(checked_json: str) -> catboost.CatBoost:
    with TemporaryDirectory() as folder, catboost_errors("load the model"):
        (path := Path(folder, "model")).write_text(checked_json, encoding="utf-8")
        return catboost.CatBoost().load_model(str(path), format="json")


def json_of_binary(content: bytes) -> str:
    """Convert a .cbm file to JSON in a child process: a damaged one can crash or hang CatBoost."""
    command = [sys.executable, "-P", "-m", __name__]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # Each thread reserves memory.
    try:
        done = subprocess.run(
            command,
            input=content,
            capture_output=True,
            env=environment,
            timeout=_MOST_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise ModelError(f"CatBoost did not finish reading it in {_MOST_SECONDS} s") from None
    output = done.stdout.decode(errors="replace")
    if done.returncode == _REFUSED:
        raise ModelError(output)
    if done.returncode:
        raise ModelError("the CatBoost model is damaged, or too large: CatBoost cannot load it")
    return output


def _convert() -> None:
    if sys.platform == "linux":
        import resource

        # A damaged length would otherwise take all the memory there is, and leave a core file.
        for kind, most in (resource.RLIMIT_DATA, _MOST_MEMORY), (resource.RLIMIT_CORE, 0):
            if not 0 <= resource.getrlimit(kind)[0] <= most:
                resource.setrlimit(kind, (most, most))
    model = catboost.CatBoost().load_model(blob=sys.stdin.buffer.read())
    try:
        sys.stdout.buffer.write(json_of(model).encode())
    except ModelError as error:
        sys.stdout.buffer.write(str(error).encode())
        sys.exit(_REFUSED)


if __name__ == "__main__":
    _convert()
