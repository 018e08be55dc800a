"""Files of every column type, and odd targets, through `triad pack` and `triad fit`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from interpret.glassbox import ExplainableBoostingClassifier

from tests.support.boosters import train
from triad_server import TriadExplainer
from triad_server.bundle import file as bundle_file
from triad_server.model.encoding import USUAL_MISSING
from triad_server.wire.applicants import row_from_struct, rows_from_columns
from triad_server.wire.generated.v1.batch_pb2 import Column
from triad_server.wire.generated.v1.service_pb2 import ExplainRequest

ROWS = 400
BUILD = "--target bad --adverse 1 --bags 2 --out m.triad"
RANDOM = np.random.default_rng(0)
TYPES = {
    "int8": ((1, 5, 100), "int8"),
    "nullable": ((1, None, 100), "Int64"),
    "float32": ((0.1, None, 0.7), "float32"),
    "flag": ((True, False, True), "bool"),
    "flag with gaps": ((True, False, None), "boolean"),
    "text": (("own", None, "rent"), "category"),
    "coded": ((10, 20, None), "category"),
    "fractions": ((0.5, 1.0, 2.5), "category"),
    "ordered": (("low", "top", "mid"), pd.CategoricalDtype(["low", "mid", "top"], ordered=True)),
}
WHICH = RANDOM.integers(3, size=(len(TYPES), ROWS))
X = pd.DataFrame(
    {
        name: pd.Series([values[at] for at in which], dtype=dtype)
        for (name, (values, dtype)), which in zip(TYPES.items(), WHICH, strict=True)
    }
)
Y = ((WHICH == 1).sum(axis=0) + RANDOM.logistic(size=ROWS) > 3.5).astype(int)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data", ["d.csv", "d.parquet"])
@pytest.mark.parametrize("library", ["lightgbm", "ebm"])
def test_every_column_type_scores_from_a_file_as_in_the_library(triad, library, data):
    if library == "lightgbm":
        (model := train(X, Y, rounds=40)).save_model("model")
        expected = model.predict(X, raw_score=True)
        assert model.feature_importance().all()
    else:
        model = ExplainableBoostingClassifier(interactions=0, outer_bags=2, max_rounds=20, n_jobs=1)
        model.fit(X, Y).to_json("model")
        expected = model.decision_function(X)
    X.assign(bad=Y).to_csv("d.csv", index=False)
    X.assign(bad=Y).to_parquet("d.parquet")
    packed = triad(f"pack model --data {data} {BUILD}")
    assert packed.status == 0, packed.err
    assert triad(f"explain m.triad {data} --out o.parquet").status == 0
    assert pd.read_parquet("o.parquet")["raw_score"].tolist() == pytest.approx(expected, abs=1e-9)


def test_an_offset_is_refused_unless_the_scores_match(triad):
    frame = X[["int8", "nullable"]]
    booster = train(frame, Y, scale_pos_weight=2, dataset={"init_score": np.full(ROWS, -2.0)})
    booster.save_model("model")
    own = booster.predict(frame, raw_score=True)
    frame.assign(bad=Y, own=own).to_csv("d.csv", index=False)
    triad(f"pack model --data d.csv {BUILD}").refused("offset", "--score")
    assert triad(f"pack model --data d.csv --score own {BUILD}").status == 0


def test_stray_target_values_get_their_count_and_line(triad):
    labels = Y.copy()
    labels[[40, 300]] = 7
    X.assign(bad=labels).to_csv("d.csv", index=False)
    triad(f"fit d.csv {BUILD}").refused("'bad' is neither", "2 rows", "line 42")


def test_a_spelling_of_missing_holds_for_every_caller(triad):
    amount = np.where(WHICH[0] == 1, -999, WHICH[1])
    home = np.array(["own", "unknown", "rent"])[WHICH[2]]
    pd.DataFrame({"amount": amount, "home": home, "bad": Y}).to_csv("d.csv", index=False)
    assert triad(f"fit d.csv --missing=-999 --missing unknown {BUILD}").status == 0
    explainer, encoders = (
        TriadExplainer.load("m.triad"),
        bundle_file.load(Path("m.triad")).model.encoders,
    )
    spelled = {"amount": [-999, -999.0, 0], "home": ["unknown", " UNKNOWN", "own"]}
    for frame in (pd.DataFrame(spelled), pd.DataFrame(spelled).astype(str)):
        missing = explainer.explain(frame).channels["missing"]
        assert missing.tolist() == [True] * 4 + [False] * 2
    request = ExplainRequest(features={"amount": -999, "home": -999})
    assert np.isnan(row_from_struct(request.features, encoders, 16)).all()
    columns = [Column(name="amount", numbers=spelled["amount"]), Column(texts=spelled["home"])]
    assert np.isnan(rows_from_columns(columns, encoders)[0]).tolist() == [[1, 1], [1, 1], [0, 0]]
    triad("export m.triad --out .")
    spellings = json.loads(Path("encoding.json").read_text())["missing_spellings"]
    assert spellings == ["-999", "unknown", *sorted(USUAL_MISSING)]
