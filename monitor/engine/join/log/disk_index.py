"""An index from hashes to the positions of rows in sealed segments, in memory-mapped files.

An entry takes 8 bytes: the first 40 bits of a hash, and then its row's offset in a run. A match is therefore
only a candidate, and the caller compares the whole hash in the row.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from monitor.engine.join.columns import keys
from monitor.engine.join.log.disk_cache import DiskCache
from monitor.engine.join.log.segment import SealedSegment
from rules.core.frame import Ints
from rules.core.hashing import Keys
from rules.core.sorted_runs import distinct

MAX_RUN = 1 << 24
MERGED = 4
"""This many runs of about the same length are merged into one."""

_OFFSET = np.uint64(MAX_RUN - 1)
_MERGE_STEPS = 64  # A merge holds only this fraction of its entries in memory.
_FILE = re.compile(r"(\w+)-(\d+)\.index")


class _Run(NamedTuple):
    """The sorted entries of consecutive segments."""

    start: int
    entries: Keys
    file: str

    @property
    def end(self) -> int:
        return self.start + len(self.entries)

    @property
    def tier(self) -> int:
        return int(math.log(len(self.entries) + 0.5, MERGED) + 0.5)


class DiskIndex:
    """Sorted runs of entries, each in a cache file.

    If a run's file cannot be written, the run stays in memory until `write_again` succeeds.
    """

    def __init__(self, key: str, cache: DiskCache) -> None:
        self._key, self._cache = key, cache
        self._runs: list[_Run] = []

    @property
    def files(self) -> list[str]:
        return [run.file for run in self._runs]

    def open(self, segments: Sequence[SealedSegment]) -> None:
        """Map the files that belong to these segments, and rebuild the missing ones from the store."""
        ends = {segment.digest: segment.end for segment in segments}
        found = [
            _Run(int(match[2]), np.frombuffer(mapped, np.uint64), name)
            for name in self._cache.names
            if (match := _FILE.fullmatch(name)) and match[1] in ends
            if (mapped := self._cache.read(name)) and len(mapped) == 8 * (ends[match[1]] - int(match[2]))
        ]
        for segment in segments:
            if self._runs and self._runs[-1].end >= segment.end:
                continue
            # Runs must not overlap, but the first may also cover segments that have been forgotten.
            earliest = segment.start if self._runs else 0
            if usable := [run for run in found if earliest <= run.start <= segment.start < run.end]:
                self._runs.append(max(usable, key=lambda run: run.end))
            else:
                self.add(segment, keys(segment.uncached([self._key]), self._key))

    def add(self, segment: SealedSegment, hashes: Keys) -> None:
        """Index the segment that follows the last one."""
        entries = np.sort(hashes & ~_OFFSET | np.arange(len(hashes), dtype=np.uint64))
        self._runs.append(self._written(segment.start, _file(segment, segment.start), lambda: [entries]))
        while self._should_merge(last := self._runs[-MERGED:]):
            start = last[0].start
            self._runs[-MERGED:] = [self._written(start, _file(segment, start), lambda: _merged(last))]

    def write_again(self) -> None:
        """Move the runs that are in memory to files, if there is room for them now."""
        for at, run in enumerate(self._runs):
            if run.file not in self._cache.names and self._cache.has_room(run.entries.nbytes):
                self._runs[at] = self._written(run.start, run.file, partial(iter, [run.entries]))

    def forget(self, start: int) -> None:
        self._runs = [run for run in self._runs if run.end > start]

    def candidates(self, hashes: Keys, start: int) -> Ints:
        """The sorted positions, from `start` on, of all rows with these hashes and of a few others."""
        found, wanted = [np.zeros(0, np.int64)], distinct(hashes & ~_OFFSET)
        for run in self._runs:
            first = np.searchsorted(run.entries, wanted)
            hit = run.entries.take(first, mode="clip") & ~_OFFSET == wanted
            first, hits = first[hit], wanted[hit]
            counts = np.ones(len(first), np.int64)
            repeated = run.entries.take(first + 1, mode="clip") & ~_OFFSET == hits
            ends = np.searchsorted(run.entries, hits[repeated] | _OFFSET, "right")
            counts[repeated] = ends - first[repeated]
            at = np.repeat(first + counts - np.cumsum(counts), counts) + np.arange(counts.sum())
            found.append((run.entries[at] & _OFFSET).astype(np.int64) + run.start)
        positions = np.sort(np.concatenate(found))
        return positions[positions >= start]

    @staticmethod
    def _should_merge(runs: list[_Run]) -> bool:
        rows = sum(len(run.entries) for run in runs)
        adjacent = rows == runs[-1].end - runs[0].start
        return len(runs) == MERGED and runs[0].tier <= runs[-1].tier and adjacent and rows <= MAX_RUN

    def _written(self, start: int, name: str, pieces: Callable[[], Iterable[Keys]]) -> _Run:
        mapped = self._cache.write(name, pieces())
        entries = np.concatenate([*pieces()]) if mapped is None else np.frombuffer(mapped, np.uint64)
        return _Run(start, entries, name)


def _file(last: SealedSegment, start: int) -> str:
    return f"{last.digest}-{start}.index"


def _merged(runs: list[_Run]) -> Iterator[Keys]:
    """The entries of adjacent runs as those of one, in pieces."""
    edges = np.arange(_MERGE_STEPS, dtype=np.uint64) * np.uint64(2**64 // _MERGE_STEPS)
    split = [np.split(run.entries, np.searchsorted(run.entries, edges[1:])) for run in runs]
    shifts = [np.uint64(run.start - runs[0].start) for run in runs]
    for pieces in zip(*split, strict=True):
        yield np.sort(np.concatenate([piece + shift for piece, shift in zip(pieces, shifts, strict=True)]))
