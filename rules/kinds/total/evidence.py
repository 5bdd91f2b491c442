"""The evidence of `total`: a sum over a sliding window, judged at each tick at which it changes."""

from functools import partial

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import HOUR, LONGEST, show_duration, show_number, show_time
from rules.core.sorted_runs import run_ends, run_starts, run_sums, scan
from rules.deterministic.first_clean_proof import Doubted, change_events
from rules.deterministic.ordered_readings import known, steps_of
from rules.deterministic.reading_array_operations import LARGEST, beyond, first_tick, latch
from rules.deterministic.sliding_window import SUMS, Moves, SlidingWindow, doubts
from rules.kinds.total.forecast import forecast
from rules.model.constraint import Limited
from rules.model.evidence import Change, Context, Evidence, Folded, Reading, Rows
from rules.model.proof_doubts import Doubt, doubt_if
from rules.model.status_details import Details
from rules.spec.expressions import Expression
from rules.state import Columns

MARGIN = 0.05  # how far inside its limit a total must be for its incident to close
# The window's resolution: as fine as a budget of cells for all series allows.
MOST_GRAINS, FEWEST_GRAINS, MOST_CELLS = 50_000, 100, 2_000_000
_WAITING = f"The incident stays open until a new row finds the total {MARGIN:.0%} inside its limit."


class TotalDetails(Details, total=False):
    remaining: float
    per_hour: float | None
    runs_out_at: str | None
    runs_out_in: float
    """In seconds."""


def usable_amounts(values: Floats) -> Floats:
    """The values, with NaN for those that are too large to sum."""
    return np.where(np.abs(values) < LARGEST, values, np.nan)


class TotalEvidence(Evidence):
    cumulative = True

    def __init__(self, constraint: Limited, amount: Expression, context: Context) -> None:
        self._total, self._limit, self._context = amount, constraint.limit, context
        series = constraint.max_slices if constraint.slice_fields(context.schema) else 1
        self._window = SlidingWindow(context, min(MOST_GRAINS, max(FEWEST_GRAINS, MOST_CELLS // series)))
        # `muted` is set when a person resolves the incident, and lasts until the total moves further beyond
        # the limit or returns inside it. `first` is the time of the first usable row.
        self._state = Columns(open=0, muted=0, first=np.nan, clock=-np.inf)
        self._doubted = Doubted()
        field = context.schema.all_fields.get(self._total.field or "")
        self._largest_refund = max(0.0, -field.range[0]) if field and field.range else 0.0
        self._stepped: list[Floats] = []  # the new rows' series, tick, step and amount, if they have steps
        self._judged = -np.inf
        self._resumed = False

    def fold(self, rows: Rows) -> Folded:
        amounts = usable_amounts(rows.values(self._total))
        usable = ~np.isnan(amounts)
        self._window.add(rows, amounts)
        self._state.reserve(rows.series)
        np.fmin.at(self._state["first"], rows.series[usable], rows.time[usable])
        if self._context.schema.step:
            stepped = np.array([rows.series, rows.tick, steps_of(rows), amounts * rows.sign])
            self._stepped.append(stepped[:, usable])
        return Folded(usable, (amounts > 0) & (self._limit.high is not None))

    def judge(self, now: float) -> list[Change]:
        before = {name: self._window.totals[name].copy() for name in SUMS}
        moves = self._with_checks(self._window.advance(now, self._state["clock"]), now)
        self._judged, self._resumed = now, False
        stepped, self._stepped = self._stepped, []
        if moves is None:
            return []
        series, starts = moves.series, run_starts(moves.series)
        total = before["amount"][series] + scan(np.add, moves.arrived - moves.left, starts)
        has_out_of_range = before["beyond"][series] + scan(np.add, moves.beyond, starts) > 0.5
        unusable = (before["unusable"][series] + scan(np.add, moves.unusable, starts)).round()
        side = beyond(self._limit, total)
        side[(side < 0) & (moves.tick < self._full_at()[series])] = 0
        # A sum also falls when its feed has died or become unreadable, which is no recovery.
        recovered = self._well_inside(total) & (moves.heard > 0) & ~has_out_of_range & (unusable < 1)
        is_open, flips = self._follow_incidents(moves, starts, side, recovered)
        # Missing amounts cast doubt on a total that is too low. They cast doubt on one that is too high only
        # if the field's range allows refunds large enough to undo the excess.
        at_best = beyond(self._limit, total - np.maximum(unusable, 0) * self._largest_refund)
        missing = (unusable > 0) & (at_best <= 0)
        cleared = self._doubted.cleared(series, is_open, flips, (side != 0) & ~has_out_of_range & ~missing)
        changed, events = change_events(is_open, flips, cleared)
        steps = self._steps(stepped, moves, total, changed, now)
        return [
            Change(
                int(series[row]),
                event,
                float(moves.tick[row]),
                float(total[row]),
                step=step,
                doubts=doubt_if(Doubt.OUT_OF_RANGE, has_out_of_range[row])
                | doubt_if(Doubt.MISSING_VALUES, missing[row]),
                details={"summary": self._overrun(float(total[row]))},
            )
            if is_open[row]
            else Change(int(series[row]), "closed", float(moves.tick[row]))
            for row, event, step in zip(changed, events, steps, strict=True)
        ]

    def _follow_incidents(
        self, moves: Moves, starts: Mask, side: Floats, recovered: Mask
    ) -> tuple[Mask, Ints]:
        """Whether an incident is open after each move, and the moves that changed that. Updates the state."""
        series, state = moves.series, self._state
        unmutes = (side == 0) | (side * moves.arrived > 0)
        muted, _ = latch(np.zeros(len(side), bool), unmutes, starts, state["muted"][series])
        is_open, flips = latch((side != 0) & ~muted, recovered, starts, state["open"][series])
        ends = run_ends(starts)
        for name, column in (("open", is_open), ("muted", muted)):
            state[name][series[ends]] = column[ends]
        # A late row must not count at a tick before one that has already been judged.
        moved = (moves.arrived != 0) | (moves.left != 0)
        moved[flips] = True
        np.maximum.at(state["clock"], series[moved], moves.tick[moved])
        return is_open, flips

    def _full_at(self) -> Floats:
        """When each series has seen a whole window. Only then can its total be too low."""
        reach = self._context.window if self._context.timed else 0
        return first_tick(self._state["first"] + reach, self._context.every)

    def _with_checks(self, moves: Moves | None, now: float) -> Moves | None:
        """Add the ticks at which no amount moved but a verdict may change.

        Those are the end of a series' first window, and the first tick after a load, since the limit may have
        been edited.
        """
        checks = [np.empty((2, 0))]  # a series and a tick in each column
        if self._limit.low is not None:
            full = self._full_at()
            series = np.flatnonzero((self._judged < full) & (full <= now) & (self._state["clock"] < full))
            checks.append(np.array([series, full[series]]))
        if self._resumed:
            series = np.flatnonzero(~np.isnan(self._state["first"]))
            checks.append(np.array([series, np.full(len(series), now)]))
        if not (table := np.hstack(checks)).size:
            return moves
        table = np.pad(table, ((0, len(Moves._fields) - 2), (0, 0)))
        if moves is not None:
            table = np.hstack([np.array(moves), table])
        table = table[:, np.lexsort((table[1], table[0]))]
        starts = run_starts(table[0], table[1])
        return Moves(table[0, starts].astype(np.int64), table[1, starts], *run_sums(table[2:].T, starts).T)

    def _well_inside(self, total: Floats) -> Mask:
        """Which totals are far enough inside the limit for an incident to close."""
        low, high = self._limit
        widest = np.inf if low is None or high is None else (high - low) / 4
        inside = np.ones(len(total), bool)
        for side, end in self._limit.sides.items():
            inside &= side * (end - total) >= min(MARGIN * abs(end), widest) - 1e-12 * max(abs(end), 1)
        return inside

    def _steps(
        self, stepped: list[Floats], moves: Moves, total: Floats, flips: Ints, now: float
    ) -> list[float | None]:
        """For each change, the step of the row that took the total beyond its limit."""
        if not stepped or not len(flips):
            return [None] * len(flips)
        table = np.hstack(stepped)
        table[1] = np.minimum(table[1], now)
        series, tick, step, amount = table[:, np.lexsort(table[2::-1])]
        found: list[float | None] = []
        for row in flips:
            first, last = np.searchsorted(series, moves.series[row] + np.array([0.0, 1.0]))
            at = moves.tick[row]
            rows = slice(*first + np.searchsorted(tick[first:last], [at, np.nextafter(at, np.inf)]))
            running = total[row] - amount[rows].sum() + np.cumsum(amount[rows])
            over = np.append(np.flatnonzero(beyond(self._limit, running) > 0), -1)
            found.append(known(step[rows][over[0]]) if len(running) else None)
        return found

    def _overrun(self, total: float) -> str:
        over = f" over {show_duration(self._context.window)}" if self._context.timed else ""
        return (
            f"The total{over} is {show_number(total)}, which misses its limit "
            f"({self._limit.show()}) by {show_number(self._limit.excess(total))}."
        )

    def read(self, series: Ints, now: float) -> list[Reading]:
        totals, size = self._window.totals, len(self._window.totals)
        pace = runs_out = np.full(size, np.nan)
        if self._context.timed and self._limit.high is not None:
            pace, runs_out = forecast(self._window.cells(), size, self._limit.high, self._context.window, now)
        side, since = beyond(self._limit, totals["amount"]), self._window.since()
        columns = *(totals[name] for name in SUMS), side, since, pace, runs_out, self._full_at()
        figures = (column[series].tolist() for column in (*columns, self._state["open"]))
        return list(map(partial(self._reading, now), *figures))

    def _reading(self, now: float, n: float, total: float, *figures: float) -> Reading:
        unusable, out_of_range, side, since, pace, runs_out, full_at, is_open = figures
        doubt = doubts(n, unusable, out_of_range)
        waiting: Details = {"summary": _WAITING} if is_open and not side else {}
        if n < 0.5:
            return Reading(0, False, details=waiting | doubt)
        details: TotalDetails = {}
        if self._limit.high is not None:
            left = max(0.0, self._limit.high - total)
            details = {"remaining": left, "per_hour": known(pace * HOUR), "runs_out_at": None}
            details["summary"] = f"{show_number(left)} is left"
            if side <= 0 and runs_out - now < LONGEST:
                details |= {"runs_out_at": show_time(runs_out), "runs_out_in": runs_out - now}
                details["summary"] += (
                    f"; at {show_number(pace * HOUR)} an hour it runs out in "
                    f"{show_duration(runs_out - now)}, at {show_time(runs_out)}"
                )
            details["summary"] += "."
        early = side < 0 and now < full_at
        if side:
            details["summary"] = (
                "Under its limit, but the first window is not over." if early else self._overrun(total)
            )
        verdict_summary: Details = {"summary": details["summary"]} if side else {}
        details = {**details, **waiting, **doubt, **verdict_summary}
        excess = self._limit.excess(total) if side and not early else 0.0
        holds = not side and "summary" not in doubt
        return Reading(round(n), holds, total, since=known(since), excess=excess, details=details)

    def rearm(self, series: int, now: float) -> None:
        for name, value in (("open", 0), ("muted", 1), ("clock", now)):
            self._state[name][series] = value

    def withdraw(self, series: int) -> None:
        self._state["open"][series] = 0

    def forget(self, series: Ints) -> None:
        self._window.forget(series)
        self._state.clear(series)

    def components(self) -> dict[str, object]:
        return {"window": self._window, "state": self._state, "doubted": self._doubted.state}

    def load(self, parts: dict[str, bytes]) -> None:
        super().load(parts)
        self._window.totals.reserve(len(self._state) - 1)
        self._resumed = True
