"""Finds the offending events of open incidents, so that they survive when kept events are dropped."""

from collections.abc import Collection, Iterable

from monitor.engine.incident_events.offending_events import offenders_among
from rules.analysis.causes.incident_events import ConstraintEvents
from rules.core.frame import Frame
from rules.evaluation.evaluator import ConstraintEvaluator


def feed_read_by(evaluator: ConstraintEvaluator) -> str | None:
    """The `Schema.feed` whose labelled rows the evaluator counts, or None if it counts events."""
    return evaluator.context.schema.feed if evaluator.needs_truth else None


class IncidentOffenders:
    """The `OpenIncidents` that `KeptEvents.trim` asks before it drops a segment."""

    def __init__(self, evaluators: Iterable[ConstraintEvaluator]) -> None:
        self._evaluators = evaluators

    def keys(self) -> Collection[str]:
        return {incident.key for evaluator in self._evaluators for incident in evaluator.incidents()}

    def wanted(self, feed: str | None) -> bool:
        return any(feed_read_by(one) == feed and one.incidents() for one in self._evaluators)

    def offenders(self, frame: Frame, feed: str | None) -> dict[str, Frame]:
        found: dict[str, Frame | None] = {}
        for evaluator in self._evaluators:
            if feed_read_by(evaluator) == feed and (incidents := evaluator.incidents()):
                events = ConstraintEvents(evaluator.constraint, evaluator.context.schema, frame)
                found |= {one.key: offenders_among(events, one) for one in incidents}
        return {key: rows for key, rows in found.items() if rows is not None and len(rows)}
