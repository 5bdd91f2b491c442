"""Finds one constraint's blind spots from its row counts, marks its statuses, and raises the alert."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rules.core.frame import KNOWN, Floats, Ints, Mask, numbers, present
from rules.core.text import sentences
from rules.evaluation.coverage.alert_timing import AlertTiming
from rules.evaluation.coverage.buckets import RowCounts
from rules.evaluation.coverage.excluded_slices import Excluded
from rules.evaluation.coverage.row_outcomes import RowOutcomes, by_outcome
from rules.evaluation.coverage.unjudged_shares import REJECTED, SeriesLayout, Shares, shares
from rules.evaluation.coverage.unlabelled_slices import LabelCoverage
from rules.model.blind_spot_materiality import FEWEST_ROWS, floor, material
from rules.model.blind_spots import COUNTED, LEFT_OUT, TOO_OLD, BlindSpot, RowCause, RowOutcome
from rules.model.bounded_constraint import Bounded
from rules.model.constraint import Constraint
from rules.model.evidence import Context, Evidence, Reading, Rows
from rules.model.slices import Slices
from rules.model.verdicts import Status
from rules.state import UNUSED, Columns, Composite
from rules.wording.blind_spots import with_hint_for_optional_text

CERTAIN_ROWS = 10
"""Fewer unusable rows than this may be a fluke at the start of healthy traffic."""
_PROMPT_SERIES = 100  # with more, blind spots are looked for once a bucket and not at every tick
_POOLED = -1


class Coverage(Composite):
    def __init__(self, constraint: Constraint, context: Context, evidence: Evidence, slices: Slices) -> None:
        self._constraint, self._context, self._evidence, self._slices = constraint, context, evidence, slices
        schema, fields = context.schema, constraint.slice_fields(context.schema)
        self._version = schema.version if schema.version in fields else None
        self._exact = not isinstance(constraint, Bounded) and not constraint.sparse
        self._best_tolerance = constraint.unusable_tolerance(schema, None)
        self.account = RowOutcomes(constraint, context)
        self.alarm = AlertTiming(context.stale_after)
        self.spots: list[BlindSpot] = []
        """Those of the last review, the largest first."""
        sampled = constraint.needs_truth(schema) and schema.truth and schema.truth.sampling != "outcome"
        # Events without a label can only be split by their own fields.
        computed = constraint.by_expressions().items()
        known = {
            *schema.event_fields,
            *(name for name, by in computed if by.names <= set(schema.event_fields)),
        }
        split = [name for name in dict.fromkeys(fields + evidence.grouped_by) if name in known]
        self.labels = LabelCoverage(constraint, context, split) if sampled and split else None
        excludes = Excluded.applies(constraint, evidence.grouped_by)
        self.excluded = Excluded(constraint, context, evidence.grouped_by) if excludes else None
        self._compares = bool(evidence.grouped_by) or constraint.uses_reference
        self._groups = [name for name in evidence.grouped_by if name not in fields]
        self._series = Columns(no_version=0, no_baseline=0)
        self._reviewed = np.nan

    def record(self, rows: Rows, usable: Mask, received: float | None) -> Mask:
        """Count rows that were folded, and return those that keep their series fresh."""
        if self._version and rows.frame[self._version].null_count:
            series = np.unique(rows.series[~present(rows.frame, self._version) & (rows.series >= 0)])
            self._series.reserve(series)
            self._series["no_version"][series], self.account.suspicious = 1, True
        if self._groups and all(rows.frame[name].null_count for name in self._groups):
            absent = ~np.any([present(rows.frame, name) for name in self._groups], axis=0)
            arrival = numbers(rows.frame, KNOWN) if received is None else received
            self.account.ungrouped.add(COUNTED, rows.series, rows.sign * (absent & usable), arrival)
        return self.account.record(rows, usable, received, self._evidence.outdated(rows))

    def review(self, now: float, unproved: Callable[[Ints], Ints], silent: bool, ended: bool) -> None:
        """Start or end the alert. This is nearly free while every row is judged.

        `unproved` picks the series with no open incident. A blind spot in any other hides nothing.
        """
        account, alarm = self.account, self.alarm
        prompt = account.suspicious and not alarm.raised and len(self._slices.times) <= 2 * _PROMPT_SERIES
        if (bucket := account.recent.start(now)) == self._reviewed and not prompt:
            return
        self._reviewed, account.suspicious = bucket, False
        found, others = self._find(now, ended, None, for_notice=True)
        self._series["no_baseline"][:] = 0
        if without_baseline := [
            one for one, spot in found.items() if spot.cause.outcome == RowOutcome.NO_BASELINE
        ]:
            self._series.reserve(np.array(without_baseline))
            self._series["no_baseline"][without_baseline] = 1
        pooled = found.pop(_POOLED, None)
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
        found, others = self._find(now, ended, readings, for_notice=False)
        for one, status in statuses.items() if found else ():
            if spot := found.get(one - one % self._slices.facets.size):
                _mark_blind(status, spot)
        rule, missing = self._constraint, []
        for spot in others:
            own = [s for s in statuses.values() if all(s.slice.get(k, v) == v for k, v in spot.slice.items())]
            if not own:
                missing += (own := [Status(rule.name, spot.slice, "no_data", rule.limit)])
            for status in own:
                _mark_blind(status, spot)
        marked = [*statuses.values(), *missing]
        if self.excluded:
            self.excluded.name(marked, now)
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
        self, now: float, ended: bool, readings: dict[int, Reading] | None, for_notice: bool
    ) -> tuple[dict[int, BlindSpot], list[BlindSpot]]:
        """The blind spots of the series, and those of slices that may have no series."""
        account = self.account
        # A replay is one sample of traffic, so all of its last window is live.
        recent, window = account.total(account.recent, now), account.total(account.window, now)
        others = list(self.labels.blind_spots(now)) if self.labels else []
        if not (self._compares or self._any_unusable(window if ended else recent)):
            return {}, others
        layout = SeriesLayout(self._slices, self._version, self._constraint.by)
        found: dict[int, BlindSpot] = {}
        readings = {} if readings is None else readings
        current, lasting = (
            shares(
                counts,
                events.total(now),
                layout,
                account.unset_time,
                self._excused(counts, layout.size, now, for_notice),
            )
            for counts, events in zip((recent, window), account.events, strict=True)
        )
        found |= self._without_groups(lasting, layout.size, now)
        for sample in (lasting, current) if ended else (current,):
            candidates = np.append(self._live(layout, now, for_notice and not ended), True)
            found |= self._obstacles(sample, lasting, readings, now)
            found |= self._material(sample, lasting, layout, candidates, readings, now, for_notice)
        return found, others + list(self._wholly_rejected(recent, lasting if ended else current, layout))

    def _any_unusable(self, counts: RowCounts) -> bool:
        causes = counts.by_series.keys() | {cause for cause, count in counts.shared.items() if count}
        unversioned = self._series["no_version"].any()
        return bool(counts.rejected or causes - {COUNTED, LEFT_OUT} or unversioned)

    def _live(self, layout: SeriesLayout, now: float, for_notice: bool) -> Mask:
        """The series that may start the alert: those with recent rows.

        In a series that has ended, the last few rows could look like a material share.
        """
        if not for_notice or self.alarm.raised or self.alarm.pending:
            return np.ones(layout.size, bool)
        newest = self.account.recent.total(now, newer_than=self._context.stale_after / 4)
        rows = sum((newest.of(cause, layout.size) for cause in newest.by_series), np.zeros(layout.size))
        return (rows > 0) | bool(newest.rejected)

    def _excused(self, counts: RowCounts, size: int, now: float, for_notice: bool) -> dict[RowCause, Floats]:
        """The unusable rows that are a fault only if they keep coming: a backfill, and missing readings."""
        buckets, stale_after, excused = self.account.recent, self._context.stale_after, {}
        sparse = [c for c in counts.by_series if self._constraint.sparse and c.outcome == RowOutcome.UNSCORED]
        if TOO_OLD not in counts.by_series and not sparse:
            return {}
        newest = buckets.total(now, newer_than=stale_after / 4)
        if TOO_OLD in counts.by_series and not self.alarm.raised:
            oldest = buckets.total(now, older_than=3 * stale_after / 4)
            steady = 4 * np.minimum(newest.of(TOO_OLD, size), oldest.of(TOO_OLD, size))
            excused[TOO_OLD] = np.maximum(counts.of(TOO_OLD, size) - steady, 0)
            if not for_notice:  # until a live row follows them, nothing shows that they were a backfill
                times = self._slices.times
                excused[TOO_OLD][times["seen"][:size] > times["heard"][:size]] = 0
        oldest, unread = buckets.total(now, older_than=stale_after), buckets.total(now).of(COUNTED, size) == 0
        for cause in sparse:
            steady_gap = (
                unread & ((oldest.of(cause, size) > 0) | self.alarm.raised) & (newest.of(cause, size) > 0)
            )
            excused[cause] = np.where(steady_gap, 0, counts.of(cause, size))
        return excused

    def _read(self, series: Ints, readings: dict[int, Reading], now: float) -> list[Reading]:
        if unread := [one for one in series.tolist() if one not in readings]:
            readings.update(zip(unread, self._evidence.read(np.array(unread), now), strict=True))
        return [readings[one] for one in series.tolist()]

    def _material(
        self,
        sample: Shares,
        lasting: Shares,
        layout: SeriesLayout,
        candidates: Mask,
        readings: dict[int, Reading],
        now: float,
        for_notice: bool,
    ) -> dict[int, BlindSpot]:
        """The blind spots of the series whose share of unusable rows could hide a violation."""
        # Hysteresis: an open alert ends only at half of the share that started it.
        scale = 0.5 if for_notice and self.alarm.raised else 1.0
        unusable, tolerance = sample.all_unusable, np.full(len(sample.total), self._best_tolerance)

        def test(tolerated: Floats | float) -> Mask:
            return candidates & material(
                unusable, sample.total, lasting.lasting_share, scale * tolerated, self._exact
            )

        if isinstance(self._constraint, Bounded):
            least = floor(self._best_tolerance)
            suspects = np.setdiff1d(np.flatnonzero(test(least)[:-1]), layout.unversioned)
            tolerance[suspects] = [
                max(least, self._constraint.unusable_tolerance(self._context.schema, reading))
                for reading in self._read(suspects, readings, now)
            ]
        blind = test(tolerance)
        if self._exact and not blind[_POOLED]:
            blind &= unusable >= FEWEST_ROWS  # one stray row is a large share of any small slice
        found = {}
        for one in np.flatnonzero(blind).tolist():
            pooled, rows = one == layout.size, float(unusable[one])
            found[_POOLED if pooled else one] = self._spot(
                sample.main_cause(one),
                rows,
                sample.total[one],
                {} if pooled else self._slices.values_of_rows(one),
            )
        return found

    def _obstacles(
        self, sample: Shares, lasting: Shares, readings: dict[int, Reading], now: float
    ) -> dict[int, BlindSpot]:
        """What keeps a kind from comparing its groups. At first a group may only be slow to appear."""
        if not self._compares:
            return {}
        still_coming = (sample.all_unusable > 0) | sample.unusable_shared
        series = np.flatnonzero(((sample.rows > 0) & (lasting.rows >= CERTAIN_ROWS))[:-1])
        return {
            one: BlindSpot(
                obstacle.cause,
                obstacle.share,
                float(sample.rows[one]),
                obstacle.advice,
                self._slices.values_of_rows(one),
                False,
                obstacle.group,
            )
            for one, reading in zip(series.tolist(), self._read(series, readings, now), strict=True)
            # A group's unusable values are counted over the window, and matter while more come.
            if (obstacle := reading.obstacle) and (not obstacle.group or still_coming[one])
        }

    def _without_groups(self, lasting: Shares, size: int, now: float) -> dict[int, BlindSpot]:
        """The series whose rows have stopped naming a group. Their gap would rest on older rows alone."""
        account, age = self.account, self._context.stale_after / 2
        absent = account.ungrouped.recent.total(now, newer_than=age).of(COUNTED, size)
        if not absent.any():
            return {}
        rows = account.recent.total(now, newer_than=age).of(COUNTED, size)
        named = 1 - account.ungrouped.window.total(now).of(COUNTED, size) / np.maximum(lasting.rows[:-1], 1)
        cause = RowCause(RowOutcome.UNSCORED, ", ".join(self._groups))
        return {
            one: self._spot(cause, rows[one], rows[one], self._slices.values_of_rows(one))
            for one in np.flatnonzero((absent >= rows) & (rows * named >= CERTAIN_ROWS)).tolist()
        }

    def _wholly_rejected(
        self, counts: RowCounts, sample: Shares, layout: SeriesLayout
    ) -> Iterator[BlindSpot]:
        """Rejected rows of a feed, a version or a slice that has no other rows to weigh them against."""
        rule, schema = self._constraint, self._context.schema
        sees_all = not (rule.where or rule.needs_truth(schema) or self._evidence.grouped_by or schema.metrics)
        unseen: list[tuple[str, dict[str, str], int]] = []
        for (feed, version), count in counts.rejected.items():
            if not (version and self._version):
                if not counts.delivered[feed] and count >= FEWEST_ROWS:
                    yield self._spot(REJECTED, count, count, {})
            elif not sample.rows[layout.by_version.get(version, [])].any():
                unseen.append((feed, {self._version: version}, count))
        # While there is an overflow, a slice with no series may have its rows there.
        for key, count in () if self._slices.overflows else counts.rejected_slices.items():
            of_version = layout.by_version.get(key[0], layout.series[:0]) if self._version else layout.series
            if sample.rows[of_version].any() and not sample.rows[layout.of_slice(key)].any():
                values = {self._version: key[0]} if self._version else {}
                unseen.append(("events", values | dict(zip(rule.by, key[1:], strict=True)), count))
        for feed, values, count in unseen:
            total = count if sees_all else count + counts.delivered[feed]
            if count >= FEWEST_ROWS and (sees_all or count > self._best_tolerance * total):
                yield self._spot(REJECTED, count, total, values)

    def _spot(self, cause: RowCause, rows: float, total: float, values: dict[str, str]) -> BlindSpot:
        advice = (cause == REJECTED and self.account.advice.get(0)) or cause.advice()
        field = self._context.schema.all_fields.get(cause.field)
        is_text = field and field.type == "text" and cause.field not in self._evidence.grouped_by
        if cause.outcome == RowOutcome.UNSCORED and is_text:
            advice = with_hint_for_optional_text(advice, cause.field)
        return BlindSpot(cause, float(rows / total), rows, advice, values, rows >= CERTAIN_ROWS)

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
            "excluded": self.excluded or UNUSED,
        }


def _mark_blind(status: Status, spot: BlindSpot) -> None:
    """Record a blind spot in a status, which then cannot hold."""
    details = status.details
    if "blind" in details:
        return
    if status.verdict == "holds":
        status.verdict = "undecided"
    details["blind"] = spot.as_json()
    details["summary"] = sentences(details.get("summary"), spot.sentence())
    if details.get("needs"):
        del details["needs"]
