"""Counts the outcome of every row that was meant for one constraint: judged, left out, or unusable."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from rules.core.frame import ENTERED, KNOWN, SIGN, Floats, Frame, Ints, Mask, numbers, present
from rules.core.quantities import DAY
from rules.evaluation.coverage.row_count_buckets import ArrivalBuckets, RowCounts
from rules.model.blind_spot_causes import COUNTED, LEFT_OUT, TOO_OLD, RowCause, RowOutcome
from rules.model.constraint import Constraint
from rules.model.evidence import Context, Evidence, Rows
from rules.model.rejected_row_sample import RejectedRows, rejected_frame
from rules.model.slice_numbering import slice_keys
from rules.state import Parts, Records, dump_all, load_all

UNSET_BEFORE = 365 * DAY
"""A time in the first year of the Unix epoch was never set, or counts from a machine's boot."""
MAX_VERSIONS = 20
"""The most versions by which a bucket counts rejected rows. Further ones count as an unknown version."""
MAX_SLICES = 100
"""The most slices by which a bucket counts rejected rows."""
_MAX_SIZE = 1e12  # A row that claims more events is taken to be of unknown size, so that sums fit an int64.


class Receipt(NamedTuple):
    """How many rows of one feed a source accepted and rejected, before any constraint saw them."""

    feed: str
    accepted: int
    rejected: int
    rejected_rows: RejectedRows
    advice: str = ""
    """What is wrong with the rejected rows and how to fix it. If empty, the general advice is shown."""
    unset_times: int = 0
    """In a replay: how many of the accepted rows have a time before UNSET_BEFORE."""


class Periods(NamedTuple):
    """One count, kept both over `stale_after` and over the window."""

    recent: ArrivalBuckets
    window: ArrivalBuckets

    @classmethod
    def of(cls, context: Context) -> "Periods":
        window = max(context.window, context.stale_after)
        return cls(ArrivalBuckets(context.stale_after, 12), ArrivalBuckets(window, 8))

    def add(
        self,
        cause: RowCause,
        series: Ints,
        sign: Floats | None,
        when: Floats | float,
        now: float | None = None,
    ) -> None:
        if now is None:
            now = float(when[-1]) if isinstance(when, np.ndarray) else when
        for buckets in self:
            buckets.add(cause, series, sign, when, now)

    def dump(self) -> Parts:
        return dump_all(recent=self.recent, window=self.window)

    def load(self, parts: dict[str, bytes]) -> None:
        load_all(parts, recent=self.recent, window=self.window)


class RowOutcomes:
    """Rows are counted by their arrival, both over `stale_after` and over the window."""

    def __init__(self, constraint: Constraint, context: Context, evidence: Evidence) -> None:
        self._constraint, self._context, self._evidence, schema = (
            constraint,
            context,
            evidence,
            context.schema,
        )
        self.recent, self.window = self._rows = Periods.of(context)
        self.events = Periods.of(context)
        """For pre-aggregated rows, the number of events that they stand for. Otherwise it stays empty."""
        self.group_fields = [
            name for name in evidence.grouped_by if name not in constraint.slice_fields(schema)
        ]
        self.ungrouped = Periods.of(context)
        """For a gap among groups, the rows that have none of the `group_fields`."""
        self.undated = RowCounts()
        """A replay's rejected rows. They have no place in time, so they count against the whole input."""
        self.advice = Records()
        """Its only entry, under the key 0, is the advice of the newest receipt with rejected rows."""
        self.suspicious = False
        """Set whenever a row could not be judged."""
        fields = schema.all_fields
        # A text field is often absent without any fault, so text fields are the last to be named as a cause.
        self._names = sorted(constraint.names(), key=lambda name: (fields[name].type == "text", name))
        self._grace = self._grace_period() if context.timed else 0.0

    def _grace_period(self) -> float:
        """How long a row's value may still be on its way: an audit's answer, or an event's restatement."""
        schema = self._context.schema
        if schema.truth and schema.truth.sampling == "audit" and self._constraint.needs_truth(schema):
            return schema.truth.within + self.recent.width  # a bucket counts from its start
        return self._context.stale_after / 2 if schema.on_repeat == "replace" else 0.0

    def receive(self, receipt: Receipt, received: float | None) -> None:
        buckets = [self.undated] if received is None else [self.recent.at(received), self.window.at(received)]
        versions, slices = self._rejected_by_version(receipt), self._rejected_by_slice(receipt)
        for bucket in buckets:
            bucket.delivered[receipt.feed] += receipt.accepted
            unknown = receipt.rejected
            for version, count in versions.most_common():
                if (receipt.feed, version) in bucket.rejected or len(bucket.rejected) < MAX_VERSIONS:
                    bucket.rejected[receipt.feed, version] += count
                    unknown -= count
            if unknown:
                bucket.rejected[receipt.feed, ""] += unknown
            for key, count in slices.most_common():
                if key in bucket.rejected_slices or len(bucket.rejected_slices) < MAX_SLICES:
                    bucket.rejected_slices[key] += count
        if receipt.unset_times:
            self.undated.shared[self.unset_time] += receipt.unset_times
        if receipt.rejected:
            self.advice[0], self.suspicious = receipt.advice, True
        if received is not None:
            self.recent.expire(received)
            self.window.expire(received)

    def _version_of(self, row: Mapping[str, object]) -> str:
        return str(row.get(self._context.schema.version or "") or "")

    def _rejected_by_version(self, receipt: Receipt) -> Counter[str]:
        counts: Counter[str] = Counter()
        for row, count in receipt.rejected_rows:
            counts[self._version_of(row)] += count
        del counts[""]
        return counts

    def _rejected_by_slice(self, receipt: Receipt) -> Counter[tuple[str, ...]]:
        """The rejected events that have every value of `by`, and that `where` might keep."""
        rule, schema, rows = self._constraint, self._context.schema, receipt.rejected_rows
        counts: Counter[tuple[str, ...]] = Counter()
        if not (rows and rule.by and receipt.feed == "events"):
            return counts
        frame, types = rejected_frame(rows, rule.columns(schema), schema.all_fields), rule.slice_types(schema)
        codes, keys = slice_keys(frame, {name: types[name] for name in rule.by})
        kept = rule.where.evaluate(frame, schema.version) != 0 if rule.where else np.ones(len(rows), bool)
        for (row, count), code, keep in zip(rows, codes.tolist(), kept.tolist(), strict=True):
            if keep and all(keys[code]):
                counts[self._version_of(row), *keys[code]] += count
        return counts

    @property
    def unset_time(self) -> RowCause:
        return RowCause(RowOutcome.OUTSIDE_WINDOW, self._context.schema.time or "time")

    def leave_out(self, frame: Frame, left_out: Mask, received: float | None) -> None:
        """Count the rows that `where` excludes."""
        sign = numbers(frame, SIGN).compress(left_out) if SIGN in frame.column_names else None
        arrival = numbers(frame, KNOWN).compress(left_out) if received is None else received
        self._rows.add(LEFT_OUT, np.full(np.count_nonzero(left_out), -1), sign, arrival)

    def record(self, rows: Rows, usable: Mask, received: float | None) -> Mask:
        """Count rows that were folded, and return those that keep their series fresh."""
        context, arrival = self._context, numbers(rows.frame, KNOWN) if received is None else received
        sign = rows.sign if SIGN in rows.frame.column_names else None
        if self.group_fields and all(rows.frame[name].null_count for name in self.group_fields):
            absent = ~np.any([present(rows.frame, name) for name in self.group_fields], axis=0)
            self.ungrouped.add(COUNTED, rows.series, rows.sign * (absent & usable), arrival)
        fresh, too_old = usable, None
        if received is not None:  # a replay finds no row too old
            too_old = rows.time < received - context.lag - context.window
            if (outdated := self._evidence.outdated(rows)) is not None:
                too_old |= outdated
            fresh = usable & ~too_old
        sizes = self._constraint.row_sizes(rows.frame, context.schema)
        events = None if sizes is None else rows.sign * np.where((sizes > 0) & (sizes < _MAX_SIZE), sizes, 0)
        if fresh.all() and not rows.beyond.any():
            self._rows.add(COUNTED, rows.series, sign, arrival)
            if events is not None:
                self.events.add(COUNTED, rows.series, events, arrival)
            return fresh
        last = float(np.max(arrival))
        for cause, chosen in self._causes(rows, usable, too_old):
            when = arrival[chosen] if isinstance(arrival, np.ndarray) else arrival
            if self._grace and cause.outcome in (RowOutcome.UNSCORED, RowOutcome.UNREADABLE):
                # Count the row only once its grace period is over. A row that takes it back has the same
                # ENTERED, so the two cancel before then.
                entered = numbers(rows.frame, ENTERED)
                chosen = chosen[np.argsort(entered[chosen], kind="stable")]
                when = entered[chosen] + self._grace
            self._rows.add(cause, rows.series[chosen], rows.sign[chosen], when, last)
            if events is not None:
                self.events.add(cause, rows.series[chosen], events[chosen], when, last)
            self.suspicious |= cause not in (COUNTED, LEFT_OUT)
        return fresh

    def _causes(self, rows: Rows, usable: Mask, too_old: Mask | None) -> Iterator[tuple[RowCause, Ints]]:
        """Each cause with its rows. A row gets the first cause that applies to it."""
        remaining = np.ones(len(usable), bool)
        for cause, applies in self._tests(rows, usable, too_old):
            if len(chosen := np.flatnonzero(remaining & applies)):
                remaining[chosen] = False
                yield cause, chosen
            if not remaining.any():
                return

    def _tests(self, rows: Rows, usable: Mask, too_old: Mask | None) -> Iterator[tuple[RowCause, Mask]]:
        """Each cause, in order of precedence, with the rows that it applies to."""
        frame, fields = rows.frame, self._context.schema.all_fields
        if too_old is not None:
            yield self.unset_time, too_old & (rows.time < UNSET_BEFORE)
            yield TOO_OLD, too_old
        yield COUNTED, usable & ~rows.beyond
        for name in self._names:
            if ends := fields[name].range:
                values = numbers(frame, name)
                outside = (values < ends[0]) | (values > ends[1])
                yield RowCause(RowOutcome.OUT_OF_RANGE, name), usable & outside
        if (sizes := self._constraint.row_sizes(frame, self._context.schema)) is not None:
            yield LEFT_OUT, (sizes == 0) & ~rows.unsure
        for name in self._names:
            if fields[name].type != "text":
                unreadable = present(frame, name) & np.isnan(numbers(frame, name))
                yield RowCause(RowOutcome.UNREADABLE, name), unreadable
        for name in sorted(self._names, key=rows.optional.__contains__):
            yield RowCause(RowOutcome.UNSCORED, name), ~present(frame, name)
        yield LEFT_OUT, rows.series < 0  # in none of the groups that are compared
        yield RowCause(RowOutcome.UNREADABLE), np.ones(len(usable), bool)

    def total(self, buckets: ArrivalBuckets, now: float) -> RowCounts:
        """The sum of the buckets and the `undated` rows."""
        counts = buckets.total(now)
        counts.merge(self.undated)
        if now < 2 * UNSET_BEFORE:  # the whole input counts its time from 0
            del counts.shared[self.unset_time]
        return counts

    def forget(self, series: Ints) -> None:
        for buckets in (*self._rows, *self.events, *self.ungrouped):
            buckets.forget(series)


def by_outcome(counts: RowCounts, moved: Mapping[RowOutcome, Ints]) -> dict[str, int]:
    """Total the counts by outcome, for display.

    `moved` maps an outcome to the series whose usable rows are reported under it instead of `counted`.
    """
    totals: Counter[RowOutcome] = Counter({RowOutcome.REJECTED: counts.rejected.total()})
    for cause, count in counts.shared.items():
        totals[cause.outcome] += max(count, 0)
    for cause, row in counts.by_series.items():
        row = np.maximum(row, 0)
        for outcome, series in moved.items() if cause == COUNTED else ():
            totals[outcome] += int(row[known := series[series < len(row)]].sum())
            row[known] = 0
        totals[cause.outcome] += int(row.sum())
    return {outcome.value: totals[outcome] for outcome in RowOutcome}
