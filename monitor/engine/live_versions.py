"""Tracks which versions of a source are serving, for a switch's `keep_serving`."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from monitor.model.feeds_and_deliveries import in_order
from rules.core.frame import KNOWN, TIME, Frame, numbers
from rules.core.quantities import MINUTE
from rules.model.slice_numbering import slice_keys
from rules.model.statuses_and_incidents import LiveSlices, Transition
from rules.spec.source_schema import Schema
from rules.state import SinglePart, pack_json, unpack_json

LIVE_FOR = 5 * MINUTE
"""A slice is live if it has an event within this time of the source's newest event.

The comparison is not with the clock, so that it also works for sources that send in batches.
"""
MOST_SLICES = 10_000
"""The most slices that are tracked.

The least recently seen ones beyond this do not count as live. That errs on the safe side: a kill may ask for
approval instead of acting.
"""


class LiveVersions(SinglePart):
    """Tracks the slices that have recent events.

    `fields` define the slices: the version field, and any other fields by which switches stop traffic.
    """

    def __init__(self, source: Schema, fields: Iterable[str], timed: bool) -> None:
        self._fields, self._timed = {name: source.event_fields[name] for name in fields}, timed
        self._last: dict[tuple[tuple[str, str], ...], float] = {}
        self._pending: list[Frame] = []

    def note(self, events: Frame) -> None:
        if self._timed:
            self._pending.append(events.select([*self._fields, TIME, KNOWN]))
        else:
            self._count(events)

    def advance(self, transitions: list[Transition], now: float) -> list[Transition]:
        """Count the noted events. Each transition is given the slices that were live at its own tick."""
        events, self._pending = in_order(self._pending) if self._pending else None, []
        done, live = 0, {}
        for tick in sorted({one.at or 0.0 for one in transitions if one.event != "closed"}):
            if events is not None:
                end = len(events) if tick >= now else int(np.searchsorted(numbers(events, KNOWN), tick))
                self._count(events[done:end], now)
                done = end
            live[tick] = self.slices()
        if events is not None:
            self._count(events[done:], now)
        return [replace(one, live=live.get(one.at or 0.0, ())) for one in transitions]

    def slices(self) -> LiveSlices:
        return tuple(map(dict, self._last))

    def _count(self, events: Frame, now: float = 0.0) -> None:
        """Update each slice's last event time, and drop the slices that are no longer live.

        Times are capped at `now`, in case a sender's clock is ahead or the daemon's clock was set back.
        """
        if not len(events):
            return
        codes, keys = slice_keys(events, self._fields)
        times = np.full(len(keys), -np.inf)
        np.fmax.at(times, codes, numbers(events, TIME) if self._timed else 0.0)
        for values, time in zip(keys, times.tolist(), strict=True):
            key = tuple(zip(self._fields, values, strict=True))
            self._last[key] = max(time, self._last.get(key, time))
        capped = ((min(time, now), key) for key, time in self._last.items())
        latest = sorted(capped, reverse=True)[:MOST_SLICES]
        self._last = {key: time for time, key in latest if time >= latest[0][0] - LIVE_FOR}
        self.changed = True

    def to_blob(self) -> bytes:
        return pack_json(slices=[{"slice": list(key), "last": last} for key, last in self._last.items()])

    def restore(self, blob: bytes) -> None:
        saved = unpack_json(blob, "slices")["slices"]
        self._last = {tuple(map(tuple, one["slice"])): one["last"] for one in saved}
