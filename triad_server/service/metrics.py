"""Prometheus metrics that are read from the server's state when scraped.

Labels come from the loaded models, never from a request, and leave with their model.
"""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from triad_server.decisions.journal import Journal
from triad_server.monitoring.drift import training_decline_rate
from triad_server.monitoring.tally import KNOWLEDGE_BUCKETS
from triad_server.reasons.rules import Status, Subtype
from triad_server.service.admission.limits import ConcurrencyLimit
from triad_server.service.logs import JsonLines
from triad_server.service.registry import Registry
from triad_server.service.served import ServedModel
from triad_server.service.watcher import Watcher

_MODEL = ["model", "digest"]


class ServerCollector(Collector):
    def __init__(
        self, watcher: Watcher, limits: Mapping[str, ConcurrencyLimit], logs: JsonLines
    ) -> None:
        self._watcher, self._limits, self._logs = watcher, limits, logs

    def collect(self) -> Iterator[Metric]:
        reloads = CounterMetricFamily("triad_reloads", "Changes of bundle.", labels=["result"])
        for result, count in self._watcher.reloads.items():
            reloads.add_metric([result], count)
        in_flight = GaugeMetricFamily("triad_in_flight", "Work accepted.", labels=["kind"])
        for kind, limit in self._limits.items():
            in_flight.add_metric([kind], limit.in_flight)
        yield from (reloads, in_flight)
        yield GaugeMetricFamily(
            "triad_bundles_rejected", "Files that failed to load.", len(self._watcher.rejected)
        )
        yield CounterMetricFamily(
            "triad_log_lines_dropped", "Lines that the log's reader left.", self._logs.dropped
        )


class RecordCollector(Collector):
    def __init__(self, journal: Journal, folder: Path) -> None:
        self._journal, self._folder = journal, folder

    def collect(self) -> Iterator[Metric]:
        lines = CounterMetricFamily("triad_records", "Lines of the record.", labels=["result"])
        lines.add_metric(["written"], self._journal.written)
        lines.add_metric(["dropped"], self._journal.dropped)
        yield lines
        with suppress(OSError):
            disk = shutil.disk_usage(self._folder)
            if disk.total:
                text = "The share of the record's disk that is free."
                yield GaugeMetricFamily(
                    "triad_record_disk_free_ratio", text, disk.free / disk.total
                )


class ModelCollector(Collector):
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def collect(self) -> Iterator[Metric]:
        def counter(name: str, text: str, *labels: str) -> CounterMetricFamily:
            return CounterMetricFamily(name, text, labels=[*_MODEL, *labels])

        info = GaugeMetricFamily(
            "triad_model_info",
            "Loaded models.",
            labels=[*_MODEL, "model_digest", "mode", "version"],
        )
        applicants = counter("triad_applicants", "Applicants explained.", "status")
        reasons = counter("triad_reasons", "Reasons given.", "group", "subtype")
        declines = counter("triad_declines", "Applicants declined.")
        codes = counter("triad_reason_codes", "Reasons given.", "code")
        missing = counter("triad_feature_missing", "Applicants without the value.", "feature")
        oov = counter("triad_feature_oov", "Values that training never saw.", "feature")
        held = counter("triad_held_calls", "Calls kept from a newer version's cutoff.")
        knowledge = HistogramMetricFamily("triad_knowledge_ratio", "Per applicant.", labels=_MODEL)
        loaded = [
            ("current" if served is versions.current else "previous", served)
            for versions in self._registry.models.values()
            for served in versions.kept
        ]
        for version, served in loaded:
            model, tally = _model_labels(served), served.tally
            mode = served.model.attribution.mode
            info.add_metric([*model, served.ref.model_digest[:12], mode, version], 1)
            held.add_metric(model, served.held_calls)
            with served.tally_lock:
                for status in Status:
                    applicants.add_metric([*model, status.name.lower()], tally.statuses[status])
                for subtype in Subtype:
                    group = "insufficient" if subtype else "derogatory"
                    reasons.add_metric(
                        [*model, group, subtype.name.lower()], tally.subtypes[subtype]
                    )
                declines.add_metric(model, tally.declines)
                given = dict(zip(served.model.catalog.codes, tally.codes.tolist(), strict=True))
                for at, name in enumerate(served.model.schema.names):
                    missing.add_metric([*model, name], tally.missing[at])
                    oov.add_metric([*model, name], tally.oov[at])
                at_most = tally.knowledge.cumsum().tolist()
                buckets = [
                    *zip(map(str, KNOWLEDGE_BUCKETS), at_most, strict=True),
                    ("+Inf", at_most[-1]),
                ]
                knowledge.add_metric(model, buckets, tally.knowledge_sum)
            for code, count in given.items():
                codes.add_metric([*model, code], count)
        yield from (info, held, applicants, reasons, declines, codes, missing, oov, knowledge)
        yield from self._drift()

    def _drift(self) -> Iterator[Metric]:
        def gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(name, text, labels=[*_MODEL, *labels])

        features = gauge("triad_feature_psi", "Latest applicants against training.", "feature")
        score = gauge("triad_score_psi", "Latest raw scores against training.")
        blank = gauge("triad_unseen_missing_ratio", "Missing, as never in training.", "feature")
        declined = gauge("triad_decline_ratio", "Latest applicants past the bundle's cutoff.")
        training = gauge("triad_training_decline_ratio", "Training rows past the bundle's cutoff.")
        for served in (v for versions in self._registry.models.values() for v in versions.watched):
            model = _model_labels(served)
            if (rate := training_decline_rate(served.model)) is not None:
                training.add_metric(model, rate)
            if not (served.window and (shift := served.window.shift(served.model))):
                continue
            for name, psi in shift.feature_psi.items():
                features.add_metric([*model, name], psi)
            for name, share in shift.unseen_missing.items():
                blank.add_metric([*model, name], share)
            score.add_metric(model, shift.score_psi)
            if shift.decline_rate is not None:
                declined.add_metric(model, shift.decline_rate)
        yield from (features, score, blank, declined, training)


def _model_labels(served: ServedModel) -> list[str]:
    return [served.ref.name, served.ref.digest[:12]]
