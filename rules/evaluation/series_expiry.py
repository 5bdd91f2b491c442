"""When quiet series and groups are forgotten.

That happens in sweeps at fixed times, so that a replay gives the daemon's result whatever its batch size.
"""

import math
from collections.abc import Iterator

import numpy as np

from rules.core.frame import KNOWN, Floats, Frame, Ints, Mask, combinations, numbers
from rules.core.quantities import DAY
from rules.model.constraint import Constraint
from rules.model.evidence import Context, Evidence
from rules.model.slices import Slices


class SweepSchedule:
    """Sweeps at regular ticks, each of which forgets what has been quiet for longer than `kept`.

    There are two to eight in each period of `kept`. A replay must stop for each, so a short period gets few.
    """

    def __init__(self, kept: float, every: float) -> None:
        self._interval = math.ceil(kept / min(max(kept // DAY, 2), 8) / every) * every
        self._intervals_kept = math.ceil(kept / self._interval) + 1

    def due(self, seen: Floats) -> Floats:
        """The sweep that forgets what was last seen at each of these times."""
        due: Floats = (np.floor(seen / self._interval) + self._intervals_kept) * self._interval
        return due

    def may_fall_among(self, known: Floats, seen: Floats) -> bool:
        """A quick test of whether anything can expire by the last of the rows that are `known` then."""
        return bool(self.due(np.fmin.reduce(seen, initial=known[0])) <= known[-1])

    def among(self, known: Floats, codes: Ints, seen: Floats) -> Floats:
        """The sweeps up to the last of these rows that may forget one of their slices, or one `seen`."""
        order = np.argsort(codes, kind="stable")
        codes, due = codes[order], self.due(known[order])
        returns_in_time = np.append((codes[1:] == codes[:-1]) & (known[order][1:] < due[:-1]), False)
        sweeps = np.append(due[~returns_in_time], self.due(seen))
        return np.unique(sweeps[sweeps <= known[-1]])

    def arrivals(self, known: Floats, codes: Ints) -> Floats:
        """The times, in order, at which the slice of one of these rows may take a slot."""
        order = np.argsort(codes, kind="stable")
        codes, times = codes[order], known[order]
        has_slot = np.append(False, (codes[1:] == codes[:-1]) & (times[1:] < self.due(times[:-1])))
        return np.sort(times[~has_slot])

    def around(self, times: Floats, until: float) -> Floats:
        """The sweeps up to `until` that fall just before or after one of these times."""
        before = np.floor(times / self._interval)
        sweeps = np.append(before, before + 1) * self._interval
        return np.unique(sweeps[sweeps <= until])

    def after(self, now: float) -> float:
        """The first sweep after this time."""
        return (math.floor(now / self._interval) + 1) * self._interval


class SeriesExpiry:
    """One constraint's sweeps: for series, for groups, and earlier ones for series while slots are scarce."""

    def __init__(
        self,
        constraint: Constraint,
        context: Context,
        evidence: Evidence,
        slices: Slices,
        retire_after: float,
    ) -> None:
        self._evidence, self._slices, self._timed = evidence, slices, context.timed
        self._fields = constraint.slice_fields(context.schema)
        self._series = SweepSchedule(max(retire_after + constraint.slot_hold, context.window), context.every)
        self._groups = SweepSchedule(context.window + context.lag + constraint.slot_hold, context.every)
        self._early = SweepSchedule(retire_after, context.every)
        self._next_early = -np.inf

    def sweeps_among(self, frame: Frame, reached: float) -> Iterator[float]:
        """The sweeps after `reached` that a daemon would have met among these rows, and that may matter.

        The caller must fold the rows before each sweep, and judge there, before it takes the next.
        """
        if not (self._timed and len(frame)):
            return
        known, seen, regular = numbers(frame, KNOWN), self._slices.times["seen"], set()
        schedules = [(self._series, self._fields, seen)]
        if groups := self._evidence.grouped_by:
            schedules.append((self._groups, self._fields + groups, self._evidence.groups_seen()))
        for schedule, fields, last_seen in schedules:
            if schedule.may_fall_among(known, last_seen):
                regular.update(schedule.among(known, combinations(frame, fields)[0], last_seen).tolist())
        early, arrivals = self._early_sweeps(frame, reached)
        sweeps = sorted(sweep for sweep in regular | early if sweep > reached)
        arrived, folded = np.searchsorted(arrivals, sweeps).tolist(), 0
        for index, sweep in enumerate(sweeps):
            # An early sweep does nothing until slots are scarce. The one before that is needed too, since
            # `expired_series` takes all sweeps since its last call to have met as many slices as there are.
            last = index + 1 == len(sweeps)
            if last or sweep in regular or self._slices.crowded(arrived[index + 1] - folded):
                folded = arrived[index]
                yield sweep

    def _early_sweeps(self, frame: Frame, reached: float) -> tuple[set[float], Floats]:
        """The early sweeps that may matter among these rows, and the times at which a slot may be taken."""
        known, seen = numbers(frame, KNOWN), self._slices.times["seen"]
        if self._fields and self._early.may_fall_among(known, seen):
            codes, keys = combinations(frame, self._fields)
            if self._slices.crowded(len(keys)):
                arrivals = self._early.arrivals(known, codes)
                # A slice may also have taken a slot at `reached`, before these rows.
                around = self._early.around(np.append(arrivals, reached), known[-1])
                return {*self._early.among(known, codes, seen).tolist(), *around.tolist()}, arrivals
        return set(), np.empty(0)

    def expired_series(self, now: float) -> Iterator[Mask]:
        """The series to forget, sweep by sweep. The caller must release each lot before it takes the next."""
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
