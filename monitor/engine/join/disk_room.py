"""Works out how many ids fit on the disk."""

from collections.abc import Iterable

from monitor.engine.join.segment_list import SegmentList

MIN_IDS = 100_000
"""Even a full disk leaves this many, so that there is always a sample to judge."""
IDS_IN_MEMORY = 20_000_000
"""The default for `max_ids` where the index is in memory: in a replay, or with no usable cache."""

_INDEX_BYTES = 8
_FIRST_GUESS = 300  # bytes for an id and its event, until some have been sealed


def ids_that_fit(logs: Iterable[SegmentList], spare: int, cached: int) -> int:
    """`spare` is the bytes that are free for more, and `cached` those that the cache has taken so far."""
    per_id = stored = 0.0
    for log in logs:
        if rows := sum(map(len, log.sealed)):
            stored += (size := sum(segment.size for segment in log.sealed))
            per_id += (size + sum(segment.plain_size for segment in log.sealed)) / rows + _INDEX_BYTES
    return max(MIN_IDS, int((spare + cached + stored) / (per_id or _FIRST_GUESS)))
