"""The health checks on a source's constraints. Each reports what is wrong at present, as findings."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from monitor.engine.incident_events.offenders_to_keep import feed_read_by
from monitor.engine.join import Joiner
from monitor.engine.reference.stored_reference import StoredReference
from monitor.model.feeds_and_deliveries import labels_of
from monitor.model.health_alert_lifecycle import HealthFinding, OpenAlerts, alert_name
from monitor.presentation import pipeline_health_messages as messages
from rules.evaluation.evaluator import ConstraintEvaluator
from rules.model.blind_spot_causes import RowCause
from rules.model.health_alert_causes import BLIND_SPOTS, HealthCause
from rules.model.statuses_and_incidents import HealthAlert

Evaluators = Mapping[str, ConstraintEvaluator]
"""A source's evaluators, by the name of their constraint."""


def update_alerts(
    alerts: OpenAlerts, evaluators: Evaluators, joiner: Joiner, reference: StoredReference, now: float
) -> list[HealthAlert]:
    """Run all checks, and return the alerts that opened or closed."""
    lasting, findings = blind_spots(evaluators, alerts)
    findings += [
        *(HealthFinding(cause, tuple(evaluators), text) for cause, text in joiner.problems(now).items()),
        *silent_feeds(alerts, evaluators, now),
        *missing_reference(evaluators, reference.error),
        *label_delays(evaluators),
        *overflows(evaluators, now),
    ]
    warnings = {
        alert_name(HealthCause(cause), name)
        for name, evaluator in evaluators.items()
        for cause in evaluator.warnings.open()
    }
    return alerts.update(findings, now, keep=lasting | warnings)


def early_warnings(evaluators: Evaluators, alerts: OpenAlerts) -> Iterator[HealthAlert]:
    """Open and close the alerts for early warnings.

    Unlike other health alerts, they carry the tick at which the warning began or ended, even in a replay.
    """
    for name, evaluator in evaluators.items():
        for cause, at, message in evaluator.warnings.take_news():
            warning = HealthFinding(HealthCause(cause), (name,), message or "", subject=name)
            if warning.name in alerts.by_name:
                yield alerts.close(warning.name, at)
            if message:
                yield alerts.open(warning, at)


def silent_feeds(alerts: OpenAlerts, evaluators: Evaluators, now: float) -> Iterator[HealthFinding]:
    """Report the constraints that have stopped receiving data.

    If all constraints that read a feed are silent, they share one finding. Otherwise each silent constraint
    gets its own.
    """
    by_feed: dict[str, list[str]] = defaultdict(list)
    for name, evaluator in evaluators.items():
        by_feed["events" if (read := feed_read_by(evaluator)) is None else labels_of(read)].append(name)
    for feed, readers in sorted(by_feed.items()):
        silent = [name for name in readers if evaluators[name].silent(now)]
        whole_feed = bool(silent) and silent == readers
        for names in [silent] if whole_feed else [[name] for name in silent]:
            stale_after = evaluators[names[0]].stale_after
            message = messages.silent_feed(alerts.source, feed, None if whole_feed else names[0], stale_after)
            subject = feed if whole_feed else f"{feed}/{names[0]}"
            finding = HealthFinding(HealthCause.NO_DATA, tuple(names), message, subject)
            # A blind spot alert says more, so this one does not open beside it. One that is already open
            # stays, since closing it would tell its receivers that usable events have returned.
            explained = all(evaluators[name].coverage.alarm.raised for name in names)
            if not explained or finding.name in alerts.by_name:
                yield finding


def overflows(evaluators: Evaluators, now: float) -> Iterator[HealthFinding]:
    for name, evaluator in evaluators.items():
        if evaluator.overflowing(now):
            message = messages.TOO_MANY_SLICES.format(name=name, limit=evaluator.constraint.max_slices)
            yield HealthFinding(HealthCause.OVERFLOW, (name,), message, subject=name)
        if evaluator.evidence.pools_groups():
            message = messages.TOO_MANY_GROUPS.format(name=name)
            yield HealthFinding(HealthCause.OVERFLOW, (name,), message, subject=f"{name}/groups")


def missing_reference(evaluators: Evaluators, error: str | None) -> Iterator[HealthFinding]:
    """`error` says why the reference's file could not be read."""
    waits = {
        name: wait
        for name, one in evaluators.items()
        if (wait := one.reference) and (wait.overdue or wait.in_part)
    }
    if waits:
        yield HealthFinding(HealthCause.NO_REFERENCE, tuple(waits), messages.missing_reference(waits, error))


def label_delays(evaluators: Evaluators) -> Iterator[HealthFinding]:
    for name, evaluator in evaluators.items():
        if (delays := evaluator.label_delays) and (message := delays.message):
            # The stage is part of the subject, so that a confirmed dependence opens a new alert and is sent.
            stage = "found" if delays.dependent else "waiting"
            yield HealthFinding(HealthCause.LABEL_DELAY, (name,), message, subject=f"{name}/{stage}")


def blind_spots(evaluators: Evaluators, alerts: OpenAlerts) -> tuple[set[str], list[HealthFinding]]:
    """The names of the blind spot alerts that stay open, and findings for newly blind constraints.

    An alert lasts while any of its constraints is blind. Constraints that go blind together share one.
    """
    blind = {name: one.coverage for name, one in evaluators.items() if one.coverage.alarm.raised}
    lasting = {
        name: alert
        for name, alert in alerts.by_name.items()
        if alert.cause in BLIND_SPOTS and blind.keys() & alert.constraints
    }
    reported = {name for alert in lasting.values() for name in alert.constraints}
    by_cause: dict[RowCause, list[str]] = defaultdict(list)
    for name, coverage in blind.items():
        if name not in reported and coverage.spots:
            by_cause[coverage.spots[0].cause].append(name)
    findings = []
    for cause, names in by_cause.items():
        message = messages.blind_spot(names, blind[names[0]])
        findings.append(HealthFinding(HealthCause(cause.outcome), tuple(names), message, f"blind/{names[0]}"))
    return set(lasting), findings
