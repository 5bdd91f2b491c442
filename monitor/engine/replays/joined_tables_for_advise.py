"""Gives a source's history as whole tables, joined exactly as a replay joins it, for `advise`."""

import pyarrow as pa

from connectors.source import Source
from monitor.engine.replays.one_source import Input, ReplayResult, replay
from monitor.engine.source_pipeline import SourcePipeline
from monitor.model.feeds_and_deliveries import Feed, Joined
from rules.core.frame import Frame


class _Gatherer(SourcePipeline):
    """A pipeline that keeps its joined rows and evaluates nothing."""

    def __init__(self, name: str, source: Source, every: float) -> None:
        super().__init__(name, source, [], every, live=False)
        self.joined: list[Joined] = []

    def _fold(self, joined: list[Joined], received: float) -> None:
        self.joined += joined


def gather(
    name: str, source: Source, inputs: dict[Feed, Input], every: float
) -> tuple[Frame, Frame, ReplayResult]:
    """The signed rows of all events, and of the labelled ones. `source` has at most one feed of truth."""
    result = replay(lambda: _Gatherer(name, source, every), inputs, every)
    assert isinstance(result.pipeline, _Gatherer)
    joined = result.pipeline.joined
    labelled = _whole([one.labelled.get(source.feed) for one in joined])
    return _whole([one.events for one in joined]), labelled, result


def _whole(frames: list[Frame | None]) -> Frame:
    some = [frame for frame in frames if frame is not None]
    return pa.concat_tables(some, promote_options="default") if some else pa.table({})
