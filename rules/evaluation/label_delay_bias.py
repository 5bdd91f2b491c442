"""Detects labels whose delay depends on what they say, which `sampling: random` and `weighted` rule out.

If bad news comes first, the newest events look far worse than they are. Labels are compared only within a
stratum, which is one series' events of about the same time, so a real regression is no sign of this. Each
stratum gives the covariance S of value and log delay, and the test is on z = sum(S) / sqrt(sum(S^2)).
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from rules.core.frame import KNOWN, Floats, Frame, Ints, Mask, numbers
from rules.core.hashing import mixed
from rules.core.quantities import DAY, HOUR, MINUTE
from rules.core.signs_and_arrivals import signs
from rules.core.sorted_runs import run_starts, run_sums, running_sum
from rules.deterministic.reading_array_operations import latch
from rules.evaluation.ticks import next_tick
from rules.model.bounded_constraint import Bounded
from rules.model.constraint import Constraint
from rules.model.evidence import Rows
from rules.spec.source_schema import Schema, Truth
from rules.state import Composite, Scalars
from rules.stats.paged_sparse_sums import Expiry, KeyedSums
from rules.wording.label_delays import delay_depends_on_value, waiting_for_labels

_PAGE = 3 * HOUR
# For each size of stratum: its width in seconds, and the most labels that it may hold and still be scored.
# The wide strata are for series with few labels.
_STRATA = ((5 * MINUTE, np.inf), (_PAGE, 64))
_DETECTED, _CLEARED = 4.5, 2.0  # values of |z|
_FIRST_LABELS = 100
_ONE_SIDED = 0.6  # the value of |sum(S)| / sum(|S|) from which the strata count as agreeing

# The names of the running totals, each with the power to which its terms are weighted by their event's
# recency. Plain counts have the power 0.
_COUNTS = dict.fromkeys(("events", "answered", "labels", "offending_first", "mixed"), 0)
_DELAYS = dict.fromkeys(("weight", "delay", "delay_squared"), 1)
_SCORES = {f"{name}{k}": power for k in (0, 1) for name, power in (("sum", 1), ("size", 1), ("squares", 2))}
_POWERS = _COUNTS | _DELAYS | _SCORES


class DelayFinding(IntEnum):
    NONE = 0
    TOO_EARLY = 1
    """The first labels include bad ones, most events have none yet, and bad news may be coming first."""
    DEPENDENT = 2


class _Additions(NamedTuple):
    """Terms that the next `judge` adds to the running totals, with the tick and event time of each."""

    tick: Floats
    time: Floats
    totals: dict[str, Floats]


class LabelDelays(Composite):
    """One constraint's test, over all of its series. It is idle while events arrive with their labels."""

    def __init__(self, constraint: Bounded, schema: Schema, truth: Truth, every: float) -> None:
        expressions = [expression for _, expression in constraint.expressions()]
        self._value = next((e for e in expressions if e.names & truth.fields.keys()), expressions[0])
        self._name, self._truth, self._every = constraint.name, truth, every
        self._version, window = schema.version, constraint.reach(schema)
        self._memory = max(truth.within, 7 * DAY)
        self._longest_wait = min(truth.within, window / 2)  # so that a window always holds matured events
        self._strata, self._expiry = [KeyedSums(5) for _ in _STRATA], Expiry()
        self._state = Scalars(
            **dict.fromkeys(_POWERS, 0),
            origin=0,  # the time at which an event has the weight 1
            began=np.inf,  # the tick of the first label that was tested
            finding=DelayFinding.NONE,
            wait=0,  # the last result of `wait`
            withheld=0,  # whether a proof is being held back
            revisited=0,  # the last hour in which a finding had every series judged again
        )
        self._new: list[_Additions] = []
        self._new_labels, self.revisit = 0, False
        self._ticks, self._waits = np.empty(0), np.zeros(1)

    @staticmethod
    def of(constraint: Constraint, schema: Schema, every: float, timed: bool) -> "LabelDelays | None":
        """Create the test if the constraint's bounds assume that delay is independent of a label's value."""
        truth = schema.truth if timed and constraint.needs_truth(schema) else None
        if truth and truth.sampling in ("random", "weighted") and isinstance(constraint, Bounded):
            return LabelDelays(constraint, schema, truth, every)
        return None

    def count(self, frame: Frame, labelled: bool) -> None:
        """Count the source's events that can get a label, or those that got one."""
        # These counts decide whether the test starts, and `TOO_EARLY`. Both matter for at most `within`.
        if self._state["origin"] < self._state["began"] + self._truth.within:
            sign = signs(frame)
            if self._truth.where and not labelled:
                sign = sign * (self._truth.where.evaluate(frame, self._version) != 0)
            tick = next_tick(numbers(frame, KNOWN), self._every)
            firsts = run_starts(tick)
            self._add(
                tick[firsts], tick[firsts], {"answered" if labelled else "events": run_sums(sign, firsts)}
            )

    def fold(self, rows: Rows, offending: Mask) -> None:
        known, value = numbers(rows.frame, KNOWN), rows.values(self._value)
        delay = np.maximum(known - rows.time, self._every)  # within a tick, all are on time
        used = np.isfinite(value) & ~_corrections(rows, known)
        if not used.any() or (self._state["began"] == np.inf and self._nothing_awaited(delay)):
            return
        tick, time, delay = rows.tick[used], rows.time[used], delay[used]
        self._state["began"] = min(self._state["began"], tick[0])
        before = self._state["labels"] + self._new_labels + np.arange(len(tick))
        self._new_labels += len(tick)
        ones = np.ones(len(tick))
        totals = {"labels": ones, "offending_first": ones * offending[used] * (before < _FIRST_LABELS)}
        self._add(tick, time, totals | {"weight": ones, "delay": delay, "delay_squared": delay**2})
        # Round the log delay, so that delays within about 1% count as equal. Compress the values with
        # arcsinh, so that an outlier cannot dominate its stratum.
        x, u = np.arcsinh(value[used]), np.round(100 * np.log(delay / self._every))
        terms = np.column_stack([ones, x, u, x * u, x * x])
        for index in range(len(_STRATA)):
            self._score(index, rows.series[used], time, tick, terms)
        self._expiry.used.update(np.unique(np.floor(time / _PAGE)).astype(np.int64).tolist())

    def judge(self, now: float) -> None:
        """Compute the finding at each tick with new data. Call it before the evidence is judged."""
        state = self._state
        if state["finding"] and now // HOUR != state["revisited"]:
            self._add(np.array([now]), np.array([now]), {})  # time alone can end a wait
        new, self._new, self._new_labels, self.revisit = self._new, [], 0, False
        self._ticks, self._waits = np.empty(0), np.array([state["wait"]])
        if not new or state["began"] == np.inf:  # while idle, only keep the counts
            for name, changes in (item for some in new for item in some.totals.items()):
                state[name] += changes.sum()
            return
        self._ticks = np.unique(np.minimum(np.concatenate([some.tick for some in new]), now))
        totals = self._running_totals(new, now)
        finding = self._findings(totals)
        weight = np.maximum(totals["weight"], 1e-300)
        mean = totals["delay"] / weight
        spread = np.sqrt(np.maximum(totals["delay_squared"] / weight - mean**2, 0))
        waits = np.choose(finding, [0, np.inf, np.minimum(mean + 5 * spread, self._longest_wait)])
        self._waits = np.append(self._waits, waits)
        if state["finding"] or finding.any():
            self.revisit = bool(now // HOUR != state["revisited"] or not finding[-1])
            state["revisited"] = now // HOUR
        state["withheld"] *= (finding == DelayFinding.TOO_EARLY).all()
        state["finding"], state["wait"] = finding[-1], waits[-1]
        for page in self._expiry.due(now, self._truth.within + _PAGE):
            for strata in self._strata:
                strata.discard(page)

    def wait(self, tick: Floats) -> Floats:
        """How old an event must be at each tick for its labels to count in a proof; 0 if all count."""
        return self._waits[np.searchsorted(self._ticks, tick, side="right")]

    def withhold(self) -> None:
        """Record that a proof was held back: it would have passed if all labels had counted."""
        self._state["withheld"] = self._state["finding"] == DelayFinding.TOO_EARLY

    @property
    def dependent(self) -> bool:
        return self._state["finding"] == DelayFinding.DEPENDENT

    @property
    def message(self) -> str | None:
        """The explanation for users, if delays depend on labels or a proof is waiting for that test."""
        state = self._state
        if self.dependent:
            lower_first = state["sum0"] + state["sum1"] > 0
            return delay_depends_on_value(self._name, self._truth, self._value, lower_first, state["wait"])
        return waiting_for_labels(self._name, self._truth) if state["withheld"] else None

    def forget(self, series: Ints) -> None:
        for strata in self._strata:
            strata.drop(series)

    def components(self) -> dict[str, object]:
        return {
            "state": self._state,
            "expiry": self._expiry,
            "narrow": self._strata[0],
            "wide": self._strata[1],
        }

    def _nothing_awaited(self, delay: Floats) -> bool:
        """Whether these labels are all on time, and most events have one."""
        events, answered = (
            self._state[name] + sum(some.totals[name].sum() for some in self._new if name in some.totals)
            for name in ("events", "answered")
        )
        return bool(delay.max() <= self._every and 2 * answered >= events)

    def _add(self, tick: Floats, time: Floats, totals: dict[str, Floats]) -> None:
        if len(tick):
            self._new.append(_Additions(tick, time, totals))

    def _score(self, index: int, series: Ints, time: Floats, tick: Floats, terms: Floats) -> None:
        """Record how much each label changes its stratum's covariance."""
        (width, most), strata = _STRATA[index], self._strata[index]
        block = np.floor(time / width).astype(np.int64)
        key = (block << 24) + series + 1
        order = np.argsort(key, kind="stable")
        key, block, terms = key[order].astype(np.uint64), block[order], terms.take(order, axis=0)
        firsts = run_starts(key)
        key, page = key[firsts], block[firsts] // round(_PAGE / width)
        after = strata.get(page, key).take(np.cumsum(firsts) - 1, axis=0) + running_sum(terms, firsts)
        strata.add(page, key, series[order[firsts]], run_sums(terms, firsts))
        (old, was_mixed), (new, is_mixed) = _covariance(after - terms, most), _covariance(after, most)
        some = np.flatnonzero((new != old) | (is_mixed != was_mixed))
        old, new, mixed_now = old[some], new[some], 1.0 * is_mixed[some] - was_mixed[some]
        changes = {"sum": new - old, "size": np.abs(new) - np.abs(old), "squares": new**2 - old**2}
        totals = {f"{name}{index}": change for name, change in changes.items()} | {"mixed": mixed_now}
        self._add(tick[order[some]], block[some].astype(float) * width, totals)

    def _running_totals(self, new: list[_Additions], now: float) -> dict[str, Floats]:
        """The value of each total at each new tick. Older labels fade out exponentially."""
        state, origin = self._state, max(self._state["origin"], self._ticks[-1])

        def recency(time: Floats) -> Floats:
            weight: Floats = np.exp(np.clip((time - origin) / self._memory, -300, 0))
            return weight

        added = {name: np.zeros(len(self._ticks)) for name in _POWERS}
        for tick, time, changes in new:
            at, weight = np.searchsorted(self._ticks, np.minimum(tick, now)), recency(time)
            for name, change in changes.items():
                added[name] += np.bincount(at, change * weight ** _POWERS[name], len(self._ticks))
        faded = recency(np.array([state["origin"]]))
        totals = {
            name: state[name] * faded**power + np.cumsum(added[name]) for name, power in _POWERS.items()
        }
        for name, total in totals.items():
            state[name] = total[-1]
        state["origin"] = origin
        return totals

    def _findings(self, totals: dict[str, Floats]) -> Ints:
        """The `DelayFinding` at each new tick. Between the two thresholds on |z|, the last one stands."""
        sums, sizes, squares = (
            np.array([totals[f"{name}0"], totals[f"{name}1"]]) for name in ("sum", "size", "squares")
        )
        # When scores cancel, only rounding error remains, which must not count as a score.
        scored = sizes > 1e-9 * totals["weight"]
        z = np.where(scored, sums / np.sqrt(np.maximum(squares, 1e-300)), 0)
        z = np.abs(z).max(axis=0)
        one_run = np.arange(len(z)) == 0
        dependent, _ = latch(z >= _DETECTED, z < _CLEARED, one_run, np.full(len(z), self.dependent))
        one_sided = (~scored | (np.abs(sums) >= _ONE_SIDED * sizes)).all(axis=0)
        unclear = (totals["mixed"] < 0.5) | (
            scored.any(axis=0) & (one_sided | (totals["labels"] < _FIRST_LABELS))
        )
        early = (totals["offending_first"] > 0) & (2 * totals["answered"] < totals["events"])
        early &= self._ticks < self._state["began"] + self._truth.within
        otherwise = np.where(early & unclear, DelayFinding.TOO_EARLY, DelayFinding.NONE)
        return np.where(dependent, DelayFinding.DEPENDENT, otherwise)


def _covariance(sums: Floats, most: float) -> tuple[Floats, Mask]:
    """From a stratum's sums: n times the covariance of value and log delay, and whether its values differ."""
    n, x, u, xu, xx = sums.T
    differ = (n * xx - x * x > 1e-9 * n * xx + 1e-12) & (n <= most)
    score = xu - x * u / np.maximum(n, 1)
    return np.where(differ & (np.abs(score) > 1e-6 * np.abs(xu) + 1e-9), score, 0), differ


def _corrections(rows: Rows, known: Floats) -> Mask:
    """The rows that take a label back, and those that replace them. Only an event's first label is tested."""
    taken_back = rows.sign < 0
    if not taken_back.any():
        return taken_back
    moment = rows.event_keys() ^ mixed(np.ascontiguousarray(known).view(np.uint64))
    return np.isin(moment, moment[taken_back])
