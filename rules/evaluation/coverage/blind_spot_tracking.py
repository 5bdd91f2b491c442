"""Keeps track of one constraint's blind spots: marks them in its statuses, and raises the alert for them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rules.core.frame import Ints, Mask, present
from rules.core.safe_text import sentences
from rules.evaluation.coverage.alert_timing import AlertTiming
from rules.evaluation.coverage.blind_spot_search import POOLED, BlindSpotSearch, Occasion
from rules.evaluation.coverage.row_count_buckets import RowCounts
from rules.evaluation.coverage.row_outcomes import RowOutcomes, by_outcome
from rules.evaluation.coverage.slices_excluded_by_where import Excluded
from rules.evaluation.coverage.unlabelled_slices import LabelCoverage
from rules.model.blind_spot_causes import COUNTED, LEFT_OUT, BlindSpot, RowOutcome
from rules.model.constraint import Constraint
from rules.model.evidence import Context, Evidence, Reading, Rows
from rules.model.slice_numbering import Slices
from rules.model.statuses_and_incidents import Status
from rules.state import UNUSED, Columns, Composite
from rules.wording.blind_spots import cannot_judge

# If the series table is larger than this, blind spots are searched for only once per bucket, and not at every
# tick that had an unusable row.
_PROMPT_SERIES = 200


class Coverage(Composite):
    def __init__(self, constraint: Constraint, context: Context, evidence: Evidence, slices: Slices) -> None:
        self._constraint, self._slices = constraint, slices
        schema, fields = context.schema, constraint.slice_fields(context.schema)
        self.account = RowOutcomes(constraint, context, evidence)
        self.alarm = AlertTiming(context.stale_after)
        self._search = BlindSpotSearch(constraint, context, evidence, slices, self.account, self.alarm)
        self.spots: list[BlindSpot] = []
        """The blind spots that the last review found, the largest first."""
        sampled = constraint.needs_truth(schema) and schema.truth and schema.truth.sampling != "outcome"
        # Events without a label can only be split by their own fields.
        known = set(schema.event_fields)
        known |= {name for name, by in constraint.by_expressions().items() if by.names <= known}
        split = [name for name in dict.fromkeys(fields + evidence.grouped_by) if name in known]
        self.labels = LabelCoverage(constraint, context, split) if sampled and split else None
        excludes = Excluded.applies(constraint, evidence.grouped_by)
        self.excluded = Excluded(constraint, context, evidence.grouped_by) if excludes else None
        self._series = Columns(no_version=0, no_baseline=0)  # flags, which `summary` reports as outcomes
        self._reviewed = np.nan  # the bucket of the last review

    def record(self, rows: Rows, usable: Mask, received: float | None) -> Mask:
        """Count rows that were folded, and return those that keep their series fresh."""
        if (version := self._search.version) and rows.frame[version].null_count:
            series = np.unique(rows.series[~present(rows.frame, version) & (rows.series >= 0)])
            self._series.reserve(series)
            self._series["no_version"][series], self.account.suspicious = 1, True
        return self.account.record(rows, usable, received)

    def review(self, now: float, unproved: Callable[[Ints], Ints], silent: bool, ended: bool) -> None:
        """Start or end the alert. This is nearly free while every row is judged.

        `unproved` selects the series that have no open incident. Only those can start the alert, because the
        other series' violations are already known.
        """
        account, alarm = self.account, self.alarm
        prompt = account.suspicious and not alarm.raised and len(self._slices.times) <= _PROMPT_SERIES
        if (bucket := account.recent.start(now)) == self._reviewed and not prompt:
            return
        self._reviewed, account.suspicious = bucket, False
        found, others = self._find(now, ended, {}, for_alert=True)
        self._series["no_baseline"][:] = 0
        for one, spot in found.items():
            if spot.cause.outcome == RowOutcome.NO_BASELINE:
                self._series.reserve(one)
                self._series["no_baseline"][one] = 1
        pooled = found.pop(POOLED, None)
        series = np.array(list(found), np.int64)
        spots = [found[one] for one in (series if alarm.raised else unproved(series)).tolist()] + others
        if pooled and not found and not spots:
            spots = [pooled]
        self.spots = sorted(spots, key=lambda spot: (-spot.rows, not all(spot.slice.values())))
        alarm.follow(self.spots, now, silent or ended)

    def mark(
        self, statuses: dict[int, Status], readings: dict[int, Reading], now: float, ended: bool
    ) -> list[Status]:
        """Keep each series with a blind spot from holding, and add the blind slices that have no series."""
        found, others = self._find(now, ended, readings, for_alert=False)
        for one, status in statuses.items() if found else ():
            if spot := found.get(one - one % self._slices.facets.size):
                _mark_blind(status, spot)
        rule, missing = self._constraint, []
        for spot in others:
            own = [s for s in statuses.values() if all(s.slice.get(k, v) == v for k, v in spot.slice.items())]
            if not own:
                own = [Status(rule.name, spot.slice, "no_data", rule.limit)]
                missing += own
            for status in own:
                _mark_blind(status, spot)
        marked = [*statuses.values(), *missing]
        if self.excluded:
            self.excluded.list_in(marked, now)
        return marked

    def summary(self, now: float) -> dict[str, Any]:
        """How many rows had each outcome, within `stale_after` and within the window."""
        account = self.account
        moved = {
            outcome: np.flatnonzero(self._series[outcome.value])
            for outcome in (RowOutcome.NO_VERSION, RowOutcome.NO_BASELINE)
        }
        periods = {"recent": account.recent, "window": account.window}
        return {name: by_outcome(account.total(buckets, now), moved) for name, buckets in periods.items()}

    def _find(
        self, now: float, ended: bool, readings: dict[int, Reading], for_alert: bool
    ) -> tuple[dict[int, BlindSpot], list[BlindSpot]]:
        """The blind spots of the series, and those of slices that may have no series."""
        account = self.account
        recent, window = account.total(account.recent, now), account.total(account.window, now)
        unlabelled = list(self.labels.blind_spots(now)) if self.labels else []
        if not (self._search.compares or self._any_unusable(window if ended else recent)):
            return {}, unlabelled
        found, rejected = self._search.run(recent, window, Occasion(now, ended, for_alert, readings))
        return found, unlabelled + rejected

    def _any_unusable(self, counts: RowCounts) -> bool:
        causes = counts.by_series.keys() | {cause for cause, count in counts.shared.items() if count}
        unversioned = self._series["no_version"].any()
        return bool(counts.rejected or causes - {COUNTED, LEFT_OUT} or unversioned)

    def forget(self, series: Ints) -> None:
        self.account.forget(series)
        self._series.clear(series)

    def components(self) -> dict[str, object]:
        return {
            "recent": self.account.recent,
            "window": self.account.window,
            "events": self.account.events,
            "ungrouped": self.account.ungrouped,
            "advice": self.account.advice,
            "alarm": self.alarm.state,
            "series": self._series,
            "labels": self.labels or UNUSED,
            "excluded": self.excluded.slices if self.excluded else UNUSED,
        }


def _mark_blind(status: Status, spot: BlindSpot) -> None:
    """Record a blind spot in a status, which then cannot hold."""
    details = status.details
    if "blind" in details:
        return
    if status.verdict == "holds":
        status.verdict = "undecided"
    (outcome, field), message = spot.cause, cannot_judge(spot)
    details["blind"] = {
        "cause": outcome.value,
        "field": field or None,
        "share": spot.share,
        "message": message,
    }
    details["summary"] = sentences(details.get("summary"), message)
    if details.get("needs"):
        del details["needs"]
