"""Health checks on guardband's own reading and evaluation of a source."""

import math
from typing import Any

import sqlalchemy as sa

from connectors.source import Pulled
from monitor.daemon.shared_services import Services
from monitor.model.feeds_and_deliveries import kind_of, show_feed
from monitor.model.health_alert_lifecycle import HealthFinding, OpenAlerts
from monitor.presentation.daemon_faults import BATCHES_SET_ASIDE, EVALUATION_FAILED, FEED_UNREAD
from monitor.store.sources import cursors, inbox, leases
from rules.core.quantities import MINUTE
from rules.model.health_alert_causes import HealthCause

MAX_FAILING = 5 * MINUTE
"""How long a pulled feed may keep failing, beyond its usual interval, before an alert opens."""
_FIRST_TRIES = 5
"""Failed reads before an alert opens for a feed with no successful read to measure `MAX_FAILING` from."""
_UNREAD = {"events": HealthCause.UNREAD_EVENTS, "labels": HealthCause.UNREAD_LABELS}


def open_faults(source: str, report: dict[str, Any]) -> OpenAlerts:
    """The source's open fault alerts. They are stored in its report, so they work without a pipeline."""
    return OpenAlerts.from_json(source, report.get("faults", {}))


def find_faults(
    connection: sa.Connection, services: Services, source: str, faults: OpenAlerts, error: str | None = None
) -> list[HealthFinding]:
    """Find the source's current faults: a failed evaluation, batches set aside, and unreadable feeds.

    `faults` are the alerts that are already open. `error` says why the evaluation failed, if it did.
    """
    messages: dict[HealthCause, str] = {}
    if error:
        messages[HealthCause.EVALUATION_FAILED] = EVALUATION_FAILED.format(source=source, error=error)
    if set_aside := inbox.batches_set_aside(connection, source):
        messages[HealthCause.BATCH_SET_ASIDE] = BATCHES_SET_ASIDE.format(count=set_aside, source=source)
    for feed, settings in services.feeds.get(source, {}).items():
        cause = _UNREAD[kind_of(feed)]
        # Time during which guardband was stopped does not count as failure, but an open alert stays open.
        since = -math.inf if cause in faults.by_name else services.started
        if isinstance(settings, Pulled) and (
            why := _lasting_error(connection, source, feed, settings, since)
        ):
            message = FEED_UNREAD.format(feed=show_feed(feed), source=source, error=why)
            messages[cause] = f"{messages[cause]}; {message}" if cause in messages else message
    constraints = tuple(rule.name for rule in services.config.constraints_on(source))
    return [HealthFinding(cause, constraints, message) for cause, message in messages.items()]


def _lasting_error(
    connection: sa.Connection, source: str, feed: str, settings: Pulled, since: float
) -> str | None:
    """The error of a reader of this feed that keeps failing, or None.

    Without this check, the failure would only show as `no_data`, hours or days later.
    """
    for row in cursors.failing(connection, source, feed):
        if row.read_at is None:
            lasts = row.failures >= _FIRST_TRIES
        else:
            lasts = row.tried_at - max(row.read_at + settings.every, since) > MAX_FAILING
        if lasts and row.replica in ("", *leases.alive(connection)):
            return str(row.error)
    return None
