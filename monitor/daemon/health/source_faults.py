"""guardband's own faults in reading and judging a source, told like any other trouble."""

import math
from collections.abc import Container
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from connectors.source import Pulled
from monitor.config import Config
from monitor.daemon.services import Services
from monitor.store import cursors, inbox, leases
from rules.core.quantities import MINUTE
from rules.model.verdicts import HEALTH_ALERT, HealthAlert, health_alert_key

PATIENCE = 5 * MINUTE
"""How long a pulled feed may fail, beyond its usual pause, before its receivers hear of it."""
_FIRST_TRIES = 5  # the same for one that has never been read, which has no time to count from


def describe(
    connection: sa.Connection, services: Services, source: str, error: str | None, told: Container[str]
) -> dict[str, str]:
    """A message for each cause. `told` has the causes whose spells are open."""
    wrong = {}
    if error:
        wrong["fault"] = f"guardband cannot judge source {source} ({error}), so nothing is being checked."
    if set_aside := inbox.batches_set_aside(connection, source):
        wrong["set_aside"] = (
            f"{set_aside:,} of source {source}'s batches could not be judged, and may hide a violation. "
            "They are kept, and tried again at each start and reload; the log has the cause."
        )
    for feed, settings in services.feeds.get(source, {}).items():
        cause = f"unread_{feed}"
        # Nothing was read while guardband was stopped, which says nothing of the feed.
        since = -math.inf if cause in told else services.started
        if isinstance(settings, Pulled) and (why := _unread(connection, source, feed, settings, since)):
            wrong[cause] = f"guardband cannot read the {feed} of source {source}: {why}"
    return wrong


def _unread(connection: sa.Connection, source: str, feed: str, settings: Pulled, since: float) -> str | None:
    """`stale_after` may be hours, and days for labels, which is too long to wait with a known cause."""
    for row in cursors.failing(connection, source, feed):
        if row.read_at is None:
            lasts = row.failures >= _FIRST_TRIES
        else:
            lasts = row.tried_at - max(row.read_at + settings.every, since) > PATIENCE
        if lasts and row.replica in ("", *leases.alive(connection)):
            return str(row.error)
    return None


def follow(
    before: dict[str, Any], wrong: dict[str, str], config: Config, source: str, now: float
) -> tuple[dict[str, Any], list[HealthAlert]]:
    """The spells that are open now, as plain JSON by cause, and the starts and ends that led there."""
    news = [ended(record, now) for cause, record in before.items() if cause not in wrong]
    spells = {}
    for cause, message in wrong.items():
        if cause not in before:
            key = health_alert_key(source, cause, now)
            names = tuple(constraint.name for constraint in config.constraints if constraint.source == source)
            news.append(HealthAlert("opened", key, cause, source, names, message, now))
        spells[cause] = HEALTH_ALERT.encode(
            replace(HEALTH_ALERT.decode(before[cause]), message=message) if cause in before else news[-1]
        )
    return spells, news


def ended(record: dict[str, Any], now: float) -> HealthAlert:
    return replace(HEALTH_ALERT.decode(record), event="closed", at=now)
