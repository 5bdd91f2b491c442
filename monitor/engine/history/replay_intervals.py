"""A replay's history by `step`."""

from collections.abc import Sequence
from typing import Any

from monitor.engine.history.intervals import Cells, IntervalCollector, interval_points, merged, overlapping
from monitor.engine.history.samples import Recording
from monitor.engine.source_pipeline import SourcePipeline
from rules.core.errors import InputError
from rules.core.quantities import DAY, HOUR, MINUTE

MAX_CELLS = 200_000  # of one constraint, where no step was asked for


class IntervalRecording(Recording):
    """Also sums the events of each interval of `step` seconds. A source without times has no intervals.

    Without a `step` it sums by minute, and by hour or day once that makes too many cells.
    """

    def __init__(self, step: float | None = None) -> None:
        super().__init__()
        self._step = step
        self._collectors: dict[str, IntervalCollector] = {}

    def begin(self, pipeline: SourcePipeline) -> None:
        super().begin(pipeline)
        for name, evaluator in pipeline.evaluators.items() if pipeline.timed else ():
            self._collectors[name] = IntervalCollector(evaluator, self._step or MINUTE)

    def ticked(self, pipeline: SourcePipeline, now: float) -> None:
        super().ticked(pipeline, now)
        for one in () if self._step else self._collectors.values():
            for wider in (HOUR, DAY):
                if one.width < wider and sum(map(len, one.cells)) > MAX_CELLS:
                    one.cells, one.width = [merged(one.cells, wider)], wider

    def finest(self, name: str, since: float) -> float:
        return self._collectors[name].width if name in self._collectors else MINUTE

    def cells(self, name: str, ids: Sequence[int], step: float, since: float, until: float) -> Cells:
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
