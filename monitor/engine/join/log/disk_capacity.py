"""Works out how many ids fit on the disk."""

import math
from collections.abc import Iterable

from monitor.engine.join.log.disk_cache import DiskCache
from monitor.engine.join.log.segment_list import SegmentList

MIN_IDS = 100_000
"""The capacity never falls below this, even on a full disk, so that there is always a sample to judge."""
IDS_IN_MEMORY = 20_000_000
"""The default for `max_ids` where the index is in memory: in a replay, or with a read-only cache."""
SHARE = 0.75
"""The fraction of the available disk space that one source may use.

The available space is the free space plus what the source already uses.
"""

_INDEX_BYTES = 8
_FIRST_GUESS = 50.0, 200.0  # bytes for an id and its event, in the store and in the cache


def ids_that_fit(logs: Iterable[SegmentList], cache: DiskCache, spare_in_store: int | None) -> int | None:
    """Estimate how many ids, with their events, fit on the disk.

    Returns None if there is no writable cache. `spare_in_store` is the free bytes for the store, or None if
    the store is on another machine.
    """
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
