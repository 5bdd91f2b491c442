"""Online multipliers: the dual ascent step of a Lagrangian method, for each series of a constraint.

At each tick, `value <- max(0, value + rate * excess)`. The same random walk, counted in events, is a CUSUM
statistic with the limit as its reference value. While the mean is within the limit m, a climb from 0 reaches
the height h with a probability of about `exp(-theta h)`, where theta solves `E exp(theta (x - m)) = 1`
(Lundberg's inequality). So the usual level follows from the series' own past, and needs no tuning.
"""

import math
import re
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import DAY
from rules.core.sorted_runs import last_marked_or_first, reflected_sum, run_ends, run_starts, running_sum
from rules.deterministic.reading_array_operations import latch
from rules.evaluation.early_warning.group_gap_as_mean import LIMIT, Rounds
from rules.evaluation.early_warning.tick_counts import TickCounts
from rules.model.bounded_constraint import Bounded
from rules.model.constraint import Constraint
from rules.model.evidence import Context, Excess, Rows
from rules.model.status_details import Details
from rules.state import UNUSED, Columns, Composite, load_all

STEP = 0.02  # how much the multiplier rises for each offending event beyond what the limit allows
# Caps one tick's step at this times its relative excess. Otherwise heavy traffic would make the multiplier
# oscillate.
MOST_GAIN = 0.5
HALF_LIFE = 7 * DAY  # of the past counts from which the usual level is estimated
FALSE_WARNINGS = 0.01  # the chance of a false warning in about a month, over all of a constraint's slices
_EDGE = 1e-9
_NAMES = {1: "at_most", -1: "at_least"}


class DriftChange(NamedTuple):
    """A series' multiplier leaving its usual level (`drifting`), or returning to 0."""

    at: float
    series: int
    side: int
    drifting: bool
    began: float
    """The last tick at which the multiplier was 0."""


class _CusumWalk:
    """The multipliers of all series for one upper limit on a mean. The caller mirrors a lower limit."""

    def __init__(self, side: int, context: Context, min_span: float | None) -> None:
        self.side, self._context, self._min_span = side, context, min_span
        # `value` is the multiplier and `height` the CUSUM. `n` and `hits` are past counts, which halve with
        # each `era`. `usual_n` and `usual_hits` are those counts at `began`, the last tick at which `height`
        # was 0.
        counts = dict.fromkeys(("value", "height", "drifting", "n", "hits", "usual_n", "usual_hits"), 0)
        self.state = Columns(era=-np.inf, began=-np.inf, **counts)
        self.trace: list[tuple[TickCounts, Floats, Mask]] = []
        """The ticks of the last `judge`, with the value after each and whether it was drifting."""

    def advance(self, steps: TickCounts, limit: float, walks: int) -> list[DriftChange]:
        """Advance by these ticks. `walks` is how many multipliers share a series' false-warning budget."""
        self.state.reserve(steps.series)
        limit, era = min(max(limit, _EDGE), 1 - _EDGE), np.floor(steps.tick / HALF_LIFE)
        drift_changes = []
        for one in np.unique(era[run_starts(era)]).tolist():
            drift_changes += self._advance_in_era(steps.where(era == one), one, limit, walks)
        return drift_changes

    def _advance_in_era(self, steps: TickCounts, era: float, limit: float, walks: int) -> list[DriftChange]:
        state, starts = self.state, run_starts(steps.series)
        first, last = np.flatnonzero(starts), np.flatnonzero(run_ends(starts))
        series = steps.series[first]

        def with_carry(name: str, moves: Floats) -> Floats:
            """Add each series' saved `name` to its first move, so that a running sum resumes from it."""
            moves = moves.copy()
            moves[first] += state[name][series]
            return moves

        # The past counts halve with each era that has passed.
        for name in ("n", "hits"):
            state[name][series] *= 0.5 ** np.maximum(era - state["era"][series], 0)
        state["era"][series] = np.maximum(state["era"][series], era)
        excess_events = steps.hits - limit * steps.n
        height = reflected_sum(with_carry("height", excess_events), starts)
        rate = np.minimum(STEP, MOST_GAIN / np.maximum(np.abs(steps.n) * min(limit, 1 - limit), 1))
        value = reflected_sum(with_carry("value", rate * excess_events), starts)
        n, hits = (running_sum(with_carry(name, getattr(steps, name)), starts) for name in ("n", "hits"))

        at_zero = height < 1e-6
        base = last_marked_or_first(at_zero, starts)
        fields = {"usual_n": n, "usual_hits": hits, "began": steps.tick}

        def at_last_zero(rows: Ints) -> list[Floats]:
            at = base[rows]
            return [np.where(at_zero[at], fields[name][at], state[name][steps.series[at]]) for name in fields]

        # A climb is the ticks since the CUSUM was last 0. It is judged by the past counts at its start.
        high = np.flatnonzero(height > 1)
        climbs = run_starts(base[high])
        usual_n, usual_hits, began = at_last_zero(high[climbs])
        inverse_alpha = walks * self._context.slot_cost(steps.series[high[climbs]]) / FALSE_WARNINGS
        alarm_height, climb = _alarm_height(usual_n, usual_hits, limit, inverse_alpha), np.cumsum(climbs) - 1
        unusual = np.zeros(len(height), bool)
        unusual[high] = height[high] > alarm_height[climb]
        if self._min_span:
            unusual[high] &= steps.tick[high] - began[climb] >= self._min_span
        drifting, flips = unusual, np.empty(0, np.int64)
        if unusual.any() or state["drifting"][series].any():
            drifting, flips = latch(unusual, at_zero, starts, state["drifting"][steps.series])

        drift_changes = zip(
            steps.tick[flips], steps.series[flips], drifting[flips], at_last_zero(flips)[2], strict=True
        )
        # Keep each series' state after its last tick.
        for name, column in zip(fields, at_last_zero(last), strict=True):
            state[name][series] = column
        for name, walk in (("value", value), ("height", height), ("n", n), ("hits", hits)):
            state[name][series] = walk[last]
        state["drifting"][series] = drifting[last]
        self.trace.append((steps, value, drifting))
        return [
            DriftChange(float(at), int(one), self.side, bool(up), float(since))
            for at, one, up, since in drift_changes
        ]

    def at_each(self, series: Ints, tick: float) -> Floats:
        """The result of `at` for many series, with a column for each."""
        if tick == np.inf and series.max() < len(self.state):
            return np.array([self.state["value"][series], self.state["drifting"][series]])
        return np.array([self.at(one, tick) for one in series.tolist()]).T

    def at(self, series: int, tick: float) -> tuple[float, bool]:
        """The value at a tick of the last `judge`, and whether it was drifting."""
        for steps, value, drifting in reversed(self.trace) if tick < np.inf else ():
            first, last = np.searchsorted(steps.series, [series, series + 1])
            if count := np.searchsorted(steps.tick[first:last], tick, side="right"):
                return float(value[first + count - 1]), bool(drifting[first + count - 1])
        if series >= len(self.state):
            return 0.0, False
        return float(self.state["value"][series]), bool(self.state["drifting"][series])


def _alarm_height(n: Floats, hits: Floats, limit: float, inverse_alpha: Floats) -> Floats:
    """The CUSUM height at which to warn: one that a series with these past counts rarely reaches.

    It is infinite unless the past mean is clearly within the limit.

    Theta is computed for a Bernoulli variable. No variable in [0, 1] with the same mean has a larger
    variance, so that theta is conservative for all of them.
    """
    with np.errstate(all="ignore"):
        mean = (hits + 2) / (n + 4)
        mean += 2 * np.sqrt(mean * (1 - mean) / (n + 4))
        theta = 2 * np.log(limit / (1 - limit) * (1 - mean) / mean)
        for _ in range(4):  # Newton's method
            grown = mean * np.exp(theta)
            theta -= (np.log(1 - mean + grown) - limit * theta) / (grown / (1 - mean + grown) - limit)
        # The faded counts hold a week or two of traffic, so four times as much covers a month.
        climbs = np.maximum(4 * n * theta * (limit - mean), 1)
        return np.where((mean < limit) & (theta > 0), np.log(climbs * inverse_alpha) / theta, np.inf)


class OnlineMultipliers(Composite):
    """The multipliers of one constraint's series: one for each side, or for each side and pair of groups."""

    def __init__(self, rule: Constraint, context: Context) -> None:
        self._context, self._sides = context, list(rule.limit.sides)
        self._min_span = rule.min_span if isinstance(rule, Bounded) else None
        self._walks: dict[str, _CusumWalk] = {}
        self._rounds = {side: Rounds() for side in self._sides}
        self._new: dict[int, tuple[Excess, list[TickCounts]]] = {}

    def fold(self, rows: Rows, excesses: tuple[Excess, ...]) -> None:
        for excess in excesses:
            series, tick = excess.at or (rows.series, rows.tick)
            n = rows.sign if excess.n is None else excess.n if excess.at else excess.n * rows.sign
            steps = TickCounts(series, tick, n, n * np.clip(excess.x, 0, 1))
            if not (usable := np.isfinite(steps.hits) & (series >= 0)).all():
                steps = steps.where(usable)
            if len(steps.series):
                self._new.setdefault(excess.side, (excess, []))[1].append(steps.summed())

    def judge(self, now: float) -> list[DriftChange]:
        for walk in self._walks.values():
            walk.trace.clear()
        new, self._new, drift_changes, sides = self._new, {}, [], len(self._sides)
        for side, (excess, parts) in new.items():
            steps, limit = TickCounts.due(parts, now), float(excess.limit)
            if pairs := excess.pairs:
                walks = sides * math.comb(pairs.slots, 2) * len(pairs.tops)
                for pair, rounds in self._rounds[side].split(steps, pairs, limit):
                    drift_changes += self._walk_for(side, f" {pair}").advance(rounds, LIMIT, walks)
                continue
            if side < 0:
                steps, limit = steps._replace(hits=steps.n - steps.hits), 1 - limit
            drift_changes += self._walk_for(side).advance(steps, limit, sides)
        return drift_changes

    def details(self, series: Ints, tick: float = np.inf, bursty: Mask | bool = False) -> list[Details]:
        """What statuses or an incident show: the highest of each series' multipliers.

        The usual level is that of independent events, so a `bursty` series is never called drifting.
        """
        if not (walks := sorted(self._walks.values(), key=lambda walk: -walk.side)):
            return [Details()] * len(series)
        found = np.array([walk.at_each(series, tick) for walk in walks])
        values, drifting = found[:, 0].round(9), found[:, 1].any(axis=0) & ~np.asarray(bursty)
        columns = values.max(axis=0).tolist(), np.asarray(drifting).tolist(), values.argmax(axis=0).tolist()
        return [
            {"online_multiplier": {"value": value, "drifting": drifts, "side": _NAMES[walks[highest].side]}}
            for value, drifts, highest in zip(*columns, strict=True)
        ]

    def drifts(self, series: int, side: int) -> bool:
        return any(walk.at(series, np.inf)[1] for walk in self._walks.values() if walk.side == side)

    def forget(self, series: Ints) -> None:
        for walk in self._walks.values():
            walk.state.clear(series)
        for rounds in self._rounds.values():
            rounds.forget(series)

    def load(self, parts: dict[str, bytes]) -> None:
        unused = {f"rounds {name}": UNUSED for name in _NAMES.values()}  # of a limit that was removed
        for name in {name.partition("/")[0] for name in parts}:
            for side, start in _NAMES.items():
                if not re.fullmatch(rf"{start}( [\d-]+)?", name):
                    continue
                if side in self._sides:
                    self._walk_for(side, name.removeprefix(start))
                else:
                    unused[name] = UNUSED
        load_all(parts, **unused | self.components())

    def _walk_for(self, side: int, pair: str = "") -> _CusumWalk:
        if (name := _NAMES[side] + pair) not in self._walks:
            self._walks[name] = _CusumWalk(side, self._context, self._min_span)
        return self._walks[name]

    def components(self) -> dict[str, object]:
        rounds = {f"rounds {_NAMES[side]}": one for side, one in self._rounds.items()}
        return {**rounds, **{name: walk.state for name, walk in self._walks.items()}}
