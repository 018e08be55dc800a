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
from triad_server.monitoring.counts import KNOWLEDGE_BUCKETS
from triad_server.reasons.rules import Status, Subtype
from triad_server.service.logs import JsonLines
from triad_server.service.registry import Registry
from triad_server.service.scheduling import Gate
from triad_server.service.watcher import Watcher

_MODEL = ["model", "digest"]


class ServerCollector(Collector):
    def __init__(self, watcher: Watcher, gates: Mapping[str, Gate], logs: JsonLines) -> None:
        self._watcher, self._gates, self._logs = watcher, gates, logs

    def collect(self) -> Iterator[Metric]:
        reloads = CounterMetricFamily("triad_reloads", "Changes of bundle.", labels=["result"])
        for result, count in self._watcher.reloads.items():
            reloads.add_metric([result], count)
        in_flight = GaugeMetricFamily("triad_in_flight", "Work accepted.", labels=["kind"])
        for kind, gate in self._gates.items():
            in_flight.add_metric([kind], gate.inside)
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
            model, counts = [served.ref.name, served.ref.digest[:12]], served.counts
            mode = served.model.attribution.mode
            info.add_metric([*model, served.ref.model_digest[:12], mode, version], 1)
            held.add_metric(model, served.held_calls)
            with served.counts_lock:
                for status in Status:
                    applicants.add_metric([*model, status.name.lower()], counts.statuses[status])
                for subtype in Subtype:
                    group = "insufficient" if subtype else "derogatory"
                    reasons.add_metric(
                        [*model, group, subtype.name.lower()], counts.subtypes[subtype]
                    )
                for at, name in enumerate(served.model.schema.names):
                    missing.add_metric([*model, name], counts.missing[at])
                    oov.add_metric([*model, name], counts.oov[at])
                at_most = counts.knowledge.cumsum().tolist()
                buckets = [
                    *zip(map(str, KNOWLEDGE_BUCKETS), at_most, strict=True),
                    ("+Inf", at_most[-1]),
                ]
                knowledge.add_metric(model, buckets, counts.knowledge_sum)
        yield from (info, held, applicants, reasons, missing, oov, knowledge)
