"""Keeps the daily summaries and the incidents from which one constraint's accumulators learn allowances.

What is known on a day depends only on what had arrived before it began. A replay that judges many days in
one call therefore uses the same allowances as a daemon would have.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import DAY
from rules.core.sorted_runs import run_first, run_starts
from rules.sequential.bursts.burst_duration_limit import RECENT_DAYS, RecentDays
from rules.sequential.bursts.daily_summaries import (
    BLOCK,
    FAR_BEYOND,
    SUMMARY,
    WITHIN,
    Summaries,
    combine,
    day_key,
    day_of,
    merge_neighbours,
    summarise,
)
from rules.sequential.bursts.five_minute_sums import OpenBlocks
from rules.sequential.bursts.learn_from_days import learn
from rules.sequential.bursts.learnt_profile import DAYS, Profile
from rules.state import PAGE, Columns, Composite, Parts, RowSets
from rules.stats.spans.time_buckets import Cells

WARM_DAYS = 7
"""A constraint is in its cold start until it has learnt from this many days."""

_WARM_EVENTS = 100
_KEPT_DAYS = DAYS + 8  # an incident's proof can reach a week back, and those days are then not learnt from
# An accumulator borrows the pooled profile at least until its `Profile.unusual_events` reaches this count:
_TO_SEEM_STEADY = 100  # if it has shown no bursts
_TO_KNOW_BURSTS = 1000  # if it has
RETIRED = -PAGE  # the accumulator that holds the healthy days of all accumulators that are gone
_OPEN = 2**30  # the last day of an incident that has not closed

_RECENT = np.dtype([(name, SUMMARY[name]) for name in ("line", "day", *RecentDays._fields)])
_INCIDENT = np.dtype([("line", "i8"), ("first", "i4"), ("last", "i4"), ("known", "i4"), ("cold", "?")])


class Learnt(NamedTuple):
    """The profiles and recent days that apply on one day, computed from what had arrived before it."""

    accumulators: Ints
    profiles: Profile
    """One profile for each of `accumulators`, followed by an empty one for any other accumulator."""
    pooled: Profile
    """The profile of all accumulators together, including retired ones."""
    warm: bool
    recent: Summaries
    """Each accumulator's newest days, healthy or not, with only their totals."""

    @property
    def any_bursty(self) -> bool:
        return bool(self.pooled.bursty or self.profiles.bursty.any())

    def of(self, accumulators: Ints) -> tuple[Profile, Mask]:
        """These accumulators' own profiles, and which of them also borrow the pooled one."""
        index = np.searchsorted(self.accumulators, accumulators)
        own = self.profiles.take(np.where(np.append(self.accumulators, 0)[index] == accumulators, index, -1))
        needed = np.where(own.bursty, _TO_KNOW_BURSTS, _TO_SEEM_STEADY)
        # One week seldom shows the largest bursts. So a bursty accumulator keeps borrowing until it has as
        # many days as the pooled profile, up to two weeks.
        days = np.where(own.bursty, np.clip(self.pooled.days, WARM_DAYS, 2 * WARM_DAYS), WARM_DAYS)
        return own, self.pooled.bursty & ((own.days < days) | (own.unusual_events < needed))

    def recent_days(self, accumulators: Ints, cutoffs: Floats) -> RecentDays:
        """These accumulators' newest days, of those that begin at or after their cutoff."""
        rows = np.append(self.recent, np.zeros(1, _RECENT))
        age = np.arange(RECENT_DAYS).reshape(-1, *[1] * accumulators.ndim)
        index = np.searchsorted(self.recent["line"], accumulators, side="right") - 1 - age
        found = rows[np.maximum(index, -1)]
        usable = (found["line"] == accumulators) & (found["day"].astype(float) * DAY >= cutoffs)
        return RecentDays._make(found[name] * usable for name in RecentDays._fields)


class BurstHistory(Composite):
    """Daily summaries and incidents. Their stored column `line` holds the accumulator.

    `grade` is called to set the `level` of new summaries, which it gets sorted by accumulator and day.
    """

    def __init__(self, grade: Callable[[Summaries], None]) -> None:
        self._grade = grade
        self._blocks = OpenBlocks()
        self._days, self._incidents = _PagedRows(SUMMARY), _PagedRows(_INCIDENT)
        self._clock = Columns(today=-_OPEN)
        self._clock.reserve(0)
        self._learnt: dict[int, Learnt] = {}
        self._needs_compaction = False

    @property
    def today(self) -> int:
        """The day of the newest tick that brought events."""
        return int(self._clock["today"][0])

    def add(self, cells: Cells) -> None:
        """Take in new cells, whose columns are those of `SpanStatistics.moments`."""
        self._compact()
        days = day_of(cells.tick)
        today = max(self.today, int(days.max()))
        blocks = cells._replace(bucket=np.floor(cells.bucket / BLOCK) * BLOCK)
        ended = self._blocks.take_all() if today > self.today else []
        if (past := days < today).any():
            midnight = (days[past] + 1).astype(float) * DAY
            ended.append(merge_neighbours(blocks.where(past)._replace(tick=midnight)))
            blocks = blocks.where(~past)
        self._blocks.add(blocks)
        self._clock["today"][0] = today
        if ended:
            self._summarise(ended)
            self._learnt.clear()

    def on(self, day: int) -> Learnt:
        """What was known on `day`, which must be covered by the last call to `add`, or be later.

        A day after `today` is treated as `today`.
        """
        day = min(day, self.today)
        if day not in self._learnt:
            self._learnt[day] = self._learn(day)
        return self._learnt[day]

    def open_incidents(self, accumulators: Ints, first_days: Ints, day: int) -> None:
        """Record incidents that opened on `day`, so that their days are not learnt from after that day.

        `first_days` holds the day on which each incident's proof begins, which is the first to be excluded.
        """
        rows = np.zeros(len(accumulators), _INCIDENT)
        rows["line"], rows["first"], rows["last"] = accumulators, first_days, _OPEN
        rows["known"], rows["cold"] = day + 1, not self.on(day).warm
        self._incidents.replace(np.append(self._incidents.rows, rows), accumulators)
        self._forget_after(day)

    def close_incidents(self, accumulators: Ints, day: int) -> None:
        rows = self._incidents.rows
        rows["last"][np.isin(rows["line"], accumulators) & (rows["last"] == _OPEN)] = day
        self._incidents.replace(rows, accumulators)
        self._forget_after(day)

    def accumulators_opened_cold(self) -> Ints:
        """The accumulators with an open incident that began during the cold start."""
        rows = self._incidents.rows
        accumulators: Ints = rows["line"][rows["cold"] & (rows["last"] == _OPEN)]
        return accumulators

    def retire(self, accumulators: Ints) -> None:
        """Free these accumulators' numbers for reuse. Their healthy days stay in the pooled profile."""
        if blocks := self._blocks.take(accumulators):
            self._summarise(blocks)
        rows, incidents = self._days.rows, self._incidents.rows
        if (chosen := np.isin(rows["line"], accumulators)).any():
            healthy = rows[chosen & ~self._in_incident(rows, _OPEN)]
            healthy["line"] = RETIRED
            self._days.replace(np.append(rows[~chosen], healthy), np.append(accumulators, RETIRED))
            self._learnt.clear()
            self._needs_compaction = True
        if (chosen := np.isin(incidents["line"], accumulators)).any():
            self._incidents.replace(incidents[~chosen], accumulators)

    def dump(self) -> Parts:
        self._compact()
        return super().dump()

    def components(self) -> dict[str, object]:
        return {
            "blocks": self._blocks,
            "days": self._days,
            "incidents": self._incidents,
            "clock": self._clock,
        }

    def _summarise(self, blocks: list[Cells]) -> None:
        new = summarise(Cells.join(blocks))
        new = new[np.argsort(day_key(new["line"], new["day"]), kind="stable")]
        self._grade(new)
        self._days.replace(np.append(self._days.rows, new), new["line"])
        self._needs_compaction = True

    def _forget_after(self, day: int) -> None:
        self._learnt = {earlier: learnt for earlier, learnt in self._learnt.items() if earlier <= day}

    def _learn(self, day: int) -> Learnt:
        rows = self._days.rows[self._days.rows["known"] <= day]
        rows = combine(rows, rows["line"], rows["day"])
        healthy = rows[~self._in_incident(rows, day)]
        ongoing = _in_ongoing_excess(healthy)
        # The healthy day before an ongoing excess is not learnt from, but still counts towards ending the
        # cold start. Otherwise an excess could restart a cold start that had ended.
        seen = healthy[~ongoing | (healthy["level"] == WITHIN)]
        warm = len(np.unique(seen["day"])) >= WARM_DAYS and seen["n"].sum() >= _WARM_EVENTS
        healthy = healthy[~ongoing]
        pooled = combine(healthy, healthy["day"]).copy()
        pooled["line"] = 0
        recent = rows[["line", "day", *RecentDays._fields]][_age(rows) < RECENT_DAYS].astype(_RECENT)
        return Learnt(*learn(healthy), learn(pooled)[1].take(np.array(0)), bool(warm), recent)

    def _in_incident(self, rows: Summaries, day: int) -> Mask:
        """The summaries that an incident covers, by what was known on this day.

        An incident that opened during the cold start may be one of the very bursts that must be learnt. It
        covers only the days that were far beyond the limit.
        """
        incidents = self._incidents.rows[self._incidents.rows["known"] <= day]
        keys, covered = day_key(rows["line"], rows["day"]), np.zeros(len(rows), bool)
        for cold, chosen in ((False, True), (True, rows["level"] == FAR_BEYOND)):
            some = incidents[incidents["cold"] == cold]
            begun = np.searchsorted(np.sort(day_key(some["line"], some["first"])), keys, side="right")
            ended = np.searchsorted(np.sort(day_key(some["line"], some["last"])), keys, side="left")
            covered |= (begun > ended) & chosen
        return covered

    def _compact(self) -> None:
        """Merge the summaries of one accumulator and day, and delete what can no longer be used."""
        if not self._needs_compaction:
            return
        self._needs_compaction, today, before = False, self.today, self._days.rows
        rows = combine(before, before["line"], before["day"], np.maximum(before["known"], today))
        in_incident = self._in_incident(rows, today)
        kept = _age(rows) <= RECENT_DAYS
        kept[~in_incident] |= _age(rows[~in_incident]) < _KEPT_DAYS
        self._days.replace(rows[kept], rows["line"][~kept])
        incidents = self._incidents.rows
        if (old := incidents["last"] < today - _KEPT_DAYS).any():
            old &= ~np.isin(incidents["line"], rows["line"][kept & in_incident])
            self._incidents.replace(incidents[~old], incidents["line"][old])


def _age(rows: Summaries) -> Ints:
    """How many newer summaries each one's accumulator has. The rows are sorted by accumulator and day."""
    return (np.arange(len(rows)) - run_first(run_starts(rows["line"][::-1])))[::-1]


def _in_ongoing_excess(rows: Summaries) -> Mask:
    """Mark each accumulator's latest run of days beyond the limit, if it is ongoing, and the day before it.

    These days may be the start of a regression, and an allowance that was learnt from them would hide it. The
    rows must be sorted by accumulator and day.
    """
    newest_first = rows[::-1]
    within = (newest_first["level"] == WITHIN) | (newest_first["line"] == RETIRED)
    first = run_first(run_starts(newest_first["line"]))
    newer_within = np.cumsum(within) - within
    ongoing: Mask = (newer_within == newer_within[first]) & ~within[first]
    return ongoing[::-1]


class _PagedRows:
    """Rows that each belong to an accumulator, saved in pages of many accumulators."""

    def __init__(self, dtype: np.dtype[np.void]) -> None:
        self.rows = np.empty(0, dtype)
        self._changed: set[int] = set()
        self._saved = RowSets()

    def replace(self, rows: Summaries, changed: Ints) -> None:
        self.rows = rows
        self._changed.update(np.unique(changed // PAGE).tolist())

    def dump(self) -> Parts:
        if not self._changed:
            return {}
        order = np.argsort(self.rows["line"], kind="stable")
        page_of, parts = self.rows["line"][order] // PAGE, Parts()
        while self._changed:
            page = self._changed.pop()
            rows = self.rows.take(order[slice(*np.searchsorted(page_of, [page, page + 1]))])
            parts |= self._saved.dump({page: rows if len(rows) else None})
        return parts

    def load(self, parts: dict[str, bytes]) -> None:
        pages = self._saved.load(parts, self.rows.dtype.names or ())
        self.rows = np.concatenate([self.rows, *pages.values()])
