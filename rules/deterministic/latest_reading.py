"""Evidence that rests on each series' latest reading: the core of `value` and `kkt`."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.sorted_runs import last_marked_or_first, previous, run_ends, run_starts
from rules.deterministic.first_clean_proof import Doubted, change_events
from rules.deterministic.ordered_readings import ReadingQueue, Readings, known
from rules.deterministic.reading_array_operations import first_tick, latch
from rules.model.evidence import Change, Context, Evidence, Folded, Reading, Rows
from rules.model.proof_doubts import Doubt, doubt_if
from rules.spec.expressions import Expression
from rules.state import Columns
from rules.wording.evidence_notes import waiting_to_change
from rules.wording.unusable_values import LATEST_OUT_OF_RANGE

BAD, UNSURE, GOOD = 1.0, 0.0, -1.0


class LatestReading(Evidence):
    """An incident opens once readings have been bad for `hold` seconds, and closes once good for as long.

    An unusable reading does not interrupt a run of bad readings, but does end a run of good ones.

    A reading is the values of the expressions `needed` and then `more`, so the arrays that a subclass
    is given have the axes (row, expression). A row that lacks a field of `needed` is no reading at all.
    One that lacks a field of `more` is a reading with NaN in that column.
    """

    def __init__(
        self, context: Context, hold: float, needed: Sequence[Expression], more: Sequence[Expression] = ()
    ) -> None:
        self._context, self._hold = context, hold if context.timed else 0.0
        self._queue = ReadingQueue(context, needed, more)
        self._values = [f"value{index}" for index in range(len(needed) + len(more))]
        # The state holds each series' last usable reading. `began` is when its standing (BAD, GOOD or UNSURE)
        # last changed, or when readings resumed after a gap. `broken` says that an unusable reading followed
        # it, and `muted` that a person resolved its incident.
        blank = dict.fromkeys(["tick", "time", "step", "began", *self._values], np.nan)
        self._state = Columns(open=0, standing=UNSURE, beyond=0, broken=0, muted=0, **blank)
        self._doubted = Doubted()
        self._resumed = False

    @property
    def looks_back(self) -> float:
        return self._hold + self._context.every

    @abstractmethod
    def standing(self, values: Floats) -> Floats:
        """Classify each row of values as BAD or GOOD, or NaN if it is unusable, as 0/0 is.

        UNSURE is for a usable row that shows neither. An infinite figure may be BAD, and is never GOOD.
        """

    @abstractmethod
    def describe(self, values: Floats) -> list[Reading]:
        """The estimate and the details of each row of usable values. `known` turns infinity into None."""

    def fold(self, rows: Rows) -> Folded:
        self._state.reserve(rows.series)
        standing = self.standing(self._queue.add(rows))
        return Folded(~np.isnan(standing), standing == BAD)

    def outdated(self, rows: Rows) -> Mask | None:
        if self._queue.stepped:
            return None
        return np.less(rows.time, self._state["time"][rows.series] - self._context.stale_after)

    def judge(self, now: float) -> list[Change]:
        state, new = self._state, self._queue.take(now)
        # Without a new reading, a series can still change if its `hold` is running, or after an edit.
        waiting = state["standing"] == np.where(state["open"] > 0, GOOD, BAD)
        waiting |= self._resumed & ~np.isnan(state["time"])
        self._resumed = False
        if not waiting.any() and not len(new.series):
            return []
        waiting[new.series] = True
        return self._judge_series(np.flatnonzero(waiting), new, now)

    def _judge_series(self, judged: Ints, new: Readings, now: float) -> list[Change]:
        """Judge these series' new readings in order, keep the last of each, and return the changes."""
        state = self._state
        # Each series' run of rows begins with the reading that it had before.
        rows = Readings.join([self._kept(judged), new])
        rows = rows.where(np.argsort(rows.series, kind="stable"))
        series, starts = rows.series, run_starts(rows.series)
        ends, standing = run_ends(starts), self.standing(rows.values)
        broken = np.where(starts, state["broken"][series] > 0, np.isnan(standing))
        self._queue.skip(series[broken & ~starts])
        # An unusable reading repeats the last usable one, at its own tick.
        last_usable = last_marked_or_first(~broken, starts)
        rows = rows.where(last_usable)._replace(tick=rows.tick)
        standing = np.nan_to_num(standing[last_usable])
        muted = starts[last_usable] & (state["muted"][series] > 0)
        standing[muted | ((standing == GOOD) & (broken | rows.beyond))] = UNSURE

        next_tick = np.where(ends, np.inf, np.roll(rows.tick, -1))
        # The stored reading's standing can differ from its stored standing only if the limit was edited.
        edited = starts & (standing != state["standing"][series])
        tick = np.where(edited, np.minimum(next_tick, now), rows.tick)
        after_gap = rows.time - np.roll(rows.time, 1) > self._context.stale_after
        run_start = last_marked_or_first((standing != previous(standing, starts, np.nan)) | after_gap, starts)
        began = np.where(starts & ~edited, state["began"][series], np.minimum(rows.time, tick))[run_start]
        # A reading is judged from its own tick until the next reading's, unless it goes stale first.
        at = np.maximum(tick, first_tick(began + self._hold, self._context.every)) if self._hold else tick
        due = (at < next_tick) & (at <= now) & ((at == tick) | (at - rows.time <= self._context.stale_after))
        due |= self._queue.stepped & (at == tick) & ~starts
        opens, closes = due & (standing == BAD), due & (standing == GOOD)
        is_open, flips = latch(opens, closes, starts, state["open"][series])

        columns = {"open": is_open, "standing": standing, "broken": broken, "muted": muted, "began": began}
        columns |= {"tick": tick, "time": rows.time, "step": rows.step, "beyond": rows.beyond}
        for name, column in (columns | dict(zip(self._values, rows.values.T, strict=True))).items():
            state[name][series[ends]] = column[ends]
        np.maximum.at(self._queue.state["clock"], series[flips], at[flips])
        cleared = self._doubted.cleared(series, is_open, flips, clean=opens & ~rows.beyond & ~broken)
        changed, events = change_events(is_open, flips, cleared)
        return [
            Change(
                int(series[row]),
                event,
                float(at[row]),
                reading.estimate,
                step=known(rows.step[row]),
                doubts=doubt_if(Doubt.OUT_OF_RANGE, rows.beyond[row])
                | doubt_if(Doubt.MISSING_VALUES, broken[row]),
                details=reading.details,
            )
            for row, event, reading in zip(changed, events, self.describe(rows.values[changed]), strict=True)
        ]

    def _kept(self, series: Ints) -> Readings:
        tick, time, step, beyond = (self._state[name][series] for name in ("tick", "time", "step", "beyond"))
        values = np.column_stack([self._state[name][series] for name in self._values])
        return Readings(series, tick, time, step, beyond > 0, values)

    def read(self, series: Ints, now: float) -> list[Reading]:
        kept = self._kept(series)
        usable = ~np.isnan(self.standing(kept.values))
        described = iter(self.describe(kept.values[usable]))
        return [
            self._reading(one, next(described) if some else Reading(0, False))
            for one, some in zip(series.tolist(), usable.tolist(), strict=True)
        ]

    def _reading(self, series: int, reading: Reading) -> Reading:
        state, details = self._state, reading.details.copy()
        standing, is_open = state["standing"][series], state["open"][series] > 0
        if reading.n and (step := known(state["step"][series])) is not None:
            details["step"] = step
        if standing == (GOOD if is_open else BAD) and self._hold:
            details["summary"] = waiting_to_change(is_open, state["began"][series], self._hold)
        if state["beyond"][series] and reading.n:
            details["out_of_range"] = 1
            details["summary"] = LATEST_OUT_OF_RANGE
        details |= self._queue.details(series, bool(state["broken"][series]))
        since = known(state["time"][series]) if reading.n else None
        return replace(reading, holds=bool(standing == GOOD), since=since, details=details)

    def rearm(self, series: int, now: float) -> None:
        for name, value in (("open", 0), ("muted", 1), ("standing", UNSURE)):
            self._state[name][series] = value
        self._queue.state["clock"][series] = now

    def withdraw(self, series: int) -> None:
        self._state["open"][series] = 0

    def forget(self, series: Ints) -> None:
        self._state.clear(series)
        self._queue.state.clear(series)

    def components(self) -> dict[str, object]:
        return {"state": self._state, "inbox": self._queue.state, "doubted": self._doubted.state}

    def load(self, parts: dict[str, bytes]) -> None:
        super().load(parts)
        self._resumed = True
