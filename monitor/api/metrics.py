"""Verdicts and guardband's own health, for Prometheus."""

from collections import Counter
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from monitor.api.dependencies import TheDaemon, needs
from monitor.api.series_metrics import series_text
from monitor.daemon.daemon import Daemon
from monitor.daemon.source_status import SourceStatus
from monitor.engine.summary import linked
from rules.model.verdicts import WORST_FIRST, Status

router = APIRouter(dependencies=[needs("read")], tags=["state"])

_VERSION = version("guardband")

Samples = Iterable[tuple[dict[str, str], float | None]]


@router.get("/metrics", response_class=Response)
def metrics(request: Request, daemon: TheDaemon) -> Response:
    """Metrics in Prometheus's text format."""
    view = daemon.view()
    statuses = sorted(linked(view.config, view.statuses), key=lambda one: WORST_FIRST.index(one.verdict))
    registry = CollectorRegistry()
    registry.register(Totals(daemon, view, statuses, request.app.state.replies))
    ProcessCollector(namespace="guardband", registry=registry)
    page = generate_latest(registry) + series_text(statuses[: view.config.limits.metric_series]).encode()
    return Response(page, media_type="text/plain; version=0.0.4; charset=utf-8")


class Totals(Collector):
    def __init__(
        self, daemon: Daemon, view: SourceStatus, statuses: list[Status], replies: Counter[int]
    ) -> None:
        self._daemon, self._view, self._statuses, self._replies = daemon, view, statuses, replies

    def collect(self) -> Iterator[Metric]:
        daemon, view = self._daemon, self._view
        yield from _verdicts(view, self._statuses)
        yield from _sources(view, daemon.sources(view))
        store_up = not (view.store_error or daemon.intake.failure)
        yield _gauge("build_info", "The version that is running.", [({"version": _VERSION}, 1)])
        yield _gauge(
            "store_up", "Whether the store can be read and written, and took the last post.", [({}, store_up)]
        )
        yield _gauge("store_size_bytes", "The store's size on disk.", [({}, view.store_size)])
        yield _gauge("replicas", "Replicas whose heartbeat is current.", [({}, len(view.replicas))])
        yield _gauge(
            "config_ok", "Whether the file on disk is the one running.", [({}, not daemon.reloader.error)]
        )
        replies = [({"code": str(code)}, count) for code, count in sorted(self._replies.items())]
        yield _counter("http_replies", "This replica's HTTP replies.", replies)
        yield from daemon.acting.collect()


def _verdicts(view: SourceStatus, statuses: list[Status]) -> Iterator[Metric]:
    counts = Counter((status.name, status.verdict) for status in statuses)
    pairs = [(rule.name, verdict) for rule in view.config.constraints for verdict in WORST_FIRST]
    yield _gauge(
        "series",
        "How many of a constraint's series have each verdict.",
        (({"constraint": name, "verdict": verdict}, counts[name, verdict]) for name, verdict in pairs),
    )
    omitted = max(0, len(statuses) - view.config.limits.metric_series)
    yield _gauge("series_omitted", "Series past `limits.metric_series`.", [({}, omitted)])


def _sources(view: SourceStatus, entries: dict[str, Any]) -> Iterator[Metric]:
    seen = [({"source": name}, source) for name, source in view.sources.items()]
    yield _gauge(
        "source_judged", "Whether judging is on time and working.", ((k, not s.error) for k, s in seen)
    )
    yield _gauge("last_tick_timestamp_seconds", "The last tick committed.", ((k, s.ticked) for k, s in seen))
    yield _gauge("tick_duration_seconds", "How long it took.", ((k, s.report.get("took")) for k, s in seen))
    yield _gauge(
        "catching_up", "Whether actions are held.", ((k, s.report.get("catching_up")) for k, s in seen)
    )
    yield _gauge("inbox_events", "Events that wait to be judged.", ((k, s.backlog.events) for k, s in seen))
    yield _gauge("inbox_bytes", "Their size.", ((k, s.backlog.size) for k, s in seen))
    yield _gauge("inbox_limit_bytes", "Past it, posts get 429.", [({}, view.config.limits.inbox_mib * 2**20)])
    with_ids = [(k, s, settings) for k, s in seen if (settings := view.config.sources[k["source"]]).id]
    yield _gauge("ids", "Ids that are remembered.", ((k, s.report.get("ids")) for k, s, _ in with_ids))
    yield _gauge("ids_limit", "The source's `max_ids`.", ((k, source.max_ids) for k, _, source in with_ids))

    told = [({"source": name}, entry) for name, entry in entries.items()]
    outcomes = ("accepted", "duplicates", "rejected")
    events = ((k | {"outcome": outcome}, entry[outcome]) for k, entry in told for outcome in outcomes)
    yield _counter("events", "Events judged, dropped as repeats, or rejected.", events)
    labels = (
        (k | {"state": state}, count)
        for k, entry in told
        for state, count in entry.get("labels", {}).items()
        if isinstance(count, int)
    )
    yield _gauge("labels", "Labels by what became of them, and events that wait for one.", labels)
    rows = (
        ({"constraint": name, "period": period, "outcome": outcome}, count)
        for entry in entries.values()
        for name, periods in entry["accounts"].items()
        for period, counts in periods.items()
        for outcome, count in counts.items()
    )
    yield _gauge("constraint_rows", "A constraint's rows by what became of them.", rows)
    health_alerts = (
        (k | {"cause": c}, 1) for k, entry in told for c in {t["cause"] for t in entry["troubles"]}
    )
    yield _gauge("trouble", "1 for each reason why guardband cannot see.", health_alerts)

    feeds = [(k | {"feed": "events"}, entry) for k, entry in told]
    feeds += [(k | {"feed": "labels"}, entry["label_feed"]) for k, entry in told if "label_feed" in entry]
    unreadable = ((k | {"field": f}, n) for k, part in feeds for f, n in part.get("unreadable", {}).items())
    yield _counter("unreadable_values", "Values that could not be read as their field's type.", unreadable)
    ignored = ((k, part["ignored"]) for k, part in feeds if "ignored" in part)
    yield _counter("ignored_records", "OTLP records that held no declared field.", ignored)
    readers = [(k | {"replica": r["replica"] or ""}, r) for k, part in feeds for r in part.get("readers", ())]
    yield _gauge(
        "reader_up", "Whether a pulled feed's last read worked.", ((k, not r["error"]) for k, r in readers)
    )
    yield _counter("reader_failures", "Reads that failed.", ((k, r["failures"]) for k, r in readers))
    read = ((k | {"feed": r.feed, "replica": r.replica}, r.read_at) for k, s in seen for r in s.readers)
    yield _gauge("reader_success_timestamp_seconds", "The last read that worked.", read)


def _gauge(name: str, about: str, samples: Samples) -> Metric:
    return _filled(Metric(f"guardband_{name}", about, "gauge"), "", samples)


def _counter(name: str, about: str, samples: Samples) -> Metric:
    return _filled(Metric(f"guardband_{name}", about, "counter"), "_total", samples)


def _filled(family: Metric, suffix: str, samples: Samples) -> Metric:
    for labels, value in samples:
        if value is not None:
            family.add_sample(family.name + suffix, labels, float(value))
    return family
