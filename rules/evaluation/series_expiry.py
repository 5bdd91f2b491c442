"""Decides when quiet series and groups are forgotten.

That happens in sweeps at fixed times, so that a replay gives the daemon's result whatever its batch size.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rules.core.frame import KNOWN, Floats, Frame, Ints, Mask, combinations, numbers
from rules.core.quantities import DAY
from rules.core.sorted_runs import code_order, previous, run_ends, run_starts
from rules.model.constraint import Constraint
from rules.model.evidence import Context, Evidence
from rules.model.slice_numbering import Slices, distinct_slice_keys


class _Pauses(NamedTuple):
    """The periods in which a slice has no rows. The first and the last period are infinite."""

    began: Floats
    ended: Floats

    @staticmethod
    def among(known: Floats, codes: Ints, least: float) -> "_Pauses":
        """The pauses of at least `least` seconds, given each row's KNOWN time and slice code."""
        order = code_order(codes)
        times, starts = known[order], run_starts(codes[order])
        began = np.append(previous(times, starts, -np.inf), last := times[run_ends(starts)])
        ended = np.append(times, np.full(len(last), np.inf))
        return _Pauses(began, ended).where(ended - began >= least)

    def where(self, chosen: Mask) -> "_Pauses":
        return _Pauses(self.began[chosen], self.ended[chosen])


class SweepSchedule:
    """Sweeps at regular ticks, each of which forgets what has been quiet for longer than `kept`.

    About two to eight sweeps fall in each period of `kept`. A replay must stop at every sweep, so a short
    period gets fewer of them.
    """

    def __init__(self, kept: float, every: float) -> None:
        self._interval = math.ceil(kept / min(max(kept // DAY, 2), 8) / every) * every
        self._intervals_kept = math.ceil(kept / self._interval) + 1

    def due(self, seen: Floats) -> Floats:
        """For each last-seen time, the time of the sweep that would forget the series or group."""
        due: Floats = (np.floor(seen / self._interval) + self._intervals_kept) * self._interval
        return due

    def may_fall_among(self, known: Floats, seen: Floats) -> bool:
        """A quick test of whether anything can expire by the last of the times in `known`."""
        return bool(self.due(np.fmin.reduce(seen, initial=known[0])) <= known[-1])

    def during(self, pauses: _Pauses, seen: Floats, until: float) -> set[float]:
        """The sweeps up to `until` that may forget a slice during a pause, or after its time in `seen`."""
        due = self.due(pauses.began)
        sweeps = np.append(due[due <= pauses.ended], self.due(seen))
        return set(np.unique(sweeps[sweeps <= until]).tolist())

    def around(self, times: Floats, until: float) -> set[float]:
        """The sweeps up to `until` that fall just before or after one of these times."""
        before = np.floor(times / self._interval)
        sweeps = np.append(before, before + 1) * self._interval
        return set(np.unique(sweeps[sweeps <= until]).tolist())

    def after(self, now: float) -> float:
        """The first sweep after this time."""
        return (math.floor(now / self._interval) + 1) * self._interval


class SeriesExpiry:
    """One constraint's sweep schedules: for series, for groups, and for expiring series early.

    The early schedule applies only while slots are scarce, which means that over half of them are taken.
    """

    def __init__(
        self,
        constraint: Constraint,
        context: Context,
        evidence: Evidence,
        slices: Slices,
        retire_after: float,
    ) -> None:
        self._evidence, self._slices, self._timed = evidence, slices, context.timed
        self._fields, self._retire_after = constraint.slice_types(context.schema), retire_after
        self._slots_have_alpha = bool(constraint.slot_hold)
        self._series = SweepSchedule(max(retire_after + constraint.slot_hold, context.window), context.every)
        self._groups = SweepSchedule(context.window + context.lag + constraint.slot_hold, context.every)
        self._early = SweepSchedule(retire_after, context.every)
        self._next_early = -np.inf

    def sweeps_among(self, frame: Frame, reached: float) -> Iterator[float]:
        """Yield the sweeps after `reached` that a daemon would run between these rows, if they may matter.

        The caller must fold the rows before each sweep, and judge there, before it takes the next.
        """
        if not (self._timed and len(frame)):
            return
        needed, if_crowded, arrivals = self._series_sweeps(frame, reached)
        needed |= self._group_sweeps(frame)
        sweeps = sorted(sweep for sweep in needed | if_crowded if sweep > reached)
        arrived, folded = np.searchsorted(arrivals, sweeps).tolist(), 0
        for index, sweep in enumerate(sweeps):
            # Also stop at the last sweep before slots become scarce, because `expired_series` assumes that
            # the number of slices was the same at all sweeps since its last call.
            last = index + 1 == len(sweeps)
            if last or sweep in needed or self._slices.crowded(arrived[index + 1] - folded):
                folded = arrived[index]
                yield sweep

    def _series_sweeps(self, frame: Frame, reached: float) -> tuple[set[float], set[float], Floats]:
        """Find the sweeps among these rows that may forget a series.

        Returns the sweeps that are always needed, those needed only while slots are scarce, and the sorted
        times at which a new or returning slice may take a slot.
        """
        known, seen = numbers(frame, KNOWN), self._slices.times["seen"]
        early = bool(self._fields) and self._early.may_fall_among(known, seen)
        if not (early or self._series.may_fall_among(known, seen)):
            return set(), set(), np.empty(0)
        codes, keys = distinct_slice_keys(frame, self._fields)
        pauses = _Pauses.among(known, codes, self._retire_after)
        finite = pauses.where(pauses.ended < np.inf)
        # If slots carry no share of alpha, it makes no difference when a slice that never returns is
        # forgotten, so only the pauses that end need a sweep.
        needed = self._series.during(pauses if self._slots_have_alpha else finite, seen, known[-1])
        if not self._slices.crowded(len(keys)):
            return needed, set(), np.empty(0)
        # A slice may also have taken a slot at `reached`, before these rows.
        if_crowded = self._early.around(np.append(finite.ended, reached), known[-1])
        for schedule in (self._series, self._early):
            if_crowded |= schedule.during(pauses, seen, known[-1])
        return needed, if_crowded, np.sort(finite.ended)

    def _group_sweeps(self, frame: Frame) -> set[float]:
        known, seen, groups = numbers(frame, KNOWN), self._evidence.groups_seen(), self._evidence.grouped_by
        if not (groups and self._groups.may_fall_among(known, seen)):
            return set()
        codes, _ = combinations(frame, (*self._fields, *groups))
        return self._groups.during(_Pauses.among(known, codes, 0), seen, known[-1])

    def expired_series(self, now: float) -> Iterator[Mask]:
        """Yield a mask of expired series for each sweep. The caller must release them before continuing."""
        first_early, self._next_early = self._next_early, self._early.after(now)
        if first_early <= now and self._slices.crowded():
            due = np.maximum(self._early.due(self._slices.times["seen"]), first_early)
            # A replay may pass several sweeps at once, and any of them may free enough slots.
            for sweep in np.unique(due[due <= now]).tolist():
                if self._slices.crowded():
                    yield due == sweep
        yield self._series.due(self._slices.times["seen"]) <= now

    def expired_groups(self, now: float) -> Mask:
        return self._groups.due(self._evidence.groups_seen()) <= now
