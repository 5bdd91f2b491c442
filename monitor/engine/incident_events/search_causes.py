"""Searches a source's kept events for the causes of its incidents. The daemon and the replay both use it."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from monitor.config import Config
from monitor.config.cause_search_fields import searchable
from monitor.engine.join.kept.reader import KeptReader
from monitor.presentation.notices import worst_first
from rules.analysis.causes.explain import explain
from rules.analysis.causes.incident_events import ConstraintEvents, time_range
from rules.core.frame import TIME, Frame, numbers, where
from rules.model.constraint import Constraint
from rules.model.incident_causes import Explanation
from rules.model.statuses_and_incidents import Incident

MOST_INCIDENTS = 100
"""The most incidents of one constraint whose causes are searched for.

The daemon follows at most this many at a time. In a replay, this limits the total.
"""

Search = Callable[[Incident], Explanation | None]


def prepare_search(
    config: Config,
    rule: Constraint,
    kept: KeptReader,
    incidents: Sequence[Incident],
    others: Sequence[Incident],
    most_rows: float = math.inf,
) -> Search:
    """Read the events of these incidents of one constraint. `kept` may be closed afterwards.

    `others` are the constraint's other incidents, whose spans are left out of baselines. At most `most_rows`
    rows are read from before the first incident's start, and at most as many from after it. In both cases the
    newest rows are chosen.
    """
    schema, wanted, kept = config.source_of(rule), searchable(config, rule), kept.of(rule)
    labelled, needed = rule.needs_truth(schema), rule.columns(schema)
    if not wanted.fields or not incidents or needed & (kept.fields.left_out | kept.fields.hashed):
        return lambda incident: None
    starts, beginnings, ends = zip(*(time_range(rule, schema, one) for one in incidents), strict=True)
    start, began = max(min(starts), kept.since(labelled, needed)), min(beginnings)
    read = partial(kept.read, labelled=labelled, fields={*needed, *wanted.fields, *wanted.units})
    spans = ((start, began), (max(start, began), max(ends)))
    frames = [
        _newest_rows(read(_start_of_newest(kept, labelled, since, stop, most_rows), stop), most_rows)
        for since, stop in spans
    ]
    events = ConstraintEvents(rule, schema, pa.concat_tables(frames))

    def search(incident: Incident) -> Explanation | None:
        own = events.of(incident, others)
        return explain(own, wanted, timed=incident.opened_at is not None) if own else None

    return search


def explained(config: Config, kept: Mapping[str, KeptReader], incidents: list[Incident]) -> list[Incident]:
    """A replay's incidents with their causes. `kept` has the events of each source."""
    found: dict[str, Explanation | None] = {}
    for rule in config.constraints:
        if own := [one for one in incidents if one.name == rule.name]:
            chosen = worst_first(own)[:MOST_INCIDENTS]
            search = prepare_search(config, rule, kept[rule.source], chosen, own)
            found |= {one.key: search(one) for one in chosen}
    return [replace(one, explanation=found.get(one.key)) for one in incidents]


def _newest_rows(frame: Frame, most: float) -> Frame:
    if len(frame) <= most:
        return frame
    newest = np.zeros(len(frame), bool)
    newest[np.argsort(numbers(frame, TIME), kind="stable")[-int(most) :]] = True
    return where(frame, newest)


def _start_of_newest(kept: KeptReader, labelled: bool, start: float, stop: float, most: float) -> float:
    """Find where to start reading so as to get the newest `most` rows before `stop`.

    This is the latest end of a segment that has at least `most` rows after it, or `start` if there is none.
    """
    ends = kept.cuts(start, stop, labelled, rows=1)
    partly = kept.count(stop, stop, labelled)  # Segments that straddle `stop` may have few rows in range.

    def too_late(time: float) -> bool:
        return kept.count(math.nextafter(time, math.inf), stop, labelled) - partly < most

    return [start, *ends][bisect_left(ends, True, key=too_late)]
