"""Sums by line and time bucket, from which the sum over any span at any tick can be read.

A line is a series, or one group of a series. Only buckets that hold something are kept, and old ones merge,
so a line's size grows with the log of the window.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.sorted_runs import run_starts, run_sums
from rules.state import PAGE, Parts, pack, unpack
from rules.stats.alpha_allocation import ENOUGH, Spans
from rules.stats.sufficient_statistics import Points, events


class Cells(NamedTuple):
    line: Ints
    bucket: Floats
    tick: Floats
    """When the cell is first judged."""
    sums: Floats

    def where(self, chosen: Mask | Ints | slice) -> "Cells":
        return Cells._make(column[chosen] for column in self)

    @staticmethod
    def join(parts: "list[Cells]") -> "Cells":
        return Cells._make(np.concatenate(columns) for columns in zip(*parts, strict=True))


def line_time(line: Ints, bucket: Floats) -> Ints:
    """One integer that sorts by line, then time. No bucket is finer than an eighth of a second."""
    key: Ints = (line << 42) + (bucket * 8).astype(np.int64) + (1 << 40)
    return key


def group(line: Ints, bucket: Floats, tick: Floats) -> tuple[Ints, Ints]:
    """Number the cells that these rows fall in. Returns each row's cell, and one row of each cell."""
    moment = np.cumsum(run_starts(tick, bucket)) - 1
    if (tick[1:] == tick[:-1])[bucket[1:] < bucket[:-1]].any():
        order = np.lexsort((bucket, tick))
        moment[order] = np.cumsum(run_starts(tick[order], bucket[order])) - 1
    moments = int(moment.max()) + 1
    cell = line * moments + moment
    possible = (int(line.max()) + 1) * moments
    if possible > 4 * len(cell):
        _, sample, cell = np.unique(cell, return_index=True, return_inverse=True)
        return cell, sample
    sample = np.full(possible, -1)
    sample[cell] = np.arange(len(cell))
    return (np.cumsum(sample >= 0) - 1)[cell], sample[sample >= 0]


class TimeBuckets:
    """With `moments`, a merged bucket also keeps its sums weighted by their seconds since its start.

    A ledger with a `leader` keeps each line as far back as that one does, and is settled after it.
    """

    _kept: Cells

    def __init__(
        self, spans: Spans, width: int, moments: bool = False, leader: "TimeBuckets | None" = None
    ) -> None:
        self.spans, self.width, self._leader = spans, width, leader
        self._keep(np.empty(0, np.int64), np.empty(0), np.empty((0, width * (1 + moments))))
        self._new: list[Cells] = []
        self._changed: set[int] = set()

    def add(self, cells: Cells) -> None:
        self._new.append(cells)

    def enter(self, points: Points, sums: Callable[[Ints, int], Floats]) -> None:
        """Add the cells that these points fall in. `sums` gets each point's cell, and the number of cells."""
        if len(points.line):
            bucket = self.spans.bucket(points.time)
            cell, row = group(points.line, bucket, points.tick)
            self.add(Cells(points.line[row], bucket[row], points.tick[row], sums(cell, len(row))))

    def take_new(self, now: float) -> Cells | None:
        """The cells that were added since the last call, due by `now`. Hand them back to `settle`."""
        if not self._new:
            return None
        new, self._new = Cells.join(self._new), []
        return new._replace(tick=np.minimum(new.tick, now))

    def kept(self, lines: Ints) -> Cells:
        """The settled cells of these lines."""
        return self._columns(lines, slice(self.width))

    def moments(self, lines: Ints) -> Floats:
        """The moments of the cells that `kept` gives."""
        return self._columns(lines, slice(self.width, None)).sums

    def less(self, other: "TimeBuckets", lines: Ints) -> "TimeBuckets":
        """These lines' settled cells with another ledger's taken away, for `kept` and `moments` only."""
        own, theirs = (time_buckets._columns(lines, slice(None)) for time_buckets in (self, other))
        difference = TimeBuckets(self.spans, self.width)
        difference._kept = Cells.join([own, theirs._replace(sums=-theirs.sums)])
        return difference

    def newest(self, lines: Ints) -> Floats:
        """Each line's newest settled bucket; minus infinity if it has none."""
        last = np.searchsorted(self._kept.line, lines, side="right") - 1
        line, bucket = np.append(self._kept.line, -1), np.append(self._kept.bucket, -np.inf)
        return np.where(line[last] == lines, bucket[last], -np.inf)

    def first(self, lines: Ints) -> Floats:
        """Each line's oldest settled bucket; infinity if it has none."""
        first = np.searchsorted(self._kept.line, lines)
        line, bucket = np.append(self._kept.line, -1), np.append(self._kept.bucket, np.inf)
        return np.where(line[first] == lines, bucket[first], np.inf)

    def too_full(self, lines: Ints) -> Floats:
        """Each line's newest bucket from which on it has more than `ENOUGH` events, or minus infinity."""
        line, bucket, _, sums = self._kept
        before = np.append(0, np.cumsum(events(sums)))
        first, end = (np.searchsorted(line, lines, side) for side in ("left", "right"))
        # Corrections can make a count negative, so the running total may dip.
        cell = np.minimum(np.searchsorted(np.maximum.accumulate(before), before[end] - ENOUGH), end) - 1
        return np.where(cell >= first, np.append(bucket, -np.inf)[cell], -np.inf)

    def needed_from(self, lines: Ints) -> Floats:
        """The oldest bucket that each line must keep: its window, and what shows how far it may look back."""
        newest = self.newest(lines)
        if not self.spans.extends:
            return self.spans.oldest(newest)
        return np.clip(self.too_full(lines), self.spans.furthest(newest), self.spans.oldest(newest))

    def totals(self, lines: Ints, since: Floats) -> Floats:
        """Each line's settled sums from the bucket that holds `since` on."""
        keys = line_time(self._kept.line, self._kept.bucket)
        first = np.searchsorted(keys, line_time(lines, self.spans.bucket(since)))
        last = np.searchsorted(self._kept.line, lines, side="right")
        totals = np.zeros((len(lines), self.width))
        for offset in range(int((last - first).max(initial=0))):
            going = np.flatnonzero(first + offset < last)
            totals[going] += self._kept.sums[first[going] + offset, : self.width]
        return totals

    def settle(self, new: Cells, floor: Callable[[Ints], Floats]) -> None:
        """Keep the new cells. In their lines, merge old buckets and drop those before the line's floor."""
        moments = self._kept.sums.shape[1] - self.width
        line, bucket, _, sums = Cells.join(
            [self._kept, new._replace(sums=np.pad(new.sums, ((0, 0), (0, moments))))]
        )
        touched = np.flatnonzero(np.isin(line, new.line, kind="table"))
        own, was = line[touched], bucket[touched]
        newest = np.full(int(own.max()) + 1, -np.inf)
        np.maximum.at(newest, own, was)
        lowest = np.maximum(self.spans.bucket(floor(own)), self.spans.furthest(newest[own]))
        bucket[touched] = merged = np.maximum(self.spans.merged(was, newest[own]), lowest)
        if moments:
            moved = touched[was > merged]
            sums[moved, moments:] += (was - merged)[was > merged, None] * sums[moved, :moments]
        live = np.delete(np.arange(len(line)), touched[was < lowest])
        keys = line_time(line, bucket)
        order = live[np.argsort(keys[live], kind="stable")]
        # Most buckets stay as they are, so only the rows that join another are summed.
        starts = run_starts(keys[order])
        first, into = order[starts], np.cumsum(starts)[~starts] - 1
        self._keep(line[first], bucket[first], sums[first])
        self._kept.sums[into[run_starts(into)]] += run_sums(sums[order[~starts]], run_starts(into))
        if self.spans.extends:
            self._trim(np.flatnonzero(newest > -np.inf))
        self._touch(new.line)

    def _trim(self, lines: Ints) -> None:
        needed = np.full(max(lines[-1], self._kept.line.max(initial=0)) + 1, -np.inf)
        needed[lines] = (self._leader or self).needed_from(lines)
        if (old := self._kept.bucket < needed[self._kept.line]).any():
            self._kept = self._kept.where(~old)

    def drop(self, lines: Ints) -> None:
        self._kept = self._kept.where(~np.isin(self._kept.line, lines))
        self._touch(lines)

    def dump(self) -> Parts:
        parts: Parts = {}
        for page in self._changed:
            cells = self._kept.where(
                slice(*np.searchsorted(self._kept.line, [page * PAGE, (page + 1) * PAGE]))
            )
            parts[str(page)] = (
                pack(line=cells.line, bucket=cells.bucket, sums=cells.sums) if len(cells.line) else None
            )
        self._changed.clear()
        return parts

    def load(self, parts: dict[str, bytes]) -> None:
        names = ("line", "bucket", "sums")
        if pages := [unpack(parts[page], *names) for page in sorted(parts, key=int)]:
            self._keep(*(np.concatenate([page[name] for page in pages]) for name in names))

    def _columns(self, lines: Ints, columns: slice) -> Cells:
        chosen = np.isin(self._kept.line, lines, kind="table")
        cells = self._kept._replace(sums=self._kept.sums[:, columns])
        return cells if chosen.all() else cells.where(chosen)

    def _keep(self, line: Ints, bucket: Floats, sums: Floats) -> None:
        self._kept = Cells(line, bucket, np.full(len(line), -np.inf), sums)

    def _touch(self, lines: Ints) -> None:
        self._changed.update(np.flatnonzero(np.bincount(lines // PAGE)).tolist())
