"""Finds an incident's offending events among those that are kept."""

import math
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from monitor.engine.join.kept.fields import MAX_TEXT
from monitor.engine.join.kept.reader import KeptReader
from monitor.presentation import kept_event_notes as notes
from rules.analysis.causes.incident_events import ConstraintEvents, still_measured, time_range
from rules.core.frame import Frame, where
from rules.core.quantities import show_time
from rules.evaluation.incidents_after_rebuild import as_proved
from rules.model.constraint import Constraint
from rules.model.statuses_and_incidents import OVERFLOW, Incident
from rules.spec.source_schema import Schema

PERIOD_ROWS = 1 << 19
"""About how many kept events are in memory at a time."""


class TimeRange(NamedTuple):
    start: float
    stop: float


def offenders_among(
    events: ConstraintEvents, incident: Incident, previous_end: float = math.inf
) -> Frame | None:
    """Select an incident's offending events, in the order of time.

    `previous_end` is when the previous incident of the same series closed.
    """
    if (found := events.of(incident)) is None:
        return None
    offending = found.offending
    if incident.proof is None and found.contributions.allowed == 0:
        # The constraint allows no offender at all. One that arrived late therefore belongs to this incident
        # too, even if its time is before the incident's start.
        offending |= found.past & (found.time >= previous_end) & found.contributions.offending
    return where(found.frame, offending)


class OffendingEvents:
    """One incident's offenders, a period at a time. `others` are the other incidents of its constraint."""

    def __init__(
        self, rule: Constraint, schema: Schema, incident: Incident, others: Sequence[Incident]
    ) -> None:
        rule = as_proved(rule, incident.slice)
        self._rule, self._schema, self._incident = rule, schema, incident
        self._labelled, self.needed = rule.needs_truth(schema), rule.columns(schema)
        _, self._start, self._stop = time_range(rule, schema, incident)
        ends = (one.closed_at or math.inf for one in others if one.slice == incident.slice)
        self._previous_end = max((end for end in ends if end <= (incident.opened_at or 0)), default=-math.inf)

    def obstacle(self, kept: KeptReader) -> str | None:
        """The reason why no events can be listed, or None if they can."""
        rule, incident = self._rule, self._incident
        if not still_measured(rule, self._schema, incident):
            return notes.MEASURE_CHANGED
        if type(rule).contributions is Constraint.contributions:
            return notes.KIND_HAS_NO_OFFENDERS.format(kind=rule.kind)
        if not kept.fields.duration:
            return notes.NO_EVENTS_KEPT
        if hidden := sorted(self.needed & (kept.fields.left_out | kept.fields.hashed)):
            return notes.VALUES_NOT_KEPT.format(field=hidden[0])
        if OVERFLOW in incident.slice.values():
            return notes.IN_OVERFLOW
        return None

    def gap(self, kept: KeptReader) -> str | None:
        """The reason why some offenders may be missing from the list, or None."""
        began = (self._incident.proof and self._incident.proof.since) or self._incident.opened_at or 0
        if began < (since := kept.since(self._labelled, self.needed)) < math.inf:
            return notes.OLDER_EVENTS_MISSING.format(time=show_time(since))
        for name in sorted(self.needed & kept.completeness.keys()):
            if kept.completeness[name]["until"] >= self._start:
                return notes.LONG_TEXT_MISSING.format(field=name, length=MAX_TEXT)
        return None

    def periods(self, kept: KeptReader) -> list[TimeRange]:
        cuts = kept.cuts(self._start, self._stop, self._labelled, PERIOD_ROWS)
        return [TimeRange(*ends) for ends in pairwise([self._start, *cuts, self._stop])]

    def spared(self, kept: KeptReader) -> Frame | None:
        """The offenders that were saved when their segments were dropped. List them before any period."""
        return kept.spared(self._incident.key)

    def within(
        self, kept: KeptReader, period: TimeRange, fields: Collection[str] | None = None
    ) -> Frame | None:
        frame = kept.read(*period, labelled=self._labelled, fields=fields)
        events = ConstraintEvents(self._rule, self._schema, frame)
        return offenders_among(events, self._incident, self._previous_end)
