"""Records the history of a replay, for its report and for `--history`."""

from collections.abc import Sequence
from typing import Any

from monitor.engine.history.chart_readings_by_step import StepHistory
from monitor.engine.history.chart_samples import HistorySample, sample
from monitor.engine.history.interval_sums import (
    IntervalCells,
    IntervalCollector,
    interval_points,
    merged,
    overlapping,
)
from monitor.engine.source_pipeline import SourcePipeline
from rules.core.errors import InputError
from rules.core.quantities import DAY, HOUR, MINUTE

MAX_SAMPLES = 300
SERIES_PER_TICK = 1_000
"""A constraint with more series than this is sampled at fewer ticks."""
MAX_CELLS = 200_000  # Without a `step`, a constraint with more cells than this gets wider intervals.


class ReplayRecording:
    """Keeps samples that are evenly spread, however long the replay is, and sums by interval of `step`.

    Without a `step` it sums by minute, and by hour or day once that makes too many cells. A source without
    times has neither samples nor intervals.
    """

    def __init__(self, step: float | None = None) -> None:
        self.steps: dict[str, StepHistory] = {}
        self._step = step
        self._samples: dict[str, list[HistorySample]] = {}
        self._skip: dict[str, int] = {}
        self._collectors: dict[str, IntervalCollector] = {}

    def begin(self, pipeline: SourcePipeline) -> None:
        for name, evaluator in pipeline.evaluators.items():
            self._samples[name], self._skip[name] = [], 0
            if pipeline.timed:
                self._collectors[name] = IntervalCollector(evaluator, self._step or MINUTE)
            elif pipeline.source.step and evaluator.constraint.charted_by_step:
                evaluator.listener = self.steps[name] = StepHistory(evaluator)

    def ticked(self, pipeline: SourcePipeline, now: float) -> None:
        for name, evaluator in pipeline.evaluators.items() if pipeline.timed else ():
            if self._skip[name]:
                self._skip[name] -= 1
                continue
            kept = self._samples[name]
            kept.append(sample(evaluator, now))
            self._skip[name] = len(kept[-1].points) // SERIES_PER_TICK
            if len(kept) > MAX_SAMPLES:
                # Thin the samples to one for each step of time.
                step = (now - kept[0].at) / (MAX_SAMPLES // 2)
                kept[1:] = {(one.at - kept[0].at) // step: one for one in kept[1:]}.values()
        for one in () if self._step else self._collectors.values():
            for wider in (HOUR, DAY):
                if one.width < wider and sum(map(len, one.cells)) > MAX_CELLS:
                    one.cells, one.width = [merged(one.cells, wider)], wider

    def samples(self, name: str, id: int, since: float, until: float) -> Sequence[HistorySample]:
        return [one for one in self._samples.get(name, ()) if since <= one.at <= until]

    def finest(self, name: str, since: float) -> float:
        return self._collectors[name].width if name in self._collectors else MINUTE

    def cells(self, name: str, ids: Sequence[int], step: float, since: float, until: float) -> IntervalCells:
        collected = self._collectors[name].cells if name in self._collectors else []
        return merged((overlapping(some, ids, step, since, until) for some in collected), step)

    def intervals(self) -> list[dict[str, Any]]:
        """Each series as `GET /v1/history` gives it. Call this once, after the replay."""
        if not self._collectors:
            raise InputError("a history needs a source with `time`")
        series = []
        for name, collector in self._collectors.items():
            slices = collector.new_slices
            points = interval_points(collector.take(), collector.width, collector.figure)
            for id in sorted(points, key=lambda id: [*slices[id].values()]):
                series.append({"name": name, "slice": slices[id], "points": points[id]})
        return series
