"""Tells the kept events which of them are the offenders of a source's open incidents."""

from collections.abc import Collection, Iterable

from monitor.engine.offending_events import offenders_among
from rules.analysis.causes.incident_events import ConstraintEvents
from rules.core.frame import Frame
from rules.evaluation.evaluator import ConstraintEvaluator


class IncidentOffenders:
    def __init__(self, evaluators: Iterable[ConstraintEvaluator]) -> None:
        self._evaluators = evaluators

    def keys(self) -> Collection[str]:
        return {incident.key for evaluator in self._evaluators for incident in evaluator.incidents()}

    def wanted(self, labelled: bool) -> bool:
        return any(one.needs_truth == labelled and one.incidents() for one in self._evaluators)

    def offenders(self, frame: Frame, labelled: bool) -> dict[str, Frame]:
        found: dict[str, Frame | None] = {}
        for evaluator in self._evaluators:
            if evaluator.needs_truth == labelled and (incidents := evaluator.incidents()):
                events = ConstraintEvents(evaluator.constraint, evaluator.context.schema, frame)
                found |= {one.key: offenders_among(events, one) for one in incidents}
        return {key: rows for key, rows in found.items() if rows is not None and len(rows)}
