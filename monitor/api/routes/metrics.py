"""The route `/metrics`, which gives Prometheus the verdicts and guardband's own health."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import Metric, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from monitor.api.dependencies import TheDaemon, needs
from monitor.api.series_metrics_text import series_text
from monitor.daemon.daemon import Daemon
from monitor.daemon.prometheus_metric_builders import LabelledValues, counter, gauge
from monitor.daemon.sources.source_status import DaemonSnapshot, SourceSnapshot
from monitor.engine.status_json import ordered_statuses
from monitor.model.feeds_and_deliveries import labels_of
from monitor.presentation.status_notes import counts_by_truth
from rules.model.statuses_and_incidents import WORST_FIRST, Status

router = APIRouter(dependencies=[needs("read")], tags=["state"])

_VERSION = version("guardband")


@dataclass
class _Collected(Collector):
    """Wraps a list of metrics in a collector, which is what `generate_latest` takes."""

    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


@router.get("/metrics", response_class=Response)
def metrics(request: Request, daemon: TheDaemon) -> Response:
    """Metrics in Prometheus's text format."""
    view = daemon.snapshot()
    entries = daemon.sources(view)
    statuses = sorted(
        ordered_statuses(view.config, view.statuses), key=lambda one: WORST_FIRST.index(one.verdict)
    )
    families = [
        *_verdicts(view, statuses),
        *_evaluation(view),
        *_counts(entries),
        *_feeds(view, entries),
        *_replica(daemon, view, request.app.state.replies),
        *daemon.acting.collect(),
        *ProcessCollector(namespace="guardband", registry=None).collect(),
    ]
    rule_labels = {rule.name: rule.labels for rule in view.config.constraints}
    series = series_text(statuses[: view.config.limits.metric_series], rule_labels)
    page = generate_latest(_Collected(families)) + series.encode()
    return Response(page, media_type="text/plain; version=0.0.4; charset=utf-8")


def _replica(daemon: Daemon, view: DaemonSnapshot, replies: Counter[int]) -> Iterator[Metric]:
    store_up = not (view.store_error or daemon.intake.failure)
    yield gauge("build_info", "The version that is running.", [({"version": _VERSION}, 1)])
    yield gauge(
        "store_up", "Whether the store can be read and written, and took the last post.", [({}, store_up)]
    )
    yield gauge("store_size_bytes", "The store's size on disk.", [({}, view.store_size)])
    yield gauge("replicas", "Replicas whose heartbeat is current.", [({}, len(view.replicas))])
    yield gauge(
        "config_ok", "Whether the file on disk is the one running.", [({}, not daemon.reloader.error)]
    )
    by_code = [({"code": str(code)}, count) for code, count in sorted(replies.items())]
    yield counter("http_replies", "This replica's HTTP replies.", by_code)


def _verdicts(view: DaemonSnapshot, statuses: list[Status]) -> Iterator[Metric]:
    counts = Counter((status.name, status.verdict) for status in statuses)
    series = (
        (rule.labels | {"constraint": rule.name, "verdict": verdict}, counts[rule.name, verdict])
        for rule in view.config.constraints
        for verdict in WORST_FIRST
    )
    yield gauge("series", "How many of a constraint's series have each verdict.", series)
    omitted = max(0, len(statuses) - view.config.limits.metric_series)
    yield gauge("series_omitted", "Series past `limits.metric_series`.", [({}, omitted)])


def _evaluation(view: DaemonSnapshot) -> Iterator[Metric]:
    def each(value: Callable[[SourceSnapshot], float | None]) -> LabelledValues:
        return [({"source": name}, value(snapshot)) for name, snapshot in view.sources.items()]

    yield gauge("source_judged", "Whether judging is on time and working.", each(lambda one: not one.error))
    yield gauge("last_tick_timestamp_seconds", "The last tick committed.", each(lambda one: one.ticked))
    yield gauge("tick_duration_seconds", "How long it took.", each(lambda one: one.report.get("took")))
    yield gauge("catching_up", "Whether actions are held.", each(lambda one: one.report.get("catching_up")))
    yield gauge("inbox_events", "Events that wait to be judged.", each(lambda one: one.backlog.events))
    yield gauge("inbox_bytes", "The size of those events.", each(lambda one: one.backlog.size))
    yield gauge("inbox_limit_bytes", "Past it, posts get 429.", [({}, view.config.limits.inbox_mib * 2**20)])
    with_ids = [name for name, source in view.config.sources.items() if source.id]
    ids = [({"source": name}, view.sources[name].report.get("ids")) for name in with_ids]
    yield gauge("ids", "Ids that are remembered.", ids)
    limits = [({"source": name}, view.sources[name].report.get("ids_limit")) for name in with_ids]
    yield gauge("ids_limit", "The source's `max_ids`, or fewer if the disk has no room for them.", limits)
    kept = each(lambda one: one.report.get("kept", {}).get("bytes"))
    yield gauge("kept_bytes", "The size of the kept events.", kept)


def _counts(entries: dict[str, Any]) -> Iterator[Metric]:
    by_source = [({"source": name}, entry) for name, entry in entries.items()]
    outcomes = ("accepted", "duplicates", "merged", "rejected")
    events = (
        (labels | {"outcome": outcome}, entry[outcome])
        for labels, entry in by_source
        for outcome in outcomes
        if outcome in entry
    )
    yield counter("events", "Events judged, dropped as repeats, or rejected.", events)
    label_counts = (
        (labels | ({"truth": feed} if feed else {}) | {"state": state}, count)
        for labels, entry in by_source
        for feed, counts in counts_by_truth(entry).items()
        for state, count in counts.items()
        if isinstance(count, int)
    )
    yield gauge("labels", "Labels by what became of them, and events that wait for one.", label_counts)
    rows = (
        ({"constraint": name, "period": period, "outcome": outcome}, count)
        for entry in entries.values()
        for name, periods in entry["accounts"].items()
        for period, counts in periods.items()
        for outcome, count in counts.items()
    )
    yield gauge("constraint_rows", "A constraint's rows by what became of them.", rows)
    alerts = (
        (labels | {"cause": cause}, 1)
        for labels, entry in by_source
        for cause in {alert["cause"] for alert in entry["troubles"]}
    )
    yield gauge("trouble", "1 for each cause of an open health alert.", alerts)


def _feeds(view: DaemonSnapshot, entries: dict[str, Any]) -> Iterator[Metric]:
    feeds = [({"source": name, "feed": "events"}, entry) for name, entry in entries.items()]
    feeds += [
        ({"source": name, "feed": "labels"}, entry["label_feed"])
        for name, entry in entries.items()
        if "label_feed" in entry
    ]
    feeds += [
        ({"source": name, "feed": labels_of(truth)}, feed)
        for name, entry in entries.items()
        for truth, feed in entry.get("label_feeds", {}).items()
    ]
    unreadable = (
        (labels | {"field": field}, count)
        for labels, feed in feeds
        for field, count in feed.get("unreadable", {}).items()
    )
    yield counter("unreadable_values", "Values that could not be read as their field's type.", unreadable)
    ignored = ((labels, feed["ignored"]) for labels, feed in feeds if "ignored" in feed)
    yield counter("ignored_records", "OTLP records that held no declared field.", ignored)
    readers = [
        (labels | {"replica": reader["replica"] or ""}, reader)
        for labels, feed in feeds
        for reader in feed.get("readers", ())
    ]
    working = ((labels, not reader["error"]) for labels, reader in readers)
    yield gauge("reader_up", "Whether a pulled feed's last read worked.", working)
    failures = ((labels, reader["failures"]) for labels, reader in readers)
    yield counter("reader_failures", "Reads that failed.", failures)
    read = (
        ({"source": name, "feed": reader.feed, "replica": reader.replica}, reader.read_at)
        for name, snapshot in view.sources.items()
        for reader in snapshot.readers
    )
    yield gauge("reader_success_timestamp_seconds", "The last read that worked.", read)
