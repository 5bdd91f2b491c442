"""Turns the readings of one constraint's series into statuses: a verdict, and the reason for it."""

from dataclasses import dataclass, replace

import numpy as np

from rules.evaluation.incidents import Incidents
from rules.evaluation.label_delay_bias import LabelDelays
from rules.model.bounded_constraint import Bounded
from rules.model.constraint import Constraint
from rules.model.evidence import Context, Reading, Tolerated
from rules.model.slice_numbering import Slices
from rules.model.status_details import BurstDetails, Details
from rules.model.statuses_and_incidents import Status, Verdict
from rules.wording import status_summaries


@dataclass
class StatusBuilder:
    rule: Constraint
    context: Context
    slices: Slices
    incidents: Incidents
    label_delays: LabelDelays | None

    def __post_init__(self) -> None:
        self.limit, self.percent = self.rule.limit, self.rule.in_percent(self.context.schema)

    def without_series(self, retire_after: float) -> Status:
        """The status of a constraint that has had no series yet, or whose series have all retired."""
        quiet_for = retire_after if len(self.slices.all()) else None
        details: Details = {"summary": status_summaries.no_series(self.rule, self.context.schema, quiet_for)}
        return Status(self.rule.name, {}, "no_data", self.limit, details=details, percent=self.percent)

    def of(self, series: int, reading: Reading, multiplier: Details, stale: bool, now: float) -> Status:
        rule, details = self.rule, reading.details | multiplier
        verdict = self._decide(series, reading, details, stale, now)
        if stale:
            details["stale"] = True
        if verdict != "undecided":
            details.pop("needs", None)
            details.pop("burst", None)
        if not rule.hard and (reading.estimate is not None or reading.excess is not None):
            excess = self.limit.excess(reading.estimate or 0) if reading.excess is None else reading.excess
            details["penalty"] = rule.weight * max(0.0, excess)
        figures = reading.estimate, reading.lower, reading.upper, reading.n, self.context.shown(reading.since)
        return Status(
            rule.name, self.slices.values(series), verdict, self.limit, *figures, details, self.percent
        )

    def _decide(self, series: int, reading: Reading, details: Details, stale: bool, now: float) -> Verdict:
        """The verdict. Where it is not simply the reading's, the reason is written into `details`."""
        times, delays = self.slices.times, self.label_delays
        if key := self.incidents.key(series):
            details["incident"] = key
            if delays and delays.dependent:
                details["summary"] = delays.message or ""
            return "violated"
        if stale:
            quiet_for = self.context.stale_after if times["heard"][series] > -np.inf else None
            details["summary"] = status_summaries.nothing_usable(quiet_for)
            return "no_data"
        if not reading.n and now - times["resolved"][series] > self.context.window:
            details.setdefault("summary", status_summaries.EMPTY_WINDOW)
            return "no_data"
        if series in self.slices.overflows:
            details["summary"] = status_summaries.overflow(self.rule)
            return "undecided"
        if delays and delays.message and (delays.dependent or not reading.holds):
            details["summary"], details["needs"] = delays.message, None
            return "undecided"
        if self._beyond_in_few_units(reading) and not details.get("burst"):
            details["summary"], details["needs"] = status_summaries.FEW_UNITS, None
        return "holds" if reading.holds else "undecided"

    def _beyond_in_few_units(self, reading: Reading) -> bool:
        """Whether the constraint has a `unit` and the window's confidence interval is beyond the limit.

        If such a series has no incident, the reason is that its excess comes from too few units.
        """
        if not (isinstance(self.rule, Bounded) and self.rule.unit):
            return False
        nearest = {1: reading.lower, -1: reading.upper}
        return any(
            (bound := nearest[side]) is not None and side * (bound - end) > 0
            for side, end in self.limit.sides.items()
        )


def with_burst(reading: Reading, burst: Tolerated | None) -> Reading:
    """Mark a reading as not holding if only the burst allowance keeps its series from being violated."""
    if burst is None:
        return reading
    shown = BurstDetails(n=burst.n, excess=round(burst.excess), allowance=round(burst.allowance))
    details = reading.details | {"burst": shown, "summary": status_summaries.tolerated_burst(shown)}
    # The verdict depends on whether the burst ends or grows, not on a number of further events.
    details.pop("needs", None)
    return replace(reading, holds=False, details=details)
