"""The evidence of `multiplier`: each series' recent readings, judged for divergence and a negative sign."""

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.sorted_runs import last_marked_or_first, previous, run_ends, run_starts, scan
from rules.deterministic.ordered_readings import ReadingQueue, Readings, known
from rules.deterministic.reading_array_operations import LARGEST, latch, sliding
from rules.kinds.multiplier import diagnosis
from rules.kinds.multiplier.diagnosis import FEWEST, LASTING, Trend
from rules.kinds.multiplier.lasting_violation import Persistence
from rules.kinds.multiplier.recent_readings import RecentReadings, windows
from rules.model.evidence import Change, Context, Evidence, Folded, Reading, Rows
from rules.model.proof_doubts import Doubt, doubt_if
from rules.model.status_details import Details
from rules.spec.expressions import Expression
from rules.state import Columns

# The columns of the history. `_OF` is the multiplier, and `_PEAK` the largest lasting excess so far.
_COLUMNS = _OF, _EXCESS, _STEP, _TIME, _PEAK = range(5)
_HEALTHY = ("slack", "binding")
_MOST_RESUMED = 100  # in one batch; a series that resumes more often has only its final readings judged
_CHUNK = 1_000_000  # the most readings that are copied into windows at once


class MultiplierDetails(Details, total=False):
    trend: dict[str, float | None]
    """The fields of `Trend`."""


class MultiplierEvidence(Evidence):
    def __init__(
        self, context: Context, of: Expression, excess: Expression, length: int, cap: float | None
    ) -> None:
        self._length, self._cap = length, cap
        self._queue = ReadingQueue(context, [of, excess])
        # Twice the window, so that a run which resumes from an earlier step still fills one.
        self._history = RecentReadings(2 * self._length, len(_COLUMNS))
        self._persistence = Persistence(self._length)
        # `negative` says that a negative multiplier, and not divergence, last opened the incident. `broken`
        # says that the last reading was unusable. `plateau` is the excess of a run that diverges.
        self._state = Columns(seen=0, open=0, negative=0, broken=0, beyond=0, plateau=np.nan)

    def fold(self, rows: Rows) -> Folded:
        self._state.reserve(rows.series)
        self._state["seen"][rows.series] = 1
        self._history.reserve(rows.series)
        values = self._queue.add(rows)
        return Folded(_usable(values), (values[:, _OF] < 0) | (values[:, _EXCESS] > 0))

    def judge(self, now: float) -> list[Change]:
        new = self._queue.take(now)
        if not len(new.series):
            return []
        usable, ends = _usable(new.values), run_ends(run_starts(new.series))
        self._state["broken"][new.series[ends]] = ~usable[ends]
        self._state["beyond"][new.series[ends]] = new.beyond[ends]
        self._queue.skip(new.series[~usable])
        new = new.where(usable)
        # Of consecutive readings with one step in one tick, the last stands.
        new = new.where(~(np.roll(new.step, -1) == new.step) | run_ends(run_starts(new.series, new.tick)))
        if not len(new.series):
            return []
        # A run resumes when its step does not advance, as after a restart from a checkpoint. Each round
        # processes every series' readings up to its next resumption.
        if (resumed := _resumptions(new)).max() > _MOST_RESUMED:
            resumes_often = np.isin(new.series, new.series[resumed > _MOST_RESUMED])
            resumed = _resumptions(new := new.where(~(resumes_often & _superseded(new))))
        order = np.argsort(resumed, kind="stable")
        rounds = np.split(order, np.flatnonzero(run_starts(resumed[order]))[1:])
        return [change for rows in rounds for change in self._extend(new.where(rows))]

    def _extend(self, new: Readings) -> list[Change]:
        """Add readings whose steps rise within each series, and judge the window that each one ends."""
        state, starts = self._state, run_starts(new.series)
        series, ends = new.series[starts], run_ends(starts)
        resumed = starts & (new.step <= self._history.table[new.series, -1, _STEP])
        if resumed.any():
            self._history.rewind(new.series[resumed], _STEP, new.step[resumed])
            self._persistence.rewind(new.series[resumed], new.step[resumed])
        rows = np.column_stack([new.values, new.step, new.time, np.full(len(starts), np.nan)])
        chain, at = self._history.chain(series, starts, rows)
        lasting = np.nan_to_num(sliding(np.minimum, np.abs(chain[:, _EXCESS]), LASTING, at))
        chain[at, _PEAK] = scan(np.maximum, np.fmax(lasting, chain[at - 1, _PEAK]), starts)
        self._history.keep(series, chain, at[ends])

        judged = run_ends(run_starts(new.series, new.tick)) | self._queue.stepped
        negative = new.values[:, _OF] < 0
        diverges = self._diverges(new, starts, chain, at)
        # To recover, the multiplier must not have been negative for a tenth of the window.
        negatives = np.cumsum(chain[:, _OF] < 0)
        recovered = judged & ~diverges & (negatives[at] == negatives[at - max(1, self._length // 10)])
        diverges &= judged
        opens = (judged & negative) | diverges
        is_open, flips = latch(opens, recovered, starts, state["open"][new.series])
        by_sign, _ = latch(opens & negative, diverges, starts, state["negative"][new.series])
        state["open"][series], state["negative"][series] = is_open[ends], by_sign[ends]
        described = self._describe(
            chain, at[flips], is_open[flips], negative[flips], np.zeros(len(flips), bool)
        )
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

    def _diverges(self, new: Readings, starts: Mask, chain: Floats, at: Ints) -> Mask:
        """As of each reading, whether a span has shown divergence and none has since shown its end."""
        multiplier, late = chain[:, _OF], (self._length + 1) // 2
        findings = self._persistence.follow(new.series, new.values[:, _OF], new.values[:, _EXCESS], new.step)
        shown = diagnosis.violated(findings.lasting, chain[at, _PEAK])
        if len(ends := at[shown]):
            lowest, highest = (sliding(way, multiplier, late, ends) for way in (np.minimum, np.maximum))
            shown[shown] = ~diagnosis.flat(lowest, highest) & ~diagnosis.at_cap(multiplier[ends], self._cap)
        before = self._state["plateau"][new.series]
        plateau = np.where(shown, findings.lasting, before)[last_marked_or_first(shown, starts)]
        diverges, _ = latch(shown, findings.over_from < plateau, starts, before)
        last = run_ends(starts)
        self._state["plateau"][new.series[last]] = np.where(diverges, plateau, np.nan)[last]
        return diverges

    def _describe(
        self, table: Floats, ends: Ints, is_open: Mask, negative: Mask, climbs: Mask
    ) -> list[MultiplierDetails]:
        """The details of the windows that end at these rows of a table."""
        described: list[MultiplierDetails] = []
        for first in range(0, len(ends), size := max(1, _CHUNK // self._length)):
            recent = windows(table, self._length, ends[first : first + size])
            multiplier, excess, peaks = (recent[:, :, column] for column in (_OF, _EXCESS, _PEAK))
            names, trends = diagnosis.diagnose(multiplier, excess, peaks, self._cap)
            found = zip(names, np.array(trends).T.tolist(), recent[:, -1].tolist(), strict=True)
            for index, (name, figures, last) in enumerate(found, first):
                if is_open[index] and name not in ("capped", "negative"):
                    name = "negative" if negative[index] else "diverging"
                elif climbs[index] and name in _HEALTHY:
                    name = "rising"
                summary, step = diagnosis.summary(name, last[_OF], figures), known(last[_STEP])
                trend = dict(zip(Trend._fields, map(known, figures), strict=True))
                described.append({"diagnosis": name, "summary": summary, "trend": trend, "step": step})
        return described

    def read(self, series: Ints, now: float) -> list[Reading]:
        table = self._history.table
        some = series[~np.isnan(table[series, -1, _OF])]
        is_open, negative = (self._state[name][some] > 0 for name in ("open", "negative"))
        ends = (some + 1) * table.shape[1] - 1
        findings = self._describe(
            table.reshape(-1, len(_COLUMNS)), ends, is_open, negative, self._persistence.climbs(some)
        )
        described = dict(zip(some.tolist(), findings, strict=True))
        return [self._reading(one, described.get(one)) for one in series.tolist()]

    def _reading(self, series: int, details: MultiplierDetails | None) -> Reading:
        broken = bool(self._state["broken"][series])
        unusable = self._queue.details(series, broken)
        if details is None:
            return Reading(0, False, details=unusable)
        n, table = int(details["trend"]["readings"] or 0), self._history.table[series]
        if (missing := min(FEWEST, self._length) - n) > 0:
            details["needs"] = missing
        if self._state["beyond"][series]:
            details["out_of_range"] = 1
        healthy = details["diagnosis"] in _HEALTHY
        holds = healthy and not broken and not details.keys() & {"needs", "out_of_range"}
        estimate, since = float(table[-1, _OF]), float(table[-n, _TIME])
        excess = details["trend"]["excess_after"] or 0.0
        details = {**details, **unusable}
        return Reading(n, holds, estimate, since=since, excess=excess, details=details)

    def rearm(self, series: int, now: float) -> None:
        self.forget(np.array([series]))

    def forget(self, series: Ints) -> None:
        self._history.put(series, np.nan)
        self._state.clear(series)
        self._queue.state.clear(series)
        self._persistence.forget(series)

    def components(self) -> dict[str, object]:
        return {
            "history": self._history,
            "state": self._state,
            "inbox": self._queue.state,
            "spans": self._persistence,
        }

    def load(self, parts: dict[str, bytes]) -> None:
        super().load(parts)
        self._history.reserve(np.flatnonzero(self._state["seen"]))


def _usable(values: Floats) -> Mask:
    return (np.abs(values[:, _OF]) < LARGEST) & (np.abs(values[:, _EXCESS]) < LARGEST)


def _resumptions(new: Readings) -> Floats:
    """For each reading, how many times its series has resumed from an earlier or equal step in this batch."""
    starts = run_starts(new.series)
    return scan(np.add, (new.step <= previous(new.step, starts, np.nan)).astype(float), starts)


def _superseded(new: Readings) -> Mask:
    """The readings that a later one of their series replaces."""
    steps, starts = new.step[::-1], run_starts(new.series[::-1])
    return (steps >= previous(scan(np.minimum, steps, starts), starts, np.inf))[::-1]
