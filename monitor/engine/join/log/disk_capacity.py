"""Works out how many ids fit on the disk."""

import math
from collections.abc import Iterable

from monitor.engine.join.log.disk_cache import DiskCache
from monitor.engine.join.log.segment_list import SegmentList

MIN_IDS = 100_000
"""Even a full disk leaves this many, so that there is always a sample to judge."""
IDS_IN_MEMORY = 20_000_000
"""The default for `max_ids` where the index is in memory: in a replay, or with a read-only cache."""
SHARE = 0.75
"""How much a source may take of the room that it would find if it held nothing."""

_INDEX_BYTES = 8
_FIRST_GUESS = 50.0, 200.0  # bytes for an id and its event, in the store and in the cache


def ids_that_fit(logs: Iterable[SegmentList], cache: DiskCache, spare_in_store: int | None) -> int | None:
    """None if the cache is read-only. `spare_in_store` is None if the store is on another machine."""
    if (spare := cache.spare()) is None:
        return None
    stored = in_store = in_cache = 0.0
    for log in logs:
        if rows := sum(map(len, log.sealed)):
            stored += (size := sum(segment.size for segment in log.sealed))
            in_store += size / rows
            in_cache += sum(segment.plain_size for segment in log.sealed) / rows + _INDEX_BYTES
    in_store, in_cache = (in_store, in_cache) if stored else _FIRST_GUESS
    if spare_in_store is None:
        on_disk = (spare + cache.size) / in_cache
    else:
        on_disk = (min(spare, spare_in_store) + cache.size + stored) / (in_store + in_cache)
    return max(MIN_IDS, math.floor(min(SHARE * on_disk, cache.max_bytes / in_cache)))
