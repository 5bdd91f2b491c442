"""Computes each series' share of unjudged rows by cause.

Rows that reached no series, such as rejected ones, are apportioned among the series.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rules.core.frame import Floats, Ints
from rules.evaluation.coverage.row_count_buckets import RowCounts
from rules.model.blind_spot_causes import COUNTED, LEFT_OUT, RowCause, RowOutcome
from rules.model.blind_spot_materiality import FEWEST_ROWS
from rules.model.slice_numbering import Slices

REJECTED = RowCause(RowOutcome.REJECTED)


class SeriesLayout:
    """Each series' version, and its family: the series that differ from it only in their version."""

    def __init__(self, slices: Slices, version: str | None, by: tuple[str, ...]) -> None:
        self.series, self.version, self._slices, self._by = slices.all(), version, slices, by
        self.size = int(self.series.max(initial=-1)) + 1
        self.family = np.zeros(self.size, np.int64)
        versions: dict[str, list[int]] = defaultdict(list)
        families: dict[tuple[str, ...], int] = {}
        for one in self.series.tolist() if version else ():
            values = slices.values(one)
            versions[values.pop(version or "")].append(one)
            self.family[one] = families.setdefault(tuple(values.values()), len(families))
        self.by_version: dict[str, Ints] = {name: np.array(some) for name, some in versions.items()}
        self.unversioned: Ints = self.by_version.pop("", np.empty(0, np.int64))

    def of_slice(self, key: tuple[str, ...]) -> list[int]:
        """The series with a version and values of `by`, as in `RowCounts.rejected_slices`."""
        return self._by_slice.get(key if self.version else key[1:], [])

    @cached_property
    def _by_slice(self) -> dict[tuple[str, ...], list[int]]:
        names, found = (self.version, *self._by) if self.version else self._by, defaultdict(list)
        for one in self.series.tolist():
            values = self._slices.values_of_rows(one)
            found[tuple(values[name] for name in names)].append(one)
        return found


@dataclass
class Shares:
    """Arrays by series. The last entry is that of all the series together."""

    rows: Floats
    """The series' own rows, of every outcome but `left_out`."""
    total: Floats
    """The series' own rows, plus its share of the rows that reached no series, such as rejected ones."""
    unusable: dict[RowCause, Floats]
    unusable_shared: bool
    """Whether a row that several series share, such as a baseline's, was unusable."""

    @property
    def all_unusable(self) -> Floats:
        return sum(self.unusable.values(), np.zeros(len(self.total)))

    @property
    def lasting_share(self) -> Floats:
        unusable = self.all_unusable
        return np.where(unusable >= FEWEST_ROWS, unusable / np.maximum(self.total, 1e-300), 0)

    def main_cause(self, series: int) -> RowCause:
        return max(sorted(self.unusable), key=lambda cause: self.unusable[cause][series])


def shares(
    counts: RowCounts,
    events: RowCounts,
    layout: SeriesLayout,
    unset_time: RowCause,
    ignored: dict[RowCause, Floats],
) -> Shares:
    """Compute each series' total rows and its unusable rows by cause.

    `ignored` holds rows that do not count against their series, such as those of a single backfill.
    Pre-aggregated rows are weighted by the number of `events` that they stand for.
    """
    size = layout.size
    rows = {
        cause: np.maximum(counts.of(cause, size) - ignored.get(cause, 0), 0)
        for cause in counts.by_series.keys() - {LEFT_OUT} | {COUNTED}
    }
    rejected = _rejected_per_row(counts, layout, sum(rows.values(), np.zeros(size)))
    in_rows = _charged(rows, rejected, counts, layout, unset_time)
    if not events.by_series:
        return in_rows
    # A row of unknown size weighs as much as the average one that was judged.
    usual = events.of(COUNTED, size).sum() / max(counts.of(COUNTED, size).sum(), 1) or 1.0
    for cause in rows:
        sizes = events.of(cause, size) / np.maximum(counts.of(cause, size), 1)
        rows[cause] = rows[cause] * np.where(sizes > 0, sizes, usual)
    in_events = _charged(rows, rejected, counts, layout, unset_time)
    scale = in_rows.total / np.where(in_events.total > 0, in_events.total, 1)
    return replace(in_rows, unusable={cause: count * scale for cause, count in in_events.unusable.items()})


def _charged(
    by_cause: dict[RowCause, Floats],
    rejected: Floats,
    counts: RowCounts,
    layout: SeriesLayout,
    unset_time: RowCause,
) -> Shares:
    """Add to each series' own rows its part of those that were lost or have no version."""
    size = layout.size
    unusable = {cause: count.copy() for cause, count in by_cause.items() if cause != COUNTED}
    rows = sum(unusable.values(), by_cause[COUNTED])
    # A row that the source lost is charged in proportion: to its version if that is known, or else to all.
    lost = {REJECTED: rows * rejected}
    if counts.delivered and (unset := counts.shared[unset_time]):
        lost[unset_time] = rows * unset / max(counts.delivered["events"] - unset, 1)
    total = sum(lost.values(), rows)
    for cause, count in lost.items():
        unusable[cause] = unusable.get(cause, 0) + count
    pooled = {cause: count.sum() for cause, count in unusable.items()}
    pooled_total = total.sum()
    if len(unnamed := layout.unversioned):
        # A row with no version may be any version's, so it is charged in full to each that has traffic.
        cause, stray = RowCause(RowOutcome.NO_VERSION, layout.version or ""), np.zeros(size)
        stray[layout.family[unnamed]] = rows[unnamed]
        unusable[cause] = np.where(rows > 0, stray[layout.family], 0)
        pooled[cause] = by_cause[COUNTED][unnamed].sum()
        for other in unusable.keys() - {cause}:
            unusable[other][unnamed] = 0
        total = total + unusable[cause]
        total[unnamed] = np.bincount(layout.family, rows)[layout.family[unnamed]]
    return Shares(
        np.append(rows, rows.sum()),
        np.append(total, pooled_total),
        {cause: np.append(count, pooled[cause]) for cause, count in unusable.items()},
        any(count > 0 for cause, count in counts.shared.items() if cause not in (COUNTED, LEFT_OUT)),
    )


def _rejected_per_row(counts: RowCounts, layout: SeriesLayout, rows: Floats) -> Floats:
    """How many rejected rows each series has for each of its own."""
    ratio, seen, unplaced = np.zeros(layout.size), rows.sum(), counts.rejected.copy()
    for key, count in counts.rejected_slices.items():
        if own := rows[in_slice := layout.of_slice(key)].sum():
            ratio[in_slice] += count / max(counts.delivered["events"] * own / seen, 1)
            unplaced["events", key[0]] -= count
    for (feed, version), count in (+unplaced).items():
        accepted = counts.delivered[feed]
        if feed == "labels":  # if only bad outcomes are reported, most rows never had a label
            accepted = max(accepted, int(seen) + counts.shared[LEFT_OUT])
        series = layout.by_version.get(version)
        if not (version and layout.version):
            ratio += count / max(accepted, 1)
        elif series is not None and (own := rows[series].sum()):
            ratio[series] += count / max(accepted * own / seen, 1)
    return ratio
