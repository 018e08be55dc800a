"""Good and bad feeds, through a real server's metrics and the real alert rules."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml

from tests.service.harness import Scrape
from tests.support.portfolios import applicants_of, columns_of
from tests.support.processes import Server, run_triad
from tests.system.support.sandbox import REPOSITORY, output, run
from triad_server import TriadExplainer
from triad_server.wire.generated.v1.service_pb2 import BatchExplainRequest

APPLICANTS_PER_MINUTE = 100
FEATURE, SCORE, DECLINES = "TriadFeatureDrift", "TriadScoreDrift", "TriadDeclineRateMoved"
# Each faulty feed gives a feature, its faulty values, and the alerts that must fire.
# TriadFeatureDrift must fire after only 500 applicants.
FEEDS = {
    "CLAGE in years": ("CLAGE", lambda X: X["CLAGE"] / 12, [FEATURE, SCORE]),
    "DEBTINC as a fraction": ("DEBTINC", lambda X: X["DEBTINC"] / 100, [FEATURE, SCORE]),
    "DEBTINC null": ("DEBTINC", np.nan, [FEATURE, SCORE, DECLINES]),
    "LOAN null": ("LOAN", np.nan, [FEATURE, "TriadUnseenMissing"]),
    "JOB in upper case": ("JOB", lambda X: X["JOB"].str.upper(), [FEATURE]),
}
SEEDS = range(5)
SITUATIONS = [(feed, clean_first) for feed in FEEDS for clean_first in (0, 1000)]


@pytest.fixture(scope="module")
def hmeq(data_dir):
    """Split the file into rows to train on, and applicants whom training never saw."""
    rows = pd.read_csv(data_dir / "hmeq.csv").sample(frac=1, random_state=0)
    return rows[:3960], rows[3960:].drop(columns="BAD")


@pytest.fixture(scope="module")
def server(hmeq, tmp_path_factory):
    """Serve a copy of one bundle for each test, so that each test starts with no applicants."""
    data, folder = tmp_path_factory.mktemp("hmeq"), tmp_path_factory.mktemp("bundles")
    hmeq[0].to_csv(data / "train.csv", index=False)
    options = ["--target", "BAD", "--adverse", "1", "--cutoff-probability", "0.3"]
    catalog = data / "hmeq.toml"
    output(run_triad("catalog", data / "train.csv", "--target", "BAD", "--out", catalog))
    catalog.write_text(catalog.read_text().replace("placeholder = true", ""))
    options += ["--catalog", catalog]
    output(run_triad("fit", data / "train.csv", *options, "--out", data / "hmeq.triad"))
    for number in range(len(SEEDS) + len(SITUATIONS)):
        (folder / f"copy{number}.triad").write_bytes((data / "hmeq.triad").read_bytes())
    with Server(folder, "--http", "127.0.0.1:0") as running:
        yield running


class History:
    """What Prometheus would have scraped of one model, once a minute."""

    def __init__(self, model):
        self._model, self._minutes = model, []

    def scrape(self, server, instance="i"):
        target = {"job": "triad", "namespace": "n", "instance": instance}
        samples = [each for each in Scrape(server).samples if self._is_wanted(each)]
        values = {_series(each.name, each.labels | target): each.value for each in samples}
        self._minutes.append(values | {_series("up", target): 1})

    def send(self, server, applicants, instance="i"):
        """Send the applicants, scraping before and after each minute's."""
        self.scrape(server, instance)
        for start in range(0, len(applicants), APPLICANTS_PER_MINUTE):
            columns = columns_of(applicants[start : start + APPLICANTS_PER_MINUTE])
            answer = server.stub.BatchExplain(
                BatchExplainRequest(model=self._model, columns=columns)
            )
            assert all(each.HasField("explanation") for each in answer.results)
            self.scrape(server, instance)

    def series(self):
        """List promtool's input. As in Prometheus, a series that is not scraped goes stale."""
        return [
            {
                "series": name,
                "values": " ".join(
                    f"{m[name]:.9f}" if name in m else "stale" for m in self._minutes
                ),
            }
            for name in set().union(*self._minutes)
        ]

    def _is_wanted(self, sample):
        return sample.labels.get("model") == self._model or sample.name == "triad_errors_total"


def _series(name, labels):
    return name + "{" + ",".join(f"{key}={json.dumps(text)}" for key, text in labels.items()) + "}"


def history(server, model, applicants):
    (scraped := History(model)).send(server, applicants)
    return scraped.series()


def expect(folder, inputs, *checks):
    """Run promtool. Each check is a minute, an expression, and the labels of its results."""
    tests = [
        {
            "eval_time": f"{minute}m",
            "expr": expression,
            "exp_samples": [{"labels": labels, "value": 1} for labels in found],
        }
        for minute, expression, found in checks
    ]
    case = {"interval": "1m", "input_series": inputs, "promql_expr_test": tests}
    rules = [str(REPOSITORY / "deploy/prometheus/alerts.yaml")]
    (folder / "case.yaml").write_text(yaml.safe_dump({"rule_files": rules, "tests": [case]}))
    output(run("promtool", "test", "rules", folder / "case.yaml"))


@pytest.mark.parametrize("seed", SEEDS)
def test_shuffled_clean_traffic_raises_no_alert_at_any_time(server, hmeq, tmp_path, seed):
    inputs = history(server, f"copy{seed}", hmeq[1].sample(frac=1, random_state=seed))
    measured = (20, "count(triad_score_psi)", ["{}"])
    expect(tmp_path, inputs, measured, (20, "last_over_time(ALERTS[1h])", []))


@pytest.mark.parametrize(("feed", "clean_first"), SITUATIONS)
def test_a_bad_feed_fires_within_1000_applicants(server, hmeq, tmp_path, feed, clean_first):
    feature, change, alerts = FEEDS[feed]
    traffic = pd.concat([hmeq[1][:clean_first], hmeq[1][-1000:].assign(**{feature: change})])
    model = f"copy{len(SEEDS) + SITUATIONS.index((feed, clean_first))}"
    end, firing = (
        len(traffic) // APPLICANTS_PER_MINUTE,
        'ALERTS{{alertstate="firing",alertname="{}"}}'.format,
    )
    expect(
        tmp_path,
        history(server, model, traffic),
        (clean_first // APPLICANTS_PER_MINUTE, "ALERTS", []),
        (
            end - 500 // APPLICANTS_PER_MINUTE,
            f"count by (feature) ({firing(FEATURE)})",
            [f'{{feature="{feature}"}}'],
        ),
        *[(end, f"count({firing(alert)})", ["{}"]) for alert in alerts],
    )


def test_unseen_blanks_alert_early_and_through_a_restart_until_the_feed_is_mended(demo, tmp_path):
    folder, scraped = demo[0] / "triad-demo", History("thin_file")
    good = pd.read_csv(folder / "applicants.csv").filter(like="x")[:500]
    with Server(folder, "--http", "127.0.0.1:0") as server:
        scraped.send(server, good[:10].assign(x1=np.nan), "old")  # Minutes 0 and 1.
    with Server(folder, "--http", "127.0.0.1:0") as server:
        for _ in range(10):
            scraped.scrape(server, "new")
        scraped.send(server, good, "new")  # Minutes 12 to 17.
    firing = 'count by (feature) (ALERTS{alertname="TriadUnseenMissing",alertstate="firing"})'
    checks = [(minute, firing, ['{feature="x1"}']) for minute in range(1, 17)]
    expect(tmp_path, scraped.series(), (0, firing, []), *checks, (17, firing, []))


def test_the_example_engine_raises_no_alert_on_the_training_rows(demo, tmp_path):
    folder, scraped = demo[0] / "triad-demo", History("thin_file")
    engine = tmp_path / "engine"
    output(run("go", "build", "-o", engine, "./examples/engine", cwd=REPOSITORY / "clients/go"))
    X = pd.read_csv(folder / "applicants.csv").filter(like="x")[:1000]
    scores = TriadExplainer.load(folder / "thin_file.triad").explain(X).scores["raw_score"]
    paths = [tmp_path / f"{row}.json" for row in range(len(X))]
    for path, features, score in zip(paths, applicants_of(X), scores, strict=True):
        application = {"requestId": path.stem, "features": features, "expectedRawScore": score}
        path.write_text(json.dumps(application))
    with Server(folder, "--http", "127.0.0.1:0") as server:
        scraped.scrape(server)
        for start in range(0, len(paths), APPLICANTS_PER_MINUTE):
            some = paths[start : start + APPLICANTS_PER_MINUTE]
            output(run(engine, server.address, tmp_path / "engine-files", "-0.5", *some))
            scraped.scrape(server)
    counted = (10, "count(sum(triad_applicants_total) == 1000)", ["{}"])
    expect(tmp_path, scraped.series(), counted, (10, "last_over_time(ALERTS[1h])", []))
