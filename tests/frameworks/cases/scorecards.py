from pathlib import Path
from tempfile import TemporaryDirectory

from tests.frameworks.cases import BAD, Case, X
from tests.support.scorecards import EMPIRICAL, PDO, TABLE, fit_card, table_points
from triad_server.frameworks.registry import read_model


def scorecard():
    card = fit_card(X, BAD, fit=EMPIRICAL, **PDO)
    return Case(
        card,
        BAD,
        "exact",
        card.score,
        lambda frame: card.transform(frame).to_numpy(),
        lambda frame: card.predict_proba(frame)[:, 0],
        # optbinning has two answers for an unseen level.
        lambda frame: frame.assign(job=frame["job"].where(frame["job"] != "pilot")),
        adverse="low",
    )


def points_table():
    with TemporaryDirectory() as folder:
        (path := Path(folder, "points.csv")).write_text(TABLE)
        table = read_model(path)

    def raw_scores(frame):
        return (500 + table_points(frame).sum(axis=1)).round(1)

    return Case(table, BAD, "exact", raw_scores, table_points, adverse="low")


CASES = {"optbinning scorecard": scorecard, "points table": points_table}
