"""Estimates by simulation how many events it takes to catch a regression, and to prove that a limit holds."""

import math
from dataclasses import dataclass

import numpy as np

from rules.core.frame import Floats, Ints
from rules.core.quantities import DAY
from rules.evaluation.ticks import next_tick
from rules.model.bounded_constraint import Bounded
from rules.model.evidence import Context
from rules.model.simulated_traffic import Draw, Traffic, TrafficModel
from rules.model.slice_numbering import slot_cost
from rules.spec.source_schema import Schema
from rules.stats.spans.alpha_allocation import MAX_EXTENDED_EVENTS

RUNS = 101  # simulated series
_STEPS = 150  # batches of traffic after a regression; half as many come before it
_START = 2.0**30  # any time will do that lies more than a window after 1970


def stated_traffic(rule: Bounded, schema: Schema) -> float | None:
    """The events or labels per second that one series counts, if the configuration states it."""
    if rule.traffic or not (schema.truth and rule.needs_truth(schema)):
        return rule.traffic or schema.traffic
    audits = schema.truth.per_day and schema.truth.per_day / DAY
    return schema.truth.traffic or audits or (schema.traffic if schema.truth.sampling == "outcome" else None)


@dataclass(frozen=True)
class Planner:
    model: TrafficModel
    schema: Schema
    every: float
    slot: int = 1
    """Which slice to plan for, counted from 1 in order of arrival. Later ones get less of the alpha."""

    @property
    def window(self) -> float:
        return self.model.rule.reach(self.schema)

    def reach(self, per_second: float) -> float:
        """How far back a series with this traffic looks."""
        longest = self.model.rule.longest_reach(self.schema)
        extended = MAX_EXTENDED_EVENTS / (per_second * self.model.counted) // DAY * DAY
        return max(self.window, min(longest, extended))

    def to_settle(self, value: float) -> float:
        """How many events the window needs for a verdict, if they average exactly this value."""
        two = np.array([2.0])
        traffic = Traffic(np.zeros(1, np.int64), two + _START, two + _START, two, np.array([value]))
        evidence = self.model.evidence(self._context(), traffic, np.multiply)
        evidence.judge(_START + 2)
        (reading,) = evidence.read(traffic.run, _START + 2)
        more = 0 if reading.holds else reading.details.get("needs") or math.inf
        return (reading.n + more) / self.model.counted

    def to_hold(self, value: float) -> float:
        """How many events the window needs for half of all runs at this true value to reach `holds`."""
        if (expected := self.to_settle(value) * self.model.counted) > 1e15:
            return math.inf
        sizes = np.ceil(expected * np.geomspace(0.7, 3, 16))
        n, time = sizes.repeat(RUNS), np.full(len(sizes) * RUNS, _START)
        traffic = Traffic(np.arange(len(n)), time, time, n, np.full(len(n), value))
        evidence = self.model.evidence(self._context(), traffic, _at_random())
        evidence.judge(_START)
        held = np.reshape([reading.holds for reading in evidence.read(traffic.run, _START)], (-1, RUNS))
        return float(np.interp(0.5, np.sort(held.mean(axis=1)), sizes)) / self.model.counted

    def to_catch(self, healthy: float, regressed: float, per_second: float) -> Floats:
        """For each simulated run, the seconds from the regression to the incident; infinite if none came.

        A whole window of healthy traffic comes first, since a long good past is what hides a regression.
        """
        rng, rule = np.random.default_rng(0), self.model.rule
        reach = self.reach(per_second)
        horizon = min(max(3 * self.to_settle(regressed) / per_second, 2 * (rule.min_span or 0)), 4 * reach)
        step = horizon / _STEPS
        offsets = np.append(-np.geomspace(max(reach, step), step, _STEPS // 2), np.arange(_STEPS + 1) * step)
        counts = np.diff(np.floor(offsets * per_second * self.model.counted))
        onset = _START + rng.uniform(0, self.window, RUNS)
        time = (onset[:, None] + offsets[1:] - step / 2).ravel()
        value = np.where(offsets[1:] > 0, regressed, healthy)
        run = np.arange(RUNS).repeat(len(counts))
        traffic = Traffic(run, time, next_tick(time, self.every), np.tile(counts, RUNS), np.tile(value, RUNS))
        evidence = self.model.evidence(self._context(), traffic, _at_random())
        delays = np.full(RUNS, np.inf)
        for change in evidence.judge(traffic.tick.max()):
            if change.event == "opened" and change.at > onset[change.series]:
                delays[change.series] = min(delays[change.series], change.at - onset[change.series])
        return delays

    def _context(self) -> Context:
        rule = self.model.rule
        cost = slot_cost(np.array([self.slot - 1]), rule.max_slices if rule.slice_fields(self.schema) else 0)

        def equal_cost(series: Ints) -> Floats:
            return cost.repeat(len(series)) * rule.facets(self.schema).size

        return Context(
            self.schema,
            self.window,
            self.every,
            timed=True,
            lag=0.0,
            slot_cost=equal_cost,
            longest=rule.longest_reach(self.schema),
            simulated=True,
        )


def _at_random() -> Draw:
    rng = np.random.default_rng(1)
    return lambda n, chance: rng.binomial(n.astype(np.int64), chance).astype(float)
