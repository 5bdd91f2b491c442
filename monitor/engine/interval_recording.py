"""A replay's history by `step`."""

from typing import Any

from monitor.engine.history import Recording
from monitor.engine.intervals import IntervalCollector, interval_points
from monitor.engine.source_pipeline import SourcePipeline
from rules.core.errors import InputError


class IntervalRecording(Recording):
    """Also sums the events of each interval of `step` seconds. A source without times has no intervals."""

    def __init__(self, step: float) -> None:
        super().__init__()
        self._step = step
        self._collectors: dict[str, IntervalCollector] = {}

    def begin(self, pipeline: SourcePipeline) -> None:
        super().begin(pipeline)
        for name, evaluator in pipeline.evaluators.items() if pipeline.timed else ():
            self._collectors[name] = IntervalCollector(evaluator, self._step)

    def intervals(self) -> list[dict[str, Any]]:
        """Each series as `GET /v1/history` gives it. Call this once, after the replay."""
        if not self._collectors:
            raise InputError("a history needs a source with `time`")
        series = []
        for name, collector in self._collectors.items():
            slices = collector.new_slices
            points = interval_points(collector.take(), self._step, collector.figure)
            for id in sorted(points, key=lambda id: [*slices[id].values()]):
                series.append({"name": name, "slice": slices[id], "points": points[id]})
        return series
