"""Finds one constraint's blind spots in its row counts: unjudged rows that could hide a violation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.evaluation.coverage.alert_timing import AlertTiming
from rules.evaluation.coverage.row_count_buckets import RowCounts
from rules.evaluation.coverage.row_outcomes import RowOutcomes
from rules.evaluation.coverage.unjudged_shares import REJECTED, SeriesLayout, Shares, shares
from rules.model.blind_spot_causes import COUNTED, TOO_OLD, BlindSpot, RowCause, RowOutcome
from rules.model.blind_spot_materiality import FEWEST_ROWS, floor, material
from rules.model.bounded_constraint import Bounded
from rules.model.constraint import Constraint
from rules.model.evidence import Context, Evidence, Reading
from rules.model.slice_numbering import Slices
from rules.wording.blind_spots import advice_on, with_hint_for_optional_text

CERTAIN_ROWS = 10
"""Fewer unusable rows than this may be a fluke at the start of healthy traffic."""
POOLED = -1
"""Stands for all series together, which is the last entry of the arrays in `Shares`."""


class Occasion(NamedTuple):
    """When and why a search is made."""

    now: float
    ended: bool
    """Whether a replay has ended. It is one sample of traffic, so all of its last window counts as recent."""
    for_alert: bool
    """Whether the result starts or ends the alert. Otherwise it marks the statuses."""
    readings: dict[int, Reading]
    """The readings that are already computed, by series. The search adds any others that it needs."""


@dataclass
class BlindSpotSearch:
    rule: Constraint
    context: Context
    evidence: Evidence
    slices: Slices
    account: RowOutcomes
    alarm: AlertTiming

    def __post_init__(self) -> None:
        rule, schema = self.rule, self.context.schema
        self.version = schema.version if schema.version in rule.slice_fields(schema) else None
        self.compares = bool(self.evidence.grouped_by) or rule.uses_reference
        """Whether a series can be blind though all its rows are usable, for lack of anything to compare."""
        self._exact = not isinstance(rule, Bounded) and not rule.sparse
        self._best_tolerance = rule.unusable_tolerance(schema, None)

    def run(
        self, recent: RowCounts, window: RowCounts, occasion: Occasion
    ) -> tuple[dict[int, BlindSpot], list[BlindSpot]]:
        """The blind spots of the series, and those of rejected rows that belong to no series."""
        layout, account, now = (
            SeriesLayout(self.slices, self.version, self.rule.by),
            self.account,
            occasion.now,
        )
        current, lasting = (
            shares(
                counts,
                events.total(now),
                layout,
                account.unset_time,
                self._excused(counts, layout.size, occasion),
            )
            for counts, events in zip((recent, window), account.events, strict=True)
        )
        found = self._without_groups(lasting, layout.size, now)
        for sample in (lasting, current) if occasion.ended else (current,):
            found |= self._obstacles(sample, lasting, occasion)
            found |= self._material(sample, lasting, layout, occasion)
        return found, list(self._wholly_rejected(recent, lasting if occasion.ended else current, layout))

    def _candidates(self, size: int, occasion: Occasion) -> Mask:
        """The series that may have a blind spot. Only those with recent rows may start the alert.

        In a series that has ended, the last few rows could look like a material share.
        """
        if occasion.ended or not occasion.for_alert or self.alarm.raised or self.alarm.pending:
            return np.ones(size, bool)
        newest = self.account.recent.total(occasion.now, newer_than=self.context.stale_after / 4)
        rows = sum((newest.of(cause, size) for cause in newest.by_series), np.zeros(size))
        return (rows > 0) | bool(newest.rejected)

    def _excused(self, counts: RowCounts, size: int, occasion: Occasion) -> dict[RowCause, Floats]:
        """Count the unusable rows to ignore for now: backfilled rows, and rows that lack a reading.

        Both are a fault only if they keep coming.
        """
        buckets, stale_after, now = self.account.recent, self.context.stale_after, occasion.now
        sparse = [c for c in counts.by_series if self.rule.sparse and c.outcome == RowOutcome.UNSCORED]
        if TOO_OLD not in counts.by_series and not sparse:
            return {}
        newest, excused = buckets.total(now, newer_than=stale_after / 4), {}
        if TOO_OLD in counts.by_series and not self.alarm.raised:
            # Estimate the steady flow of too-old rows from the first or the last quarter of the period,
            # whichever had fewer. Only the rows beyond that flow are excused as a backfill.
            oldest = buckets.total(now, older_than=3 * stale_after / 4)
            steady = 4 * np.minimum(newest.of(TOO_OLD, size), oldest.of(TOO_OLD, size))
            excused[TOO_OLD] = np.maximum(counts.of(TOO_OLD, size) - steady, 0)
            if (
                not occasion.for_alert
            ):  # until a live row follows them, nothing shows that they were a backfill
                times = self.slices.times
                excused[TOO_OLD][times["seen"][:size] > times["heard"][:size]] = 0
        oldest, unread = buckets.total(now, older_than=stale_after), buckets.total(now).of(COUNTED, size) == 0
        for cause in sparse:
            began_long_ago = (oldest.of(cause, size) > 0) | self.alarm.raised
            steady_gap = unread & began_long_ago & (newest.of(cause, size) > 0)
            excused[cause] = np.where(steady_gap, 0, counts.of(cause, size))
        return excused

    def _read(self, series: Ints, occasion: Occasion) -> list[Reading]:
        readings = occasion.readings
        if unread := [one for one in series.tolist() if one not in readings]:
            readings.update(zip(unread, self.evidence.read(np.array(unread), occasion.now), strict=True))
        return [readings[one] for one in series.tolist()]

    def _material(
        self, sample: Shares, lasting: Shares, layout: SeriesLayout, occasion: Occasion
    ) -> dict[int, BlindSpot]:
        """The blind spots of the series whose share of unusable rows could hide a violation."""
        # Hysteresis: an open alert ends only at half of the share that started it.
        scale = 0.5 if occasion.for_alert and self.alarm.raised else 1.0
        candidates: Mask = np.append(self._candidates(layout.size, occasion), True)
        unusable, tolerance = sample.all_unusable, np.full(len(sample.total), self._best_tolerance)

        def exceeding(share: Floats | float) -> Mask:
            above = material(unusable, sample.total, lasting.lasting_share, scale * share, self._exact)
            return candidates & above

        if isinstance(self.rule, Bounded):
            # A series' own tolerance needs its reading, so only those above the least tolerance are read.
            least = floor(self._best_tolerance)
            suspects = np.setdiff1d(np.flatnonzero(exceeding(least)[:POOLED]), layout.unversioned)
            tolerance[suspects] = [
                max(least, self.rule.unusable_tolerance(self.context.schema, reading))
                for reading in self._read(suspects, occasion)
            ]
        blind = exceeding(tolerance)
        if self._exact and not blind[POOLED]:
            blind &= unusable >= FEWEST_ROWS  # one stray row is a large share of any small slice
        found = {}
        for one in np.flatnonzero(blind).tolist():
            key, values = (POOLED, {}) if one == layout.size else (one, self.slices.values_of_rows(one))
            found[key] = self._spot(sample.main_cause(one), float(unusable[one]), sample.total[one], values)
        return found

    def _obstacles(self, sample: Shares, lasting: Shares, occasion: Occasion) -> dict[int, BlindSpot]:
        """The blind spots of series whose reading has an obstacle to comparing it with a group or baseline.

        They are marked as uncertain, because a missing group may just be slow to appear.
        """
        if not self.compares:
            return {}
        still_coming = (sample.all_unusable > 0) | sample.unusable_shared
        series = np.flatnonzero(((sample.rows > 0) & (lasting.rows >= CERTAIN_ROWS))[:POOLED])
        found = {}
        for one, reading in zip(series.tolist(), self._read(series, occasion), strict=True):
            # A group's unusable values are counted over the whole window, so report them only while unusable
            # rows are still arriving.
            if (obstacle := reading.obstacle) and (not obstacle.group or still_coming[one]):
                cause, advice, share, group = obstacle
                rows, values = float(sample.rows[one]), self.slices.values_of_rows(one)
                found[one] = BlindSpot(cause, share, rows, advice, values, certain=False, group=group)
        return found

    def _without_groups(self, lasting: Shares, size: int, now: float) -> dict[int, BlindSpot]:
        """The series whose rows have stopped naming a group. Their gap would rest on older rows alone."""
        account, age = self.account, self.context.stale_after / 2
        absent = account.ungrouped.recent.total(now, newer_than=age).of(COUNTED, size)
        if not absent.any():
            return {}
        rows = account.recent.total(now, newer_than=age).of(COUNTED, size)
        named = 1 - account.ungrouped.window.total(now).of(COUNTED, size) / np.maximum(
            lasting.rows[:POOLED], 1
        )
        cause = RowCause(RowOutcome.UNSCORED, ", ".join(account.group_fields))
        return {
            one: self._spot(cause, rows[one], rows[one], self.slices.values_of_rows(one))
            for one in np.flatnonzero((absent >= rows) & (rows * named >= CERTAIN_ROWS)).tolist()
        }

    def _wholly_rejected(
        self, counts: RowCounts, sample: Shares, layout: SeriesLayout
    ) -> Iterator[BlindSpot]:
        """Rejected rows of a feed, a version or a slice that has no other rows to weigh them against."""
        rule, schema = self.rule, self.context.schema
        # Whether the constraint reads every row of the feed. If not, a rejected row may have been irrelevant
        # to it.
        sees_all = not (rule.where or rule.needs_truth(schema) or self.evidence.grouped_by or schema.metrics)
        unseen: list[tuple[str, dict[str, str], int]] = []
        for (feed, version), count in counts.rejected.items():
            if not (version and self.version):
                if not counts.delivered[feed] and count >= FEWEST_ROWS:
                    yield self._spot(REJECTED, count, count, {})
            elif not sample.rows[layout.by_version.get(version, [])].any():
                unseen.append((feed, {self.version: version}, count))
        # While there is an overflow, a slice with no series may have its rows there.
        for key, count in () if self.slices.overflows else counts.rejected_slices.items():
            of_version = layout.by_version.get(key[0], layout.series[:0]) if self.version else layout.series
            if sample.rows[of_version].any() and not sample.rows[layout.of_slice(key)].any():
                values = {self.version: key[0]} if self.version else {}
                unseen.append(("events", values | dict(zip(rule.by, key[1:], strict=True)), count))
        for feed, values, count in unseen:
            total = count if sees_all else count + counts.delivered[feed]
            if count >= FEWEST_ROWS and (sees_all or count > self._best_tolerance * total):
                yield self._spot(REJECTED, count, total, values)

    def _spot(self, cause: RowCause, rows: float, total: float, values: dict[str, str]) -> BlindSpot:
        advice = (cause == REJECTED and self.account.advice.get(0)) or advice_on(cause)
        field = self.context.schema.all_fields.get(cause.field)
        is_text = field and field.type == "text" and cause.field not in self.evidence.grouped_by
        if cause.outcome == RowOutcome.UNSCORED and is_text:
            advice = with_hint_for_optional_text(advice, cause.field)
        return BlindSpot(cause, float(rows / total), rows, advice, values, rows >= CERTAIN_ROWS)
