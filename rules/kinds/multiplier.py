"""`multiplier`: diagnoses the Lagrange multiplier that a trainer reports."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pydantic
from numpy.lib.stride_tricks import sliding_window_view

from rules.constraint import Constraint
from rules.doubts import Doubt, doubt_if
from rules.evidence import Change, Context, Evidence, Folded, Reading, Rows
from rules.expressions import Expression
from rules.frame import Floats, Ints, Mask
from rules.plain import diagnosis
from rules.plain.creep import Creep
from rules.plain.diagnosis import FEWEST, LASTING, MOSTLY, NOT_COLLAPSED, Trend
from rules.plain.history import History
from rules.plain.ordered import Inbox, Readings, known
from rules.plain.runs import LARGEST, latch, previous, scan, sliding
from rules.quantities import Number
from rules.saving import Columns, Parts, dump_all, load_all
from rules.settings import Settings
from rules.stats.arrays import run_ends, run_starts

_COLUMNS = _OF, _EXCESS, _STEP, _TIME, _PEAK = range(5)  # of the history
_MOST_RESUMED = 100  # times in one batch; of a series that goes back more often, only what stands is judged
_CHUNK = 1_000_000  # readings that are gathered at once


class Reported(Settings):
    of: Expression
    """The multiplier."""
    excess: Expression
    """How far the trainer's constraint is exceeded, as in `cost - 25`; negative when it is met."""
    readings: int = pydantic.Field(200, ge=4, le=10_000)
    """How many readings a diagnosis covers. It must outlast the run's swings."""
    cap: Number | None = pydantic.Field(None, gt=0)
    """The highest value that the trainer lets the multiplier take."""


class Multiplier(Constraint):
    kind = "multiplier"

    multiplier: Reported

    def expressions(self) -> Iterator[tuple[tuple[str | int, ...], Expression]]:
        yield ("multiplier", "of"), self.multiplier.of
        yield ("multiplier", "excess"), self.multiplier.excess

    def measure(self) -> str:
        return f"multiplier {self.multiplier.of}"

    def why_no_automatic_kill(self) -> str | None:
        return "a multiplier's diagnosis is a heuristic and no proof; use `mode: approval`"

    def evidence(self, context: Context) -> Evidence:
        return MultiplierEvidence(self.multiplier, context)


class MultiplierEvidence(Evidence):
    def __init__(self, reported: Reported, context: Context) -> None:
        self._length, self._cap = reported.readings, reported.cap
        self._inbox = Inbox(context, [reported.of, reported.excess])
        # Twice the window, so that a run which resumes from an earlier step still fills one.
        self._history = History(2 * self._length, len(_COLUMNS))
        self._creep = Creep(self._length)
        # `broken` says that the last reading was unusable.
        self._state = Columns(seen=0, open=0, negative=0, broken=0, beyond=0)

    def fold(self, rows: Rows) -> Folded:
        self._state.reserve(rows.series)
        self._state["seen"][rows.series] = 1
        self._history.reserve(rows.series)
        values = self._inbox.add(rows)
        return Folded(_usable(values), (values[:, _OF] < 0) | (values[:, _EXCESS] > 0))

    def judge(self, now: float) -> list[Change]:
        new = self._inbox.take(now)
        if not len(new.series):
            return []
        usable, ends = _usable(new.values), run_ends(run_starts(new.series))
        self._state["broken"][new.series[ends]] = ~usable[ends]
        self._state["beyond"][new.series[ends]] = new.beyond[ends]
        self._inbox.skip(new.series[~usable])
        new = new.where(usable)
        new = new.where(~(np.roll(new.step, -1) == new.step) | run_ends(run_starts(new.series, new.tick)))
        if not len(new.series):
            return []
        # Each round takes every series as far as its next resumption.
        if (resumed := _resumptions(new)).max() > _MOST_RESUMED:
            restless = np.isin(new.series, new.series[resumed > _MOST_RESUMED])
            resumed = _resumptions(new := new.where(~(restless & _undone(new))))
        order = np.argsort(resumed, kind="stable")
        rounds = np.split(order, np.flatnonzero(run_starts(resumed[order]))[1:])
        return [change for rows in rounds for change in self._extend(new.where(rows))]

    def _extend(self, new: Readings) -> list[Change]:
        """Add readings whose steps rise within each series, and judge the window that each one ends."""
        state, starts = self._state, run_starts(new.series)
        series, ends = new.series[starts], run_ends(starts)
        chain, at = self._chain(new, starts)
        lasting = np.nan_to_num(sliding(np.minimum, np.abs(chain[:, _EXCESS]), LASTING, at))
        chain[at, _PEAK] = scan(np.maximum, np.fmax(lasting, chain[at - 1, _PEAK]), starts)
        self._history.put(series, _windows(chain, 2 * self._length, at[ends]))

        judged = run_ends(run_starts(new.series, new.tick)) | self._inbox.stepped
        negative = new.values[:, _OF] < 0
        diverges, eased = self._divergence(chain, at, self._creeps(new, starts, chain, at))
        # A negative multiplier must stay away for a tenth of the window.
        negatives = np.cumsum(chain[:, _OF] < 0)
        eased &= judged & (negatives[at] == negatives[at - max(1, self._length // 10)])
        diverges &= judged
        opens = (judged & negative) | diverges
        is_open, flips = latch(opens, eased, starts, state["open"][new.series])
        cause, _ = latch(opens & negative, diverges, starts, state["negative"][new.series])
        state["open"][series], state["negative"][series] = is_open[ends], cause[ends]
        described = self._describe(chain, at[flips], is_open[flips], negative[flips])
        return [
            Change(
                int(new.series[row]),
                "opened" if is_open[row] else "closed",
                float(new.tick[row]),
                float(new.values[row, _OF]),
                step=known(new.step[row]),
                doubts=doubt_if(Doubt.OUT_OF_RANGE, new.beyond[row]),
                details=details,
            )
            for row, details in zip(flips, described, strict=True)
        ]

    def _chain(self, new: Readings, starts: Mask) -> tuple[Floats, Ints]:
        """Each series' history and then its new readings, in one table; and where the new ones lie in it."""
        old = self._history.table[new.series[starts]]
        length = old.shape[1]
        undone = (old[:, :, _STEP] >= new.step[starts, None]).sum(axis=1)
        resumed = np.flatnonzero(undone)
        shifted = (np.arange(length) - undone[resumed, None])[:, :, None]
        old[resumed] = np.where(shifted < 0, np.nan, np.take_along_axis(old[resumed], shifted, axis=1))
        at = np.arange(len(starts)) + np.cumsum(starts) * length
        chain = np.full((at[-1] + 1, len(_COLUMNS)), np.nan)
        chain[at, :_PEAK] = np.column_stack([new.values, new.step, new.time])
        chain[at[starts, None] - np.arange(length, 0, -1)] = old
        return chain, at

    def _creeps(self, new: Readings, starts: Mask, chain: Floats, at: Ints) -> Mask:
        """A run that has gone back further than its history reaches starts afresh."""
        self._creep.state.clear(new.series[starts & np.isnan(chain[at - 1, _OF])])
        smoothed = sliding(np.add, chain[:, _EXCESS], self._creep.smoothed, at) / self._creep.smoothed
        excess = np.where(np.isnan(smoothed), new.values[:, _EXCESS], smoothed)
        return self._creep.follow(new.series, starts, new.values[:, _OF], excess)

    def _divergence(self, chain: Floats, at: Ints, creeps: Mask) -> tuple[Mask, Mask]:
        """Where a full window diverges or the run creeps, and where the violation has clearly eased."""
        length, early = self._length, self._length // 2
        late, multiplier, excess = length - early, chain[:, _OF], chain[:, _EXCESS]
        flags = ~np.isnan(multiplier), diagnosis.violated(excess, chain[:, _PEAK])
        count, violated = (total[at] - total[at - length] for total in map(np.cumsum, flags))
        means = (
            sliding(np.add, values, size, ends) / size
            for values in (multiplier, excess)
            for size, ends in ((early, at - late), (late, at))
        )
        trend = Trend(count.astype(float), violated / count, *means)
        stuck = diagnosis.flat(*(sliding(way, multiplier, late, at) for way in (np.minimum, np.maximum)))
        diverges = (trend.diverges() | creeps) & ~stuck & ~diagnosis.at_cap(multiplier[at], self._cap)
        # The means of a window that is not full are NaN, so its share alone decides.
        collapsed = trend.excess_after < NOT_COLLAPSED * trend.excess_before
        return diverges, ((trend.violated_share < MOSTLY) | collapsed) & ~creeps

    def _describe(self, table: Floats, ends: Ints, is_open: Mask, negative: Mask) -> list[dict[str, Any]]:
        """The details of the windows that end at these rows of a table."""
        names: list[str] = []
        trends: list[list[float]] = []
        for first in range(0, len(ends), size := max(1, _CHUNK // self._length)):
            windows = _windows(table, self._length, ends[first : first + size])
            multiplier, excess, peaks = (windows[:, :, column] for column in (_OF, _EXCESS, _PEAK))
            found, trend = diagnosis.diagnose(multiplier, excess, peaks, self._cap)
            names += found
            trends += np.array(trend).T.tolist()
        described = []
        for index, (name, figures, last) in enumerate(zip(names, trends, table[ends].tolist(), strict=True)):
            if is_open[index] and name not in ("capped", "negative"):
                name = "negative" if negative[index] else "diverging"
            described.append(
                {
                    "diagnosis": name,
                    "summary": diagnosis.summary(name, last[_OF], figures),
                    "trend": dict(zip(Trend._fields, map(known, figures), strict=True)),
                    "step": known(last[_STEP]),
                }
            )
        return described

    def read(self, series: Ints, now: float) -> list[Reading]:
        table = self._history.table
        some = series[~np.isnan(table[series, -1, _OF])]
        flags = (self._state[name][some] > 0 for name in ("open", "negative"))
        found = self._describe(table.reshape(-1, len(_COLUMNS)), (some + 1) * table.shape[1] - 1, *flags)
        described = dict(zip(some.tolist(), found, strict=True))
        return [self._reading(one, described.get(one)) for one in series.tolist()]

    def _reading(self, series: int, details: dict[str, Any] | None) -> Reading:
        broken = bool(self._state["broken"][series])
        unusable = self._inbox.details(series, broken)
        if details is None:
            return Reading(0, False, details=unusable)
        n, table = int(details["trend"]["readings"]), self._history.table[series]
        if (missing := min(FEWEST, self._length) - n) > 0:
            details["needs"] = missing
        if self._state["beyond"][series]:
            details["out_of_range"] = 1
        healthy = details["diagnosis"] in ("slack", "binding")
        holds = healthy and not broken and not details.keys() & {"needs", "out_of_range"}
        estimate, since = float(table[-1, _OF]), float(table[-n, _TIME])
        excess = details["trend"]["excess_after"] or 0.0
        return Reading(n, holds, estimate, since=since, excess=excess, details=details | unusable)

    def rearm(self, series: int, now: float) -> None:
        self.forget(np.array([series]))

    def forget(self, series: Ints) -> None:
        self._history.put(series, np.nan)
        self._state.clear(series)
        self._inbox.state.clear(series)
        self._creep.state.clear(series)

    def dump(self) -> Parts:
        return dump_all(
            history=self._history, state=self._state, inbox=self._inbox.state, creep=self._creep.state
        )

    def load(self, parts: dict[str, bytes]) -> None:
        load_all(
            parts, history=self._history, state=self._state, inbox=self._inbox.state, creep=self._creep.state
        )
        self._history.reserve(np.flatnonzero(self._state["seen"]))


def _usable(values: Floats) -> Mask:
    return (np.abs(values[:, _OF]) < LARGEST) & (np.abs(values[:, _EXCESS]) < LARGEST)


def _resumptions(new: Readings) -> Floats:
    """How often each reading's series has gone back so far."""
    starts = run_starts(new.series)
    return scan(np.add, (new.step <= previous(new.step, starts, np.nan)).astype(float), starts)


def _undone(new: Readings) -> Mask:
    """The readings that a later one of their series replaces."""
    steps, starts = new.step[::-1], run_starts(new.series[::-1])
    return (steps >= previous(scan(np.minimum, steps, starts), starts, np.inf))[::-1]


def _windows(table: Floats, length: int, ends: Ints) -> Floats:
    """The `length` rows up to each of these."""
    return np.moveaxis(sliding_window_view(table, length, axis=0)[ends - length + 1], -1, 1)
