"""The alert rules: valid, firing when they should, and reading series that really exist."""

import json
import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import Server
from tests.system.support.pages import page
from tests.system.support.sandbox import REPOSITORY, output, run
from triad_server.monitoring.drift import FEWEST_APPLICANTS, PSI_THRESHOLD
from triad_server.wire.generated.v1.service_pb2 import ExplainRequest

RULES_FILE = REPOSITORY / "deploy/prometheus/alerts.yaml"
GROUPS = yaml.safe_load(RULES_FILE.read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]
ALERTS = {rule["alert"] for rule in RULES if "alert" in rule}


def errors(reason, values="0x60 1x30"):
    return {f'triad_errors_total{{reason="{reason}"}}': values}


def losing(dropped, refused, answered):
    return errors("OVERLOADED", refused) | {
        "triad_dropped_calls_total": dropped,
        'triad_calls_total{code="OK"}': answered,
    }


def applicants(per_minute=100):
    return {'triad_applicants_total{model="m",status="found"}': f"0+{per_minute}x90"}


def rising(series, before, after):
    """Make a counter whose increase per minute changes at minute 50."""
    return {series: f"0+{before}x49 {50 * before}+{after}x40"}


def latency(fast):
    bucket = 'triad_call_duration_seconds_bucket{{method="Explain",le="{}"}}'.format
    return {bucket("0.1"): f"0+{fast}x90", bucket("0.25"): "0+1000x90", bucket("+Inf"): "0+1000x90"}


def version(digest, role="current", values="1x90"):
    return {f'triad_model_info{{model="m",digest="{digest}",version="{role}"}}': values}


def declining(now, training):
    return {
        'triad_decline_ratio{model="m"}': f"{now}x90",
        'triad_training_decline_ratio{model="m"}': f"{training}x90",
    }


PSI, BLANK = (
    f'triad_{name}{{model="m",feature="f"}}' for name in ("feature_psi", "unseen_missing_ratio")
)
MISSING, OOV = (
    f'triad_feature_{kind}_total{{model="m",feature="f"}}' for kind in ("missing", "oov")
)
HELD = 'triad_notices_total{model="m",notice="hold"}'
SCORE_PSI = 'triad_score_psi{model="m"}'
# A server that is down from minute 40 to 50, and has had few applicants since.
RESTARTED = {'triad_window_applicants{model="m"}': "1000x39 stale _x9 0+5x40"}
BEFORE_RESTART = RESTARTED | {SCORE_PSI: "0.01x39 stale"}
# A process that started in minute 65, and kept its address.
YOUNG = {"process_start_time_seconds": "0x64 3900x30"}
HEALTHY = {"up": "1x90", **version("a"), **applicants()}
# Each scenario gives the series that differ from a healthy server's, with one sample a minute,
# and the alert that must be firing at minute 68.
SCENARIOS = {
    "healthy": ({}, None),
    "down": ({"up": "1x60 0x30", **version("a", values="1x60 stale")}, "TriadNotServing"),
    "down briefly": (version("a", values="1x66 stale"), None),
    "never loads": (version("a", values="_"), "TriadNotServing"),
    "no target": ({"up": "1x50 stale"}, "TriadNotScraped"),
    "crashing": ({"process_start_time_seconds": "0x60 1+1x30"}, "TriadRestarting"),
    "one restart": ({"process_start_time_seconds": "0x60 1x30"}, None),
    "overload": (errors("OVERLOADED", "0x60 9+9x30"), "TriadOverloaded"),
    "one burst": (errors("OVERLOADED", "0x62 500x30"), None),
    "a flood": (losing("0x66 900+900x9", "0x90", "0+6000x90"), "TriadDroppingCalls"),
    "nothing answered": (
        errors("OVERLOADED", "0x90") | {"triad_dropped_calls_total": "0+900x90"},
        "TriadDroppingCalls",
    ),
    "2% cancelled": (losing("0+120x90", "0x90", "0+6000x90"), None),
    "a few cancelled": (losing("0+9x90", "0x90", "0+9x90"), None),
    "2% slow": (latency(980), "TriadSlow"),
    "0.5% slow": (latency(995), None),
    "one fault": (errors("INTERNAL"), "TriadInternalErrors"),
    "one unrecorded call": (errors("RECORD_FAILED"), "TriadRecordFailed"),
    "a filling disk": ({"triad_record_disk_free_ratio": "0.2-0.002x90"}, "TriadRecordDiskLow"),
    "a half-full disk": ({"triad_record_disk_free_ratio": "0.5x90"}, None),
    "a new Pod's first fault": (errors("INTERNAL", "_x65 1x20"), "TriadInternalErrors"),
    "the same fault after a restart": (errors("INTERNAL", "1x90") | YOUNG, "TriadInternalErrors"),
    "an old fault, and a missed scrape": (errors("INTERNAL", "1x56 stale _ 1x30"), None),
    "a new Pod's first flood": (
        losing("_x67 900x9", "_x67 0x9", "_x67 50x9")
        | {"process_start_time_seconds": "_x67 4000x9"},
        "TriadDroppingCalls",
    ),
    "a new Pod's lost logs": (
        YOUNG | {"triad_log_lines_dropped_total": "_x65 7x9"},
        "TriadLogLinesDropped",
    ),
    "one wrong decision": (errors("DECISION_MISMATCH"), "TriadDecisionMismatch"),
    "only an old version left": (
        version("a", values="1x60 stale") | version("a", "previous"),
        "TriadNotServing",
    ),
    "lost logs": ({"triad_log_lines_dropped_total": "0x60 7x30"}, "TriadLogLinesDropped"),
    "one guard failure": (errors("RECONCILIATION_FAILED"), "TriadGuardFailed"),
    "an old guard failure": (errors("RECONCILIATION_FAILED", "0x20 1x70"), None),
    "one wrong score": (errors("SCORE_MISMATCH"), "TriadScoreMismatch"),
    "one wrong digest": (errors("DIGEST_MISMATCH"), "TriadDigestMismatch"),
    "a bad bundle": ({"triad_bundles_rejected": "0x10 1x80"}, "TriadReloadFailed"),
    "a bundle half copied": ({"triad_bundles_rejected": "0x67 1 0x20"}, None),
    "a stuck rollout": (version("b"), "TriadVersionsDiffer"),
    "a finished rollout": (version("b", "previous"), None),
    "a data outage": (applicants() | rising(MISSING, 20, 60), "TriadMissingRateJumped"),
    "always often missing": (rising(MISSING, 60, 60), None),
    "a little more missing": (rising(MISSING, 20, 30), None),
    "too few to tell": (applicants(2) | rising(MISSING, 0, 2), None),
    "a new level": (rising(OOV, 1, 30), "TriadOovRateJumped"),
    "always some oov": (rising(OOV, 30, 30), None),
    "another unit": ({PSI: "0.02x67 0.26x20"}, "TriadFeatureDrift"),
    "a mended feed": ({PSI: "6x60 0.24x30"}, None),
    "other scores": ({'triad_score_psi{model="m"}': "0.26x90"}, "TriadScoreDrift"),
    "more declines": (declining(0.3, 0.2), "TriadDeclineRateMoved"),
    "fewer declines": (declining(0.1, 0.2), "TriadDeclineRateMoved"),
    "a few more declines": (declining(0.28, 0.2), None),
    "rare declines trebled": (declining(0.09, 0.03), "TriadDeclineRateMoved"),
    "new blanks": ({BLANK: "0x60 0.03x30"}, "TriadUnseenMissing"),
    "a stray blank": ({BLANK: "0.002x90"}, None),
    "a renamed feature": (errors("FEATURE_OMITTED", "0+2x90"), "TriadApplicantsRefused"),
    "a rare bad value": (errors("FEATURE_INVALID", "0+0.5x90"), None),
    "drift, then a restart": (BEFORE_RESTART | {PSI: "6x39 stale"}, "TriadFeatureDrift"),
    "blanks, then a restart": (BEFORE_RESTART | {BLANK: "1x39 stale"}, "TriadUnseenMissing"),
    "other scores, then a restart": (RESTARTED | {SCORE_PSI: "6x39 stale"}, "TriadScoreDrift"),
    "more declines, then a restart": (
        BEFORE_RESTART | declining(0.3, 0.2) | {'triad_decline_ratio{model="m"}': "0.3x39 stale"},
        "TriadDeclineRateMoved",
    ),
    "drift, then a model without the feature": (
        RESTARTED | {PSI: "6x39 stale", SCORE_PSI: "0.01x39 stale _x19 0.01x30"},
        None,
    ),
    "drift, then a model removed": (
        {PSI: "6x4 stale", 'triad_window_applicants{model="m"}': "1000x4 stale"},
        None,
    ),
    "a held letter": ({HELD: "0x60 1x30"}, "TriadLettersHeld"),
    "a new version's first held letter": ({HELD: "_x60 1x30"}, "TriadLettersHeld"),
    "a letter held long ago": ({HELD: "0 1x90"}, None),
}


def scraped(series):
    name, _, labels = series.rstrip("}").partition("{")
    return f'{name}{{job="triad",namespace="n",instance="i",{labels}}}'


def test_promtool_accepts_the_rules():
    output(run("promtool", "check", "rules", "--lint-fatal", RULES_FILE))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_each_scenario_fires_its_alert_and_no_other(tmp_path, scenario):
    changes, alert = SCENARIOS[scenario]
    firing = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "68m"}
    firing["exp_samples"] = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
    inputs = [{"series": scraped(s), "values": values} for s, values in (HEALTHY | changes).items()]
    case = {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}
    file = tmp_path / "case.yaml"
    file.write_text(yaml.safe_dump({"rule_files": [str(RULES_FILE)], "tests": [case]}))
    output(run("promtool", "test", "rules", file))


@pytest.mark.parametrize("lost_by", ["gRPC", "the server"])
def test_twice_the_capacity_fires_an_alert_within_a_minute(tmp_path, lost_by):
    config = yaml.safe_load((RULES_FILE.parent / "prometheus.yaml").read_text())
    interval = config["scrape_configs"][0]["scrape_interval"]
    # The flood starts just after the scrape at 10 minutes, on a server that was already full.
    each = 1000 * int(interval.removesuffix("s"))
    lost = [f"0x20 {each}+{each}x9", "0x30"]
    series = losing(*(lost if lost_by == "gRPC" else reversed(lost)), f"0+{each}x30")
    firing = 'count(ALERTS{alertname="TriadDroppingCalls",alertstate="firing"})'
    checks = [
        {"expr": firing, "eval_time": "10m", "exp_samples": []},
        {"expr": firing, "eval_time": "10m45s", "exp_samples": [{"labels": "{}", "value": 1}]},
    ]
    inputs = [{"series": scraped(name), "values": values} for name, values in series.items()]
    case = {"interval": interval, "input_series": inputs, "promql_expr_test": checks}
    (group,) = (group for group in GROUPS if group["name"] == "triad-floods")
    rules = {"rule_files": [str(RULES_FILE)], "evaluation_interval": group["interval"]}
    (file := tmp_path / "case.yaml").write_text(yaml.safe_dump(rules | {"tests": [case]}))
    output(run("promtool", "test", "rules", file))


def test_every_alert_has_a_scenario_and_a_line_in_the_runbook():
    assert {alert for _, alert in SCENARIOS.values() if alert} == ALERTS
    assert set(re.findall(r"^\| `(Triad\w+)`", page("runbook.md"), re.MULTILINE)) == ALERTS


def test_the_rules_and_the_command_share_one_threshold():
    thresholds = re.findall(r"_psi:latest > (\S+)", RULES_FILE.read_text())
    assert thresholds == [str(PSI_THRESHOLD)] * 2


def test_the_server_exports_every_series_and_label_that_the_rules_read(demo, tmp_path):
    folder = demo[0] / "triad-demo"
    with Server(folder, "--record", tmp_path, "--http", "127.0.0.1:0") as server:
        request = ExplainRequest(**json.loads((folder / "request.json").read_text()))
        for _ in range(FEWEST_APPLICANTS):
            server.stub.Explain(request)
        text = output(run("curl", "--silent", "--noproxy", "*", f"{server.http}/metrics"))
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
    from_prometheus = {"job": "triad", "namespace": "n", "instance": "i"}

    for expression in (rule["expr"] for rule in RULES):
        selectors = re.findall(r"(?<![\w:])((?:triad|process)_\w+)(\{.*?\})?", expression)
        for name, matchers in selectors:
            exported = [each.labels | from_prometheus for each in samples if each.name == name]
            assert exported, name
            for label, values in re.findall(r'(\w+)=~?"(.*?)"', matchers):
                assert set(values.split("|")) <= {labels[label] for labels in exported}
            # The process's start time is only joined to other series, and never grouped.
            for grouping in re.findall(r"by \((.*?)\)", expression) * name.startswith("triad"):
                assert set(grouping.split(", ")) <= exported[0].keys()
    reasons = "|".join(re.findall(r'reason=~?"(.*?)"', RULES_FILE.read_text())).split("|")
    assert set(reasons) <= {each.labels.get("reason") for each in samples}
    recorded = {rule["record"] for rule in RULES if "record" in rule}
    assert set(re.findall(r"\w+:triad_\w+:\w+", RULES_FILE.read_text())) == recorded
