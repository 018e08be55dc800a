"""Bad feeds of hmeq.csv, through a real server's metrics and the real alert rules."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml

from tests.service.harness import Scrape
from tests.support.portfolios import columns_of
from tests.support.processes import Server, run_triad
from tests.system.support.sandbox import REPOSITORY, output, run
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
    output(run_triad("fit", data / "train.csv", *options, "--out", data / "hmeq.triad"))
    for number in range(len(SEEDS) + len(SITUATIONS)):
        (folder / f"copy{number}.triad").write_bytes((data / "hmeq.triad").read_bytes())
    with Server(folder, "--http", "127.0.0.1:0") as running:
        yield running


def history(server, model, applicants):
    """Send the applicants, scraping before and after each minute's. Return promtool's series."""
    minutes, series = len(applicants) // APPLICANTS_PER_MINUTE, {}
    for minute in range(minutes + 1):
        if minute:
            columns = columns_of(
                applicants[(minute - 1) * APPLICANTS_PER_MINUTE : minute * APPLICANTS_PER_MINUTE]
            )
            answer = server.stub.BatchExplain(BatchExplainRequest(model=model, columns=columns))
            assert all(each.HasField("explanation") for each in answer.results)
        for sample in Scrape(server).samples:
            if sample.labels.get("model") == model:
                labels = sample.labels | {"job": "triad", "namespace": "n", "instance": "i"}
                pairs = ",".join(f"{key}={json.dumps(text)}" for key, text in labels.items())
                values = series.setdefault(f"{sample.name}{{{pairs}}}", ["_"] * (minutes + 1))
                values[minute] = f"{sample.value:.9f}"
    series['up{job="triad",namespace="n",instance="i"}'] = ["1"] * (minutes + 1)
    return [{"series": name, "values": " ".join(values)} for name, values in series.items()]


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
