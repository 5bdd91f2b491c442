"""Excursions beyond a limit that open no incident: tolerated bursts, and climbs of the multiplier."""

from collections.abc import Iterator

import numpy as np

from rules.core.frame import Floats
from rules.model.evidence import Climb, EarlyCause, Excursion
from rules.sequential.batch_evaluation_points import BatchLooks
from rules.sequential.incident_conditions import IncidentConditions
from rules.stats.spans.evaluation_points import SeriesTicks


class Excursions:
    """Collects and measures the excursions of one batch."""

    def __init__(self, batch: BatchLooks, tests: IncidentConditions) -> None:
        self._batch, self._tests, self._evidence = batch, tests, batch.evidence
        self._state, self._allowance = batch.evidence.state, batch.evidence.allowance
        self._bursts: list[Excursion] = []

    def all(self, climbs: list[Climb]) -> list[Excursion]:
        """The unusual bursts that `note_bursts` collected, and the climbs of the series that are not bursty.

        A bursty series' multiplier climbs at every ordinary burst, so its climbs are not reported.
        """
        found = list(self._bursts)
        for side in {climb.side for climb in climbs}:
            series, _, at, began = map(np.array, zip(*(c for c in climbs if c.side == side), strict=True))
            steady = ~self._allowance.bursty(steps := SeriesTicks(series, at))
            steps, began = steps.where(steady), np.maximum(began[steady], 0)
            newest = self._evidence.newest(self._batch.span_sums, steps)
            # A daemon would have merged these buckets by now. Round alike, so that a replay agrees with it.
            start = self._evidence.spans.merged(np.clip(began - (steps.tick - newest), 0, newest), newest)
            found += self._measured("drift", steps, side, start)
        return found

    def note_bursts(self, first: Floats, horizon: float) -> None:
        """Collect the unusual bursts up to the tick `horizon` that come before their series' next change.

        `first` is indexed by series, and holds the tick of that change.
        """
        for side, found in self._tests.unusual.items():
            if not any(len(some.series) for some in found):
                continue
            steps = SeriesTicks(*(np.concatenate(columns) for columns in zip(*found, strict=True)))
            steps = steps.where((steps.tick < first[steps.series]) & (steps.tick <= horizon))
            for looks in self._batch.in_blocks(self._allowance.unnoticed(steps)):
                limit = self._batch.limit_end(side)[looks.series]
                heaviest = self._evidence.violation_evidence(looks, side, limit).argmax(axis=1)
                self._bursts += self._measured("burst", looks.steps, side, looks.start_of(heaviest))

    def note_tolerated(self, last: SeriesTicks) -> None:
        """Record which series would be violated at their last step if they had no burst allowance."""
        self._allowance.tolerate(self._batch.series, 0)
        last = last.where((self._state["side"][last.series] == 0) & self._allowance.bursty(last))
        for looks in self._batch.in_blocks(last):
            for side in self._evidence.limit.sides:
                limit = self._batch.limit_end(side)[looks.series]
                proved = self._tests.proved_if_independent(side, limit, looks, np.ones(len(limit), bool))
                gate = self._allowance.of_tested_events(side)
                tested = self._batch.tested(looks.where(proved), side)
                self._allowance.tolerate(tested.series, gate.in_events(tested, side, limit[proved]))

    def _measured(
        self, cause: EarlyCause, steps: SeriesTicks, side: int, start: Floats
    ) -> Iterator[Excursion]:
        """An excursion for each step, with the count and the figure of its events from `start` on."""
        evidence = self._evidence
        for some, accumulators in evidence.compared(steps.series, side, False) if len(start) else ():
            sums = self._batch.accumulator_sums(steps, start, some, accumulators)
            counts = evidence.moments(sums, side)[..., :2]
            span = self._batch.span_sums, accumulators, steps.tick[some], start[some, None]
            n, hits = np.moveaxis(evidence.span_counts(*span, counts[:, None])[:, 0], -1, 0)
            means = np.where(n > 0, hits / np.maximum(n, 1e-9), np.nan)
            for index, step in enumerate(some.tolist()):
                if (n[index] > 0).sum() >= min(accumulators.shape[1], 2):
                    series, at = int(steps.series[step]), float(steps.tick[step])
                    events = round(counts[index, :, 0].sum())
                    figure = evidence.show_figure(means[index], side)
                    yield Excursion(cause, series, side, at, events, figure)
