"""What would change a decline: our search beside treecf's, on the same models and levers."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

from benchmarks.environments import last_line, python_of, with_version
from benchmarks.machine import ROOT, Unmeasured
from benchmarks.table import Findings, Row, Target
from benchmarks.timing import Timer, interleave, time_each
from benchmarks.workloads import LEAVES, Portfolio, Suite, real
from triad_server import TriadExplainer, fit_bagged
from triad_server.changes.searching import MOST_CHANGES, what_would_change
from triad_server.lazy import lazy
from triad_server.model.arrays import Floats
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.levers import Lever, Move

_CUTOFF, _DECLINES, _TURNS, _MOST_TRAINING_ROWS = 0.3, 30, 5, 10_000
_THIRTY_TIMES_FASTER = Target(0.033)


def changes(suite: Suite) -> Findings:
    """Counteroffers, against treecf."""
    eight = suite.portfolio.features.columns[:8].tolist()
    yield from _compare("30 features, 8 levers", _Contest(suite, suite.portfolio, eight))
    if folder := os.environ.get("TRIAD_DATA_DIR"):
        hmeq = real("hmeq", Path(folder))
        numbers = hmeq.features.select_dtypes("number").columns.tolist()
        yield from _compare("hmeq.csv, 10 levers", _Contest(suite, hmeq, numbers))
    else:
        yield "TRIAD_DATA_DIR is not set, so counteroffers on hmeq.csv were not measured."
    yield (
        f"Counteroffers: LightGBM, a cutoff of {_CUTOFF:.0%}, and {_DECLINES} held-out declines, "
        "one to a call. A lever's observed value moves either way within the training range. "
        "treecf runs `explain` at its defaults, on every core, from an array to one plan. "
        "`what_would_change` "
        "goes from a frame to a frame, with a plan and its interval for every lever that suffices. "
        "The search alone, which no user calls, leaves out both frames. Set-up is not timed."
    )


@dataclass(frozen=True, eq=False)
class _Contest:
    """A model that is fitted on some of a portfolio, and some of its declines among the rest."""

    suite: Suite
    portfolio: Portfolio
    levers: list[str]

    @lazy
    def training(self) -> Portfolio:
        return self._part(self._order[: min(_MOST_TRAINING_ROWS, len(self._order) * 3 // 4)])

    @lazy
    def declines(self) -> Portfolio:
        rest = self._order[len(self.training.features) :]
        return self._part(rest[~self.approves(self.portfolio.matrix[rest])][:_DECLINES])

    @lazy
    def booster(self) -> lightgbm.Booster:
        params = {"objective": "binary", "num_leaves": LEAVES["boosted"], "verbose": -1}
        data = lightgbm.Dataset(self.training.features, self.training.defaulted)
        return lightgbm.train(params, data, self.suite.size(300))

    @lazy
    def explainer(self) -> TriadExplainer:
        X, levers = self.training.features, tuple(Lever(each, Move.EITHER) for each in self.levers)
        # The search reads no replica, so the fewest will do.
        fitted = fit_bagged(self.booster, X, self.training.defaulted, n_bags=2, progress=False)
        catalog = replace(Catalog.from_names(X.columns.tolist()), levers=levers)
        return TriadExplainer(
            fitted, X, adverse="high", cutoff_probability=_CUTOFF, catalog=catalog
        )

    def approves(self, rows: Floats) -> np.typing.NDArray[np.bool_]:
        return np.asarray(self.booster.predict(rows)) <= _CUTOFF

    @lazy
    def _order(self) -> np.typing.NDArray[np.intp]:
        return np.random.default_rng(0).permutation(len(self.portfolio.features))

    def _part(self, rows: np.typing.NDArray[np.intp]) -> Portfolio:
        whole = self.portfolio
        return Portfolio(whole.name, whole.features.iloc[rows], whole.defaulted[rows])


def _compare(name: str, contest: _Contest) -> Findings:
    explainer, declines, peer = contest.explainer, contest.declines, with_version("treecf")
    frames = [declines.features.iloc[[at]] for at in range(len(declines.features))]
    ours = [
        _changed_rows(explainer.what_would_change(X), X, row)
        for X, row in zip(frames, declines.matrix, strict=True)
    ]
    theirs: list[list[float] | None] = []
    with _treecf(contest, theirs) as peers_turn:
        reference, called, alone = interleave(
            contest.suite.size(_TURNS),
            peers_turn,
            lambda _: time_each(explainer.what_would_change, frames),
            lambda _: time_each(
                lambda row: what_would_change(explainer._model, row), declines.matrix[:, None]
            ),
        )
    work = f"Counteroffer, {name}, "
    goal = _THIRTY_TIMES_FASTER
    yield Row(work + "`what_would_change`", called.p50, peer, reference.p50, "seconds", goal)
    yield Row(work + "the search alone", alone.p50, peer, reference.p50, "seconds")
    if reference.problem:
        return

    # Each applicant for whom treecf is within the limit, with its changes and our first plan's.
    counts = np.array(
        [
            (_n_changes(own, np.array(its)), _n_changes(own, plans[0]) if plans else 0)
            for own, its, plans in zip(declines.matrix, theirs, ours, strict=True)
            if its is not None
        ]
    )
    counts = counts[counts[:, 0] <= MOST_CHANGES]
    solved, every_plan = counts[counts[:, 1] > 0], np.vstack([row for each in ours for row in each])
    all_of_them, within = Target(1, "or more"), f"{peer}, within three changes"
    yield Row(
        work + "its applicants with a plan", len(solved), within, len(counts), "count", all_of_them
    )
    its_mean, our_mean = solved.mean(axis=0)
    yield Row(work + "their mean changes", our_mean, within, its_mean, "count", Target(1))
    approved = int(contest.approves(every_plan).sum())
    yield Row(
        work + "plans that LightGBM approves",
        approved,
        "all our plans",
        len(every_plan),
        "count",
        all_of_them,
    )


def _changed_rows(answer: pd.DataFrame, X: pd.DataFrame, own: Floats) -> list[Floats]:
    """Apply each plan of an answer to the applicant's row."""
    rows = []
    for _, plan in answer.dropna(subset="field").groupby("plan"):
        rows.append(own.copy())
        rows[-1][X.columns.get_indexer(pd.Index(plan["field"]))] = plan["value"]
    return rows


def _n_changes(own: Floats, changed: Floats) -> int:
    return int(((own != changed) & ~(np.isnan(own) & np.isnan(changed))).sum())


@contextmanager
def _treecf(contest: _Contest, rows: list[list[float] | None]) -> Iterator[Timer]:
    """Start treecf. Each turn times every decline, and leaves treecf's changed rows in `rows`."""
    model, training, declines, log = (
        contest.suite.scratch / f"treecf-{name}"
        for name in ("model.txt", "training.npy", "declines.npy", "log")
    )
    contest.booster.save_model(model)
    np.save(training, contest.training.matrix)
    np.save(declines, contest.declines.matrix)
    program: tuple[str | Path, ...] = (python_of("treecf"), "-m", "benchmarks.peers.treecf_worker")
    command = [*program, model, training, declines, str(_CUTOFF), *contest.levers]
    pipe = subprocess.PIPE
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command, cwd=ROOT, stdin=pipe, stdout=pipe, stderr=errors, text=True
        ) as process,
    ):

        def time_turn(turn: int) -> list[float]:
            assert process.stdin
            assert process.stdout
            print(turn, file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                raise Unmeasured(f"treecf stopped: {last_line(log.read_text())}")
            seconds, rows[:] = json.loads(line)
            return list(seconds)

        try:
            yield time_turn
        finally:
            process.kill()
