"""Tells the kept events which of them are the offenders of a source's open incidents."""

import math
from collections.abc import Collection, Iterable

from rules.core.frame import TIME, Frame, numbers, where
from rules.evaluation.evaluator import ConstraintEvaluator
from rules.evaluation.offenders import offenders_by_slice


class IncidentOffenders:
    def __init__(self, evaluators: Iterable[ConstraintEvaluator]) -> None:
        self._evaluators = evaluators

    def keys(self) -> Collection[str]:
        return {incident.key for evaluator in self._evaluators for incident in evaluator.incidents()}

    def wanted(self, labelled: bool) -> bool:
        return any(one.needs_truth == labelled and one.incidents() for one in self._evaluators)

    def offenders(self, frame: Frame, labelled: bool) -> dict[str, Frame]:
        found = {}
        for evaluator in self._evaluators:
            incidents = {tuple(incident.slice.items()): incident for incident in evaluator.incidents()}
            if evaluator.needs_truth != labelled or not incidents:
                continue
            context = evaluator.context
            slices = offenders_by_slice(
                evaluator.constraint, context.schema, frame, context.every, context.timed
            )
            for values, rows in slices:
                if incident := incidents.get(tuple(values.items())):
                    since = incident.proof.since if incident.proof else None
                    found[incident.key] = where(rows, numbers(rows, TIME) >= (since or -math.inf))
        return {key: rows for key, rows in found.items() if len(rows)}
