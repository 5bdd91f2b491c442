"""Keeps a few ids of offending events for each series, so that a page can name them."""

from typing import Any, NamedTuple

import numpy as np

from rules.core.frame import REF, Floats, Ints, Mask
from rules.core.sorted_runs import run_first, run_starts
from rules.model.evidence import Rows
from rules.state import Records

SHOWN = 5
MAX_LENGTH = 200


class _Offenders(NamedTuple):
    """Sorted by series, and within each by tick."""

    series: Ints
    tick: Floats
    time: Floats
    refs: Any

    def entries(self, chosen: Ints) -> list[tuple[float, str]]:
        ids = self.refs.take(chosen).to_pylist()
        return [(time, ref[:MAX_LENGTH]) for time, ref in zip(self.time[chosen].tolist(), ids, strict=True)]


class Examples:
    def __init__(self) -> None:
        self.kept = Records()
        """For each series, the time and id of its newest offenders."""
        self._new: list[_Offenders] = []

    def note(self, rows: Rows, offending: Mask) -> None:
        if REF not in rows.frame.column_names:
            return
        row = np.flatnonzero(offending & (rows.sign > 0) & (rows.series >= 0))
        row = row[np.argsort(rows.series[row], kind="stable")]
        # Only the last few rows of each tick can ever be shown.
        row = row[_last_few(rows.series[row], rows.tick[row])]
        refs = rows.frame[REF].take(row).combine_chunks()
        self._new.append(_Offenders(rows.series[row], rows.tick[row], rows.time[row], refs))

    def of(self, series: int, tick: float, since: float) -> tuple[str, ...]:
        """The newest offenders that were known at a tick, none of them older than `since`."""
        found = list(self.kept.get(series, ()))
        for new in self._new:
            first, last = np.searchsorted(new.series, [series, series + 1])
            last = first + np.searchsorted(new.tick[first:last], tick, side="right")
            found += new.entries(np.arange(max(first, last - SHOWN), last))
        return tuple(dict.fromkeys(ref for time, ref in found if time >= since))[-SHOWN:]

    def settle(self) -> None:
        """Call once every tick has been judged: keep only the newest few examples of each series."""
        for new in self._new:
            chosen = np.flatnonzero(_last_few(new.series))
            entries, series = new.entries(chosen), new.series[chosen]
            firsts = np.flatnonzero(run_starts(series)).tolist()
            for one, first, end in zip(series[firsts].tolist(), firsts, [*firsts[1:], None], strict=False):
                self.kept[one] = [*self.kept.get(one, ()), *entries[first:end]][-SHOWN:]
        self._new.clear()

    def forget(self, series: Ints) -> None:
        self.kept.remove(series.tolist())


def _last_few(*keys: Any) -> Mask:
    """Marks the last `SHOWN` rows of each run of equal keys."""
    from_end = np.arange(len(keys[0])) - run_first(run_starts(*(key[::-1] for key in keys)))
    return from_end[::-1] < SHOWN
