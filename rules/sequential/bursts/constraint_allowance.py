"""One constraint's burst allowance: a gate for each stream of events that it tests."""

from collections.abc import Callable

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.model.bounded_constraint import Bounded
from rules.model.evidence import Tolerated
from rules.sequential.bursts.allowance_gate import BurstGate
from rules.sequential.bursts.daily_summaries import day_key, day_of
from rules.sequential.bursts.history import RETIRED
from rules.sequential.span_statistics import SpanStatistics
from rules.state import UNUSED, Columns
from rules.stats.spans.evaluation_points import SeriesTicks
from rules.stats.spans.time_buckets import Cells

_THINNED = {1: "thinned high", -1: "thinned low"}


class Allowance:
    """The `BurstGate`s of one test, and the bursts that they tolerate at present.

    `ends` and `parts` give each side's limit and the part of a cell that tests it. Sides that use the same
    part share a gate. Under `unit`, each side has a second gate, for its thinned events.

    It also learns under `bursts: violate`, so that the setting can be edited without a new cold start.
    """

    def __init__(
        self, test: SpanStatistics, constraint: Bounded, ends: dict[int, float], parts: dict[int, str]
    ) -> None:
        def gate(*sides: int) -> BurstGate:
            return BurstGate(test, {side: ends[side] for side in sides}, constraint.bursts == "tolerate")

        self._by_part = {
            part: gate(*(side for side in parts if parts[side] == part)) for part in parts.values()
        }
        self._parts, self._thinned = parts, {side: gate(side) for side in ends if constraint.unit}
        self.histories = [gate.history for gate in (*self._by_part.values(), *self._thinned.values())]
        self._state = Columns(n=0, excess=0, allowance=0, noticed_day=-np.inf)

    def of_all_events(self, side: int) -> BurstGate:
        """The gate for this side's events before thinning.

        An open incident's side may have been edited out of the limit. The first gate is then returned.
        """
        return self._by_part[self._parts.get(side, next(iter(self._by_part)))]

    def of_tested_events(self, side: int) -> BurstGate:
        """The gate for the events that must prove a violation, which under `unit` are the thinned ones."""
        return self._thinned.get(side) or self.of_all_events(side)

    def learn(self, new: Cells, thinned: dict[int, Cells]) -> None:
        for gate in self._by_part.values():
            gate.learn(new)
        for side, gate in self._thinned.items():
            gate.learn(thinned[side])

    def learn_from_before(self, cells: Cells) -> None:
        """Learn from healthy events that precede every series. They enter only the pooled profile."""
        for gate in self._by_part.values():
            gate.learn(cells._replace(accumulator=np.full(len(cells.tick), RETIRED)))

    def cold(self, side: int, ticks: Floats) -> Mask:
        """Which ticks lie in the cold start, when too few days have been learnt from."""
        days, index = np.unique(day_of(ticks), return_inverse=True)
        history = self.of_tested_events(side).history
        return np.array([not history.on(day).warm for day in days.tolist()], bool)[index]

    def bursty(self, steps: SeriesTicks) -> Mask:
        """The steps at which a violation of some side must go beyond an allowance."""
        bursty: Mask = np.any([self.of_tested_events(side).bursty(steps) for side in self._parts], axis=0)
        return bursty

    def dispersion(self, steps: SeriesTicks, sums: Callable[[Ints, Ints], Floats]) -> Floats:
        """For each step, the highest design effect before thinning. See `BurstGate.dispersion`."""
        highest: Floats = np.max([gate.dispersion(steps, sums) for gate in self._by_part.values()], axis=0)
        return highest

    def tolerate(self, series: Ints, figures: Floats | float) -> None:
        """Store the figures of each series' tolerated burst, from `BurstGate.in_events`. 0 means no burst."""
        self._state.reserve(series)
        columns = np.broadcast_to(figures, (len(series), 3)).T
        for name, column in zip(("n", "excess", "allowance"), columns, strict=True):
            self._state[name][series] = column

    def tolerated(self, series: Ints) -> list[Tolerated | None]:
        self._state.reserve(series)
        columns = (self._state[name][series].tolist() for name in ("n", "excess", "allowance"))
        return [Tolerated(round(n), *rest) if n else None for n, *rest in zip(*columns, strict=True)]

    def unnoticed(self, steps: SeriesTicks) -> SeriesTicks:
        """Pick each series' first step of each day with no burst notice yet, and mark that day as noticed."""
        self._state.reserve(steps.series)
        days, noticed = day_of(steps.tick), self._state["noticed_day"]
        firsts = np.unique(day_key(steps.series, days), return_index=True)[1]
        firsts = firsts[days[firsts] > noticed[steps.series[firsts]]]
        np.maximum.at(noticed, steps.series[firsts], days[firsts])
        return steps.where(firsts)

    def forget(self, series: Ints) -> None:
        self._state.clear(series)

    def components(self) -> dict[str, object]:
        gates = {f"all{part}": gate for part, gate in self._by_part.items()}
        gates |= {_THINNED[side]: gate for side, gate in self._thinned.items()}
        removed_sides = dict.fromkeys(_THINNED.values(), UNUSED)
        return {"state": self._state, **removed_sides, **{name: gate.history for name, gate in gates.items()}}
