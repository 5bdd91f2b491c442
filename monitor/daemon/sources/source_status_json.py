"""A source's entry in the status, as JSON."""

import time
from typing import Any

from connectors.ignored_records import Ignored
from connectors.otlp.settings import Otlp
from connectors.source import Pulled
from monitor.daemon.sources.source_status import SourceSnapshot
from monitor.model.feeds_and_deliveries import show_feed, truth_of
from monitor.presentation.daemon_faults import NO_READ_FINISHED, READER_FAILED
from rules.core.quantities import show_duration
from rules.model.statuses_and_incidents import HEALTH_ALERT, json_time


def source_entry(snapshot: SourceSnapshot, feeds: dict[Any, Any]) -> dict[str, Any]:
    report = snapshot.report
    entry: dict[str, Any] = {"accepted": 0, "duplicates": 0, "rejected": 0} | report.get("counts", {})
    errors = [snapshot.error]
    for feed, settings in feeds.items():
        if name := truth_of(feed):
            feed_entry = entry.setdefault("label_feeds", {}).setdefault(name, {})
        else:
            feed_entry = entry if feed == "events" else entry.setdefault("label_feed", {})
        account = report.get("accounts", {}).get(feed, {})
        if feed == "events":
            feed_entry["duplicates"] += account.get("repeated", 0)
        feed_entry |= {"unreadable": account.get("unreadable", {}), "reasons": account.get("reasons", [])}
        if isinstance(settings, Otlp):
            ignored = Ignored.from_json(account.get("ignored"))
            feed_entry |= {"ignored": ignored.count, "ignored_attributes": list(ignored.attributes)}
        if isinstance(settings, Pulled):
            feed_entry["readers"] = [_reader(row, settings) for row in snapshot.readers if row.feed == feed]
            errors += [
                READER_FAILED.format(feed=show_feed(feed), error=reader["error"])
                for reader in feed_entry["readers"]
                if reader["error"]
            ]
    alerts = map(HEALTH_ALERT.decode, [*report.get("troubles", []), *report.get("faults", {}).values()])
    return entry | {
        "error": next(filter(None, errors), None),
        "accounts": report.get("rows", {}),
        "kept": report.get("kept", {"events": 0, "bytes": 0, "since": None}),
        "waiting": snapshot.backlog.events,
        "catching_up": report.get("catching_up", False),
        "judged_at": json_time(snapshot.ticked),
        "judged_by": snapshot.holder,
        "troubles": [
            {"cause": alert.cause, "message": alert.message, "since": json_time(alert.at)} for alert in alerts
        ],
    }


def _reader(row: Any, settings: Pulled) -> dict[str, Any]:
    error, quiet = row.error, time.time() - row.tried_at
    if not error and quiet > 2 * (settings.every + settings.timeout):
        error = NO_READ_FINISHED.format(duration=show_duration(quiet))
    return {
        "replica": row.replica or None,
        "read_at": json_time(row.read_at),
        "failures": row.failures,
        "error": error,
        "details": row.details,
    }
