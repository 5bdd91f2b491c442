"""Picks out an incident's events, and those that it can be compared with, from all of a source's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rules.analysis.causes.searchable_fields import compared_fields
from rules.core.frame import CHANCE, TIME, Floats, Frame, Mask, numbers, present, where
from rules.model.constraint import Constraint
from rules.model.event_contributions import Contributions, IncidentRows
from rules.model.slice_numbering import distinct_slice_keys, slice_rows
from rules.model.statuses_and_incidents import Incident
from rules.spec.source_schema import Schema
from rules.wording.closing_reasons import REDEFINED


@dataclass(frozen=True)
class IncidentEvents:
    """Rows in the order of time, with what each contributed."""

    frame: Frame
    time: Floats
    weight: Floats
    """The inverse of each event's chance of being labelled."""
    contributions: Contributions
    during: Mask
    """The rows from the incident's start on, of any slice."""
    healthy: Mask
    """The rows that belong to no other incident."""
    own: Mask
    """The incident's events."""
    past: Mask
    """The earlier events of its slice, outside that slice's earlier incidents."""
    other_versions: Mask

    @property
    def offending(self) -> Mask:
        """The incident's offending rows. Where two groups are compared, these may be in either group."""
        return (self.during if self.contributions.comparison else self.own) & self.contributions.offending


def still_measured(rule: Constraint, schema: Schema, incident: Incident) -> bool:
    """False if an edit has visibly changed what the incident's constraint measures."""
    same = rule.measure() == incident.measure and set(rule.slice_names(schema)) == set(incident.slice)
    return same and not (incident.closed_why or "").startswith(REDEFINED)


def time_range(rule: Constraint, schema: Schema, incident: Incident) -> tuple[float, float, float]:
    """When an incident's baseline begins, when its own events may begin, and when they end."""
    if incident.opened_at is None:
        return -math.inf, -math.inf, math.inf
    reach, since = rule.reach(schema), _proved_since(incident)
    since = incident.opened_at - reach if since is None else since
    return since - reach, since, incident.closed_at or math.inf


def _proved_since(incident: Incident) -> float | None:
    """The earliest known start of the incident, or None if its proof has no start.

    A newer proof replaces the stored one and may begin later, so the opening time and the start of the last
    explanation count too.
    """
    if not incident.proof or incident.proof.since is None:
        return None
    searched = incident.explanation.since if incident.explanation else None
    return min(time for time in (incident.proof.since, incident.opened_at, searched) if time is not None)


class ConstraintEvents:
    """The events that a constraint counts, indexed once for all of its incidents.

    `frame` has one row for each event: the labelled ones if the constraint needs truth, and otherwise all.
    """

    def __init__(self, rule: Constraint, schema: Schema, frame: Frame) -> None:
        self._rule, self._schema, self._types = rule, schema, rule.slice_types(schema)
        for name in rule.columns(schema) & {*schema.truth_fields, *schema.metrics}:
            frame = where(frame, present(frame, name))
        if rule.where:
            frame = where(frame, rule.where.evaluate(frame, schema.version) == 1)
        time = numbers(frame, TIME)
        self._frame = frame.take(np.argsort(time, kind="stable")) if (time[1:] < time[:-1]).any() else frame
        self._time = numbers(self._frame, TIME)
        # The other versions, and the groups that the constraint compares, belong with a slice's own events.
        self._free = {schema.version, *compared_fields(rule)}
        self._fixed = [name for name in self._types if name not in self._free]
        fixed_types = {name: self._types[name] for name in self._fixed}
        self._codes, keys = distinct_slice_keys(self._frame, fixed_types)
        self._numbers = {key: number for number, key in enumerate(keys)}

    def of(self, incident: Incident, others: Sequence[Incident] = ()) -> IncidentEvents | None:
        """The events of one incident. `others` are the constraint's other incidents.

        Returns None if the frame has no events for it, or if its kind gives no contributions per event.
        """
        start, _, end = time_range(self._rule, self._schema, incident)
        first, last = np.searchsorted(self._time, [start, end])
        number = self._numbers.get(tuple(incident.slice.get(name, "") for name in self._fixed), -1)
        frame = where(self._frame.slice(first, last - first), self._codes[first:last] == number)
        if not len(frame):
            return None
        time, since = numbers(frame, TIME), _proved_since(incident)
        in_slice = self._rows_of(frame, incident)
        during = time >= (-math.inf if since is None else since)
        with np.errstate(all="ignore"):
            found = self._rule.contributions(IncidentRows(incident, self._schema, frame, in_slice, during))
        if found is None:
            return None
        since = found.since if since is None else since
        during = time >= (-math.inf if since is None else since)
        healthy = np.ones(len(frame), bool)
        for other in others:
            if other.key != incident.key and self._same_series(other, incident):
                began = _proved_since(other) or other.opened_at or -math.inf
                if (spanned := (time >= began) & (time < (other.closed_at or math.inf))).any():
                    healthy &= ~(spanned & self._rows_of(frame, other))
        return IncidentEvents(
            frame,
            time,
            1 / numbers(frame, CHANCE) if CHANCE in frame.column_names else np.ones(len(frame)),
            found,
            during,
            healthy,
            own=found.comparison.subject if found.comparison else in_slice & during,
            past=in_slice & ~during & healthy,
            other_versions=~in_slice & healthy,
        )

    def _same_series(self, one: Incident, other: Incident) -> bool:
        """Whether their slices differ in nothing but the version and the groups that are compared."""
        return all(name in self._free or other.slice.get(name) == value for name, value in one.slice.items())

    def _rows_of(self, frame: Frame, incident: Incident) -> Mask:
        free = {name: incident.slice.get(name, "") for name in self._types if name not in self._fixed}
        return slice_rows(frame, self._types, free)
