"""Prometheus metrics that are read from the server's state at each scrape.

Labels come from the loaded models, never from a request, and disappear with their model.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from prometheus_client import Metric
from prometheus_client.registry import Collector

from triad_server.decisions.journal import Journal
from triad_server.engine.fields import GROUP, SUBTYPE
from triad_server.monitoring.drift import training_decline_rate
from triad_server.monitoring.tally import KNOWLEDGE_BUCKETS
from triad_server.reasons.notice import Notice
from triad_server.reasons.rules import Status, Subtype
from triad_server.service.registry import Registry
from triad_server.service.served import ServedModel

# Each sample is a name without its "triad_", a value, and labels.
Samples = Iterator[tuple[str, float, dict[str, str]]]

_HELP = {
    "dropped_calls": "Calls that gRPC refused, that expired, or that their callers cancelled.",
    "in_flight": "Calls that are admitted and not yet answered.",
    "reloads": "Changes of bundle.",
    "bundles_rejected": "Files that failed to load.",
    "log_lines_dropped": "Lines lost to a slow log reader.",
    "records": "Lines of the decision record.",
    "record_disk_free_ratio": "The share of the record's disk that is free.",
    "model_info": "Loaded models.",
    "applicants": "Applicants explained.",
    "reasons": "Reasons given, by group.",
    "reason_codes": "Reasons given, by code.",
    "declines": "Applicants declined.",
    "notices": "Applicants, by whether their letter is ready, held or not due.",
    "feature_missing": "Applicants without the value.",
    "feature_oov": "Values that training never saw.",
    "knowledge_ratio": "The applicants' knowledge ratios.",
    "window_applicants": "The latest applicants, over whom drift is measured.",
    "feature_psi": "Drift of the latest applicants' values from training.",
    "score_psi": "Drift of the latest raw scores from training.",
    "unseen_missing_ratio": "Latest applicants who lack a value that no training row lacked.",
    "decline_ratio": "Latest applicants past the bundle's cutoff.",
    "training_decline_ratio": "Training rows past the bundle's cutoff.",
}
_TYPE_OF_SUFFIX = {"total": "counter"} | dict.fromkeys(("bucket", "count", "sum"), "histogram")


class SampleCollector(Collector):
    """A collector that groups a function's samples into metrics."""

    def __init__(self, samples: Callable[[], Samples]) -> None:
        self._samples = samples

    def collect(self) -> list[Metric]:
        metrics: dict[str, Metric] = {}
        for sample, value, labels in self._samples():
            name, _, suffix = (sample, "", "") if sample in _HELP else sample.rpartition("_")
            if name not in metrics:
                kind = _TYPE_OF_SUFFIX.get(suffix, "gauge")
                metrics[name] = Metric(f"triad_{name}", _HELP[name], kind)
            metrics[name].add_sample(f"triad_{sample}", labels, value)
        return list(metrics.values())


def record_samples(journal: Journal, folder: Path) -> Samples:
    yield "records_total", journal.written, {"result": "written"}
    yield "records_total", journal.dropped, {"result": "dropped"}
    with suppress(OSError):
        if (disk := shutil.disk_usage(folder)).total:
            yield "record_disk_free_ratio", disk.free / disk.total, {}


def model_samples(registry: Registry) -> Samples:
    (current, previous), watched = registry.versions(), registry.watched()
    for served in current + previous:
        served.count_answers()  # A scrape includes every answer that a caller has received.
    for served in current + previous:
        with served.tally_lock:
            samples = list(_counts(served, served in current))
        if served in watched:
            samples += _drift(served)
        model = {"model": served.ref.name, "digest": served.ref.digest[:12]}
        yield from ((name, value, model | labels) for name, value, labels in samples)


def _counts(served: ServedModel, is_current: bool) -> Samples:
    tally, version = served.tally, "current" if is_current else "previous"
    labels = {"model_digest": served.ref.model_digest[:12], "mode": served.model.attribution.mode}
    yield "model_info", 1, labels | {"version": version}
    yield "declines_total", tally.declines, {}
    for notice in Notice:
        yield "notices_total", tally.notices(notice), {"notice": notice.name.lower()}
    for status in Status:
        yield "applicants_total", tally.statuses[status], {"status": status.name.lower()}
    for subtype in Subtype:
        labels = {"group": str(GROUP.names[subtype]), "subtype": SUBTYPE.names[subtype] or "none"}
        yield "reasons_total", tally.subtypes[subtype], labels
    for code, count in zip(served.model.catalog.codes, tally.codes, strict=True):
        yield "reason_codes_total", count, {"code": code}
    for at, name in enumerate(served.model.schema.names):
        yield "feature_missing_total", tally.missing[at], {"feature": name}
        yield "feature_oov_total", tally.oov[at], {"feature": name}
    for bound, count in zip(KNOWLEDGE_BUCKETS, tally.knowledge.cumsum(), strict=True):
        yield "knowledge_ratio_bucket", count, {"le": str(bound)}
    yield "knowledge_ratio_bucket", tally.rows, {"le": "+Inf"}
    yield "knowledge_ratio_count", tally.rows, {}
    yield "knowledge_ratio_sum", tally.knowledge_sum, {}


def _drift(served: ServedModel) -> Samples:
    if (rate := training_decline_rate(served.model)) is not None:
        yield "training_decline_ratio", rate, {}
    if not served.window:
        return
    yield "window_applicants", served.window.applicants, {}
    for name, share in served.window.unseen_missing().items():
        yield "unseen_missing_ratio", share, {"feature": name}
    if shift := served.window.shift(served.model):
        yield "score_psi", shift.score_psi, {}
        for name, psi in shift.feature_psi.items():
            yield "feature_psi", psi, {"feature": name}
        if shift.decline_rate is not None:
            yield "decline_ratio", shift.decline_rate, {}
